"""The solvers, and the choice between them. Call them within `serial_blas`."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from granum.engines.blocks import Blocks
from granum.engines.moments.scatter import Moments
from granum.engines.pca import eigen, nipals
from granum.engines.pca.centred import Centred, Deflated, Scaling, product
from granum.engines.pca.model import Components, is_single
from granum.runtime.kernel import Array
from granum.runtime.progress import Progress
from granum.runtime.seeds import generator

_SMALL_SIDE = 500  # a matrix of products up to this size costs next to nothing to decompose
_SIGN_TIE = 1 - 1e-6  # loadings this close in size are equal, and the first of them sets the sign
_SCANT = 0.02  # a row's evidence for a component, above which NIPALS's formula always stands
_SAFE_FLOAT32 = (1e-12, 1e12)  # the spreads whose squares float32 can add up
_CLEAR, _CLEAR_IN_FLOAT32 = 1e-7, 1e-4  # the share of the first variance above which its rounding hides no other


@dataclass(frozen=True)
class Settings:
    count: int  # the most components
    share: float | None  # of the variance, beyond which no more are needed
    tol: float | None
    max_iter: int
    n_oversamples: int
    power: int | None  # the randomised solver's rounds, if it is not to run until it converges
    seed: int


class Spectrum(NamedTuple):
    axes: Array
    squares: Array
    explained: Array
    n_iter: int = 1
    converged: bool = True
    floors: Array | float = 0.0


def choose_solver(matrix: Blocks, settings: Settings) -> str:
    """For rows without gaps: the cheaper of products of the shorter side, and rounds of the randomised solver."""
    (short, long), block = sorted((matrix.n_rows, matrix.n_features)), settings.count + settings.n_oversamples
    cells = matrix.numbers.size + (0 if matrix.sparse is None else 30 * matrix.sparse.nnz)
    direct = cells * min(short, cells / long) / 2 + 8 * short**3
    rounds = 12 * (2 * cells * block + 100 * short * block**2)
    if settings.share is not None and short > 4 * _SMALL_SIDE:
        return "randomized"
    if short > max(_SMALL_SIDE, 4 * block) and rounds < direct:
        return "randomized"
    return "covariance_eigh" if matrix.n_features <= max(matrix.n_rows, 64) else "gram"


def unit_factors(spreads: Array, wanted: Array) -> Array:
    """What gives the first columns the `wanted` spreads, and leaves the others. A constant gets 0."""
    factors = np.ones(len(spreads))
    first = spreads[: len(wanted)]
    factors[: len(wanted)] = np.divide(wanted, first, out=np.zeros(len(wanted)), where=first > 0)
    return factors


def from_moments(moments: Moments, n_dense: int, spreads: Array, single: bool, settings: Settings) -> Components:
    scatter, squares = moments.scatter, np.maximum(moments.scatter.diagonal(), 0)
    factors = unit_factors(np.sqrt(squares / moments.weight), spreads)
    if len(spreads):
        scatter, squares = scatter * factors * factors[:, None], squares * factors**2
    values, vectors = _leading(scatter, single, settings)
    scaling = Scaling(moments.anchor[:n_dense], moments.mean, factors[:n_dense])
    spectrum = _without_noise(Spectrum(vectors.T, values, values), squares, single)
    return _components(spectrum, scaling, squares.sum(), moments.n_rows, moments.weight, single, settings)


def _leading(products: Array, single: bool, settings: Settings) -> tuple[Array, Array]:
    """A few eigenvectors of a large matrix come sooner by iteration, unless their values lie close together."""
    size, count, found = len(products), settings.count, None
    if _are_few(count, size):
        found = eigen.by_filtering(partial(product, products), size, count, 1e-5 if single else 1e-10, generator(0))
    return found or eigen.of_matrix(products, count)


def _are_few(count: int, size: int) -> bool:
    return size > max(_SMALL_SIDE, 12 * (count + 10))


def from_rows(
    matrix: Blocks, scaling: Scaling, spreads: Array, weights: Array | None, solver: str, settings: Settings
) -> tuple[Components, Spectrum]:
    """By any solver but the covariance one. `spreads` are the dense columns' deviations before scaling."""
    single, widest = is_single(matrix), (spreads * scaling.factor).max(initial=0)
    narrow = single and solver in ("gram", "randomized") and _SAFE_FLOAT32[0] < widest < _SAFE_FLOAT32[1]
    rows = Centred(matrix, scaling, weights, np.float32 if narrow else np.float64)
    squares = np.maximum(rows.column_squares(), 0)
    total = float(squares.sum())
    if solver in ("nipals", "gs_pca"):
        spectrum = _one_by_one(rows, total, solver == "gs_pca", settings)
    elif solver == "full":
        _, singular, axes = np.linalg.svd(rows.dense, full_matrices=False)
        spectrum = _without_noise(Spectrum(axes, singular**2, singular**2), squares * 1e-10, False)
    else:
        spectrum = _by_products(rows, total, solver, narrow, settings)
        if narrow and _is_drowned(spectrum, squares, _CLEAR_IN_FLOAT32, matrix.n_rows):
            wide = Centred(matrix, scaling, weights, np.float64)
            rows, squares, total, narrow = wide, squares * rows.unit, total * rows.unit, False
            spectrum = _by_products(rows, total, solver, narrow, settings)
        if _is_drowned(spectrum, squares, _CLEAR, matrix.n_rows):
            spectrum = _by_layers(rows, spectrum, settings)
        spectrum = _without_noise(spectrum, squares, narrow)
    spectrum = spectrum._replace(squares=spectrum.squares * rows.unit, explained=spectrum.explained * rows.unit)
    weight = float(matrix.n_rows if weights is None else weights.sum())
    orthogonal = solver != "nipals"
    fitted = _components(spectrum, scaling, total * rows.unit, matrix.n_rows, weight, single, settings, orthogonal)
    return fitted, spectrum


def _is_drowned(spectrum: Spectrum, column_squares: Array, clear: float, n_rows: int) -> bool:
    """Whether columns of a far larger scale have cost the lesser components their digits."""
    last = spectrum.squares[: max(1, n_rows - 1)][-1]  # centring leaves nothing for one more
    return bool(
        last < clear * spectrum.squares[0] and column_squares[column_squares > 0].min() < clear * column_squares.max()
    )


def _by_layers(rows: Centred, spectrum: Spectrum, settings: Settings) -> Spectrum:
    """Keep the components that stand clear, and find the others again in what those leave of the rows."""
    axes, squares = spectrum.axes.copy(), spectrum.squares.copy()
    n_iter, converged, start = spectrum.n_iter, spectrum.converged, 0
    layer: Centred | Deflated = rows
    while (stop := start + int(np.count_nonzero(squares[start:] >= _CLEAR * squares[start]))) < len(squares):
        # Any error in these axes would leak their variance into the next layer, so they take one more step.
        axes[start:stop] = layer.transposed_times(layer.times(axes[start:stop].T)).T
        layer = Deflated(rows, np.linalg.qr(axes[:stop].T)[0].T)
        rest = _randomized(layer, 0.0, False, replace(settings, count=len(squares) - stop, share=None))
        axes[stop:], squares[stop:] = rest.axes, rest.squares
        n_iter, converged, start = n_iter + rest.n_iter, converged and rest.converged, stop
    axes = np.linalg.qr(axes.T)[0].T  # an axis without variance may lie along an earlier one
    return Spectrum(axes, squares, squares, n_iter, converged)


def _by_products(rows: Centred, total: float, solver: str, single: bool, settings: Settings) -> Spectrum:
    if solver == "randomized":
        return _randomized(rows, total, single, settings)
    return _from_scores(rows, _leading(rows.row_products(), single, settings)[1])


def _from_scores(rows: Centred | Deflated, unit_scores: Array) -> Spectrum:
    """The axes that go with nearly exact scores, made exactly orthonormal."""
    images = rows.transposed_times(unit_scores)
    values, mixes = np.linalg.eigh(product(images.T, images))
    if values[0] > 1e-6 * values[-1]:
        return Spectrum(product(images, mixes[:, ::-1] / np.sqrt(values[::-1])).T, values[::-1], values[::-1])
    axes, singular, _ = np.linalg.svd(images, full_matrices=False)
    return Spectrum(axes.T, singular**2, singular**2)


def _randomized(rows: Centred | Deflated, total: float, single: bool, settings: Settings) -> Spectrum:
    """It works on the shorter side. For a share of the variance, the count doubles until it is enough."""
    is_wide, size, n_iter = rows.shape[0] < rows.shape[1], min(rows.shape), 0
    random, tol = generator(settings.seed), settings.tol or (1e-3 if single else 1e-5)
    first, second = (rows.transposed_times, rows.times) if is_wide else (rows.times, rows.transposed_times)

    def apply(columns: Array) -> Array:
        nonlocal n_iter
        n_iter += 1
        progress.advance()
        return second(first(columns))

    count, vectors = settings.count if settings.share is None else min(32, settings.count), np.empty((size, 0))
    most_rounds = settings.max_iter if settings.power is None else settings.power
    has_cheap_products = rows.dense.size + (0 if rows.sparse is None else rows.sparse.nnz) < _SMALL_SIDE * size

    def leading(count: int, known: Array) -> tuple[Array, Array, bool]:
        filters = has_cheap_products and settings.power is None and most_rounds >= eigen.MOST_PRODUCTS
        if filters and _are_few(count, size) and (found := eigen.by_filtering(apply, size, count, tol, random)):
            return *found, True
        fresh = random.standard_normal((size, min(count + settings.n_oversamples, size) - known.shape[1]))
        return eigen.of_operator(apply, np.hstack([known, fresh / np.sqrt(size)]), count, tol, most_rounds)

    with Progress("Finding components", None) as progress:
        while True:
            values, vectors, converged = leading(count, vectors)
            if settings.share is None or count == settings.count or values.sum() > settings.share * total:
                break
            count = min(2 * count, settings.count)
    spectrum = _from_scores(rows, vectors) if is_wide else Spectrum(vectors.T, values, values)
    return spectrum._replace(n_iter=n_iter, converged=converged or settings.power is not None)


def _one_by_one(rows: Centred, total: float, orthogonal: bool, settings: Settings) -> Spectrum:
    found: list[nipals.Component] = []
    random, tol = generator(settings.seed), settings.tol
    with Progress("Finding components", settings.count if settings.share is None else None) as progress:
        for component in nipals.components(rows, total, orthogonal, tol, settings.max_iter, random):
            found.append(component)
            progress.advance()
            if len(found) == settings.count or sum(c.explained for c in found) > (settings.share or np.inf) * total:
                break
    count = settings.count if settings.share is None else max(1, len(found))
    axes = eigen.completed(np.array([c.axis for c in found]).reshape(-1, rows.shape[1]), count, random)
    squares, explained, floors = np.zeros((3, count))
    floors[: len(found)] = [c.floor for c in found]
    squares[: len(found)], explained[: len(found)] = [c.square for c in found], [c.explained for c in found]
    n_iter = max((c.n_iter for c in found), default=1)
    return Spectrum(axes, squares, np.maximum(explained, 0), n_iter, all(c.converged for c in found), floors)


def _without_noise(spectrum: Spectrum, column_squares: Array, single: bool) -> Spectrum:
    """Zero for a variance that rounding alone could give its columns, so that whitening does not blow it up."""
    noise = (2e-7 if single else 2e-14) * (np.square(spectrum.axes) @ column_squares)
    squares = np.where(spectrum.squares > noise + 1e-30 * spectrum.squares[0], spectrum.squares, 0)
    return spectrum._replace(squares=squares, explained=squares)


def _components(
    spectrum: Spectrum,
    scaling: Scaling,
    total: float,
    n_rows: int,
    weight: float,
    single: bool,
    settings: Settings,
    orthogonal: bool = True,
) -> Components:
    count = settings.count
    if settings.share is not None:
        enough = np.cumsum(spectrum.explained) > settings.share * total
        count = int(enough.argmax()) + 1 if enough.any() else int(np.count_nonzero(spectrum.squares)) or 1
    axes = np.array(spectrum.axes[:count], order="C")
    sizes = np.abs(axes)
    leading = np.argmax(sizes >= _SIGN_TIE * sizes.max(axis=1, keepdims=True), axis=1)
    axes *= np.sign(axes[np.arange(len(axes)), leading])[:, None]
    counted = max(weight, n_rows)  # weights that average under 1 are shares, not counts
    divisor = weight * (counted - 1) / counted or weight
    squares, explained = spectrum.squares[:count].copy(), spectrum.explained[:count].copy()
    # Evidence below the ratio of noise to signal would make a score vary more than the component itself does.
    noise = np.maximum(total - np.cumsum(explained), 0)
    floors = np.divide(noise, explained, out=np.full(count, _SCANT), where=noise < _SCANT * explained)
    floors = np.maximum(floors, spectrum.floors)
    return Components(*scaling, axes, squares, explained, floors, float(total), divisor, orthogonal, single)
