"""A fitted mixture."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from granum.engines.blocks import Blocks
from granum.engines.moments.factors import (
    Factors,
    are_shares,
    gaussian_factors,
    in_lanes,
    level_starts,
    normalise,
    unpad,
)
from granum.engines.moments.mixtures.correlated import Correlated, Padded
from granum.engines.moments.reading import Reading
from granum.runtime.blas import serial_blas
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.runtime.memory import round_up
from granum.runtime.partitions import map_partitions

_PRODUCTS = 1 << 31  # multiplications in a partition, at most


@dataclass(frozen=True, eq=False)
class Mixture:
    """Within a component the numbers are jointly Gaussian, and each category and text is independent of the rest.

    It scores blocks that a `Reading` has arranged.
    """

    weights: Array  # (components,)
    anchor: Array  # (numbers,) near the middle of each; a constant's value; NaN if there never was one
    columns: Array  # (g,) the numbers that are Gaussian and vary
    means: Array  # (components, g) less the anchor
    covariances: Array  # (components, g) variances; or (components, g, g); or (1, g, g) for all
    levels: Array  # (components, levels of every category) probabilities
    words: Array  # (components, sparse columns) probabilities; 1 for a column that has no effect

    @property
    def n_components(self) -> int:
        return len(self.weights)

    @property
    def is_correlated(self) -> bool:
        return self.covariances.ndim == 3 and len(self.columns) > 0

    @cached_property
    def correlated(self) -> Correlated:
        return Correlated(self.means, self.covariances)

    @cached_property
    def factors(self) -> Factors:
        gaussians = None
        with np.errstate(divide="ignore"):
            if len(self.columns) and not self.is_correlated:
                gaussians = gaussian_factors(self.columns, self.anchor[self.columns], self.means, self.covariances)
            levels, words = (in_lanes(np.log(table)) if table.size else None for table in (self.levels, self.words))
            return Factors(
                self.n_components, in_lanes(np.log(self.weights), -np.inf), gaussians, levels=levels, words=words
            )

    def partition_rows(self, blocks: Blocks) -> int:
        size = min(4 * self.factors.partition_rows(blocks), max(256, (1 << 16) // len(self.factors.base)))
        if not self.is_correlated:
            return size
        return min(size, 4096, round_up(_PRODUCTS // (self.n_components * len(self.columns) ** 2) + 1, 128))

    def padded(self, blocks: Blocks, start: int, stop: int) -> Padded | None:
        """The numbers as `correlated` takes them, if it applies."""
        if not self.is_correlated:
            return None
        return Padded(blocks.numbers, self.columns, self.anchor[self.columns], start, stop)

    def scores(self, blocks: Blocks, start: int, stop: int, padded: Padded | None) -> Array:
        """(rows, lanes): the log probability of each row together with each component."""
        scores = self.factors.scores(blocks, start, stop)
        if padded is not None:
            self.correlated.add_log_densities(padded, scores)
        return scores

    def posterior(self, blocks: Blocks, with_shares: bool = True) -> tuple[Array, Array]:
        """Each row's share in each component, or no columns; and its log likelihood."""
        shares, logs = np.empty((blocks.n_rows, self.n_components * with_shares)), np.empty(blocks.n_rows)
        self.prepare()

        def score(start: int, stop: int) -> None:
            scores = self.scores(blocks, start, stop, self.padded(blocks, start, stop))
            logs[start:stop] = normalise(scores, self.factors.base)
            unpad(scores, shares[start:stop])

        map_partitions(score, blocks.n_rows, self.partition_rows(blocks))
        return shares, logs

    def prepare(self) -> object:
        """Work out once what every thread will need."""
        return self.factors, self.is_correlated and self.correlated

    def take(self, components: Array) -> Self:
        """With the weights rescaled to sum to 1."""
        is_tied = len(self.covariances) < self.n_components
        return replace(
            self,
            weights=self.weights[components] / self.weights[components].sum(),
            means=self.means[components],
            covariances=self.covariances if is_tied else self.covariances[components],
            levels=self.levels[components],
            words=self.words[components],
        )

    def joined(self, other: Self, share: float, tied: bool = False) -> Self:
        """This one's components and then the other's, which together weigh `share`."""
        pooled = (1 - share) * self.covariances + share * other.covariances if tied and len(self.columns) else None
        return replace(
            self,
            weights=np.concatenate([self.weights * (1 - share), other.weights * share]),
            means=np.concatenate([self.means, other.means]),
            covariances=np.concatenate([self.covariances, other.covariances]) if pooled is None else pooled,
            levels=np.concatenate([self.levels, other.levels]),
            words=np.concatenate([self.words, other.words]),
        )

    def level_tables(self, n_levels: Array) -> list[Array]:
        """For each category, (components, its levels)."""
        return np.split(self.levels, level_starts(n_levels)[1:], axis=1)[:-1]

    def all_means(self) -> Array:
        """(components, numbers), in the numbers' own units."""
        means = np.tile(self.anchor, (self.n_components, 1))
        means[:, self.columns] += self.means
        return means

    def draw(self, components: Array, n_levels: Array, generator: np.random.Generator) -> Blocks:
        """A row from each of these components, without words."""
        numbers, noise = self.all_means()[components], generator.standard_normal((len(components), len(self.columns)))
        if self.is_correlated:
            with serial_blas():
                for k, whitener in enumerate(self.correlated.whiteners[:, : len(self.columns)]):
                    noise[components == k] = np.linalg.solve(whitener, noise[components == k].T).T
        elif len(self.columns):
            noise *= np.sqrt(self.covariances[components])
        numbers[:, self.columns] += noise
        codes = np.empty((len(components), len(n_levels)), np.int32, order="F")
        for j, table in enumerate(self.level_tables(n_levels)):
            codes[:, j] = draw_levels(table, components, generator)
        return Blocks(numbers, codes, n_levels)

    def fits(self, reading: Reading) -> bool:
        widths = len(reading.number_features), reading.arranged_levels.sum(), len(reading.texts)
        return widths == (len(self.anchor), self.levels.shape[1], self.words.shape[1])

    def __getstate__(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}  # without the cached properties

    def check(self) -> None:
        k, g, spreads = self.weights.size, self.columns.size, self.covariances
        tables = (self.means, self.levels, self.words)
        if not (
            all(array.dtype == np.float64 for array in (self.anchor, spreads, *tables))
            and (self.weights.ndim, self.anchor.ndim, self.columns.ndim) == (1, 1, 1)
            and all(table.ndim == 2 and len(table) == k for table in tables)
            and are_shares(self.weights)
            and self.columns.dtype == np.int64
            and ((self.columns >= 0) & (self.columns < len(self.anchor))).all()
            and self.means.shape == (k, g)
            and spreads.shape in ((k, g), (k, g, g), (1, g, g))
            and all(np.isfinite(array).all() for array in (self.anchor[self.columns], self.means, spreads))
            and ((spreads if spreads.ndim == 2 else spreads.diagonal(axis1=1, axis2=2)) > 1e-305).all()
            and (spreads < 1e305).all()
            and all(((table >= 0) & (table <= 1 + 1e-9)).all() for table in (self.levels, self.words))
        ):
            raise GranumError("The record of the mixture is inconsistent.")


def draw_levels(table: Array, settings: Array, generator: np.random.Generator) -> Array:
    """A level from each of these rows of a table of probabilities; -1 if there are no levels."""
    if not table.shape[1]:
        return np.full(len(settings), -1)
    bounds = table.cumsum(axis=1)
    fractions, low, high = generator.random(len(settings)) * bounds[settings, -1], 0 * settings, table.shape[1] - 1
    for _ in range(int(high).bit_length()):  # bisection in every row at once
        middle = (low + high) // 2
        above = fractions >= bounds[settings, middle]
        low, high = np.where(above, np.minimum(middle + 1, high), low), np.where(above, high, middle)
    return low
