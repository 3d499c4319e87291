"""Labels, numeric targets and weights, from any container."""

import warnings
from collections.abc import Mapping
from itertools import compress
from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse

from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.table.containers import is_instance
from granum.table.source import open_column, open_table
from granum.table.spelling import NUMBER, are_gap_markers, matches, read_numbers, spell
from granum.table.values import Levels, Nested, Numbers, Times, Values

_SEVERAL = "For several targets, use MultiTarget or MultiTaskNetwork; for several labels, BinaryRelevance."


def open_target(y: Any) -> Values:
    """The values of one target column."""
    if isinstance(y, Numbers | Times | Levels):
        return y
    if y is None:
        raise GranumError("This estimator requires y to be passed, but the target y is None.")
    if isinstance(y, str):
        raise GranumError(f"y must hold a value for each row; got {y!r}. Pass the column itself, as in table[{y!r}].")
    if sparse.issparse(y):
        raise GranumError(f"y must be one dense column; got a sparse matrix of shape {y.shape}. {_SEVERAL}")
    is_frame = hasattr(y, "columns") and not is_instance(y, "pandas", "Series")
    if isinstance(y, list | tuple):
        is_table = bool(y) and isinstance(y[0], list | tuple | np.ndarray)
    else:
        y = y if hasattr(y, "__len__") or not hasattr(y, "__array__") else np.asarray(y)
        is_table = is_frame or getattr(y, "ndim", 1) == 2
    if not is_table:
        return open_column(y, "y")
    source = open_table(y)
    if source.n_columns != 1:
        raise GranumError(f"y must be one column; got shape {(source.n_rows, source.n_columns)}. {_SEVERAL}")
    if not is_frame:
        from sklearn.exceptions import DataConversionWarning

        message = "A column-vector y was passed when a 1d array was expected. Pass y.ravel()."
        warnings.warn(message, DataConversionWarning, stacklevel=4)
    return source.column(0)


def n_values(values: Values) -> int:
    return len(values.codes if isinstance(values, Levels) else values.values)


def null_labels(y: Any) -> Array:
    """Which rows have no label: None, NaN, NA, NaT or a blank string."""
    values = open_target(y)
    if isinstance(values, Levels):
        return values.spread(~matches(bool, spell(values.values)), True)
    return values.missing()


def _refuse_nulls(nulls: Array) -> None:
    if nulls.any():
        raise GranumError(
            f"y is blank (None or NaN) in {nulls.sum():,} of {len(nulls):,} rows, first at position {nulls.argmax()}."
            " A blank means unlabelled, and this learner needs a label in every row. Drop those rows, or use"
            " granum.fit, which accepts them."
        )


def encode_labels(y: Any) -> tuple[Array, Array]:
    """Each row's class as an int32 code, and the sorted classes: `classes[codes]` gives the labels back."""
    values = open_target(y)
    _refuse_nulls(null_labels(values))
    if isinstance(values, Numbers):
        return _encode_numbers(values.values)
    levels = values.as_levels()
    used = levels.counts() > 0
    codes = np.zeros(len(used), np.int32)
    classes, codes[used] = np.unique(_label_array(list(compress(levels.values, used))), return_inverse=True)
    return codes.take(levels.codes), classes if levels.dtype is None else classes.astype(levels.dtype)


def _encode_numbers(labels: Array) -> tuple[Array, Array]:
    if labels.dtype.kind == "f" and not (whole := np.isfinite(labels) & (labels == np.rint(labels))).all():
        raise GranumError(
            f"Unknown label type: y is continuous, with values such as {labels[whole.argmin()]}. Use a regressor, or"
            " turn the labels into strings if they are classes."
        )
    if len(labels) and (low := int(labels.min())) > -(2**31) and int(labels.max()) < min(low + 65_536, 2**31):
        places = labels.astype(np.intp) - low  # counting is many times faster than sorting
        used = np.bincount(places) > 0
        return (np.cumsum(used, dtype=np.int32) - 1).take(places), (np.flatnonzero(used) + low).astype(labels.dtype)
    classes, codes = np.unique(labels, return_inverse=True)
    return codes.astype(np.int32), classes


def _label_array(labels: list[Any]) -> Array:
    texts = [label for label in labels if isinstance(label, str)]
    if any(isinstance(label, Nested) for label in texts):
        raise GranumError(f"y must hold one label in each row; got {texts[0]}. {_SEVERAL}")
    if "-1" in spell(labels) and not matches(NUMBER.fullmatch, spell(texts)).all():
        raise GranumError(
            "y holds -1 among text labels. If it marks unlabelled rows, make those cells blank (None); if it is a"
            " class, give it a name."
        )
    if 0 < len(texts) < len(labels):
        other = next(label for label in labels if not isinstance(label, str))
        raise GranumError(f"y mixes text labels such as {texts[0]!r} with others such as {other!r}. Use one type.")
    if texts:
        return np.array(texts, object)
    array = np.array(labels)
    if array.dtype == object:
        raise GranumError(f"Unknown label type: y holds {labels[0]!r}. Use strings, integers or booleans.")
    return array


def _as_floats(values: Values, what: str, way_out: str) -> Array:
    if isinstance(values, Numbers):
        numbers = np.ascontiguousarray(values.values, np.float64)
        return numbers if values.gaps is None else np.where(values.gaps, np.nan, numbers)
    levels = values.as_levels()
    strings = spell(levels.values)
    numbers = read_numbers(strings)
    if (unreadable := np.isnan(numbers) & ~are_gap_markers(strings) & (levels.counts() > 0)).any():
        raise GranumError(f"{what} must hold numbers; got {strings[unreadable.argmax()]!r}.{way_out}")
    return levels.spread(numbers, np.nan)


def encode_numbers(y: Any) -> Array:
    """A regressor's targets as finite float64. The array may be the user's own."""
    targets = _as_floats(open_target(y), "y", " For classes, use a classifier.")
    if not np.isfinite(targets).all():
        _refuse_nulls(np.isnan(targets))
        raise GranumError(f"y holds infinity at position {np.isinf(targets).argmax()}. Cap it or drop the row.")
    return targets


def check_weights(sample_weight: Any, n_rows: int) -> Array | None:
    """`sample_weight` as float64 that is finite, not negative and not all zero. The array may be the user's own."""
    if sample_weight is None:
        return None
    if isinstance(sample_weight, Real):
        sample_weight = np.full(n_rows, float(sample_weight))
    weights = _as_floats(open_column(sample_weight, "sample_weight"), "sample_weight", "")
    if len(weights) != n_rows:
        raise GranumError(f"sample_weight has shape {weights.shape}, but X has {n_rows:,} rows. Give one for each row.")
    if not (valid := np.isfinite(weights) & (weights >= 0)).all():
        at = valid.argmin()
        raise GranumError(f"sample_weight must be finite and not negative; got {weights[at]} at position {at}.")
    if not weights.any():
        raise GranumError("Every sample_weight is zero, so no row is left. Give at least one a weight above zero.")
    with np.errstate(over="ignore"):
        if np.isinf(weights.sum()):
            raise GranumError(
                f"sample_weight is too large to add up, with values up to {weights.max()}. Scale it down."
            )
    return weights


def counted_as_rows(weights: Array) -> Array:
    """For a learner that sets its loss against a penalty: shares of about one row would leave only the penalty."""
    return weights / weights.mean() if weights.sum() < 2 else weights


def weigh_classes(class_weight: Any, codes: Array, classes: Array, weights: Array | None) -> Array | None:
    """The rows' weights times those of their classes. "balanced" gives every class the same total."""
    if class_weight is None:
        return weights
    if isinstance(class_weight, str) and class_weight == "balanced":
        totals = np.bincount(codes, weights, len(classes))
        factors = totals.sum() / np.count_nonzero(totals) / np.where(totals > 0, totals, 1)
    elif isinstance(class_weight, Mapping):
        factors = _class_factors(class_weight, classes)
    else:
        raise GranumError(f"class_weight must be None, 'balanced' or a dict of class to weight; got {class_weight!r}.")
    weights = factors[codes] if weights is None else factors[codes] * weights
    if not weights.any():
        raise GranumError(f"class_weight={class_weight!r} gives every row zero weight. Give a class more than zero.")
    return weights


def _class_factors(class_weight: Mapping[Any, Any], classes: Array) -> Array:
    for label, weight in class_weight.items():
        if not (isinstance(weight, Real) and 0 <= float(weight) < np.inf):
            raise GranumError(f"class_weight must be finite and not negative; got {weight!r} for class {label!r}.")
    labels = classes.tolist()
    # A fold may lack a class that the dict names. Only if a class is left without a weight too is it a misspelling.
    unknown = [label for label in class_weight if label not in labels]
    if unknown and any(label not in class_weight for label in labels):
        raise GranumError(f"class_weight names {unknown[0]!r}, which is not in y. The classes are {labels[:20]}.")
    return np.array([class_weight.get(label, 1.0) for label in labels], np.float64)
