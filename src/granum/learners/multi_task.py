"""One network for several targets (Caruana)."""

from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np

from granum.engines.networks.losses import Goals, Head, Loss
from granum.engines.networks.model import Network, network_rows
from granum.engines.networks.training import goals_of
from granum.engines.tiles.rows import Rows
from granum.learners.network import PredictingNetwork, relative_weights
from granum.learners.network_inputs import input_rows, plan_inputs
from granum.learners.network_tasks import NetworkTask, start_numbers_at_their_means
from granum.learners.parameters import BOOLEAN, Instance, OneOf, Real, Rule, check_parameter
from granum.learners.several_targets import TASKS, ByTarget, SeveralTargets, Tasks, by_position, encode_targets
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.runtime.seeds import RandomState, root_seed
from granum.sampling.partitioning import UNTESTED
from granum.table.encoded import EncodedTable
from granum.table.encoding import Roles, check_not_empty
from granum.table.source import open_table
from granum.table.target_table import TargetForm
from granum.table.targets import check_weights


class MultiTaskNetwork(SeveralTargets, PredictingNetwork):
    """A neural network whose hidden layers are shared by several targets, with a head for each.

    Targets may mix classes and numbers, and may have blanks. The loss is the weighted sum of the targets' losses:
    the cross-entropy of a class, and half the squared error of a standardised number.

    Parameters
    ----------
    hidden_layer_sizes : tuple of int, default (100,)
        The units of each shared layer.
    tasks : "classification", "regression" or dict, optional
        What all the targets are, or those that a dict names. The others are inferred.
    task_weights : dict, optional
        How much the loss of each target counts; 1 for one that it does not name. Only the ratios matter.
    main_task : str or int, optional
        The target whose held-out loss alone decides when to stop. By default the whole loss does.
    {training parameters}

    Attributes
    ----------
    tasks_ : dict
        What each target was taken for.
    classes_ : dict
        The sorted labels of each target that has classes.
    embeddings_ : dict
        For each category of more than 64 levels, the vector that each level adds to the first layer.
    {training attributes}

    Examples
    --------
    >>> import granum as gr
    >>> hours = list(range(40))
    >>> targets = {"mark": [20 + 2 * h for h in hours], "passed": [h > 20 if h % 2 else None for h in hours]}
    >>> predicted = gr.MultiTaskNetwork().fit({"hours": hours}, targets).predict({"hours": [5, 35]})
    >>> predicted["mark"].round(-1), predicted["passed"]
    (array([30., 90.]), array([False,  True]))
    """

    _rules: ClassVar[dict[str, Rule]] = {
        "task_weights": ByTarget(Real(minimum=0)) | OneOf(None),
        "main_task": Instance((str, int, np.integer), "the name or position of a target") | OneOf(None),
    }

    _tasks: list[NetworkTask]

    def __init__(
        self,
        hidden_layer_sizes: Any = (100,),
        *,
        tasks: Tasks = None,
        task_weights: Any = None,
        main_task: str | int | None = None,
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

    def _fit(self, table: EncodedTable, y: Array, weights: Array | None) -> None:
        shares = np.array([1.0 if w is None else w for w in by_position(self.task_weights, self._form, "task_weights")])
        watched = shares = shares / (shares.max() or 1)  # `tol` and `alpha` are set against the loss's size
        if self.main_task is not None:
            watched = 1.0 * (np.arange(len(shares)) == self._form.position(self.main_task, "main_task"))
        if not (watched * shares).any():
            who = "every target" if self.main_task is None else f"the main task, {self.main_task!r},"
            raise GranumError(f"task_weights gives {who} no weight, so it would not be learned. Give more than zero.")
        self._view, rows = plan_inputs(table, weights, self.standardize)
        self._tasks, seed = _new_tasks(y, self._classes, weights), root_seed(self.random_state)
        network = self._new_network(rows, [*self._hidden_sizes(), sum(task.width for task in self._tasks)], seed)
        start_numbers_at_their_means(network, self._tasks)
        goals = _goals(self._tasks, y, shares, weights)
        judged = goals._replace(heads=_goals(self._tasks, y[:0], watched, None).heads)
        self._adopt(*self._train(network, rows, goals, _strata(self._tasks, y, watched), seed, judged))

    def add_task(
        self, X: Any, y: Any, sample_weight: Any = None, *, tasks: Tasks = None, fine_tune: bool = False
    ) -> Self:
        """Learn one or more new targets from what the shared layers already know.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`. The rows may be new ones, and `y` holds only the new targets.
        tasks : "classification", "regression" or dict, optional
            What they are, where inference is wrong.
        fine_tune : bool, default False
            Whether the shared layers go on learning too, while the earlier targets are held near their present
            predictions for these rows. Otherwise only the new heads learn, and earlier predictions stay the same.
        """
        self._schema()
        check_parameter("tasks", tasks, TASKS)
        check_parameter("fine_tune", fine_tune, BOOLEAN)
        if len(self._network.layers) < 2:
            raise GranumError("The network has no hidden layer to carry over. Fit it with hidden_layer_sizes=(100,).")

        def work(draft: Self) -> None:
            draft.__dict__ = dict(vars(self))
            check_not_empty(source := open_table(X))
            targets = self._open_target(y, (source.n_rows, source.n_columns))
            if (weights := check_weights(sample_weight, source.n_rows)) is not None:
                kept = np.flatnonzero(weights)
                source, targets, weights = source.take(kept), targets.take(kept), weights[kept]
            encoded, classes = encode_targets(targets, by_position(tasks, targets.form, "tasks"))
            new = _new_tasks(encoded, classes, weights)
            draft._form, draft._classes = _joined(self._form, targets.form), self._classes + classes
            draft._tasks = self._tasks + new
            draft._learn_heads(input_rows(self._view, self._encode(source)), new, encoded, weights, fine_tune)

        return self._replace_model(work)

    def _learn_heads(
        self, rows: Rows, new: list[NetworkTask], y: Array, weights: Array | None, fine_tune: bool
    ) -> None:
        old, shares, seed = self._network, np.ones(len(new)), root_seed(self.random_state)
        goals, strata = _goals(new, y, shares, weights), _strata(new, y, shares)
        blank = np.zeros((len(old.layers[-1]), sum(task.width for task in new)), np.float32)
        features = network_rows(old.part(0, -1).outputs(rows))
        heads, history = self._train(Network((blank,), ("identity",)), features, goals, strata, seed)
        network = replace(old, layers=(*old.layers[:-1], np.hstack([old.layers[-1], heads.layers[0]])))
        if fine_tune:  # the earlier outputs are their own targets, as in Li and Hoiem's learning without forgetting
            targets = np.hstack([old.outputs(rows), goals.targets])
            goals, judged = (
                goals_of(
                    [Head(Loss.SQUARED, old.sizes[-1], share), *(t.head() for t in new)],
                    targets,
                    relative_weights(weights),
                )
                for share in (1.0, 0.0)
            )
            network, history = self._train(network, rows, goals, strata, seed, judged)
        self._adopt(network, history)

    def _outputs_each(self, table: EncodedTable) -> list[tuple[NetworkTask, Array]]:
        ends = np.cumsum([task.width for task in self._tasks])
        return list(zip(self._tasks, np.split(self._outputs(table), ends[:-1], axis=1), strict=True))

    def _predict_each(self, table: EncodedTable) -> list[Array]:
        return [
            task.codes(outputs) if task.n_classes else task.numbers(outputs)
            for task, outputs in self._outputs_each(table)
        ]

    def _probabilities_each(self, table: EncodedTable) -> list[Array]:
        return [task.probabilities(outputs) for task, outputs in self._outputs_each(table) if task.n_classes]

    def _fits_its_columns(self) -> bool:
        return (
            "_tasks" in vars(self)
            and [task.n_classes for task in self._tasks] == [0 if own is None else len(own) for own in self._classes]
            and self._network.sizes[-1] == sum(task.width for task in self._tasks)
            and super()._fits_its_columns()
        )


def _new_tasks(y: Array, classes: list[Array | None], weights: Array | None) -> list[NetworkTask]:
    return [
        NetworkTask.of_numbers(column, weights) if own is None else NetworkTask(len(own))
        for column, own in zip(y.T, classes, strict=True)
    ]


def _goals(tasks: list[NetworkTask], y: Array, shares: Array, weights: Array | None) -> Goals:
    targets = np.column_stack([task.targets(column) for task, column in zip(tasks, y.T, strict=True)])
    return goals_of(list(map(NetworkTask.head, tasks, shares.tolist())), targets, relative_weights(weights))


def _strata(tasks: list[NetworkTask], y: Array, watched: Array) -> Array:
    """Only rows that have a watched target are worth holding out. The first row of each class always trains."""
    if len(places := np.flatnonzero(watched)) == 1:
        return tasks[places[0]].strata(y[:, places[0]])
    strata = np.where(np.isnan(y[:, places]).all(axis=1), UNTESTED, 0)
    for j in places:
        rows = np.flatnonzero(~np.isnan(y[:, j]))
        strata[rows[np.unique(y[rows, j], return_index=True)[1]] if tasks[j].n_classes else rows[0]] = UNTESTED
    return strata


def _joined(old: TargetForm, new: TargetForm) -> TargetForm:
    """Targets without names take the next positions."""
    is_unnamed = new.names == tuple(range(len(new.names)))
    names = tuple(range(len(old.names), len(old.names) + len(new.names))) if is_unnamed else new.names
    if known := set(map(str, old.names)) & set(map(str, names)):
        raise GranumError(f"The network already has the target {min(known)!r}. Give the new one another name.")
    container = new.container if old.container == "column" else old.container
    return TargetForm(old.names + names, "dict" if container == "column" else container)
