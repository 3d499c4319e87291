"""The probability of each row, with its gaps summed out."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from granum.engines.moments.networks.elimination import ancestry, eliminate, log_total
from granum.engines.moments.networks.model import MOST_CELLS, BeliefNetwork, family_codes
from granum.runtime.kernel import Array
from granum.runtime.partitions import map_partitions

_ROWS = 16_384  # in a partition, at most


def log_likelihoods(network: BeliefNetwork, codes: Array) -> Array:
    """(rows, classes), each with its class's prior."""
    with np.errstate(divide="ignore"):
        logs = np.tile(np.log(network.priors), (len(codes), 1))
    is_forest = all(len(own) <= 1 for own in network.parents)

    def score(start: int, stop: int) -> None:
        own, scores = codes[start:stop], logs[start:stop]
        for j, table in enumerate(network.logs):
            places = family_codes(own, network.family(j), network.sizes)
            found = table.reshape(-1, table.shape[-1]).take(places, axis=0)
            found[places < 0] = 0
            scores += found
        if own.min() < 0:
            (_add_messages if is_forest else _add_eliminated)(network, own, scores)

    map_partitions(score, len(codes), min(_ROWS, MOST_CELLS // (len(network.priors) * int(network.sizes.max())) + 1))
    return logs


def _add_messages(network: BeliefNetwork, codes: Array, scores: Array) -> None:
    """In a forest, from the leaves up: the families that have a gap, on just the rows that have it."""
    below: dict[int, Array] = {}  # for the rows that lack a variable: the log probability of all below it, by state

    def lacking(variable: int) -> Array:
        if variable not in below:
            below[variable] = np.zeros((np.count_nonzero(codes[:, variable] < 0), *network.logs[variable].shape[-2:]))
        return below[variable]

    for j in reversed(network.order):
        table, gaps, own = network.logs[j], codes[:, j] < 0, lacking(j)
        del below[j]
        if not network.parents[j]:
            scores[gaps] += log_total(table + own, 1) if table.shape[0] > 1 else 0
            continue
        above = codes[:, network.parents[j][0]]
        orphans, passed = above < 0, lacking(network.parents[j][0])
        scores[gaps & ~orphans] += log_total(table[above[gaps & ~orphans]] + own[~orphans[gaps]], 1)
        passed[~gaps[orphans]] += table.swapaxes(0, 1)[codes[orphans & ~gaps, j]]
        if (both := gaps[orphans]).any():
            passed[both] += np.stack([log_total(given + own[orphans[gaps]], 1) for given in table], axis=1)


def _add_eliminated(network: BeliefNetwork, codes: Array, scores: Array) -> None:
    """Gaps that share no family are summed out apart, so rows that differ elsewhere can go together."""
    with_gaps = np.flatnonzero((codes < 0).any(axis=1))
    patterns, places, counts = np.unique(codes[with_gaps] < 0, axis=0, return_inverse=True, return_counts=True)
    by_pattern = np.split(with_gaps[np.argsort(places.ravel(), kind="stable")], counts.cumsum()[:-1])
    jobs = defaultdict(list)
    for pattern, rows in zip(patterns, by_pattern, strict=True):
        for cluster in _clusters(network, pattern):
            jobs[cluster].append(rows)
    for (_, owners), parts in sorted(jobs.items()):
        rows = np.concatenate(parts)
        scores[rows, 0] += eliminate(network, owners, codes[rows])


def _clusters(network: BeliefNetwork, is_gap: Array) -> Iterator[tuple[tuple[int, ...], tuple[int, ...]]]:
    """Gaps that families join, each with the owners of those families."""
    gaps, clusters = set(np.flatnonzero(is_gap).tolist()), list[tuple[set[int], list[int]]]()
    for j in ancestry(network, np.flatnonzero(~is_gap).tolist()):
        if own := gaps.intersection(network.family(j)):
            joined = [cluster for cluster in clusters if cluster[0] & own]
            clusters = [cluster for cluster in clusters if not cluster[0] & own]
            clusters.append((own.union(*(c[0] for c in joined)), [j, *(owner for c in joined for owner in c[1])]))
    return ((tuple(sorted(members)), tuple(sorted(owners))) for members, owners in clusters)
