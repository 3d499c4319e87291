"""Parameters that the tree learners share, which may be counts or shares."""

import math
from numbers import Integral
from typing import Any

import numpy as np

from granum.engines.trees.model import Trees
from granum.learners.parameters import Integer, OneOf, Real, Rule
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array

SHARE = Real(above=0, maximum=1)
SIZE_RULES: dict[str, Rule] = {
    "max_depth": Integer(1) | OneOf(None),
    "min_samples_split": Integer(2) | SHARE,
    "min_samples_leaf": Integer(1) | SHARE,
    "min_impurity_decrease": Real(minimum=0),
    "max_features": Integer(1) | SHARE | OneOf("sqrt", "log2", None),
}
TREE_WORDS = 1000  # features for each text column: a tree can use few words, and pays for each that it tries


def row_count(value: float, n_rows: float) -> int:
    """A count of rows as it is, or a share of `n_rows` rounded up."""
    return int(value) if isinstance(value, Integral) else math.ceil(value * n_rows)


def features_tried(max_features: Any, n_features: int, n_in_table: int | None = None) -> int:
    """How many of `n_features` a split tries. If they are only part of the table's, a count is shared out."""
    if max_features is None:
        return n_features
    if isinstance(max_features, str):
        wanted = math.sqrt(n_features) if max_features == "sqrt" else math.log2(n_features or 1)
    elif isinstance(max_features, Integral):
        wanted = int(max_features) * n_features / (n_in_table or n_features or 1)
    else:
        wanted = max_features * n_features
    return min(n_features, max(1, int(wanted)))


def all_classes(shares: Array, n_classes: int) -> Array:
    """A column for each class, from trees whose one output, when there are two classes, is the second's share."""
    return np.concatenate([1 - shares, shares], axis=1) if n_classes == 2 else shares


def check_trees(model: Any, n_outputs: int) -> None:
    """For a model read from a file."""
    trees = getattr(model, "trees_", None)
    if not isinstance(trees, Trees) or not trees.n_trees or trees.n_outputs != n_outputs:
        raise GranumError(f"The {type(model).__name__}'s trees do not match its target.")
