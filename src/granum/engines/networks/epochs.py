"""Passes over the rows until the loss stops falling."""

import math
from dataclasses import dataclass, field

from granum.engines.networks.losses import Goals
from granum.engines.networks.steps import shuffle
from granum.engines.networks.training import Training
from granum.engines.tiles.rows import Rows
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.runtime.progress import Progress

_SLOWING = 5


@dataclass(frozen=True)
class Stopping:
    most_epochs: int
    patience: int  # epochs in a row that gain no more than `tolerance` on the best
    tolerance: float
    n_slowings: int  # how often the rate is cut at that point, before the run ends there


@dataclass(frozen=True)
class HeldOut:
    rows: Array
    goals: Goals  # may weigh the heads in another way than training does


@dataclass
class History:
    losses: list[float] = field(default_factory=list)  # the mean of each epoch
    held_out_losses: list[float] = field(default_factory=list)
    kept_epoch: int = 0  # counted from 1
    settled: bool = False


def run_epochs(
    training: Training,
    rows: Rows,
    goals: Goals,
    order: Array,
    held_out: HeldOut | None,
    stopping: Stopping,
    random: Array | None,
) -> History:
    """Learn from the rows in `order`, which `random` shuffles. With held-out rows, end on their best epoch."""
    history, best, best_weights, stalled, n_slowings = History(), math.inf, None, 0, 0
    with Progress("Training", stopping.most_epochs) as progress:
        for epoch in range(1, stopping.most_epochs + 1):
            if random is not None:
                shuffle(order, random)
            history.losses.append(loss := _finite(training.learn(rows, goals, order, progress.advance) / len(order)))
            if held_out is not None:
                loss = _finite(training.loss(rows, held_out.goals, held_out.rows) / len(held_out.rows))
                history.held_out_losses.append(loss)
            stalled = 0 if loss < best - stopping.tolerance else stalled + 1
            if held_out is None or loss < best:
                best, history.kept_epoch = min(best, loss), epoch
                best_weights = None if held_out is None else training.snapshot()
            if stalled < stopping.patience:
                continue
            history.settled = True
            if n_slowings == stopping.n_slowings:
                break
            training.optimiser = training.optimiser._replace(rate=training.optimiser.rate / _SLOWING)
            stalled, n_slowings = 0, n_slowings + 1
            if best_weights is not None:
                training.restore(best_weights)
    if best_weights is not None:
        training.restore(best_weights)
    return history


def diverged() -> GranumError:
    return GranumError(
        "The network's loss or its gradient is no longer finite. Lower learning_rate_init, or scale the numbers "
        "(standardize=True does so, but not for sparse input)."
    )


def _finite(loss: float) -> float:
    if not math.isfinite(loss):
        raise diverged()
    return loss
