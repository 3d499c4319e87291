"""What the estimators on the network engine share: the parameters of training, and the run that they describe."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, ClassVar

import numpy as np

from granum.engines.networks.epochs import HeldOut, History, Stopping, diverged, run_epochs
from granum.engines.networks.layout import ACTIVATIONS
from granum.engines.networks.losses import Goals
from granum.engines.networks.model import Network
from granum.engines.networks.training import Momentum, Training
from granum.engines.networks.updates import Optimiser
from granum.engines.tiles.rows import Rows
from granum.learners.base import Learner
from granum.learners.network_inputs import embeddings, input_rows, n_embedded, silence_unseen
from granum.learners.parameters import BOOLEAN, Integer, OneOf, Real, Rule
from granum.runtime.errors import GranumError, warn
from granum.runtime.kernel import Array
from granum.runtime.seeds import RandomState, generator, root_seed, stream
from granum.sampling.partitioning import UNTESTED, hold_out, training_total
from granum.table.encoded import EncodedTable
from granum.table.matrix import MatrixView

_START, _HOLD_OUT, _ORDER, _DROPOUT = range(4)  # streams of the seed
_ROWS_FOR_AUTO_STOPPING = 50
_LEAST_EPOCHS, _MOST_EPOCHS, _LEAST_STEPS = 200, 2000, 40_000  # for the automatic limit
_MOST_WEIGHTS = 1 << 29

TRAINING_PARAMETERS = """\
activation : "relu", "tanh", "logistic" or "identity", default "relu"
    The function of the hidden units.
solver : "adam" or "sgd", default "adam"
    Adam, or gradient descent with momentum.
alpha : float, default 1e-4
    The L2 penalty: half this times the squared weights is added to each batch's total loss.
dropout : float, default 0
    The share of hidden units that are silenced at random, for each row in training.
batch_size : int or "auto", default "auto"
    The most rows in a step. "auto" is a sixteenth of the rows, from 8 to 200.
learning_rate : "adaptive" or "constant", default "adaptive"
    With "adaptive", the first time that the loss stops falling, training goes on at a fifth of the rate.
learning_rate_init : float, default 0.001
    The size of the steps.
max_iter : int or "auto", default "auto"
    The most epochs. "auto" is 200, or up to 2,000 for a small table.
shuffle : bool, default True
    Whether each epoch takes the rows in a new order.
early_stopping : bool or "auto", default "auto"
    Whether to hold rows out, stop by their loss and keep their best epoch. "auto" does so from 50 rows.
validation_fraction : float, default 0.1
    The share of the rows that is held out.
n_iter_no_change, tol : int and float, default 10 and 1e-4
    The loss has stopped falling when this many epochs in a row gain no more than `tol` on the best.
momentum, nesterovs_momentum : float and bool, default 0.9 and True
    For "sgd".
beta_1, beta_2, epsilon : float, default 0.9, 0.999 and 1e-8
    For "adam".
standardize : bool, default True
    Whether numbers are scaled to zero mean and unit variance.
roles : dict, optional
    Column name or position to "number", "category", "date", "text" or "ignored", where inference is wrong.
n_jobs : int, optional
    Threads. By default as `granum.config` says, else all cores. The model does not depend on it.
random_state : int, default 0
    The seed.""".replace("\n", "\n    ")

TRAINING_ATTRIBUTES = """\
loss_curve_, validation_loss_curve_ : list of float
    Each epoch's mean loss, without the penalty: on the training rows, and on any that were held out.
n_iter_, best_epoch_ : int
    The epochs that ran, and the one whose weights were kept, counted from 1.
loss_ : float
    The training loss of that epoch.
schema_ : Schema
    How each column was understood.""".replace("\n", "\n    ")


@dataclass(frozen=True)
class _Sizes(Rule):
    def accepts(self, value: Any) -> bool:
        is_list = isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim == 1)
        return all(map(Integer(1).accepts, value if is_list else [value]))

    def __str__(self) -> str:
        return "the units of each layer, as in (100,) or (64, 32)"


class NetworkLearner(Learner):
    _rules: ClassVar[dict[str, Rule]] = {
        "hidden_layer_sizes": _Sizes(),
        "activation": OneOf(*ACTIVATIONS[::-1]),
        "solver": OneOf("adam", "sgd"),
        "alpha": Real(minimum=0),
        "dropout": Real(minimum=0, below=1),
        "batch_size": Integer(1) | OneOf("auto"),
        "learning_rate": OneOf("adaptive", "constant"),
        "learning_rate_init": Real(above=0),
        "max_iter": Integer(1) | OneOf("auto"),
        "shuffle": BOOLEAN,
        "early_stopping": OneOf("auto", True, False),
        "validation_fraction": Real(above=0, below=1),
        "n_iter_no_change": Integer(1),
        "tol": Real(minimum=0),
        "momentum": Real(minimum=0, below=1),
        "nesterovs_momentum": BOOLEAN,
        "beta_1": Real(minimum=0, below=1),
        "beta_2": Real(minimum=0, below=1),
        "epsilon": Real(minimum=1e-30),
        "standardize": BOOLEAN,
    }

    hidden_layer_sizes: Any
    activation: str
    batch_size: int | str
    max_iter: int | str
    random_state: RandomState
    loss_curve_: list[float]
    validation_loss_curve_: list[float]
    best_epoch_: int
    _view: MatrixView
    _network: Network

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.__doc__:
            cls.__doc__ = cls.__doc__.replace("{training parameters}", TRAINING_PARAMETERS)
            cls.__doc__ = cls.__doc__.replace("{training attributes}", TRAINING_ATTRIBUTES)

    def _hidden_sizes(self) -> list[int]:
        return [int(units) for units in np.ravel(self.hidden_layer_sizes)]

    def _new_network(self, rows: Rows, sizes: Sequence[int], seed: int) -> Network:
        """`sizes` are those of the layers after the inputs."""
        n_dense = rows.dense.shape[1]
        n_weights = sum(a * b for a, b in zip((n_dense + rows.n_sparse, *sizes), sizes, strict=False))
        if n_weights > _MOST_WEIGHTS:
            raise GranumError(
                f"The network would have {n_weights:,} weights, over the limit of {_MOST_WEIGHTS:,}. Lower"
                f" hidden_layer_sizes={self.hidden_layer_sizes!r}, or use fewer columns."
            )
        network = Network.start([n_dense, *sizes], self.activation, generator(seed, _START), rows.n_sparse)
        silence_unseen(network, rows, self.schema_)
        return network

    def _training(self, network: Network, rows: Rows, n_rows: int, seed: int, momentum: Momentum | None) -> Training:
        adam = self.solver == "adam"
        optimiser = Optimiser(
            float(self.learning_rate_init),
            adam,
            float(self.beta_1 if adam else self.momentum),
            bool(self.nesterovs_momentum),
            float(self.beta_2),
            float(self.epsilon),
            float(self.alpha),
        )
        size = min(max(n_rows // 16, 8), 200) if self.batch_size == "auto" else int(self.batch_size)
        key, entries = int(stream(seed, _DROPOUT)[0]), len(rows.values) / len(rows.dense)
        return Training(network, optimiser, min(size, n_rows), momentum, self.dropout, key, entries)

    def _train(
        self, network: Network, rows: Rows, goals: Goals, strata: Array, seed: int, watched: Goals | None = None
    ) -> tuple[Network, History]:
        """Run the epochs. Rows are held out by `strata`, and judged by `watched` if that differs from `goals`."""
        is_held = self._hold_out(strata, seed)
        held_out = HeldOut(np.flatnonzero(is_held), watched or goals) if is_held.any() else None
        order = np.flatnonzero(~is_held)
        training = self._training(network, rows, len(order), seed, None)
        enough = min(max(_LEAST_STEPS // math.ceil(len(order) / training.batch_size), _LEAST_EPOCHS), _MOST_EPOCHS)
        most_epochs = enough if self.max_iter == "auto" else int(self.max_iter)
        stopping = Stopping(most_epochs, self.n_iter_no_change, self.tol, int(self.learning_rate == "adaptive"))
        history = run_epochs(
            training, rows, goals, order, held_out, stopping, stream(seed, _ORDER) if self.shuffle else None
        )
        if not history.settled:
            name = type(self).__name__
            warn(f"{name} stopped at max_iter={most_epochs} before its loss had settled. Raise max_iter or tol.")
        return _finished(training), history

    def _hold_out(self, strata: Array, seed: int) -> Array:
        n_rows = int(np.count_nonzero(strata != UNTESTED))
        if not (n_rows >= _ROWS_FOR_AUTO_STOPPING if self.early_stopping == "auto" else self.early_stopping):
            return np.zeros(len(strata), bool)
        total = training_total(n_rows, Fraction(self.validation_fraction).limit_denominator())
        is_held = hold_out(strata, total, generator(seed, _HOLD_OUT))
        if not is_held.any() and self.early_stopping != "auto":
            raise GranumError(f"n_samples={n_rows} is too few to hold any out. Pass early_stopping=False.")
        return is_held

    def _adopt(self, network: Network, history: History) -> None:
        self._network, self.best_epoch_ = network, history.kept_epoch
        self.loss_curve_, self.validation_loss_curve_ = history.losses, history.held_out_losses

    def _one_more_epoch(self, rows: Rows, goals: Goals, momentum: Momentum | None) -> Momentum:
        seed, order = root_seed(self.random_state), np.arange(len(rows.dense))
        training = self._training(self._network, rows, len(order), seed, momentum)
        if self.shuffle:
            generator(seed, _ORDER, self.n_iter_).shuffle(order)
        self.loss_curve_ = [*self.loss_curve_, training.learn(rows, goals, order) / len(order)]
        self._network, self.best_epoch_ = _finished(training), self.n_iter_
        return training.momentum()

    def _outputs(self, table: EncodedTable) -> Array:
        return self._network.outputs(input_rows(self._view, table))

    @property
    def n_iter_(self) -> int:
        self._schema()
        return len(self.loss_curve_)

    @property
    def loss_(self) -> float:
        self._schema()
        return self.loss_curve_[self.best_epoch_ - 1]

    def plot_loss(self, ax: Any = None) -> Any:
        """Draw the loss of each epoch, and return the Matplotlib axes."""
        from granum.plots.losses import draw_losses

        self._schema()
        return draw_losses(ax, self.loss_curve_, self.validation_loss_curve_, self.best_epoch_)

    def _check_fitted(self) -> None:
        super()._check_fitted()
        parts = {"_view", "_network", "loss_curve_", "validation_loss_curve_", "best_epoch_"}
        if not (parts <= vars(self).keys() and 0 < self.best_epoch_ <= self.n_iter_ and self._fits_its_columns()):
            raise GranumError(f"The {type(self).__name__}'s layers do not match its columns and targets.")

    def _fits_its_columns(self) -> bool:
        raise NotImplementedError


class PredictingNetwork(NetworkLearner):
    """A network from the table to targets."""

    @property
    def embeddings_(self) -> dict[str, dict[str | None, Array]]:
        schema = self._schema()
        return embeddings(self._network, schema)

    def _fits_its_columns(self) -> bool:
        inputs = (self._view.n_dense, self._view.n_sparse + n_embedded(self.schema_))
        return (self._network.sizes[0], self._network.n_sparse) == inputs


def relative_weights(weights: Array | None) -> Array | None:
    return None if weights is None else weights / weights.mean()


def _finished(training: Training) -> Network:
    if training.has_overflowed():
        raise diverged()
    return training.network()
