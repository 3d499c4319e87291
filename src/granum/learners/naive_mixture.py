"""A mixture of naive Bayes components, for estimating probabilities."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from granum.engines.moments.mixtures.growth import Growth, grow
from granum.engines.moments.mixtures.maximisation import Smoothing
from granum.engines.moments.naive.counting import tally
from granum.engines.moments.naive.tallies import THIRD
from granum.engines.moments.reading import BY_VALUES, CATEGORICAL, GAUSSIAN, Reading
from granum.learners.densities import MOST_ANSWERS, answer_table, refuse_impossible
from granum.learners.distributions import Distributions, choose_reading, named_kinds
from granum.learners.mixture_base import ClusteringMixture, likeliest
from granum.learners.parameters import Instance, Integer, OneOf, Real, Rule
from granum.runtime.blas import serial_blas
from granum.runtime.errors import GranumError, warn
from granum.runtime.kernel import Array
from granum.runtime.progress import Progress
from granum.runtime.seeds import RandomState, generator, root_seed
from granum.table.columns import CategoryColumn, NumberColumn
from granum.table.decoding import blank_cells, feature_values, in_user_terms, with_fills
from granum.table.encoded import EncodedTable
from granum.table.encoding import Roles, _find_columns
from granum.table.source import open_table

if TYPE_CHECKING:
    import polars as pl

_OFFERED = ("gaussian", "categorical")
_SMOOTHING = Smoothing(ridge=1e-6, variance_rows=1.0, rounded=True)


class NaiveBayesMixture(ClusteringMixture):
    """The joint distribution of a table's columns, as a mixture whose components each have them independent.

    This is naive Bayes estimation (Lowd and Domingos, 2005). Components are added in rounds, and pruned, for as long
    as held-out rows grow more likely. Any question about the columns then takes one pass over the components.

    Parameters
    ----------
    distributions : str or dict, optional
        "gaussian" or "categorical": for every column of numbers, or by column name or position. By default a number
        with two values is categorical and others are Gaussian. Text is multinomial.
    initial_components : int, default 4
        How many components the first round adds. Each round adds twice as many as the last.
    max_components : int, default 256
        The most components. With 1, the columns are independent.
    validation_fraction : float, default 0.2
        The share of rows that are held out. They join the others for the last two cycles.
    keep_weight : float, default 0.999
        Pruning keeps the heaviest components that make up this share of the weight.
    max_iter : int, default 100
        The most EM cycles in a round.
    tol, growth_tol : float, default 1e-4 and 1e-3
        A round ends, and growth ends, when a cycle or a round gains less than this share of the held-out score.
    roles : dict, optional
        Column name or position to "number", "category", "date", "text" or "ignored", where inference is wrong.
    n_jobs : int, optional
        Threads. By default as `granum.config` says, else all cores. The model does not depend on it.
    random_state : int, default 0
        The seed.

    Attributes
    ----------
    n_components_ : int
        How many components were kept.
    weights_ : array
        Their weights, heaviest first.
    validation_scores_ : array
        The best mean log likelihood of the held-out rows: with independent columns, and after each round.
    n_iter_ : int
        The EM cycles of all rounds.
    distributions_ : dict
        Each column's distribution.
    schema_ : Schema
        How each column was understood.

    Examples
    --------
    >>> import granum as gr
    >>> table = {"sky": ["clear"] * 60 + ["grey"] * 40, "ground": ["dry"] * 70 + ["wet"] * 30}
    >>> model = gr.NaiveBayesMixture().fit(table)
    >>> round(model.probability({"ground": "wet"}, given={"sky": "grey"}), 1)
    0.7
    >>> model.impute({"sky": ["clear", None], "ground": [None, "wet"]})
    {'sky': ['clear', 'grey'], 'ground': ['dry', 'wet']}
    """

    _rules: ClassVar[dict[str, Rule]] = {
        "distributions": OneOf(None, *_OFFERED) | Instance(Mapping, "a dict of column to distribution"),
        "initial_components": Integer(1),
        "max_components": Integer(1),
        "validation_fraction": Real(above=0, below=1),
        "keep_weight": Real(above=0, maximum=1),
        "max_iter": Integer(1),
        "tol": Real(minimum=0),
        "growth_tol": Real(minimum=0),
    }

    distributions: Distributions
    initial_components: int
    max_components: int
    validation_fraction: float
    keep_weight: float
    max_iter: int
    tol: float
    growth_tol: float

    def __init__(
        self,
        distributions: Distributions = None,
        *,
        initial_components: int = 4,
        max_components: int = 256,
        validation_fraction: float = 0.2,
        keep_weight: float = 0.999,
        max_iter: int = 100,
        tol: float = 1e-4,
        growth_tol: float = 1e-3,
        roles: Roles = None,
        n_jobs: int | None = None,
        random_state: RandomState = 0,
    ) -> None:
        self._keep(locals())

    def _fit(self, table: EncodedTable, y: Any, weights: Array | None) -> None:
        self._reading = _settled(choose_reading(table, self.distributions, _OFFERED), table)
        sample = self._sample(table, weights)
        growth = Growth(
            float(self.validation_fraction),
            int(self.initial_components),
            int(self.max_components),
            float(self.keep_weight),
            int(self.max_iter),
            float(self.tol),
            float(self.growth_tol),
        )
        maximiser = self._plan(table, sample, "diag", _SMOOTHING, growth.most_components)
        with Progress("Growing the mixture", None) as progress:
            self._mixture, rounds = grow(sample, maximiser, growth, generator(root_seed(self.random_state)), progress)
        self.validation_scores_ = np.array([one.score for one in rounds])
        self.n_iter_ = sum(one.n_iter for one in rounds)
        if rounds and not rounds[-1].converged:
            warn(f"NaiveBayesMixture's last round stopped at max_iter={self.max_iter} while it still gained. Raise it.")

    @property
    def n_components_(self) -> int:
        return self._fitted().n_components

    @property
    def distributions_(self) -> dict[str, str]:
        return named_kinds(self._schema(), self._reading.kinds)

    def query(self, columns: Any, given: Mapping[Any, Any] | None = None) -> "pl.DataFrame":
        """The joint distribution of one or more columns, given a dict of other columns' values.

        There is a row for each combination of the categories, with its `probability`. Each Gaussian column has its
        mean and standard deviation in that combination.
        """
        schema, reading, mixture, known = (
            self._schema(),
            self._reading,
            self._mixture,
            self._by_position(given, "given"),
        )
        features, (shares, logs) = self._features(columns, known), self._posterior(self._one_row(known))
        refuse_impossible(logs[0], given)
        tables = dict(zip(reading.level_features.tolist(), mixture.level_tables(reading.arranged_levels), strict=True))
        if words := [feature for feature in features if feature >= sum(schema.widths[:2])]:
            raise GranumError(f"{schema.feature_names[words[0]]!r} is a word. Words can be given, but not asked for.")
        asked = [feature for feature in features if feature in tables]
        if (size := math.prod(tables[feature].shape[1] for feature in asked)) * len(shares[0]) > 16 * MOST_ANSWERS:
            raise GranumError(f"The answer would have {size:,} rows. Ask for fewer columns.")
        joint, states = shares.T, {}
        for feature in asked:
            joint = (joint[:, :, None] * tables[feature][:, None, :]).reshape(len(joint), -1)
            values = self._known_values(feature)
            values = np.arange(tables[feature].shape[1], dtype=np.float64) if values is None else values
            states[schema.feature_names[feature]] = in_user_terms(schema, feature, values).tolist()
        results = {"probability": joint.sum(axis=0)}
        for feature in (feature for feature in features if feature not in tables):
            name, (mean, deviation) = schema.feature_names[feature], self._moments(feature, joint / joint.sum(axis=0))
            results |= {f"{name} (mean)": mean, f"{name} (std)": deviation}
        return answer_table(states, results)

    def _moments(self, feature: int, shares: Array) -> tuple[Array, Array]:
        """A Gaussian number's mean and deviation under each column of (components, settings) shares."""
        mixture, own = self._mixture, self._mixture.columns == feature
        means, variances = (table[:, own].sum(axis=1, keepdims=True) for table in (mixture.means, mixture.covariances))
        mean = (shares * means).sum(axis=0)
        return mixture.anchor[feature] + mean, np.sqrt((shares * (variances + (means - mean) ** 2)).sum(axis=0))

    def impute(self, X: Any) -> Any:
        """A copy of X in which each gap among numbers and categories is filled from the rest of its row.

        A Gaussian column gets its expected value, rounded if the column holds integers, and any other its most
        likely one. Dates, text and unseen categories stay as they are.
        """
        schema, source = self._schema(), open_table(X)
        table, shares = self._run(lambda table: (table, self._posterior(table)[0]), source)
        places, fills = _find_columns(source, schema, type(self).__name__) or range(schema.n_columns), {}
        for feature, j in enumerate(schema.feature_columns[: sum(schema.widths[:2])].tolist()):
            gaps = np.isnan(feature_values(table.blocks, feature))
            if isinstance(schema.columns[j], NumberColumn | CategoryColumn) and gaps.any():
                rows = np.flatnonzero(gaps & blank_cells(source.column(places[j])))
                if len(rows) and not np.isnan(values := self._best_guess(feature, shares[rows])).any():
                    fills[places[j]] = rows, in_user_terms(schema, feature, values)
        return with_fills(X, fills)

    def _best_guess(self, feature: int, shares: Array) -> Array:
        reading = self._reading
        if feature not in reading.level_features:
            return self._moments(feature, shares.T)[0]
        table = self._mixture.level_tables(reading.arranged_levels)[reading.level_features.tolist().index(feature)]
        values = self._known_values(feature)
        with serial_blas():
            return np.append(np.arange(table.shape[1]) if values is None else values, np.nan)[likeliest(shares @ table)]

    def _check_fitted(self) -> None:
        super()._check_fitted()
        if self._mixture.covariances.ndim != 2:
            raise GranumError("The NaiveBayesMixture's columns are not independent within its components.")


def _settled(reading: Reading, table: EncodedTable) -> Reading:
    """With each undecided number categorical if it has two values, and else Gaussian."""
    survey = tally(table.blocks, np.zeros(table.n_rows, np.int32), None, 1).survey
    kinds, paired = reading.kinds.copy(), np.flatnonzero((survey[THIRD] == 0) & np.isfinite(survey[:THIRD]).all(axis=0))
    kinds[paired[kinds[paired] == BY_VALUES]] = CATEGORICAL
    kinds[kinds == BY_VALUES] = GAUSSIAN
    return replace(reading, kinds=kinds, values=()).knowing(table.blocks)
