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
    n_rounds: int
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


def fit_boosting(
    blocks: Blocks, y: Array, weights: Array | None, held_out: Array | None, loss: Loss, settings: BoostingSettings
) -> Boosted:
    """`held_out` marks the rows that only decide when to stop; the best round is kept. Weights are positive."""
    n_rows, n_outputs = len(y), loss.n_outputs
    training = slice(None) if held_out is None else np.flatnonzero(~held_out)
    training_weights = None if weights is None else weights[training]
    baseline = loss.baseline(y[training], training_weights)
    n_growers, n_members = _share_threads(blocks, n_outputs)
    binned = bin_table(blocks, weights, settings.max_bins, settings.min_leaf, n_members)
    sizes = plan_sizes(weights, n_rows)
    rules = _rules(binned[0], loss, baseline, settings, n_rows, *sizes[:2])
    growers = [Grower(binned, rules, n_outputs, n_members) for _ in range(n_growers)]
    scores = np.repeat(baseline[:, None], n_rows, axis=1)
    gradients, hessians = (
        np.zeros((n_outputs, n_rows + LANES), np.float32),
        np.ones((n_outputs, n_rows + LANES), np.float32),
    )
    random, sample = generator(settings.seed), _sample(None if held_out is None else ~held_out, weights, n_rows)
    watcher = None if held_out is None else _Watcher(loss, y, weights, np.flatnonzero(held_out), scores, settings)
    kept: list[tuple[Part, Array]] = []

    def differentiate(start: int, stop: int) -> None:
        loss.derivatives(y[start:stop], scores[:, start:stop], gradients[:, start:stop], hessians[:, start:stop])

    def grow_trees(index: int) -> list[tuple[Part, Array]]:
        grower, grown = growers[index], []
        for output in range(n_outputs * index // n_growers, n_outputs * (index + 1) // n_growers):
            rows = Rows(gradients[output], hessians[output], sample.weights, grower.pairs, *sizes)
            updated = _NO_VALUES if loss.refits_leaves else scores[output]
            grower.grow(rows, sample.listed, sample.size, output, salt + (output << 32), updated)
            if loss.refits_leaves:
                refit_leaves(grower, loss, rules, y, weights, scores[output])
            grown.append(grower.copy())
        return grown

    with Progress("Boosting", settings.n_rounds) as progress:
        for _ in range(settings.n_rounds):
            if settings.subsample < 1:
                sample = _sample(_draw(random, settings.subsample, held_out, n_rows), weights, n_rows)
            salt = 0
            if rules.n_tried < len(rules.turns):
                random.shuffle(rules.turns)
                salt = int(random.integers(2**62))
            if loss.refits_leaves:
                loss = loss.adapted(y[training], scores[:, training], training_weights)
            map_partitions(differentiate, n_rows, loss.rows_per_task)
            for grown in parallel_map(grow_trees, range(n_growers)):
                kept += grown
            progress.advance()
            if watcher is not None and watcher.should_stop():
                break
    if watcher is not None:
        del kept[n_outputs * max(1, int(np.argmin(watcher.losses))) :]
    trees = assemble([part for part, _ in kept], blocks)
    split_on = np.where(trees.nodes["child"] > 0, trees.nodes["test"] >> 3, 0)
    gains = np.bincount(split_on, np.concatenate([gains for _, gains in kept]), blocks.n_features)
    return Boosted(trees, baseline, gains[: blocks.n_features], np.array(watcher.losses if watcher else []))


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
