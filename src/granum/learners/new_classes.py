"""The labels that `add_class` is given."""

from typing import Any

import numpy as np

from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.table import targets
from granum.table.source import open_table


def new_labels(X: Any, y: Any, known: Array) -> Array:
    """A label for each row, from one for them all or one for each. None may be a class that the model has."""
    is_one = y is not None and (isinstance(y, str) or not hasattr(y, "__len__"))
    if not (n_rows := open_table(X).n_rows):
        raise GranumError("X has no rows, so there is nothing to learn a class from.")
    codes, classes = targets.encode_labels([y] if is_one else y)
    if old := [label for label in classes.tolist() if label in known.tolist()]:
        raise GranumError(f"The model already has the class {old[0]!r}. Pass only the rows of new classes.")
    return np.repeat(classes, n_rows) if is_one else classes[codes]
