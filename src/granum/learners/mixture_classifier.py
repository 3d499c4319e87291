"""The generative semi-supervised classifier."""

import math
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np

from granum.engines.moments.mixtures.em import Ascent
from granum.engines.moments.mixtures.expectation import Sample
from granum.engines.moments.mixtures.maximisation import Shape, Smoothing
from granum.engines.moments.mixtures.model import Mixture
from granum.learners.distributions import choose_reading, count_unseen, refuse_infinity, warn_of_left_out
from granum.learners.gaussian_mixture import GaussianComponents
from granum.learners.mixture_base import first_groups
from granum.learners.naive_merging import unite_classes
from granum.learners.new_classes import new_labels
from granum.learners.parameters import OneOf, Real, Rule
from granum.learners.unlabelled import UNLABELLED, SemiSupervised
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.runtime.progress import Progress
from granum.runtime.seeds import RandomState, generator, root_seed
from granum.sampling.partitioning import deal
from granum.table import targets
from granum.table.encoded import EncodedTable
from granum.table.encoding import Roles

_FOLDS, _ENOUGH_TEST_ROWS = 5, 1000


class GaussianMixtureClassifier(GaussianComponents, SemiSupervised):
    """A Gaussian mixture with one or more components for each class, which also learns from rows without a label.

    EM shares a labelled row among its own class's components, and an unlabelled one among all. Unlabelled rows help if
    the classes are shaped like the components, and can hurt if not. Gaps are summed out; categories, text and sparse
    counts have their own distributions within each component.

    Parameters
    ----------
    n_components : int, default 1
        Components for each class, or as many as it has distinct labelled rows.
    covariance_type : "full", "tied", "diag" or "spherical", default "full"
        A covariance matrix for each component, one for all, a variance for each component and column, or one for each
        component.
    unlabeled_weight : float or "auto", default "auto"
        How much an unlabelled row counts beside a labelled one. With 0 the fit is supervised. "auto" is 1, unless
        cross-validation on the labelled rows does better with 0; that takes up to five more fits.
    shrinkage : float, default 1.0
        Each covariance has as if this many more rows, with the columns independent. It steadies small classes. Unless
        it is 0, a column of whole numbers also has the variance of 1/12 that rounding hides.
    reg_covar : float, default 1e-6
        Added to each variance. For a column in very small or very large units it follows the column's own scale.
    tol : float, default 1e-3
        Iteration stops when the mean log likelihood changes by less.
    max_iter : int, default 100
        The most iterations.
    unlabeled : label, "auto" or None, default "auto"
        A label that marks an unlabelled row, as blanks always do. "auto" asks rather than guess at -1.
    class_weight : dict or "balanced", optional
        A factor for the weights of each class's labelled rows.
    roles : dict, optional
        Column name or position to "number", "category", "date", "text" or "ignored", where inference is wrong.
    n_jobs : int, optional
        Threads. By default as `granum.config` says, else all cores. The model does not depend on it.
    random_state : int, default 0
        The seed, for those folds and for several components in a class.

    Attributes
    ----------
    classes_ : array
        The labels, sorted.
    component_classes_ : array
        Each component's class.
    weights_, means_, covariances_, precisions_, precisions_cholesky_ : array
        The components, as in `GaussianMixture`.
    transduction_ : array
        Each training row's label: its own, or else the most likely.
    unlabeled_weight_ : float
        The weight that was used.
    converged_, n_iter_, lower_bound_, lower_bounds_
        Whether EM settled, its iterations, and the mean log likelihood at the last and at each.
    schema_ : Schema
        How each column was understood.

    Examples
    --------
    >>> import granum as gr
    >>> sizes = {"size": [1.0, 1.4, 0.7, 1.2, 5.1, 4.6, 5.5, 4.9]}
    >>> model = gr.GaussianMixtureClassifier().fit(sizes, ["small", None, None, None, "large", None, None, None])
    >>> model.transduction_.tolist()
    ['small', 'small', 'small', 'small', 'large', 'large', 'large', 'large']
    """

    _rules: ClassVar[dict[str, Rule]] = {
        "unlabeled_weight": Real(minimum=0) | OneOf("auto"),
        "shrinkage": Real(minimum=0),
    }

    unlabeled_weight: float | str
    unlabeled_weight_: float
    shrinkage: float
    class_weight: Any
    _owners: Array  # each component's class, in order
    _weight: float  # of all the rows that it has learned from

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: Shape = "full",
        unlabeled_weight: float | str = "auto",
        shrinkage: float = 1.0,
        reg_covar: float = 1e-6,
        tol: float = 1e-3,
        max_iter: int = 100,
        unlabeled: str | float | None = "auto",
        class_weight: Any = None,
        roles: Roles = None,
        n_jobs: int | None = None,
        random_state: RandomState = 0,
    ) -> None:
        self._keep(locals())

    def _fit(self, table: EncodedTable, y: Array, weights: Array | None) -> None:
        wish, blank, codes = self.unlabeled_weight, np.flatnonzero(y == UNLABELLED), y.copy()
        self.unlabeled_weight_ = float(self._unlabelled_rows_pass(table, y, weights) if wish == "auto" else wish)
        self._adopt(self._estimate(table, y, weights, self.unlabeled_weight_))
        if len(blank):
            codes[blank] = self._likeliest(table, blank)
        self.transduction_ = self._transduce(table, codes)

    def _unlabelled_rows_pass(self, table: EncodedTable, y: Array, weights: Array | None) -> bool:
        """Whether hidden labels are found at least as often with the unlabelled rows as without them."""
        known = np.flatnonzero(y != UNLABELLED)
        spare = known[np.bincount(y[known])[y[known]] > 1]  # a class's only label is never hidden
        if len(known) == len(y) or not len(spare):
            return True
        folds, lead = deal(y[spare], _FOLDS, generator(root_seed(self.random_state))), 0.0
        for fold in range(min(_FOLDS, len(spare), math.ceil(_ENOUGH_TEST_ROWS * _FOLDS / len(spare)))):
            test, codes = spare[folds == fold], y.copy()
            codes[test] = UNLABELLED
            for factor, sign in ((1.0, 1), (0.0, -1)):
                self._mixture = self._estimate(table, codes, weights, factor).mixture
                is_right = self._likeliest(table, test) == y[test]
                lead += sign * (is_right if weights is None else weights[test][is_right]).sum()
        return bool(lead >= 0)

    def _estimate(self, table: EncodedTable, y: Array, weights: Array | None, unlabelled_factor: float) -> Ascent:
        rows, blank = table, y == UNLABELLED
        if blank.any() and unlabelled_factor == 0:
            rows, y, weights = (
                table.take(np.flatnonzero(~blank)),
                y[~blank],
                None if weights is None else weights[~blank],
            )
        self._reading = choose_reading(table, None if table.schema.sparse else "gaussian")
        sample = self._sample(rows, weights)._replace(labels=y)
        smoothing = Smoothing(float(self.reg_covar), float(self.shrinkage), rounded=bool(self.shrinkage))
        self._maximiser = self._plan(
            rows, sample, self.covariance_type, smoothing, self.n_components * len(self.classes_)
        )
        if unlabelled_factor not in (0, 1):
            factors = np.where(blank, unlabelled_factor, 1.0)
            sample = sample._replace(weights=factors if sample.weights is None else factors * sample.weights)
        ascent, self._owners = self._learn(rows, sample)
        self._weight = sample.weight * (1.0 if weights is None else min(1.0, float(weights.mean())))
        return ascent

    def _likeliest(self, table: EncodedTable, rows: Array) -> Array:
        batches = self._reading.arrange_in_batches(table.blocks.take(rows))
        return np.concatenate([self._by_class(self._mixture.posterior(b)[0]).argmax(axis=1) for b in batches])

    def _learn(self, table: EncodedTable, sample: Sample) -> tuple[Ascent, Array]:
        start, owners = self._start(table, sample)
        with Progress("Fitting the mixture", self.max_iter) as progress:
            return self._climb(start, sample, progress, owners), owners

    def _start(self, table: EncodedTable, sample: Sample) -> tuple[Mixture, Array]:
        """From the labelled rows. Without shrinkage they may be too few for covariances, which start as all rows'."""
        labels, maximiser, seed = np.asarray(sample.labels), self._maximiser, root_seed(self.random_state)
        labelled, groups, owners = np.flatnonzero(labels != UNLABELLED), np.zeros(len(labels), np.int64), list[int]()
        for code in np.unique(labels[labelled]).tolist():
            rows = np.flatnonzero(labels == code)
            if (n_groups := min(int(self.n_components), len(rows))) > 1:
                found = first_groups(
                    table.take(rows), sample.take(rows), n_groups, "kmeans", True, generator(seed, code), len(rows)
                )
                groups[rows] = np.unique(np.asarray(found.labels), return_inverse=True)[1]
            n_groups = int(groups[rows].max()) + 1
            groups[rows] += len(owners)
            owners += [code] * n_groups
        grouped = sample._replace(labels=groups)
        start = maximiser.from_groups(grouped if len(labelled) == len(labels) else grouped.take(labelled), len(owners))
        if self.shrinkage or len(labelled) == len(labels):
            return start, np.array(owners)
        overall = maximiser.from_groups(sample._replace(labels=np.zeros(len(labels), np.int64)), 1).covariances
        return replace(start, covariances=overall.repeat(len(start.covariances), axis=0)), np.array(owners)

    def _by_class(self, shares: Array) -> Array:
        probabilities = np.zeros((len(shares), len(self.classes_)))
        for own, owner in zip(shares.T, self._owners, strict=True):
            probabilities[:, owner] += own
        return probabilities

    def _predict_proba(self, table: EncodedTable) -> Array:
        return self._by_class(self._posterior(table)[0])

    def score_samples(self, X: Any) -> Array:
        """Each row's log likelihood. A low one is unlike every class, which probabilities cannot show."""
        return self._run(lambda table: self._posterior(table, with_shares=False)[1], X)

    def add_class(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn new classes from their rows alone. Old components change only in weight, or in a tied covariance.

        `y` is the new label, or a label for each row. The rows are read as new rows always are: a category or a word
        that `fit` did not see is left out.
        """
        self._schema()
        codes, added = targets.encode_labels(new_labels(X, y, self.classes_))
        classes = unite_classes(self.classes_, added)
        if isinstance(self.class_weight, str):
            raise GranumError("class_weight='balanced' needs all the rows at once. Give a dict of class to weight.")

        def work(draft: Self) -> None:
            table = self._encode(X)
            if table.n_rows != len(codes):
                raise GranumError(
                    f"X has {table.n_rows:,} rows but y has {len(codes):,}. They must have the same rows."
                )
            factors = self.class_weight and {label: self.class_weight.get(label, 1.0) for label in added.tolist()}
            weights = targets.weigh_classes(
                factors or None, codes, added, targets.check_weights(sample_weight, len(codes))
            )
            kept = np.arange(len(codes)) if weights is None else np.flatnonzero(weights)
            labels = classes.searchsorted(added)[codes[kept]]
            draft.__dict__.update(vars(self))
            draft._join(table.take(kept), labels, None if weights is None else weights[kept], classes)

        return self._replace_model(work)

    def _join(self, table: EncodedTable, labels: Array, weights: Array | None, classes: Array) -> None:
        refuse_infinity(table, 1e100)
        sample = self._sample(table, weights)._replace(labels=labels)
        warn_of_left_out(table, self._reading, count_unseen(sample.blocks, self._reading))
        ascent, owners = self._learn(table, sample)
        weight = float(table.n_rows if weights is None else weights.sum())
        self._weight += weight
        joined = self._mixture.joined(ascent.mixture, weight / self._weight, self._maximiser.shape == "tied")
        owners = np.concatenate([classes.searchsorted(self.classes_)[self._owners], owners])
        order = np.argsort(owners, kind="stable")
        self._mixture, self._owners, self.classes_ = joined.take(order), owners[order], classes

    @property
    def component_classes_(self) -> Array:
        self._schema()
        return self.classes_[self._owners]

    def _check_fitted(self) -> None:
        super()._check_fitted()
        owners = getattr(self, "_owners", np.empty(0))
        shaped = owners.dtype == np.int64 and owners.shape == self._mixture.weights.shape
        if not (shaped and ((owners >= 0) & (owners < len(self.classes_))).all() and getattr(self, "_weight", 0) > 0):
            raise GranumError("The GaussianMixtureClassifier's components do not match its classes.")
