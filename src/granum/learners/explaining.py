"""Each column's part in a tree model's output for a row."""

from dataclasses import dataclass
from typing import Any

from granum.engines.trees.model import Trees
from granum.engines.trees.shapley import shapley_values
from granum.learners.base import Learner
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.table.encoded import EncodedTable

_MOST_VALUES = 1_000_000_000


@dataclass(frozen=True)
class Contributions:
    """`baseline + values.sum(axis=1)` is the model's additive output for each row.

    Attributes
    ----------
    values : array
        (rows, columns); or (rows, columns, classes) for more than two classes. For two, they are the second's.
    baseline : float or array
        The mean output over the training rows.
    columns : tuple of str
        The training table's columns.
    """

    values: Array
    baseline: Any
    columns: tuple[str, ...]


class Explains(Learner):
    """For a model whose output is a sum over trees. Write `_additive`."""

    def _additive(self) -> tuple[Trees, float, Array | float]:
        """The trees, and the factor and then the offset that turn their sums into the output."""
        raise NotImplementedError

    def contributions(self, X: Any) -> Contributions:
        """How far each column moves each row's output from the mean: exact Shapley values (TreeSHAP).

        The output is a regressor's prediction, boosting's raw score, or a classifier's probability or vote share.
        A date's or a text's features count as one column.
        """
        return self._run(self._contributions, X)

    def _contributions(self, table: EncodedTable) -> Contributions:
        (trees, factor, offset), schema = self._additive(), table.schema
        if (per_row := schema.n_columns * trees.n_outputs) * table.n_rows > _MOST_VALUES:
            raise GranumError(
                f"{table.n_rows:,} rows would have over {_MOST_VALUES:,} contributions. "
                f"Explain at most {_MOST_VALUES // per_row:,} rows at a time."
            )
        values, mean = shapley_values(trees, table.blocks, schema.feature_columns, schema.n_columns)
        values *= factor
        baseline = mean * factor + offset
        if trees.n_outputs == 1:
            return Contributions(values[:, :, 0], float(baseline[0]), schema.names)
        return Contributions(values, baseline, schema.names)
