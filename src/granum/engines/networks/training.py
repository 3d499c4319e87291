"""A network while it learns: from examples with heads, or from gradients that the caller works out.

>>> network = Network.start([2, 8, 1], "tanh", np.random.default_rng(0))
>>> training, rows = Training(network, Optimiser(rate=0.05), batch_size=2), np.eye(2)
>>> for _ in range(200):
...     training.descend(rows, training.outputs(rows) - [[3], [5]])
>>> training.network().outputs(network_rows(rows)).round(1).tolist()
[[3.0], [5.0]]
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from granum.engines.networks import steps
from granum.engines.networks.layout import layer_views
from granum.engines.networks.losses import Goals, Head, Loss, head_table
from granum.engines.networks.model import Network, network_rows, write_outputs
from granum.engines.networks.updates import Chains, Optimiser, State
from granum.engines.tiles.product import ROWS
from granum.engines.tiles.rows import Rows
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array, frozen
from granum.runtime.memory import aligned_zeros, round_up
from granum.runtime.team import new_board, run_team
from granum.runtime.threads import checkpoint, thread_count

_PRODUCTS_FOR_A_THREAD = 1_000_000  # in a step; with fewer, handing data between cores takes longer than the work
_PRODUCTS_IN_A_RUN = 2_000_000_000  # Ctrl-C waits for one run
_SPARSE_COST = 20  # of a product with a sparse entry, where one in a tile costs 1
_MOST_TILES = 16  # in a task
_NO_WEIGHTS = frozen(np.empty(0, np.float32))


@dataclass(frozen=True, eq=False)
class Momentum:
    """What an optimiser remembers, so that learning can go on later as if it had never stopped."""

    velocity: Array
    squares: Array
    n_steps: int

    def check(self) -> None:
        if not (
            self.velocity.dtype == self.squares.dtype == np.float32
            and self.velocity.shape == self.squares.shape == (self.velocity.size,)
            and 0 <= self.n_steps < 2**62
        ):
            raise GranumError("The record of the optimiser's momentum is inconsistent.")


def goals_of(heads: Sequence[Head], targets: Array, weights: Array | None = None) -> Goals:
    """`targets` has a column for each softmax head, of valid codes or NaN, and one for each other output."""
    table, _, n_targets = head_table(heads)
    if targets.shape[1:] != (n_targets,):
        raise GranumError(f"The heads take {n_targets} targets in a row; got shape {targets.shape}.")
    row_weights = _NO_WEIGHTS if weights is None else frozen(weights.astype(np.float32))
    return Goals(table, frozen(np.ascontiguousarray(targets, np.float32)), row_weights)


class Training:
    """It works on a copy of the network. `optimiser` may be replaced between steps."""

    def __init__(
        self,
        network: Network,
        optimiser: Optimiser,
        batch_size: int,
        momentum: Momentum | None = None,
        dropout: float = 0.0,
        seed: int = 0,
        entries: float = 0.0,
    ) -> None:
        """`batch_size` is the most rows in a step, and `entries` how many sparse values a row tends to have."""
        self.optimiser, self.batch_size = optimiser, batch_size
        self._start, self._dropout, self._seed = network, float(dropout), seed % 2**62
        layout = network.layout(batch_size)
        self._levels, sizes = layout.levels, (layout.n_weights, layout.n_weights, layout.n_mirrored, layout.n_signals)
        self._state = State(network.flat_weights(layout), *(aligned_zeros(size, np.float32) for size in sizes))
        self._mirror()
        stride = int(self._levels["stride"][1])
        self._products = batch_size * (layout.n_weights + stride * int(entries * _SPARSE_COST - network.n_sparse))
        self._n_members = max(1, min(thread_count(), self._products // _PRODUCTS_FOR_A_THREAD))
        self._crew = self._new_crew()
        self._chains = Chains(np.full(network.n_sparse, -1), np.empty((0, 3), np.int64))
        self._given = head_table([Head(Loss.GIVEN, network.sizes[-1])])[0]
        if momentum is not None:
            if len(momentum.velocity) != layout.n_weights:
                raise GranumError("The optimiser's momentum does not match the network.")
            self._state.velocity[:], self._state.squares[:] = momentum.velocity, momentum.squares
            self._crew.clock[steps.STEPS] = momentum.n_steps

    def _new_crew(self) -> steps.Crew:
        def n_tasks(n_rows: int) -> int:
            n_tiles = math.ceil(n_rows / ROWS)
            return min(n_tiles, round_up(math.ceil(n_tiles / _MOST_TILES), self._n_members))

        updates = []
        for k, units in enumerate(self._start.sizes[:-1], 1):
            n_parts, n_tiles = n_tasks(units + 1), math.ceil((units + 1) / ROWS)
            edges = [min(part * n_tiles // n_parts * ROWS, units + 1) for part in range(n_parts + 1)]
            updates += [((part + 0.5) / n_parts, k, *edges[part : part + 2]) for part in range(n_parts)]
        if self._start.n_sparse:
            n_parts = 1 << (self._n_members - 1).bit_length()
            updates += [((part + 0.5) / n_parts, steps.SPARSE, part, n_parts - 1) for part in range(n_parts)]
        # A member starts on its own stretch of the tasks, so each stretch gets an equal part of every layer.
        table, n_passes = np.array([update[1:] for update in sorted(updates)], np.int64), n_tasks(self.batch_size)
        gradients = aligned_zeros(
            (self._n_members, _MOST_TILES * ROWS * int(self._levels["stride"][1:].max())), np.float32
        )
        board, clock = new_board(max(n_passes, len(table))), aligned_zeros(4, np.int64)
        return steps.Crew(board, clock, n_passes, table, gradients, aligned_zeros(self.batch_size + 1, np.float64))

    def _mirror(self) -> None:
        layers = layer_views(self._state.weights, self._levels)
        for below, level, layer in zip(self._levels[1:], self._levels[2:], layers[1:], strict=False):
            rows = self._state.mirror[level["mirror"] :][: level["units"] * below["stride"]].reshape(level["units"], -1)
            rows[:, : below["units"]] = layer[:-1].T

    def learn(self, rows: Rows, goals: Goals, order: Array, advance: Callable[[float], None] | None = None) -> float:
        """Take a step for each batch of the rows that `order` lists. Return the total of their losses on the way."""
        return self._run(rows, goals, order, True, advance)

    def loss(self, rows: Rows, goals: Goals, chosen: Array) -> float:
        """The total loss of the chosen rows, without dropout or the penalty."""
        return self._run(rows, goals, chosen, False, None)

    def outputs(self, dense: Array) -> Array:
        """The forward pass of the network as it stands, for a matrix of numbers."""
        self._start.check_rows(rows := network_rows(dense))
        state, outputs = self._state, np.empty((len(dense), self._start.layers[-1].shape[1]))
        write_outputs(self._levels, state.weights, state.signals, self.batch_size, rows, np.arange(len(dense)), outputs)
        return outputs

    def descend(self, dense: Array, gradients: Array) -> None:
        """Step down the rows' mean loss, given each one's gradient by its outputs. More than a batch takes several."""
        if gradients.shape != (len(dense), self._start.layers[-1].shape[1]):
            raise GranumError(f"Each row needs a gradient for each output; got shape {gradients.shape}.")
        goals = Goals(self._given, frozen(np.ascontiguousarray(gradients, np.float32)), _NO_WEIGHTS)
        self.learn(network_rows(dense), goals, np.arange(len(dense)))

    def _run(
        self, rows: Rows, goals: Goals, order: Array, learns: bool, advance: Callable[[float], None] | None
    ) -> float:
        self._start.check_rows(rows)
        if rows.n_sparse and learns:
            self._make_room(np.diff(rows.starts))
        crew, n_batches = self._crew, math.ceil(len(order) / self.batch_size)
        course = steps.Course(order, n_batches, learns, self._dropout if learns else 0.0, self._seed)
        serve = partial(steps.serve, self._levels, self._state, self.optimiser, rows, goals, self._chains, course, crew)
        crew.losses[-1], run = 0, max(1, min(_PRODUCTS_IN_A_RUN // self._products, 20_000))
        for first in range(0, n_batches, run):
            stop = min(first + run, n_batches)
            crew.clock[:3] = steps.STARTING, first, stop
            # Waking the other threads takes as long as a few small steps.
            worth_a_team = (stop - first) * self._products > 8 * _PRODUCTS_FOR_A_THREAD
            run_team(serve, crew.board, self._n_members if worth_a_team else 1)
            checkpoint()
            if advance is not None:
                advance((stop - first) / n_batches)
        return float(crew.losses[-1])

    def _make_room(self, lengths: Array) -> None:
        if (most := int(np.sort(lengths)[-self.batch_size :].sum())) > len(self._chains.links):
            self._chains = self._chains._replace(links=np.empty((most, 3), np.int64))

    def has_overflowed(self) -> bool:
        """Once the square of a gradient is infinite, Adam never moves that weight again."""
        return not (np.isfinite(self._state.weights).all() and np.isfinite(self._state.squares).all())

    def snapshot(self) -> Array:
        return self._state.weights.copy()

    def restore(self, snapshot: Array) -> None:
        self._state.weights[:], self._state.velocity[:] = snapshot, 0
        self._mirror()

    def network(self) -> Network:
        layers = layer_views(self._state.weights, self._levels)
        return replace(self._start, layers=tuple(layer.copy() for layer in layers))

    def momentum(self) -> Momentum:
        return Momentum(self._state.velocity.copy(), self._state.squares.copy(), int(self._crew.clock[steps.STEPS]))
