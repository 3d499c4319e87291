"""What every model of whole rows offers: likelihoods, and questions by column name."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.base import DensityMixin

from granum.learners.base import Learner
from granum.learners.cluster_profiles import _unused
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.table.columns import IgnoredColumn, TextColumn
from granum.table.decoding import blank_cells, feature_values
from granum.table.encoded import EncodedTable
from granum.table.encoding import column_position, encode, listing
from granum.table.source import open_column
from granum.table.targets import check_weights

if TYPE_CHECKING:
    import polars as pl

MOST_ANSWERS = 1 << 22  # rows in the answer to a query


class Density(DensityMixin, Learner):
    """Write `_log_likelihoods`, and `_known_values` if a number may take only some values."""

    def _log_likelihoods(self, table: EncodedTable) -> Array:
        raise NotImplementedError

    def _known_values(self, feature: int) -> Array | None:
        return None

    def score_samples(self, X: Any) -> Array:
        """Each row's log likelihood. Gaps and unseen categories are summed out."""
        return self._run(self._log_likelihoods, X)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The rows' mean log likelihood."""
        total, weight = self._total_score(X, sample_weight)
        return total / weight

    def _total_score(self, X: Any, sample_weight: Any) -> tuple[float, float]:
        if not len(logs := self.score_samples(X)):
            raise GranumError("X has no rows, so there is nothing to score.")
        if (weights := check_weights(sample_weight, len(logs))) is None:
            return float(logs.sum()), float(len(logs))
        logs, weights = logs[weights > 0], as_counts(weights[weights > 0])
        return float((logs * weights).sum()), float(weights.sum())

    def probability(self, event: Mapping[Any, Any], given: Mapping[Any, Any] | None = None) -> float:
        """P(event | given), each a dict of column to value. For a Gaussian column it is a density."""
        asked, known = self._by_position(event, "event"), self._by_position(given, "given")
        if both := asked.keys() & known.keys():
            raise GranumError(f"Column {self.schema_.names[min(both)]!r} is in both event and given. Keep one.")
        joint, evidence = (self._log_likelihoods(self._one_row(cells))[0] for cells in (known | asked, known))
        refuse_impossible(evidence, given)
        return float(np.exp(joint - evidence))

    def _by_position(self, cells: Mapping[Any, Any] | None, parameter: str) -> dict[int, Any]:
        schema = self._schema()
        if not isinstance(cells, Mapping | None):
            raise GranumError(f"{parameter} must be a dict of column to value; got {cells!r}.")
        return {column_position(key, schema.names, parameter): value for key, value in (cells or {}).items()}

    def _one_row(self, cells: dict[int, Any]) -> EncodedTable:
        """A row of gaps but for these cells. A value that the model would take for a gap is an error here."""
        schema = self.schema_
        table = encode({name: [cells.get(j)] for j, name in enumerate(schema.names)}, schema, quiet=True)
        for j, value in cells.items():
            column = schema.columns[j]
            if isinstance(column, IgnoredColumn):
                raise GranumError(f"Column {column.name!r} is not in the model ({column.note}). Leave it out.")
            if isinstance(column, TextColumn) or blank_cells(open_column([value], "A value"))[0]:
                continue
            feature = int(np.argmax(schema.feature_columns == j))
            found, values = feature_values(table.blocks, feature)[0], self._known_values(feature)
            if not np.isfinite(found) or (values is not None and found not in values):
                names = schema.levels(feature) or (() if values is None else [f"{known:g}" for known in values])
                choices = f" Its values are {listing(names)}." if names else f" Give a {column.role}."
                raise GranumError(f"Column {column.name!r} cannot be {value!r}.{choices}")
        return table

    def _features(self, columns: Any, given: dict[int, Any]) -> list[int]:
        """The features that a query names, by their own names or by those of their columns."""
        schema, features = self.schema_, []
        for key in columns if isinstance(columns, list | tuple) else [columns]:
            if key in schema.feature_names:
                own = [schema.feature_names.index(key)]
            else:
                own = np.flatnonzero(schema.feature_columns == column_position(key, schema.names, "The query")).tolist()
            if len(own) != 1:
                parts = f"Ask for one of {listing([schema.feature_names[j] for j in own])}" if own else "Leave it out"
                raise GranumError(f"Column {key!r} is not one variable of the model. {parts}.")
            if own[0] in features or schema.feature_columns[own[0]] in given:
                raise GranumError(f"Column {key!r} is named twice in the query and given. Keep one.")
            features += own
        if not features:
            raise GranumError("The query names no column. Give one, or a list.")
        return features


def as_counts(weights: Array) -> Array:
    """Smoothing and BIC count rows, so weights that average below 1 are shares, and are rescaled."""
    return weights / min(1, weights.mean())


def refuse_impossible(log_likelihood: float, given: Any) -> None:
    if not log_likelihood > -np.inf:
        raise GranumError(f"The model gives no probability to {given!r}, so nothing follows from it.")


def answer_table(states: Mapping[str, Sequence[Any]], results: Mapping[str, Array]) -> "pl.DataFrame":
    """A row for each combination of states, the last changing fastest."""
    import polars as pl

    places = np.indices([len(labels) for labels in states.values()]).reshape(len(states), -1) if states else ()
    keys = [pl.Series(name, labels).gather(own) for (name, labels), own in zip(states.items(), places, strict=True)]
    return pl.DataFrame([*keys, *(pl.Series(_unused(n, tuple(states)), r.ravel()) for n, r in results.items())])
