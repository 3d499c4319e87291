"""The memory that growing trees needs, and the Python side of growing one."""

import numpy as np

from granum.engines.trees.boosting.bins import ByColumn, ByRow, Features
from granum.engines.trees.boosting.divide import CHUNK, LANES, Lists
from granum.engines.trees.boosting.fixed_point import Rows
from granum.engines.trees.boosting.grow import BLOCK, END, START, Scratch, serve
from granum.engines.trees.boosting.histograms import AHEAD
from granum.engines.trees.boosting.scan import SLOTS, SPLIT, Ordering
from granum.engines.trees.boosting.tree import LEAF, STATE, Rules, Sapling
from granum.engines.trees.model import Part, Shelf
from granum.engines.trees.nodes import NODE, set_words
from granum.runtime.kernel import Array
from granum.runtime.memory import aligned_zeros, round_up
from granum.runtime.team import new_board, run_team
from granum.runtime.threads import checkpoint

_HISTOGRAM_BYTES = 1 << 29  # kept for subtraction; leaves beyond these have theirs summed anew


class Grower:
    """Grows one tree at a time, with `n_members` threads."""

    def __init__(self, binned: tuple[Features, ByRow, ByColumn], rules: Rules, n_outputs: int, n_members: int) -> None:
        features, n_rows = binned[0], binned[2].dense.shape[1]
        self._binned, self._rules, self._n_members = binned, rules, n_members
        self._no_leaves, self._shelf = np.empty((0, n_outputs)), Shelf()
        n_nodes, n_panels, n_blocks = 2 * rules.max_leaves - 1, len(features.panels) - 1, -(-n_rows // BLOCK)
        n_levels = int(np.diff(features.starts)[features.n_levels > 0].max(initial=0))
        width = round_up(2 * (len(features.meanings) + LANES), 8)
        n_slots = max(3, min(rules.max_leaves + 2, _HISTOGRAM_BYTES // (8 * width)))
        self.pairs = aligned_zeros(2 * (n_rows + LANES), np.int64)
        self.lists = Lists(
            aligned_zeros(n_rows + AHEAD, np.uint32),
            aligned_zeros(n_rows + LANES * (2 * n_members + 1), np.uint32),
            aligned_zeros(n_rows + LANES * (2 * n_members + 1), np.uint32),
            np.zeros(2 * n_members, CHUNK),
            np.zeros(n_rows, np.uint16),
        )
        self.tree = Sapling(
            np.zeros(1, STATE),
            np.zeros(n_nodes, NODE),
            np.zeros(n_nodes, np.float32),
            np.zeros((rules.max_leaves + 1) * set_words(int(features.n_levels.max(initial=0))), np.uint64),
            np.zeros(n_nodes, LEAF),
            np.zeros(n_nodes, SPLIT),
            np.zeros((n_nodes, n_levels), np.uint8),
            np.zeros(rules.max_leaves, np.int64),
            aligned_zeros((n_slots, width), np.int64),
            np.zeros(n_slots, np.int64),
            np.zeros(n_nodes),
        )
        self._scratch = (
            aligned_zeros((n_blocks, 8), np.float64),
            aligned_zeros((n_blocks, 8), np.int64),
            np.zeros((2, n_panels), SPLIT),
            np.zeros((2, n_panels, n_levels), np.uint8),
        )
        self._orders = [
            Ordering(
                np.empty(n_levels),
                np.empty(n_levels, np.uint32),
                np.empty(n_levels, np.int32),
                aligned_zeros(2 * (SLOTS + 1 + LANES), np.int64),
            )
            for _ in range(n_members)
        ]
        self._board = new_board(max(n_blocks, n_panels, 2 * n_members))

    def grow(self, rows: Rows, listed: Array, n_sampled: int, output: int, salt: int, scores: Array) -> None:
        """Grow `tree` on the first `n_sampled` of the `listed` rows. Both those and the rest are in ascending order."""
        tree, scratch = self.tree, Scratch(*self._scratch, listed)
        state = tree.state[0]
        tree.routes[: state["n_routes"]] = 0
        state["job"], state["n_sampled"], state["salt"] = START, n_sampled, salt

        def take_part(member: int, n_members: int) -> bool:
            order, board = self._orders[member], self._board
            return serve(
                *self._binned,
                rows,
                self.lists,
                tree,
                self._rules,
                scratch,
                order,
                output,
                scores,
                board,
                member,
                n_members,
            )

        while state["job"] != END:
            checkpoint()
            run_team(take_part, self._board, self._n_members)

    def copy(self) -> tuple[Part, Array]:
        """The tree last grown, and the gain at each of its nodes."""
        tree, state = self.tree, self.tree.state[0]
        nodes = tree.nodes[: state["n_nodes"]]
        part = self._shelf.keep(nodes, tree.weights, tree.routes[: state["n_routes"]], self._no_leaves)
        return part, tree.gains[: len(nodes)].copy()
