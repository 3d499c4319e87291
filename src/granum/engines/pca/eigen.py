"""The leading eigenvalues and eigenvectors of a positive semi-definite matrix, largest first, as columns."""

from collections.abc import Callable

import numpy as np
from scipy import linalg

from granum.engines.pca.centred import product
from granum.runtime.kernel import Array
from granum.runtime.memory import round_up
from granum.runtime.threads import checkpoint

Operator = Callable[[Array], Array]  # the matrix times some columns

_EPS = float(np.finfo(np.float64).eps)
_GRADED = 1e-7  # an eigenvalue below this share of the largest has lost half its digits
_MOST_DEGREE, _MOST_GROWTH = 8, 18.0  # of one filter: past e**18, the lesser vectors drown in the first one
MOST_PRODUCTS = 60
_BLOCKS_KEPT, _MOST_BLOCKS = 2, 5


def of_matrix(matrix: Array, count: int) -> tuple[Array, Array]:
    """Small eigenvalues keep their digits where they are small because their columns are."""
    size, squares = len(matrix), matrix.diagonal()
    if 6 * count < size:
        wanted = (size - count, size - 1)
        values, vectors = linalg.eigh(matrix, subset_by_index=wanted, driver="evx", check_finite=False)
    else:
        values, vectors = np.linalg.eigh(matrix)
    values, vectors = values[: -count - 1 : -1], vectors[:, : -count - 1 : -1]
    if values[-1] < _GRADED * values[0] and squares[squares > 0].min() < _GRADED * squares.max():
        _, singular, axes = np.linalg.svd(_square_root(matrix))
        return singular[:count] ** 2, axes[:count].T
    return np.maximum(values, 0), vectors


def _square_root(matrix: Array) -> Array:
    """A triangle R, but for the order of its columns, with R'R = matrix. The largest columns lead."""
    scales = np.sqrt(np.maximum(matrix.diagonal(), 0))
    inverse = np.divide(1, scales, out=np.zeros(len(scales)), where=scales > 0)
    values, vectors = np.linalg.eigh(matrix * inverse * inverse[:, None])
    values[values < len(values) * _EPS * values[-1]] = 0
    triangle, order = linalg.qr((vectors * np.sqrt(values)).T * scales, mode="r", pivoting=True, check_finite=False)
    return triangle[:, np.argsort(order)]


def by_filtering(
    apply: Operator, size: int, count: int, tol: float, random: np.random.Generator
) -> tuple[Array, Array] | None:
    """By subspace iteration with Chebyshev filters, which suits a matrix whose products are cheap.

    None if the values lie so close together, or so near zero, that another method will do better.
    """
    block = round_up(count + max(16, count // 2), 8)
    vectors, budget = apply(random.standard_normal((size, block))), min(2 * size // block, MOST_PRODUCTS)
    while budget > 0 and (lengths := _lengths(vectors)).all():
        checkpoint()
        basis = _orthonormal(vectors / lengths)
        images = apply(basis)
        values, mixes = np.linalg.eigh(product(basis.T, images))
        values, mixes = values[::-1], mixes[:, ::-1].copy()
        vectors, images = product(basis, mixes), product(images, mixes)
        if not values[-1] > 1e-12 * values[0]:
            break
        excess = _lengths(images - vectors * values)[:count] / (tol * values[:count])
        if (excess <= 1).all():
            return (values[:count], vectors[:, :count]) if values[count - 1] > 1e-6 * values[0] else None
        done = int(np.argmax(excess > 1))
        growths = np.arccosh(2 * values[done:count] / values[-1] - 1) + 1e-3  # their logarithms, for each degree
        needed = np.max(np.log(np.maximum(excess[done:], 1)) / growths) + 2
        degree = int(np.clip(min(needed, _MOST_GROWTH / growths[0]), 1, _MOST_DEGREE))
        vectors[:, done:] = _filtered(apply, values, vectors, images, done, degree)
        budget -= degree
    return None


def _filtered(apply: Operator, values: Array, vectors: Array, images: Array, done: int, degree: int) -> Array:
    """The vectors after the first `done`, times the polynomial that stays smallest from 0 to the last value."""
    known, half = vectors[:, :done].copy(), values[-1] / 2
    before, now = vectors[:, done:], images[:, done:] / half - vectors[:, done:]
    for _ in range(degree - 1):
        after = apply(now)
        after -= product(known, values[:done, None] * product(known.T, now))
        after *= 2 / half
        after -= 2 * now + before
        before, now = now, after
    return now


def _lengths(columns: Array) -> Array:
    return np.sqrt(np.einsum("ij,ij->j", columns, columns))


def of_operator(apply: Operator, start: Array, count: int, tol: float, most_rounds: int) -> tuple[Array, Array, bool]:
    """By restarted block Lanczos from the columns of `start`; and whether every residual came within `tol`.

    It is the randomised method with every power of the matrix kept, not only the last (Musco & Musco, 2015).
    """
    block = start.shape[1]
    basis = _orthonormal(start)
    images = apply(basis)
    reduced = product(basis.T, images)
    for remaining in range(most_rounds, -1, -1):
        checkpoint()
        values, mixes = np.linalg.eigh(reduced)
        values, mixes = np.maximum(values[::-1], 0), mixes[:, ::-1]
        vectors = product(basis, mixes[:, :block])
        residuals = product(images, mixes[:, :block]) - vectors * values[:block]
        norms = _lengths(residuals)
        moving = norms > tol * np.maximum(values[:block], tol * values[0])
        if not (moving[:count].any() and remaining):
            break
        if basis.shape[1] >= _MOST_BLOCKS * block:
            kept = mixes[:, : _BLOCKS_KEPT * block]
            basis, images, reduced = product(basis, kept), product(images, kept), np.diag(values[: kept.shape[1]])
        fresh = _outside(basis, residuals[:, moving] / norms[moving])
        if not fresh.shape[1]:  # the basis spans all that rounding lets it reach
            return values[:count], vectors[:, :count], True
        fresh_images, old = apply(fresh), basis.shape[1]
        basis, images = np.hstack([basis, fresh]), np.hstack([images, fresh_images])
        border = product(basis.T, fresh_images)
        reduced = np.block([[reduced, border[:old]], [border.T]])
    return values[:count], vectors[:, :count], not moving[:count].any()


def _outside(basis: Array, columns: Array) -> Array:
    """An orthonormal basis of what unit columns add to an orthonormal one."""
    for _ in range(2):  # the second pass removes the first one's rounding
        columns = _orthonormal(columns - product(basis, product(basis.T, columns)), least=1e-10)
    return columns


def _orthonormal(columns: Array, least: float = 0.0) -> Array:
    values, mixes = np.linalg.eigh(product(columns.T, columns))
    if not least and values[0] < 1e-3 * values[-1]:
        is_sound = values[0] > 1e-12 * values[-1]  # then a second pass mends the first one's rounding
        return _orthonormal(product(columns, mixes / np.sqrt(values))) if is_sound else np.linalg.qr(columns)[0]
    return product(columns, mixes[:, values > least] / np.sqrt(values[values > least]))


def completed(axes: Array, count: int, random: np.random.Generator) -> Array:
    """The rows of `axes`, then unit rows at right angles to them and to each other, up to `count`."""
    if len(axes) >= count:
        return axes
    columns = np.hstack([axes.T, random.standard_normal((axes.shape[1], count - len(axes)))])
    return np.vstack([axes, np.linalg.qr(columns)[0].T[len(axes) :]])
