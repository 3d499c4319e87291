"""What a Gaussian expects of a row's gaps, given the rest of it.

With P the precision and m the gaps, the fills solve P_mm z_m = -P_mo z_o, and their covariance is the inverse of P_mm.
So a row costs the cube of its gaps, not of its columns.
"""

import numpy as np

from granum.runtime.kernel import Array, inline, kernel
from granum.runtime.memory import round_up

_LOG_TWO_PI = float(np.log(2 * np.pi))


def complete(
    rows: Array, mean: Array, precision: Array, multiple: int, shares: Array | None = None
) -> tuple[Array, Array, Array]:
    """The rows with their gaps filled, and then zeros up to a multiple; minus the log density of each one's fills;
    and, if `shares` are given, the fills' covariances added up by them."""
    width = len(precision)
    completed, logs = np.zeros((round_up(len(rows), multiple), rows.shape[1])), np.empty(len(rows))
    unexplained, squares, vectors = np.zeros((width, width)), np.empty((2, width, width)), np.empty((2, width))
    weights = np.empty(0) if shares is None else shares
    completed[: len(rows)] = rows
    _complete(completed, mean, precision, weights, np.empty(width, np.int64), squares, vectors, logs, unexplained)
    return completed, logs, unexplained


@inline
def _whiten(precision: Array, gaps: Array, factor: Array, inverse: Array) -> float:
    """The Cholesky factor of P_mm and that factor's inverse. Return the logarithm of its determinant."""
    log_determinant = 0.0
    for a in range(len(gaps)):
        for b in range(a + 1):
            rest = precision[gaps[a], gaps[b]]
            for c in range(b):
                rest -= factor[a, c] * factor[b, c]
            factor[a, b] = rest * inverse[b, b] if b < a else np.sqrt(max(rest, 1e-15 * precision[gaps[a], gaps[a]]))
        log_determinant += np.log(factor[a, a])
        inverse[a, a] = 1 / factor[a, a]
        for b in range(a):
            rest = 0.0
            for c in range(b, a):
                rest -= factor[a, c] * inverse[c, b]
            inverse[a, b] = rest * inverse[a, a]
    return log_determinant


@kernel(reorder=True)
def _complete(
    rows: Array,
    mean: Array,
    precision: Array,
    shares: Array,
    gaps: Array,
    squares: Array,
    vectors: Array,
    logs: Array,
    unexplained: Array,
) -> None:
    inverse, known, pulls = squares[1], vectors[0], vectors[1]
    for i in range(len(logs)):
        count = 0
        for j in range(len(known)):
            is_gap = np.isnan(rows[i, j])
            known[j], gaps[count] = 0.0 if is_gap else rows[i, j] - mean[j], j
            count += is_gap
        logs[i] = 0.5 * count * _LOG_TWO_PI - _whiten(precision, gaps[:count], squares[0], inverse)
        for a in range(count):
            pull, own = 0.0, precision[gaps[a]]
            for j in range(len(known)):
                pull += own[j] * known[j]
            pulls[a], rows[i, gaps[a]] = pull, mean[gaps[a]]
        for a in range(count):
            whitened = 0.0
            for b in range(a + 1):
                whitened += inverse[a, b] * pulls[b]
            for b in range(a + 1):
                rows[i, gaps[b]] -= inverse[a, b] * whitened
                for c in range(b + 1 if len(shares) else 0):
                    unexplained[gaps[c], gaps[b]] += shares[i] * inverse[a, b] * inverse[a, c]
