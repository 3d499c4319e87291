"""Kernel machines from rows: one for a number, or one for each pair of classes."""

from collections.abc import Callable
from itertools import combinations
from typing import NamedTuple

import numpy as np

from granum.engines.blocks import Blocks
from granum.engines.convex import smo
from granum.engines.convex.gram import Given, Gram, gram_of
from granum.engines.convex.machine import Machine
from granum.engines.convex.points import Kernel, Points, training_points
from granum.engines.tiles.rows import as_rows
from granum.runtime.kernel import Array
from granum.runtime.progress import Progress
from granum.runtime.threads import parallel_map, thread_count

_ROWS_FOR_THREADS = 10_000


class Fit(NamedTuple):
    machine: Machine
    n_iter: Array  # (pairs,)
    converged: bool


class Trainer:
    """A table's rows, ready for machines to be fitted on any of them. Each row's coefficient has a bound."""

    def __init__(self, kernel: Kernel, matrix: Blocks, bounds: Array, settings: smo.Settings, cache_bytes: int) -> None:
        self._bounds, self._settings, self._cache_bytes = bounds, settings, cache_bytes
        self._given = as_rows(matrix).dense if kernel.name == "precomputed" else None
        if self._given is None:
            self._points, self._centre = training_points(kernel, matrix, float(bounds.max()), settings.tol)
        else:
            self._points, self._centre = Points(kernel, np.empty((matrix.n_rows, 0)), None), np.empty(0)

    def _gram(self, rows: Array, n_sharing: int = 1) -> Gram:
        if self._given is not None:
            return Given(self._given, rows)
        return gram_of(self._points.take(rows), self._cache_bytes, n_sharing)

    def _machine(self, support: Array, counts: Array, coefficients: Array, intercepts: Array) -> Machine:
        vectors = self._points.take(support)
        return Machine(
            vectors.kernel, support, counts, coefficients, intercepts, self._centre, vectors.dense, vectors.sparse
        )

    def fit_numbers(self, targets: Array, progress: Progress) -> Fit:
        middle = np.partition(targets, len(targets) // 2)[len(targets) // 2]
        gram = self._gram(np.arange(len(targets)))
        solution = smo.solve(gram, targets - middle, -self._bounds, self._bounds, self._settings, progress)
        support = np.flatnonzero(solution.coefficients)
        machine = self._machine(
            support,
            np.array([len(support)]),
            solution.coefficients[None, support],
            middle + np.array([solution.intercept]),
        )
        return Fit(machine, np.array([solution.n_iter]), solution.converged)

    def fit_classes(self, members: list[Array], progress: Progress) -> Fit:
        """`members` holds the rows of each class. One that has none loses to every other."""
        pairs = list(combinations(range(len(members)), 2))
        n_sharing = min(thread_count(), len(pairs))

        def duel(pair: tuple[int, int]) -> smo.Solution:
            first, second = members[pair[0]], members[pair[1]]
            rows = np.concatenate([first, second])
            if not (len(first) and len(second)):
                return smo.Solution(np.zeros(len(rows)), float(np.sign(len(first) - len(second))), 0, True)
            signs = np.repeat([1.0, -1.0], [len(first), len(second)])
            reach = signs * self._bounds[rows]
            gram = self._gram(rows, n_sharing)
            solution = smo.solve(gram, signs, np.minimum(reach, 0), np.maximum(reach, 0), self._settings, progress)
            progress.advance()
            return solution

        solutions = _largest_first(duel, pairs, [len(members[a]) + len(members[b]) for a, b in pairs])
        edges = np.cumsum([0, *map(len, members)])
        coefficients = np.zeros((len(members) - 1, edges[-1]))
        for (a, b), solution in zip(pairs, solutions, strict=True):
            coefficients[b - 1, edges[a] : edges[a + 1]] = solution.coefficients[: len(members[a])]
            coefficients[a, edges[b] : edges[b + 1]] = solution.coefficients[len(members[a]) :]
        used = np.flatnonzero(coefficients.any(axis=0))
        machine = self._machine(
            np.concatenate(members)[used],
            np.diff(np.searchsorted(used, edges)),
            coefficients.take(used, axis=1),
            np.array([solution.intercept for solution in solutions]),
        )
        return Fit(machine, np.array([s.n_iter for s in solutions]), all(s.converged for s in solutions))


def _largest_first(
    solve: Callable[[tuple[int, int]], smo.Solution], pairs: list[tuple[int, int]], sizes: list[int]
) -> list[smo.Solution]:
    """Solve the pairs side by side, unless they are so few and so large that each had better have every thread."""
    if len(pairs) < 4 * thread_count() and max(sizes) > _ROWS_FOR_THREADS:
        return list(map(solve, pairs))
    order = np.argsort(sizes, kind="stable")[::-1]
    solutions = parallel_map(solve, [pairs[k] for k in order])
    return [solutions[k] for k in np.argsort(order)]
