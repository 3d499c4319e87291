"""Multilayer perceptrons."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from granum.engines.networks.losses import Goals
from granum.engines.networks.training import Momentum, goals_of
from granum.engines.tiles.rows import Rows
from granum.learners.base import Classifier, Regressor, Supervised
from granum.learners.network import PredictingNetwork, relative_weights
from granum.learners.network_inputs import input_rows, plan_inputs
from granum.learners.network_tasks import NetworkTask, start_numbers_at_their_means
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.runtime.seeds import RandomState, root_seed
from granum.table import targets
from granum.table.encoded import EncodedTable
from granum.table.encoding import Roles, check_not_empty, warn_of_set_aside, warn_of_woken_columns
from granum.table.source import open_table
from granum.table.values import Values


class _Perceptron(PredictingNetwork, Supervised):
    _task: NetworkTask
    _momentum: Momentum | None  # only after `partial_fit`

    def _new_task(self, y: Array, weights: Array | None) -> NetworkTask:
        raise NotImplementedError

    def _start(self, table: EncodedTable, y: Array, weights: Array | None, seed: int) -> Rows:
        self._view, rows = plan_inputs(table, weights, self.standardize)
        self._task, self._momentum = self._new_task(y, weights), None
        self._network = self._new_network(rows, [*self._hidden_sizes(), self._task.width], seed)
        start_numbers_at_their_means(self._network, [self._task])
        return rows

    def _goals(self, y: Array, weights: Array | None) -> Goals:
        return goals_of([self._task.head()], self._task.targets(y)[:, None], weights)

    def _fit(self, table: EncodedTable, y: Array, weights: Array | None) -> None:
        rows = self._start(table, y, weights, seed := root_seed(self.random_state))
        goals = self._goals(y, relative_weights(weights))
        self._adopt(*self._train(self._network, rows, goals, self._task.strata(y), seed))

    def _learn_batch(self, X: Any, y: Any, sample_weight: Any, encode: Callable[[Self, Values], Array]) -> Self:
        def work(draft: Self) -> None:
            draft.__dict__ = dict(vars(self))
            check_not_empty(source := open_table(X))
            values = draft._open_target(y, (source.n_rows, source.n_columns))
            target = encode(draft, values)
            weights = draft._weigh(target, targets.check_weights(sample_weight, source.n_rows))
            if weights is not None and not weights.all():
                kept = np.flatnonzero(weights)
                source, target, weights = source.take(kept), target[kept], weights[kept]
            if self.__sklearn_is_fitted__():
                rows = input_rows(self._view, table := self._encode(source))
                warn_of_woken_columns(table, self._view)
            else:
                table = draft._learn_encoding(source, weights)
                warn_of_set_aside(table.schema)
                draft.schema_, draft.loss_curve_, draft.validation_loss_curve_ = table.schema, [], []
                rows = draft._start(table, target, weights, root_seed(self.random_state))
            if not (draft._task.spread or (target == draft._task.anchor).all()):
                raise GranumError(
                    "y was constant in the first batch, which fixed its scale. Start with a larger batch."
                )
            draft._momentum = draft._one_more_epoch(
                rows, draft._goals(target, relative_weights(weights)), draft._momentum
            )

        return self._replace_model(work)

    def _in_user_units(self) -> tuple[list[Array], list[Array]]:
        self._schema()
        first, *later = (layer.astype(np.float64) for layer in self._network.layers)
        n_dense = self._view.n_dense
        slopes = np.delete(first[: n_dense + 1 + self._view.n_sparse], n_dense, axis=0)
        slopes, bias = self._view.slopes_in_user_units(slopes.T, first[n_dense])
        weights, biases = [slopes.T, *(layer[:-1] for layer in later)], [bias, *(layer[-1] for layer in later)]
        if not self._task.n_classes:
            weights[-1], biases[-1] = weights[-1] * self._task.spread, self._task.numbers(biases[-1][None])
        return weights, biases

    @property
    def coefs_(self) -> list[Array]:
        return self._in_user_units()[0]

    @property
    def intercepts_(self) -> list[Array]:
        return self._in_user_units()[1]

    @property
    def input_names_(self) -> list[str]:
        schema = self._schema()
        return self._view.names(schema)

    def _fits_its_columns(self) -> bool:
        return (
            {"_task", "_momentum"} <= vars(self).keys()
            and self._task.n_classes == len(getattr(self, "classes_", ()))
            and self._network.sizes[-1] == self._task.width
            and super()._fits_its_columns()
        )


class MLPClassifier(_Perceptron, Classifier):
    """A neural network that predicts a class, trained by backpropagation on the cross-entropy.

    Parameters
    ----------
    hidden_layer_sizes : tuple of int, default (100,)
        The units of each hidden layer.
    class_weight : dict or "balanced", optional
        How much the rows of each class count.
    {training parameters}

    Attributes
    ----------
    classes_ : array
        The labels, sorted.
    coefs_, intercepts_ : list of array
        Each layer's weights and biases, in the table's own units. `input_names_` names the rows of `coefs_[0]`.
    embeddings_ : dict
        For each category of more than 64 levels, the vector that each level adds to the first layer.
    {training attributes}

    Examples
    --------
    >>> import granum as gr
    >>> table = {"door": ["open", "open", "shut", "shut"], "alarm": [0, 1, 0, 1]}
    >>> gr.MLPClassifier().fit(table, ["fine", "check", "check", "fine"]).predict(table).tolist()
    ['fine', 'check', 'check', 'fine']
    """

    def __init__(
        self,
        hidden_layer_sizes: Any = (100,),
        *,
        class_weight: Any = None,
        activation: str = "relu",
        solver: str = "adam",
        alpha: float = 1e-4,
        dropout: float = 0.0,
        batch_size: int | str = "auto",
        learning_rate: str = "adaptive",
        learning_rate_init: float = 1e-3,
        max_iter: int | str = "auto",
        shuffle: bool = True,
        early_stopping: bool | str = "auto",
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 10,
        tol: float = 1e-4,
        momentum: float = 0.9,
        nesterovs_momentum: bool = True,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-8,
        standardize: bool = True,
        roles: Roles = None,
        n_jobs: int | None = None,
        random_state: RandomState = 0,
    ) -> None:
        self._keep(locals())

    def _new_task(self, y: Array, weights: Array | None) -> NetworkTask:
        return NetworkTask(len(self.classes_))

    def _predict(self, table: EncodedTable) -> Array:
        return self._task.codes(self._outputs(table))

    def _predict_proba(self, table: EncodedTable) -> Array:
        return self._task.probabilities(self._outputs(table))

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Go once through one more batch of rows.

        The first batch fixes the columns' roles, levels and scales, and the classes: its own, or all of `classes`.
        """
        if isinstance(self.class_weight, str) and self.class_weight == "balanced":
            raise GranumError("class_weight='balanced' needs all the rows at once. For partial_fit, give a dict.")

        def encode(draft: Self, labels: Values) -> Array:
            if not draft.__sklearn_is_fitted__():
                draft._encode_target(labels if classes is None else targets.open_target(classes))
            elif classes is not None and targets.encode_labels(classes)[1].tolist() != draft.classes_.tolist():
                raise GranumError(f"classes must stay {draft.classes_.tolist()[:20]}, as the first batch fixed them.")
            codes, seen = targets.encode_labels(labels)
            places = {label: code for code, label in enumerate(draft.classes_.tolist())}
            if new := [label for label in seen.tolist() if label not in places]:
                raise GranumError(f"y holds the new class {new[0]!r}. List every class in the first call's classes=.")
            return np.array([places[label] for label in seen.tolist()], np.int32)[codes]

        return self._learn_batch(X, y, sample_weight, encode)


class MLPRegressor(_Perceptron, Regressor):
    """A neural network that predicts a number, trained by backpropagation on the squared error.

    The target is standardised inside, so its units do not matter. Losses are half squared errors on that scale.

    Parameters
    ----------
    hidden_layer_sizes : tuple of int, default (100,)
        The units of each hidden layer.
    {training parameters}

    Attributes
    ----------
    coefs_, intercepts_ : list of array
        Each layer's weights and biases, in the table's own units. `input_names_` names the rows of `coefs_[0]`.
    embeddings_ : dict
        For each category of more than 64 levels, the vector that each level adds to the first layer.
    {training attributes}

    Examples
    --------
    >>> import granum as gr
    >>> area = [[metres] for metres in range(30, 130)]
    >>> model = gr.MLPRegressor().fit(area, [50_000 + 3000 * metres for (metres,) in area])
    >>> model.predict([[50]]).round(-4)
    array([200000.])
    """

    def __init__(
        self,
        hidden_layer_sizes: Any = (100,),
        *,
        activation: str = "relu",
        solver: str = "adam",
        alpha: float = 1e-4,
        dropout: float = 0.0,
        batch_size: int | str = "auto",
        learning_rate: str = "adaptive",
        learning_rate_init: float = 1e-3,
        max_iter: int | str = "auto",
        shuffle: bool = True,
        early_stopping: bool | str = "auto",
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 10,
        tol: float = 1e-4,
        momentum: float = 0.9,
        nesterovs_momentum: bool = True,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-8,
        standardize: bool = True,
        roles: Roles = None,
        n_jobs: int | None = None,
        random_state: RandomState = 0,
    ) -> None:
        self._keep(locals())

    def _new_task(self, y: Array, weights: Array | None) -> NetworkTask:
        return NetworkTask.of_numbers(y, weights)

    def _predict(self, table: EncodedTable) -> Array:
        return self._task.numbers(self._outputs(table))

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Go once through one more batch of rows. The first fixes the columns' roles and levels, and all scales."""
        return self._learn_batch(X, y, sample_weight, lambda draft, values: draft._encode_target(values))
