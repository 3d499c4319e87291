"""What the mixtures share: reading the table, first components, and each row's share in each component."""

from typing import TYPE_CHECKING, Any

import numpy as np

from granum.engines.blocks import Blocks
from granum.engines.kmeans.lloyd import Stopping, iterate
from granum.engines.kmeans.points import Points
from granum.engines.kmeans.starts import choose_start
from granum.engines.moments.factors import text_starts
from granum.engines.moments.mixtures.expectation import Sample
from granum.engines.moments.mixtures.maximisation import Maximiser, Shape, Smoothing, plan_maximiser
from granum.engines.moments.mixtures.model import Mixture
from granum.engines.moments.naive.counting import tally
from granum.engines.moments.reading import Reading
from granum.engines.tiles.rows import as_rows
from granum.learners.base import Learner
from granum.learners.cluster_profiles import _WORDS, _unused
from granum.learners.densities import Density, as_counts
from granum.learners.distributions import (
    count_unseen,
    refuse_infinity,
    refuse_negative_counts,
    refuse_overflow,
    warn_of_left_out,
)
from granum.learners.parameters import Integer, check_parameter
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.runtime.progress import Progress
from granum.runtime.seeds import RandomState, generator, root_seed
from granum.table.columns import CategoryColumn, TextColumn
from granum.table.decoding import decode
from granum.table.encoded import EncodedTable

if TYPE_CHECKING:
    import polars as pl

_MOST_CELLS = 1 << 28  # of the covariances, or of sparse columns made dense
_START_ROWS = 50_000  # more would not change where EM should begin


class MixtureLearner(Learner):
    _reading: Reading
    _mixture: Mixture

    def _sample(self, table: EncodedTable, weights: Array | None) -> Sample:
        """The arranged rows."""
        if table.n_rows * len(self._reading.densified) > _MOST_CELLS:
            raise GranumError(
                f"{len(self._reading.densified):,} sparse columns hold negative values, so they are not counts, and"
                " they are too many to make dense. Reduce them first, with PCA for instance."
            )
        refuse_negative_counts(table, self._reading)
        return Sample(self._reading.arrange(table.blocks), None if weights is None else as_counts(weights))

    def _plan(self, table: EncodedTable, sample: Sample, shape: Shape, smoothing: Smoothing, most: int) -> Maximiser:
        """For a mixture of at most `most` components."""
        tallies = tally(sample.blocks, np.zeros(table.n_rows, np.int32), sample.weights, 1)
        refuse_overflow(table, tallies.moments, tallies.words)
        maximiser = plan_maximiser(tallies, sample.blocks.numbers, self._reading, shape, smoothing)
        if shape in ("full", "tied") and 8 * most * (width := len(maximiser.scales)) ** 2 > _MOST_CELLS:
            raise GranumError(
                f"{width:,} columns are too many for {most:,} covariance matrices. Pass covariance_type='diag', or"
                " reduce the columns with PCA."
            )
        return maximiser

    def _posterior(self, table: EncodedTable, with_shares: bool = True) -> tuple[Array, Array]:
        """Each row's share in each component, and its log likelihood."""
        reading, parts, unseen = self._reading, [], np.zeros(len(self._reading.number_features), np.int64)
        for blocks in reading.arrange_in_batches(table.blocks):
            parts.append(self._mixture.posterior(blocks, with_shares))
            unseen += count_unseen(blocks, reading)
        shares, logs = parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
        if logs.min(initial=0) == -np.inf:
            refuse_infinity(table)
        warn_of_left_out(table, reading, unseen)
        return shares, logs

    def _fitted(self) -> Mixture:
        self._schema()
        return self._mixture

    @property
    def weights_(self) -> Array:
        return self._fitted().weights.copy()

    def _as_features(self, arranged: Blocks) -> Blocks:
        """Arranged rows as the table's own blocks: categorical numbers get their values back, in place."""
        reading, n_categories = self._reading, len(self._reading.n_levels)
        for j, values, codes in zip(reading.coded, reading.values, arranged.codes.T[n_categories:], strict=True):
            arranged.numbers[:, j] = np.append(values, np.nan)[codes]
        return Blocks(arranged.numbers, arranged.codes[:, :n_categories], reading.n_levels)

    def _check_fitted(self) -> None:
        super()._check_fitted()
        reading, mixture = getattr(self, "_reading", None), getattr(self, "_mixture", None)
        if not (
            reading and mixture and reading.fits(self.schema_.widths, self.schema_.n_levels) and mixture.fits(reading)
        ):
            raise GranumError(f"The {type(self).__name__}'s components do not match its columns.")


class ClusteringMixture(MixtureLearner, Density):
    """A mixture that is fitted without labels, whose components are clusters."""

    _takes_sparse = False

    random_state: RandomState

    def _log_likelihoods(self, table: EncodedTable) -> Array:
        return self._posterior(table, with_shares=False)[1]

    def _known_values(self, feature: int) -> Array | None:
        coded = self._reading.number_features[self._reading.coded].tolist()
        return self._reading.values[coded.index(feature)] if feature in coded else None

    def predict_proba(self, X: Any) -> Array:
        """Each row's probability of belonging to each component."""
        return self._run(self._posterior, X)[0]

    def predict(self, X: Any) -> Array:
        """Each row's most likely component."""
        return self.predict_proba(X).argmax(axis=1)

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Fit, and return each row's most likely component."""
        return self.fit(X, y, sample_weight).predict(X)

    def sample(self, n_samples: int = 1, random_state: RandomState = None) -> tuple[Any, Array]:
        """New rows, and the component of each. They are a Polars table, unless the model was fitted on an array.

        The seed is by default the model's own. Text columns are left blank.
        """
        mixture = self._fitted()
        check_parameter("n_samples", n_samples, Integer(0))
        draws = generator(root_seed(self.random_state if random_state is None else random_state))
        components = draws.choice(mixture.n_components, n_samples, p=mixture.weights / mixture.weights.sum())
        rows = mixture.draw(components, self._reading.arranged_levels, draws)
        return decode(self._as_features(rows), self.schema_), components

    def describe(self) -> "pl.DataFrame":
        """A row for each component: its weight, and what is typical of it in each of the table's own columns.

        That is a number's or a date's mean, a category's commonest level with its share, and the words that set a
        text apart.
        """
        import polars as pl

        schema, reading, mixture = self._schema(), self._reading, self._mixture
        tables = mixture.level_tables(reading.arranged_levels)
        modes = np.array([likeliest(table) for table in tables], np.int32).reshape(-1, mixture.n_components).T
        blocks = self._as_features(Blocks(mixture.all_means(), modes, reading.arranged_levels))
        typical, by_feature = decode(blocks, schema), dict(zip(reading.level_features.tolist(), tables, strict=True))
        typical = (
            pl.DataFrame(typical, list(schema.names), orient="row") if isinstance(typical, np.ndarray) else typical
        )
        for feature, table in by_feature.items():
            column = schema.columns[schema.feature_columns[feature]]
            if isinstance(column, CategoryColumn) and table.size:
                cells = [
                    f"{level} ({share:.0%})"
                    for level, share in zip(typical[column.name], table.max(axis=1), strict=True)
                ]
                typical = typical.with_columns(pl.Series(column.name, cells))
            elif table.size:
                means = table @ np.asarray(self._known_values(feature)) + getattr(column, "offset", 0)
                typical = typical.with_columns(pl.Series(column.name, means))
        texts = [column for column in schema.columns if isinstance(column, TextColumn) and column.words]
        for text, words in zip(texts, np.split(mixture.words, text_starts(reading.texts)[1:-1], axis=1), strict=False):
            excess = words * np.log(words / (mixture.weights @ words))
            tops = [[text.words[j] for j in np.argsort(-row, kind="stable")[:_WORDS] if row[j] > 0] for row in excess]
            typical = typical.with_columns(pl.Series(text.name, list(map(", ".join, tops))))
        component, weight = (_unused(name, schema.names) for name in ("component", "weight"))
        return pl.DataFrame({component: np.arange(mixture.n_components), weight: mixture.weights}).hstack(typical)


def likeliest(shares: Array) -> Array:
    """Each row's most probable level; -1 if there are no levels."""
    return shares.argmax(axis=1) if shares.shape[1] else np.full(len(shares), -1)


def first_groups(
    table: EncodedTable,
    sample: Sample,
    n_groups: int,
    method: str,
    standardize: bool,
    draws: np.random.Generator,
    most: int = _START_ROWS,
) -> Sample:
    """Some or all of the rows, each labelled with the component that it starts in. `method` is as `init_params`."""
    if table.n_rows > (most := max(most, 100 * n_groups)):
        rows = np.sort(draws.choice(table.n_rows, most, replace=False))
        table, sample = table.take(rows), sample.take(rows)
    if method == "random" or n_groups == 1:
        return sample._replace(labels=draws.permutation(table.n_rows) % n_groups)
    points = Points(as_rows(table.matrix(sample.weights, standardize=standardize, by_column=True)[1]), sample.weights)
    centres = choose_start(points, n_groups, draws, spread_out=method != "random_from_data")
    stopping = Stopping(100 if method == "kmeans" else 0, 1e-4, on_error=False)
    return sample._replace(labels=iterate(points, centres, "lloyd", stopping, Progress("", None)).labels)
