"""Classical machine learning for tables as they are."""

from importlib import import_module

__version__ = "0.1.0"

# Names load on first use, so that `import granum` and `granum --help` never wait for Numba or scikit-learn.
_HOMES = {
    "GranumError": "runtime.errors",
    "GranumWarning": "runtime.errors",
    "Schema": "table.schema",
    "SemiRandomKFold": "sampling.splits",
    "config": "runtime.settings",
    "load": "store.model_file",
    "read": "table.reading.reader",
    "save": "store.model_file",
    "split": "sampling.splits",
}

__all__ = sorted(_HOMES)  # noqa: PLE0605


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'granum' has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(f"granum.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
