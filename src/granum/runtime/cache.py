"""The disk cache of compiled kernels.

Numba's own cache watches only the file that a function is in, so it runs stale code after a callee changes, and its
numbered data files can be mixed up by processes that start together. This one names each file after everything that
the machine code depends on, so a file is either right or never looked for.
"""

import hashlib
import os
import pickle
import re
import sys
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core import caching, serialize

from granum.runtime.progress import announce_compiling

_IMPORT = re.compile(r"^\s*(?:from ([\w.]+) import (\([^)]*\)|.*)|import ([\w.]+))", re.MULTILINE)


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


@cache
def _read_module(name: str) -> tuple[str, frozenset[str]]:
    """A digest of a loaded module's source, and the names within its own package that it imports."""
    source = Path(sys.modules[name].__file__ or "").read_text(encoding="utf-8")
    imported = set()
    for origin, members, whole in _IMPORT.findall(source):
        imported |= {origin or whole, *(f"{origin}.{member}" for member in re.findall(r"\w+", members))}
    package = name.partition(".")[0]
    return _digest(source), frozenset(other for other in imported if other.partition(".")[0] == package)


def _source_stamp(module: str) -> str:
    """A digest of a module and of all that it imports from its own package, directly or not."""
    digests, waiting = {}, [module]
    while waiting:
        name = waiting.pop()
        if name not in digests and name in sys.modules:
            digests[name], imported = _read_module(name)
            waiting += imported
    return _digest(sorted(digests.values()), numba.__version__, np.__version__)


class _Files:
    """One file for each compiled variant of a function. A file that cannot be read or written only costs a compile."""

    def __init__(self, folder: Path, function: str, stamp: str) -> None:
        self._folder, self._function, self._stamp = folder, function, stamp

    def _path(self, key: Any) -> Path:
        signature, *target = key
        variant = _digest([str(argument) for argument in signature], target, os.environ.get("NUMBA_BOUNDSCHECK"))
        return self._folder / f"{self._function}.{self._stamp}.{variant}.nbc"

    def load(self, key: Any) -> Any:
        try:
            return pickle.loads(self._path(key).read_bytes())
        except (OSError, EOFError, pickle.UnpicklingError):
            announce_compiling()
            return None

    def save(self, key: Any, data: Any) -> None:
        partial = self._folder / f"{uuid.uuid4().hex}.partial"
        try:
            partial.write_bytes(serialize.dumps(data))
            partial.replace(self._path(key))
        finally:
            partial.unlink(missing_ok=True)
        for other in self._folder.glob(f"{self._function}.*.nbc"):
            if self._stamp not in other.name:
                other.unlink(missing_ok=True)


class KernelCache(caching.FunctionCache):
    """Raises RuntimeError or OSError if the function has no source file or no folder can be written."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        name = f"{function.__module__}.{function.__name__}.{sys.implementation.cache_tag}"
        files: Any = _Files(Path(self.cache_path), name, _source_stamp(function.__module__))
        self._cache_file = files

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):
            super().save_overload(sig, data)
