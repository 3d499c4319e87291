"""Fitting a boosted model: Friedman's procedure with Newton steps."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from granum.engines.blocks import Blocks
from granum.engines.trees.boosting.bins import Features, bin_table
from granum.engines.trees.boosting.fixed_point import LANES, Rows, plan_sizes
from granum.engines.trees.boosting.grower import Grower
from granum.engines.trees.boosting.losses import Loss
from granum.engines.trees.boosting.refit import refit_leaves
from granum.engines.trees.boosting.tree import Rules
from granum.engines.trees.model import Part, Trees, assemble
from granum.runtime.kernel import Array
from granum.runtime.partitions import map_partitions
from granum.runtime.progress import Progress
from granum.runtime.seeds import generator
from granum.runtime.threads import parallel_map, thread_count

_NO_VALUES = np.empty(0)


@dataclass(frozen=True)
class BoostingSettings:
    learning_rate: float
    max_leaves: int | None
    max_depth: int | None
    min_leaf: int
    l2: float
    subsample: float
    tried: Callable[[int], int]  # how many of the features that vary a split tries
    max_bins: int
    directions: Array  # (features,) 1, -1 or 0
    patience: int  # rounds without a gain of `tolerance` on the held-out rows before stopping
    tolerance: float
    seed: int


@dataclass(frozen=True)
class Boosted:
    trees: Trees  # round after round, a tree for each output
    baseline: Array  # (outputs,)
    gains: Array  # (features,)
    held_out_losses: Array  # before the first round, and after each that ran


class _Sample(NamedTuple):
    listed: Array  # the sampled rows, then the others
    size: int
    weights: Array  # as `Rows` takes them


class Booster:
    """A fit that can be carried on. `held_out` marks the rows that only decide when to stop. Weights are positive."""

    def __init__(
        self,
        blocks: Blocks,
        y: Array,
        weights: Array | None,
        held_out: Array | None,
        loss: Loss,
        settings: BoostingSettings,
    ) -> None:
        self._blocks, self._y, self._weights, self._held_out = blocks, y, weights, held_out
        self._loss, self._settings, self._random = loss, settings, generator(settings.seed)
        n_rows, n_outputs = len(y), loss.n_outputs
        self._training = slice(None) if held_out is None else np.flatnonzero(~held_out)
        self._training_weights = None if weights is None else weights[self._training]
        self._baseline = loss.baseline(y[self._training], self._training_weights)
        n_growers, n_members = _share_threads(blocks, n_outputs)
        binned = bin_table(blocks, weights, settings.max_bins, settings.min_leaf, n_members)
        self._sizes = plan_sizes(weights, n_rows)
        self._rules = _rules(binned[0], loss, self._baseline, settings, n_rows, *self._sizes[:2])
        self._growers = [Grower(binned, self._rules, n_outputs, n_members) for _ in range(n_growers)]
        self._scores = np.repeat(self._baseline[:, None], n_rows, axis=1)
        self._gradients = np.zeros((n_outputs, n_rows + LANES), np.float32)
        self._hessians = np.ones_like(self._gradients)
        self._sample = _sample(None if held_out is None else ~held_out, weights, n_rows)
        self._kept: list[tuple[Part, Array]] = []

    def fit(self, n_rounds: int) -> Boosted:
        """The model of so many rounds, or of the best among them if rows are held out."""
        n_outputs, watcher = self._loss.n_outputs, None
        if self._held_out is not None:
            rows = np.flatnonzero(self._held_out)
            watcher = _Watcher(self._loss, self._y, self._weights, rows, self._scores, self._settings)
        with Progress("Boosting", n_rounds) as progress:
            while len(self._kept) < n_outputs * n_rounds:
                self._add_round()
                progress.advance()
                if watcher is not None and watcher.should_stop():
                    break
        kept = self._kept[: n_outputs * (max(1, int(np.argmin(watcher.losses))) if watcher else n_rounds)]
        trees, n_features = assemble([part for part, _ in kept], self._blocks), self._blocks.n_features
        split_on = np.where(trees.nodes["child"] > 0, trees.nodes["test"] >> 3, 0)
        gains = np.bincount(split_on, np.concatenate([gains for _, gains in kept]), n_features)
        return Boosted(trees, self._baseline, gains[:n_features], np.array(watcher.losses if watcher else []))

    def _add_round(self) -> None:
        y, rules, random, subsample, salt = self._y, self._rules, self._random, self._settings.subsample, 0
        if subsample < 1:
            self._sample = _sample(_draw(random, subsample, self._held_out, len(y)), self._weights, len(y))
        if rules.n_tried < len(rules.turns):
            random.shuffle(rules.turns)
            salt = int(random.integers(2**62))
        if self._loss.refits_leaves:
            self._loss = self._loss.adapted(y[self._training], self._scores[:, self._training], self._training_weights)
        map_partitions(self._differentiate, len(y), self._loss.rows_per_task)
        for grown in parallel_map(lambda index: self._grow_trees(index, salt), range(len(self._growers))):
            self._kept += grown

    def _differentiate(self, start: int, stop: int) -> None:
        rows = slice(start, stop)
        self._loss.derivatives(self._y[rows], self._scores[:, rows], self._gradients[:, rows], self._hessians[:, rows])

    def _grow_trees(self, index: int, salt: int) -> list[tuple[Part, Array]]:
        """One grower's share of a round."""
        grower, loss, sample, n_growers, grown = self._growers[index], self._loss, self._sample, len(self._growers), []
        for output in range(loss.n_outputs * index // n_growers, loss.n_outputs * (index + 1) // n_growers):
            rows = Rows(self._gradients[output], self._hessians[output], sample.weights, grower.pairs, *self._sizes)
            updated = _NO_VALUES if loss.refits_leaves else self._scores[output]
            grower.grow(rows, sample.listed, sample.size, output, salt + (output << 32), updated)
            if loss.refits_leaves:
                refit_leaves(grower, loss, self._rules, self._y, self._weights, self._scores[output])
            grown.append(grower.copy())
        return grown


def _share_threads(blocks: Blocks, n_outputs: int) -> tuple[int, int]:
    """How many trees grow at once, and with how many threads each. Whole trees are the cheapest work to share."""
    n_threads = thread_count()
    if n_outputs >= 3 * n_threads and blocks.n_features <= 256:  # each grower has its own histograms
        return n_threads, 1
    return 1, max(1, min(n_threads, blocks.n_features, blocks.n_features * (blocks.n_rows + 2000) // 20_000))


def _rules(
    features: Features,
    loss: Loss,
    baseline: Array,
    settings: BoostingSettings,
    n_rows: int,
    size_bits: int,
    size_steps: int,
) -> Rules:
    max_depth = settings.max_depth or n_rows
    possible = max(1, min(n_rows, (1 << size_bits) // (settings.min_leaf * size_steps), 1 << min(max_depth, 32)))
    return Rules(
        max_leaves=min(settings.max_leaves or possible, possible),
        best_first=settings.max_leaves is not None and settings.max_leaves < possible,
        max_depth=max_depth,
        min_size=min(settings.min_leaf * size_steps, 1 << 40),
        size_bits=size_bits,
        min_hessian=loss.min_hessian * float(np.exp(-np.ptp([0, *baseline]))),  # a rare class starts with tiny ones
        l2=settings.l2,
        max_step=loss.max_step,
        learning_rate=settings.learning_rate,
        n_tried=settings.tried(len(features.originals)),
        directions=settings.directions.astype(np.int64)[features.originals],
        turns=np.arange(len(features.originals)),
    )


def _draw(random: np.random.Generator, share: float, held_out: Array | None, n_rows: int) -> Array:
    """Each training row with probability `share`, and at least one."""
    chances = random.random(n_rows, np.float32)
    if held_out is not None:
        chances += held_out
    return chances <= max(share, chances.min())


def _sample(chosen: Array | None, weights: Array | None, n_rows: int) -> _Sample:
    if chosen is None:
        return _Sample(
            np.arange(n_rows, dtype=np.uint32), n_rows, _NO_VALUES if weights is None else np.pad(weights, (0, LANES))
        )
    inside, padded = np.flatnonzero(chosen), np.zeros(n_rows + LANES)
    padded[:n_rows] = chosen if weights is None else chosen * weights
    return _Sample(
        np.concatenate([inside, np.flatnonzero(~chosen)], dtype=np.uint32, casting="unsafe"), len(inside), padded
    )


class _Watcher:
    """Follows the loss on the held-out rows as `scores` changes."""

    def __init__(
        self, loss: Loss, y: Array, weights: Array | None, rows: Array, scores: Array, settings: BoostingSettings
    ) -> None:
        self._y, self._weights = y[rows], None if weights is None else weights[rows]
        self._rows, self._scores, self._settings = rows, scores, settings
        self._loss = loss.adapted(self._y, scores[:, rows], self._weights)  # fixed, so that rounds compare
        self.losses = [self._measure()]

    def _measure(self) -> float:
        return float(np.average(self._loss.losses(self._y, self._scores[:, self._rows]), weights=self._weights))

    def should_stop(self) -> bool:
        self.losses.append(self._measure())
        earlier, recent = self.losses[: -self._settings.patience], self.losses[-self._settings.patience :]
        return bool(earlier) and min(recent) >= min(earlier) - self._settings.tolerance * abs(self.losses[0])
