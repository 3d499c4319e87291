import ast
import subprocess
import sys
from pathlib import Path

import pytest

import granum as gr

PACKAGE = Path(gr.__file__).parent

# Its protocol, metrics, svmlight parser and text features. Every other part holds learners, which must be our own.
ALLOWED_FROM_SCIKIT_LEARN = (
    "base",
    "datasets",
    "exceptions",
    "feature_extraction",
    "get_config",
    "metrics",
    "model_selection",
    "pipeline",
    "utils",
)


def imported_names(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_no_learner_and_nothing_private_comes_from_scikit_learn():
    names = {name for path in PACKAGE.rglob("*.py") for name in imported_names(ast.parse(path.read_bytes()))}
    used = [name.split(".") for name in names if name.partition(".")[0] == "sklearn"]
    assert used
    assert [parts for parts in used if len(parts) < 2 or parts[1] not in ALLOWED_FROM_SCIKIT_LEARN] == []
    assert [parts for parts in used if any(part.startswith("_") for part in parts)] == []


def test_type_checkers_see_the_names_that_load_lazily():
    tree = ast.parse((PACKAGE / "__init__.py").read_bytes())
    declared = {name for name in imported_names(tree) if name.startswith("granum.")}
    assert declared == {f"{getattr(gr, name).__module__}.{name}" for name in gr.__all__}


@pytest.mark.parametrize("code", ["import granum", "from granum.cli import main; main(['fit', '--help'])"])
def test_starting_loads_no_heavy_library(code):
    check = "import sys; sys.exit(str({'numpy', 'polars', 'numba', 'sklearn'} & set(sys.modules)).strip('set()') or 0)"
    assert subprocess.run([sys.executable, "-c", f"{code}\n{check}"], capture_output=True, text=True).stderr == ""
