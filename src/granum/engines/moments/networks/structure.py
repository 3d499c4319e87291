"""The tree of Chow & Liu (1968): the spanning tree of greatest mutual information, given the class if there is one."""

import numpy as np
from scipy.special import xlogy

from granum.engines.blocks import Blocks
from granum.engines.moments.factors import level_starts
from granum.engines.moments.naive.counting import tally
from granum.runtime.kernel import Array
from granum.runtime.progress import Progress

_FEWEST_CELLS = 1024  # a pair may always have so many combinations, however few the rows
_MOST_CELLS = 1 << 22  # of a pair's counts, for all classes


def count_states(codes: Array, sizes: Array, groups: Array, weights: Array | None, n_groups: int) -> Array:
    """(groups, states of every variable). Partitions are counted apart and added."""
    blocks = Blocks(np.empty((len(codes), 0)), codes, sizes)
    return tally(blocks, groups.astype(np.int32, copy=False), weights, n_groups).levels


def mutual_information(codes: Array, sizes: Array, labels: Array, weights: Array | None, n_classes: int) -> Array:
    """For each pair, in nats a row, from the rows that have both.

    It is minus infinity for a constant, and for a pair with more combinations than there are rows: chance alone would
    make those look closely tied.
    """
    order, weight = np.argsort(-sizes, kind="stable"), len(codes) if weights is None else weights.sum()
    order, information = order[sizes[order] > 1], np.full((len(sizes), len(sizes)), -np.inf)
    ranked, most = np.asfortranarray(codes[:, order]), min(max(weight, _FEWEST_CELLS), _MOST_CELLS / n_classes)
    with Progress("Measuring the pairs of columns", len(order) * (len(order) - 1) // 2) as progress:
        for a, size in enumerate(sizes[order].tolist()):
            first = max(a + 1, int(np.count_nonzero(sizes[order] * size > most)))
            groups = np.where(ranked[:, a] < 0, n_classes * size, labels * size + ranked[:, a])  # gaps go to a spare
            while first < len(order):
                others = order[first : first + max(1, _MOST_CELLS // (n_classes * size * sizes[order[first]]))]
                counts = count_states(
                    ranked[:, first : first + len(others)], sizes[others], groups, weights, n_classes * size + 1
                )
                found = (
                    _information(counts[:-1].reshape(n_classes, size, -1), level_starts(sizes[others])[:-1]) / weight
                )
                information[order[a], others] = information[others, order[a]] = found
                first += len(others)
            progress.advance(len(order) - 1 - a)
    return information


def _information(counts: Array, starts: Array) -> Array:
    """`counts` is (classes, one variable's states, the states of others, which begin at `starts`)."""
    own, theirs = np.add.reduceat(counts, starts, axis=2), counts.sum(axis=1)
    totals = own.sum(axis=1)
    joint = np.add.reduceat(xlogy(counts, counts).sum(axis=(0, 1)) - xlogy(theirs, theirs).sum(axis=0), starts)
    return joint - xlogy(own, own).sum(axis=(0, 1)) + xlogy(totals, totals).sum(axis=0)


def spanning_parents(information: Array, root: int) -> Array:
    """Each variable's parent in the heaviest spanning forest, or -1 (Prim's method). Ties go to the lowest."""
    parents, links = np.full(len(information), -1), np.full(len(information), -np.inf)
    outside, joining = np.ones(len(information), bool), root
    for _ in range(len(information) - 1):
        outside[joining] = False
        better = outside & (information[joining] > links + 1e-12)
        parents[better], links[better] = joining, information[joining, better]
        joining = int(np.argmax(outside & (links >= links[outside].max() - 1e-12)))
    return parents
