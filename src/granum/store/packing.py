"""From a model to the values of a manifest and a list of arrays. `unpacking` is the way back."""

import copy
import dataclasses
import datetime
import math
from decimal import Decimal
from enum import Enum
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.runtime.seeds import root_seed
from granum.store.archive import is_plain
from granum.store.classes import stored_name

MOST_NESTING = 64

_NOT_STATE = {"_metadata_request"}  # how scikit-learn routes arguments is no part of a model


class Packer:
    """Gathers `objects` and `arrays` as it packs. Each is stored once, however many places refer to it."""

    def __init__(self) -> None:
        self.objects: list[dict[str, Any]] = []  # an object comes after all those that it refers to
        self.arrays: list[Array] = []
        self._packed: dict[int, tuple[object, Any]] = {}  # holding the value keeps its id from being used again

    def pack(self, value: Any, place: str, depth: int = 0) -> Any:
        """The JSON form of `value`, which a refusal calls `place`."""
        if value is None or type(value) in (bool, int, str):
            return value
        if depth > MOST_NESTING:
            raise GranumError(f"it is nested more than {MOST_NESTING} deep, or holds itself")
        if id(value) in self._packed:
            return self._packed[id(value)][1]
        if isinstance(value, np.ndarray) and is_plain(value.dtype):
            self.arrays.append(value)
            return self._share(value, {"array": len(self.arrays) - 1})
        if (name := stored_name(type(value))) is not None:
            self.objects.append({"class": name, **self._parts(value, place, depth + 1)})
            return self._share(value, {"object": len(self.objects) - 1})
        return self._collection(value, place, depth + 1)

    def _share(self, value: object, reference: Any) -> Any:
        self._packed[id(value)] = value, reference
        return reference

    def _parts(self, value: Any, place: str, depth: int) -> dict[str, Any]:
        def named(items: dict[str, Any]) -> dict[str, Any]:
            return {name: self.pack(item, f"{place}.{name}", depth) for name, item in items.items()}

        if isinstance(value, Enum):
            return {"value": value.value}
        if dataclasses.is_dataclass(value):
            return {"fields": named({field.name: getattr(value, field.name) for field in dataclasses.fields(value)})}
        parameters = value.get_params(deep=False)
        fitted = {
            name: item
            for name, item in vars(value).items()
            if name not in parameters
            and name not in _NOT_STATE
            and not isinstance(getattr(type(value), name, None), cached_property)
        }
        return {"parameters": named(parameters), "fitted": named(fitted)}

    def _collection(self, value: Any, place: str, depth: int) -> Any:
        def each(items: Any) -> list[Any]:
            return [self.pack(item, f"{place}[{index}]", depth) for index, item in enumerate(items)]

        if type(value) is list:
            return each(value)
        if type(value) is tuple:
            return {"tuple": each(value)}
        if type(value) is dict:
            items = [self.pack(item, f"{place}[{key!r}]", depth) for key, item in value.items()]
            return {"dict": [each(value), items]}
        if isinstance(value, np.ndarray) and value.dtype.kind in "OT":
            return {"items" if value.dtype.kind == "O" else "strings": [list(value.shape), each(value.flat)]}
        if isinstance(value, sparse.csr_array | sparse.csr_matrix):
            return {"csr": each([*map(int, value.shape), value.data, value.indices, value.indptr])}
        return _scalar(value, place)


def _scalar(value: Any, place: str) -> Any:
    match value:
        case np.str_():
            return str(value)
        case np.generic() if is_plain(value.dtype) and value.dtype.names is None:
            return {"scalar": [value.dtype.str, value.tobytes().hex()]}
        case float():
            return value if math.isfinite(value) else {"float": repr(value)}
        case bytes():
            return {"bytes": value.hex()}
        case Decimal():
            return {"decimal": str(value)}
        case datetime.datetime():
            return {"datetime": [value.isoformat(), getattr(value.tzinfo, "key", None)]}
        case datetime.date():
            return {"date": value.isoformat()}
        case datetime.time():
            return {"time": value.isoformat()}
        case datetime.timedelta():
            return {"timedelta": [value.days, value.seconds, value.microseconds]}
        case np.random.RandomState() | np.random.Generator():
            return root_seed(copy.deepcopy(value))  # the seed that the next fit would have drawn
    if callable(value) and hasattr(value, "__qualname__"):
        found = f"the callable {value.__qualname__}"
    else:
        found = f"a {type(value).__module__}.{type(value).__qualname__}"
    raise GranumError(
        f"{place} is {found}, and a model file holds only plain values and Granum's own classes. "
        "Replace it, or use pickle, which ties the file to the installed versions"
    )
