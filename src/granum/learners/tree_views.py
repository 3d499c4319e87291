"""The ways to read a fitted tree: as text, as rules, as a drawing, and as the path behind a prediction."""

import base64
import heapq
import io
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from scipy import sparse

from granum.engines.trees.cells import cells_of, read_cell
from granum.engines.trees.grown import Pieces, node_outputs, parents_of, sum_up
from granum.engines.trees.mixing import reached_leaves, rows_with_gaps
from granum.engines.trees.model import Trees
from granum.learners.base import Learner
from granum.learners.parameters import Integer, OneOf, check_parameter
from granum.learners.tree_conditions import Condition, Wording, branch_conditions, number_text
from granum.learners.tree_parameters import all_classes
from granum.plots.tree import Box, draw_tree
from granum.runtime.kernel import Array
from granum.table.encoded import EncodedTable
from granum.table.schema import _printable

_LEVELS_SHOWN = 6  # of a subset, in an outline, a drawing or an explanation; rules list them all
_MOST_BOXES = 48

Path = dict[int, Condition]  # all that is asked of each feature on the way to a node


@dataclass(frozen=True, repr=False)
class TreeRule:
    """The way to one leaf, and what it says."""

    conditions: tuple[str, ...]
    prediction: Any
    probability: float | None  # of the predicted class; None for a number
    weight: float  # of the training rows in the leaf
    leaf: int

    def __repr__(self) -> str:
        premise = f"if {' and '.join(self.conditions)} then" if self.conditions else "always"
        return f"{premise} {_verdict(self.prediction, self.probability, self.weight)}"


@dataclass(frozen=True, repr=False)
class Explanation:
    """The rule behind a row's prediction; or, where its gaps took several branches, the rules and its share in each."""

    rules: tuple[TreeRule, ...]
    shares: tuple[float, ...]

    def __repr__(self) -> str:
        if len(self.rules) == 1:
            return repr(self.rules[0])
        return "\n".join(f"{share:.0%}: {rule}" for rule, share in zip(self.rules, self.shares, strict=True))


class Lines(list[Any]):
    """A list that prints an item a line."""

    def __repr__(self) -> str:
        return "\n".join(map(repr, self))


def _verdict(prediction: Any, probability: float | None, weight: float) -> str:
    rows = f"{weight:,.1f}".removesuffix(".0") if weight < 1e12 else f"{weight:.3g}"
    if probability is None:
        return f"{number_text(prediction)} ({f'mean of {rows}' if weight else 'no rows'})"
    return f"{_printable(str(prediction))} ({f'{probability:.0%} of {rows}' if weight else 'no rows'})"


class _Reader:
    """A fitted tree's nodes in the user's terms."""

    def __init__(self, model: "TreeViews") -> None:
        self.tree, self.classes = model.trees_, getattr(model, "classes_", None)
        with_gaps = model.features_with_gaps_[:0] if model.mixes_gaps_ else model.features_with_gaps_
        self.wording = Wording(self.tree, model.schema_, with_gaps)
        self.parents = parents_of(self.tree.nodes, self.tree.routes)
        self.first_children = self.tree.nodes["child"].astype(np.int64)
        self.outputs = node_outputs(self.tree, self.parents)
        if self.classes is not None:
            self.outputs = all_classes(self.outputs, len(self.classes))
        self.n_leaves = sum_up(self.parents, (self.first_children == 0) & (self.tree.weights > 0)).astype(np.int64)
        self.conditions = cache(lambda node: branch_conditions(self.tree, node))

    def says(self, node: int) -> tuple[Any, float | None, float]:
        output, weight = self.outputs[node], float(self.tree.weights[node])
        if self.classes is None:
            return float(output[0]), None, weight
        label = self.classes[output.argmax()]
        return label.item() if self.classes.dtype.kind in "biufU" else label, float(output.max()), weight

    def branches(self, node: int, path: Path) -> list[tuple[int, Condition, Path]]:
        """The children that a row like the training rows can reach, each with its condition and its path."""
        found = []
        for child, asked in enumerate(
            self.conditions(node) if self.first_children[node] else (), self.first_children[node]
        ):
            joint = path[asked.feature] & asked if asked.feature in path else asked
            if self.tree.weights[child] > 0 or self.wording.is_possible(joint):
                found.append((child, joint if asked.levels else asked, path | {asked.feature: joint}))
        return found

    def walk(self, max_depth: int | None) -> Iterator[tuple[int, Condition | None, Path, tuple[bool, ...]]]:
        """Depth first: each node, its condition, its path, and whether it and each ancestor is a last child."""
        waiting: list[tuple[int, Condition | None, Path, tuple[bool, ...]]] = [(0, None, {}, ())]
        while waiting:
            yield (visit := waiting.pop())
            node, _, path, lasts = visit
            if max_depth is None or len(lasts) < max_depth:
                waiting += [(*branch, (*lasts, k == 0)) for k, branch in enumerate(self.branches(node, path)[::-1])]

    def path_to(self, node: int) -> Path:
        steps, path = [], Path()
        while node:
            parent = int(self.parents[node])
            steps.append(self.conditions(parent)[node - self.first_children[parent]])
            node = parent
        for asked in reversed(steps):
            path[asked.feature] = path[asked.feature] & asked if asked.feature in path else asked
        return path

    def label(self, condition: Condition | None) -> str:
        return "all rows" if condition is None else self.wording.text(condition, _LEVELS_SHOWN)

    def boxes(self, max_depth: int | None) -> list[Box]:
        """As much of the tree as can be read in one drawing, with the heaviest nodes opened first."""
        shown: dict[int, Condition | None] = {0: None}
        closed: list[tuple[float, int, int, Path]] = [(0.0, 0, 0, {})]
        hidden = self.n_leaves * (self.first_children != 0)
        while closed and len(shown) < _MOST_BOXES:
            _, node, depth, path = heapq.heappop(closed)
            branches = sorted(self.branches(node, path), key=lambda branch: -self.tree.weights[branch[0]])
            for child, condition, own_path in branches[: _MOST_BOXES // 3] if depth != max_depth else ():
                shown[child] = condition
                hidden[node] -= self.n_leaves[child]
                heapq.heappush(closed, (-self.tree.weights[child], child, depth + 1, own_path))
        places = {node: place for place, node in enumerate(sorted(shown))}
        return [
            Box(
                places[self.parents[node]] if node else None,
                self.label(shown[node]),
                _verdict(*self.says(node)),
                self.outputs[node],
                float(self.tree.weights[node]),
                int(hidden[node]),
            )
            for node in places
        ]


class TreeViews(Learner):
    trees_: Trees
    mixes_gaps_: bool
    features_with_gaps_: Array

    def _reader(self, max_depth: int | None = None) -> _Reader:
        check_parameter("max_depth", max_depth, Integer(0) | OneOf(None))
        self._schema()
        return _Reader(self)

    def to_text(self, max_depth: int | None = 10) -> str:
        """The tree as an outline, with each node's prediction and the weight of its rows. `print(tree)` shows this."""
        reader, lines = self._reader(max_depth), []
        for node, condition, _, lasts in reader.walk(max_depth):
            indent = "".join("   " if last else "│  " for last in lasts[:-1]) + (
                ("├─ ", "└─ ")[lasts[-1]] if lasts else ""
            )
            more = (
                f" ... {reader.n_leaves[node]:,} leaves"
                if len(lasts) == max_depth and reader.first_children[node]
                else ""
            )
            lines.append(f"{indent}{reader.label(condition)}: {_verdict(*reader.says(node))}{more}")
        return "\n".join(lines)

    def __str__(self) -> str:
        return self.to_text() if self.__sklearn_is_fitted__() else repr(self)

    def rules(self) -> list[TreeRule]:
        """A rule for each leaf, with `conditions`, `prediction`, `probability` and `weight`. It prints as text."""
        reader = self._reader()
        return Lines(
            TreeRule(tuple(map(reader.wording.text, path.values())), *reader.says(node), int(node))
            for node, _, path, _ in reader.walk(None)
            if not reader.first_children[node]
        )

    def explain(self, X: Any) -> list[Explanation]:
        """For each row, the rule that gave its prediction."""
        reader, table = self._reader(), self._encode(X)
        pieces, cells = self._pieces(table, self.mixes_gaps_), cells_of(table.blocks)
        with_gaps, path_to, wording = set(rows_with_gaps(table.blocks).tolist()), cache(reader.path_to), reader.wording

        @cache
        def rule(leaf: int, lacking: frozenset[int]) -> TreeRule:
            def text(asked: Condition) -> str:
                if asked.feature not in lacking:
                    return reader.label(asked)
                missing = f"{wording.name(asked.feature)} is missing"
                return f"{missing} (taken as {reader.label(asked)})" if self.mixes_gaps_ else missing

            return TreeRule(tuple(map(text, path_to(leaf).values())), *reader.says(leaf), leaf)

        def is_gap(row: int, feature: int) -> bool:
            cell = read_cell(cells, row, feature)
            return bool(cell < 0 if cells.n_numbers <= feature < cells.n_dense else cell != cell)

        found: list[list[tuple[TreeRule, float]]] = [[] for _ in range(table.n_rows)]
        for leaf, row, share in zip(*(array.tolist() for array in pieces), strict=True):
            lacking = frozenset(
                feature for feature in (path_to(leaf) if row in with_gaps else ()) if is_gap(row, feature)
            )
            found[row].append((rule(leaf, lacking), share))
        return Lines(Explanation(*zip(*sorted(parts, key=lambda part: -part[1]), strict=True)) for parts in found)

    def _pieces(self, table: EncodedTable, fractions: bool) -> Pieces:
        tree = self.trees_
        return reached_leaves(
            tree.nodes, tree.routes, tree.weights, fractions, cells_of(table.blocks), np.arange(table.n_rows)
        )

    def apply(self, X: Any) -> Array:
        """The leaf that each row reaches or, where its gaps take several branches, that has most of it."""
        pieces = self._run(lambda table: self._pieces(table, self.mixes_gaps_), X)
        order = np.lexsort((-pieces.weights, pieces.rows)) if self.mixes_gaps_ else slice(None)
        return pieces.leaves[order][np.diff(pieces.rows.astype(np.int64), prepend=-1) > 0]

    def decision_path(self, X: Any) -> Any:
        """A sparse (rows, nodes) array of the share of each row that passes through each node: 1, but for fractions."""
        table = self._encode(X)
        (nodes, rows, shares), parents = (
            self._pieces(table, self.mixes_gaps_),
            parents_of(self.trees_.nodes, self.trees_.routes),
        )
        steps = [Pieces(nodes, rows, shares)]
        while (below := steps[-1].leaves > 0).any():
            steps.append(Pieces(parents[steps[-1].leaves[below]], steps[-1].rows[below], steps[-1].weights[below]))
        nodes, rows, shares = Pieces.join(steps)
        return sparse.csr_array((shares, (rows, nodes)), shape=(table.n_rows, len(parents)))

    def get_depth(self) -> int:
        """The most splits from the root to a leaf."""
        self._schema()
        parents = parents_of(self.trees_.nodes, self.trees_.routes)
        node, depth = len(parents) - 1, 0  # nodes are in order of depth
        while node:
            node, depth = parents[node], depth + 1
        return depth

    def get_n_leaves(self) -> int:
        """How many leaves hold training rows."""
        self._schema()
        return int(np.count_nonzero(self.trees_.weights[self.trees_.nodes["child"] == 0]))

    def plot(self, max_depth: int | None = 4, ax: Any = None) -> Any:
        """Draw the tree, or as much of it as can be read, and return the Matplotlib axes."""
        reader = self._reader(max_depth)
        if ax is None:
            from matplotlib import pyplot

            return self._draw(reader, max_depth, pyplot.figure().add_axes((0, 0, 1, 1)), resize=True)
        return self._draw(reader, max_depth, ax, resize=False)

    def _draw(self, reader: _Reader, max_depth: int | None, ax: Any, resize: bool) -> Any:
        classes = None if reader.classes is None else [_printable(str(label)) for label in reader.classes]
        return draw_tree(ax, reader.boxes(max_depth), classes, resize)

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        """A notebook shows a fitted tree as its drawing."""
        if not self.__sklearn_is_fitted__():
            return super()._repr_mimebundle_(**options)
        from matplotlib.figure import Figure

        figure, image = Figure(), io.BytesIO()
        self._draw(self._reader(), 3, figure.add_axes((0, 0, 1, 1)), resize=True)
        figure.savefig(image, format="svg")
        source = f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"
        return {"text/plain": repr(self), "text/html": f'<img alt="A decision tree" src="{source}">'}
