"""A network that learns to reproduce its rows through a narrow layer."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from granum.engines.networks.losses import Head, Loss
from granum.engines.networks.model import Network, network_rows
from granum.engines.networks.training import goals_of
from granum.learners.base import Transformer
from granum.learners.network import NetworkLearner, relative_weights
from granum.learners.parameters import Integer, Rule
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.runtime.partitions import map_partitions
from granum.runtime.seeds import RandomState, root_seed
from granum.table.encoded import EncodedTable
from granum.table.encoding import Roles
from granum.table.matrix import as_dense_array

_CELLS = 1 << 19  # in a partition


class Autoencoder(Transformer, NetworkLearner):
    """A neural network that squeezes each row into a short code and rebuilds it, by the mean squared error.

    The codes are nonlinear features, and a row that is rebuilt badly is unlike the training rows.

    Parameters
    ----------
    n_components : int, default 2
        The length of the code. Its units are linear.
    hidden_layer_sizes : tuple of int, default (100,)
        The layers on the way to the code. The way back has the same in reverse.
    {training parameters}

    Attributes
    ----------
    input_names_ : list of str
        The columns of the table as numbers, which is what is rebuilt.
    {training attributes}

    Examples
    --------
    >>> import granum as gr
    >>> table = {"height": list(range(150, 200)) * 4, "weight": list(range(50, 100)) * 4}
    >>> model = gr.Autoencoder(1).fit(table)
    >>> model.anomaly_score({"height": [155, 155], "weight": [55, 95]}) > 0.5
    array([False,  True])
    """

    _rules: ClassVar[dict[str, Rule]] = {"n_components": Integer(1)}
    _max_words = 300
    _takes_sparse = False

    def __init__(
        self,
        n_components: int = 2,
        *,
        hidden_layer_sizes: Any = (100,),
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

    def _fit(self, table: EncodedTable, y: Any, weights: Array | None) -> None:
        self._view, matrix = table.matrix(weights, standardize=self.standardize, dtype=np.float32)
        if not self.standardize and len(spread := self._view.spread):
            # Centred all the same: float32 could not tell apart numbers that are far from zero.
            self._view = replace(self._view, standardized=True, spread=np.ones_like(spread))
            matrix = self._view.apply(table, np.float32)
        rows, hidden, seed = network_rows(as_dense_array(matrix)), self._hidden_sizes(), root_seed(self.random_state)
        width = rows.dense.shape[1]
        network = self._new_network(rows, [*hidden, int(self.n_components), *hidden[::-1], width], seed)
        network = replace(network, activations=(*[self.activation] * len(hidden), "identity") * 2)
        goals = goals_of([Head(Loss.SQUARED, width, 1 / width)], rows.dense, relative_weights(weights))
        self._adopt(*self._train(network, rows, goals, np.zeros(table.n_rows, np.int32), seed))

    def _matrix(self, table: EncodedTable) -> Array:
        return as_dense_array(self._view.apply(table, np.float32))

    def _halves(self) -> tuple[Network, Network]:
        middle = len(self._network.layers) // 2
        return self._network.part(0, middle), self._network.part(middle)

    def _transform(self, table: EncodedTable) -> Array:
        return self._halves()[0].outputs(network_rows(self._matrix(table)))

    def _outputs(self, table: EncodedTable) -> Array:
        return self._network.outputs(network_rows(self._matrix(table)))

    def inverse_transform(self, X: Any) -> Array:
        """The rows that some codes stand for, in the table's own units. `input_names_` names the columns."""
        n_components = self._n_features_out
        try:
            codes = np.asarray(X, np.float64)
        except (TypeError, ValueError):
            codes = np.array(np.nan)
        if codes.shape[1:] != (n_components,) or not np.isfinite(codes).all():
            raise GranumError(f"X must be finite codes of shape (rows, {n_components}); got shape {codes.shape}.")
        return self._view.points_in_user_units(self._halves()[1].outputs(network_rows(codes)))

    def reconstruct(self, X: Any) -> Array:
        """Each row as the network rebuilds it, in the table's own units. `input_names_` names the columns."""
        outputs = self._run(self._outputs, X)
        return self._view.points_in_user_units(outputs)

    def anomaly_score(self, X: Any) -> Array:
        """Each row's mean squared error when it is rebuilt, after any standardising. Higher is more unusual."""
        return self._run(self._errors, X)

    def _errors(self, table: EncodedTable) -> Array:
        dense, errors = network_rows(self._matrix(table)).dense, np.empty(table.n_rows)

        def measure(start: int, stop: int) -> None:
            rebuilt = self._network.outputs(network_rows(dense[start:stop]))
            rebuilt -= dense[start:stop]
            errors[start:stop] = np.square(rebuilt, out=rebuilt).mean(axis=1)

        map_partitions(measure, len(dense), max(1, _CELLS // dense.shape[1]))
        return errors

    def score_samples(self, X: Any) -> Array:
        """Minus `anomaly_score`: as in scikit-learn, higher is more usual."""
        return -self.anomaly_score(X)

    def score(self, X: Any, y: Any = None) -> float:
        """Minus the rows' mean `anomaly_score`."""
        return float(self.score_samples(X).mean())

    @property
    def input_names_(self) -> list[str]:
        schema = self._schema()
        return self._view.names(schema)

    @property
    def _n_features_out(self) -> int:
        self._schema()
        return self._halves()[0].sizes[-1]

    def _fits_its_columns(self) -> bool:
        sizes, width = self._network.sizes, self._view.n_dense + self._view.n_sparse
        return len(sizes) % 2 == 1 and (sizes[0], sizes[-1], self._network.n_sparse) == (width, width, 0)
