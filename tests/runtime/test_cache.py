import os
import subprocess
import sys

import pytest

MAIN = """
from granum.runtime.kernel import kernel
from shop.steps import step

@kernel
def total(x):
    return step(x) + 1

print(total(10), len(total.stats.cache_hits))
"""
STEP = """
from granum.runtime.kernel import inline

@inline
def step(x):
    return x * {factor}
"""


@pytest.fixture
def package(tmp_path):
    (folder := tmp_path / "shop").mkdir()
    (folder / "__init__.py").touch()
    (folder / "main.py").write_text(MAIN)
    (folder / "steps.py").write_text(STEP.format(factor=2))
    return folder


def start(package, **environment):
    inherited = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    command = [sys.executable, "-B", "-c", "import shop.main"]
    return subprocess.Popen(command, cwd=package.parent, env=inherited | environment, stdout=subprocess.PIPE, text=True)


def answer(process):
    """The kernel's result, and whether it came from the cache."""
    return tuple(map(int, process.communicate(timeout=120)[0].split()))


def test_processes_that_start_together_leave_a_cache_that_follows_edits_and_survives_damage(package):
    assert [answer(process)[0] for process in [start(package) for _ in range(3)]] == [21] * 3
    assert answer(start(package)) == (21, 1)
    (package / "steps.py").write_text(STEP.format(factor=3))
    assert answer(start(package)) == (31, 0)
    (cached,) = package.glob("__pycache__/*")
    cached.write_bytes(cached.read_bytes()[:100])
    assert answer(start(package)) == (31, 0)


def test_kernels_run_where_no_folder_can_be_written(package):
    (blocked := package / "__pycache__").touch()  # a file in the way stops even root
    assert answer(start(package, HOME=str(blocked), XDG_CACHE_HOME=str(blocked))) == (21, 0)
