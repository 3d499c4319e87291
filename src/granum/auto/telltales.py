"""The columns in which two groups of rows differ by more than chance."""

import numpy as np
from scipy.special import gammaln

from granum.runtime.kernel import Array
from granum.table.encoded import EncodedTable

_FALSE_ALARMS = 0.01  # the chance that two random groups have any such column
_LEAST_GAP = 0.1  # between the groups' shares: in a large table, less is certain but harmless
_MOST_ROWS = 10_000  # of each group


def telltale_columns(table: EncodedTable, first: Array, second: Array, random: np.random.Generator) -> list[str]:
    """The clearest comes first. Numbers are compared by distribution, and levels, gaps and words by frequency."""
    if not (len(first) and len(second)):
        return []
    groups = [rows if len(rows) <= _MOST_ROWS else random.choice(rows, _MOST_ROWS, False) for rows in (first, second)]
    view, matrix = table.take(np.concatenate(groups)).matrix()
    m, n, n_numbers = len(groups[0]), len(groups[1]), len(view.anchor)
    distances = np.array([_widest_gap(column[:m], column[m:]) for column in matrix.numbers[:, :n_numbers].T])
    marks = [matrix.numbers[:, n_numbers:] != 0, *([] if matrix.sparse is None else [matrix.sparse != 0])]
    a, b = (np.concatenate([block[rows].sum(axis=0) for block in marks]) for rows in (slice(m), slice(m, None)))
    gaps = np.concatenate([distances, np.abs(a / m - b / n)])
    log_chances = np.concatenate([np.log(2) - 2 * distances**2 * m * n / (m + n), _log_chance_of_counts(a, m, b, n)])
    clear = np.flatnonzero((gaps >= _LEAST_GAP) & (log_chances < np.log(_FALSE_ALARMS / len(gaps))))
    owners = table.feature_columns[view.features[clear[np.argsort(log_chances[clear], kind="stable")]]]
    return [table.schema.names[column] for column in dict.fromkeys(owners.tolist())]


def _widest_gap(first: Array, second: Array) -> float:
    """The Kolmogorov-Smirnov distance."""
    first, second = np.sort(first), np.sort(second)
    cuts = np.concatenate([first, second])
    below = first.searchsorted(cuts, "right") / len(first), second.searchsorted(cuts, "right") / len(second)
    return float(np.abs(below[0] - below[1]).max())


def _log_chance_of_counts(a: Array, m: int, b: Array, n: int) -> Array:
    """Fisher's two-sided test of a in m against b in n, with the tail bounded by a geometric series."""

    def log_choices(size: Array | int, chosen: Array) -> Array:
        return gammaln(size + 1) - gammaln(chosen + 1) - gammaln(size - chosen + 1)

    ratio = np.minimum((m - a) * b / ((a + 1) * (n - b + 1)), a * (n - b) / ((m - a + 1) * (b + 1)))
    return log_choices(m, a) + log_choices(n, b) - log_choices(m + n, a + b) + np.log(2 / (1 - ratio))
