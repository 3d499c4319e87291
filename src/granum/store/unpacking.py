"""From the values of a manifest back to a model, trusting none of them."""

import dataclasses
import datetime
from collections.abc import Callable
from decimal import Decimal
from enum import Enum
from functools import cache
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints
from zoneinfo import ZoneInfo

import numpy as np
from scipy import sparse

from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.store.archive import is_plain, native_array
from granum.store.classes import stored_class
from granum.store.packing import MOST_NESTING


class Unpacker:
    """Builds and checks each object in turn, so that one can refer only to those before it and no cycle can form."""

    def __init__(self, objects: list[Any], arrays: list[Array]) -> None:
        self._arrays = arrays
        self._objects: list[tuple[Any, int]] = []  # each with the depth of what it holds
        for entry in objects:
            self._deepest = 0
            built = self._build(entry)
            self._objects.append((built, self._deepest))

    def unpack(self, value: Any, depth: int = 0) -> Any:
        if not isinstance(value, list | dict):
            return value
        self._reach(depth)
        if isinstance(value, list):
            return [self.unpack(item, depth + 1) for item in value]
        ((tag, content),) = value.items()
        if tag == "array":
            return _numbered(self._arrays, content)
        if tag == "object":
            built, height = _numbered(self._objects, content)
            self._reach(depth + height)
            return built
        if tag not in _BUILDERS:
            raise GranumError(f"it holds a value of the unknown kind {tag!r}")
        return _BUILDERS[tag](self.unpack(content, depth + 1))

    def _reach(self, depth: int) -> None:
        # A level of the model takes up to three of the manifest: the tag, its list and a list in that.
        if depth > 3 * (MOST_NESTING + 1):
            raise GranumError(f"it is nested more than {MOST_NESTING} deep")
        self._deepest = max(self._deepest, depth)

    def _build(self, entry: dict[str, Any]) -> Any:
        def named(part: str) -> dict[str, Any]:
            return {name: self.unpack(item, 3) for name, item in entry[part].items()}

        self._reach(3)
        kind = stored_class(entry["class"])
        if issubclass(kind, Enum):
            return kind(entry["value"])
        if dataclasses.is_dataclass(kind):
            return _record(kind, named("fields"))
        return _estimator(kind, named("parameters"), named("fitted"))


def _numbered(items: list[Any], number: Any) -> Any:
    if type(number) is not int or not 0 <= number < len(items):
        raise GranumError("it refers to a part that it does not have")
    return items[number]


def _record(kind: Any, fields: dict[str, Any]) -> Any:
    _check_types(kind, fields)
    record = kind(**fields)
    record.check()
    return record


def _estimator(kind: Any, parameters: dict[str, Any], fitted: dict[str, Any]) -> Any:
    estimator = kind(**parameters)
    for name in fitted:
        if hasattr(kind, name) or name in vars(estimator) or not (name.startswith("_") or name.endswith("_")):
            raise GranumError(f"a {kind.__name__} has no fitted attribute {name!r}")
    _check_types(kind, fitted)
    vars(estimator).update(fitted)
    if fitted and hasattr(estimator, "_check_fitted"):
        estimator._check_fitted()
    return estimator


_annotations = cache(get_type_hints)


def _check_types(kind: type, values: dict[str, Any]) -> None:
    """Hold values to their class's annotations, which leaves only dtypes, shapes and ranges to its own check."""
    for name, value in values.items():
        if not _conforms(value, _annotations(kind).get(name, Any)):
            raise GranumError(f"{kind.__name__}.{name} holds a value of the wrong type")


def _conforms(value: Any, annotation: Any) -> bool:
    origin, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if origin in (Union, UnionType):
        return any(_conforms(value, option) for option in arguments)
    if origin is Literal:
        return any(type(value) is type(option) and value == option for option in arguments)
    if origin is Any or not isinstance(origin, type):
        return True
    if not isinstance(value, _ACCEPTED.get(origin, origin)):
        return False
    if origin is dict and arguments:
        return all(_conforms(key, arguments[0]) and _conforms(item, arguments[1]) for key, item in value.items())
    if origin is tuple and arguments and arguments[-1] is not Ellipsis:
        return len(value) == len(arguments) and all(map(_conforms, value, arguments))
    if origin in (list, tuple) and arguments:
        return all(_conforms(item, arguments[0]) for item in value)
    return True


_ACCEPTED: dict[type, Any] = {
    bool: bool | np.bool_,
    int: int | np.integer,
    float: int | float | np.integer | np.floating,
}


def _items(shape: list[int], items: list[Any]) -> Array:
    return np.fromiter(items, object, len(items)).reshape(shape)


def _scalar(code: str, content: str) -> Any:
    if not is_plain(dtype := np.dtype(code)):
        raise GranumError(f"it holds a scalar of type {code!r}")
    (value,) = native_array(np.frombuffer(bytes.fromhex(content), np.uint8), dtype)
    return value


def _datetime(text: str, zone: str | None) -> datetime.datetime:
    moment = datetime.datetime.fromisoformat(text)
    return moment if zone is None else moment.astimezone(ZoneInfo(zone))


def _csr(n_rows: int, n_columns: int, data: Array, indices: Array, starts: Array) -> Any:
    matrix = sparse.csr_array((data, indices, starts), shape=(n_rows, n_columns))
    if (np.diff(matrix.indptr) < 0).any():  # SciPy's own check passes over this when the last start is 0
        raise GranumError("the rows of a sparse matrix are out of order")
    matrix.check_format(full_check=True)
    return matrix


_BUILDERS: dict[str, Callable[[Any], Any]] = {
    "tuple": tuple,
    "dict": lambda parts: dict(zip(*parts, strict=True)),
    "items": lambda parts: _items(*parts),
    "strings": lambda parts: _items(*parts).astype(np.dtypes.StringDType()),
    "csr": lambda parts: _csr(*parts),
    "scalar": lambda parts: _scalar(*parts),
    "float": float,
    "bytes": bytes.fromhex,
    "decimal": Decimal,
    "datetime": lambda parts: _datetime(*parts),
    "date": datetime.date.fromisoformat,
    "time": datetime.time.fromisoformat,
    "timedelta": lambda parts: datetime.timedelta(*parts),
}
