"""Heads: stretches of the outputs, each with its own loss, computed from logits. A NaN target is masked out."""

import math
from collections.abc import Iterable
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from granum.engines.tiles.exponential import LOG2_E, power_of_two
from granum.engines.tiles.matrices import LANES
from granum.runtime.kernel import Array, inline, subroutine
from granum.runtime.vector import fma, lane, load, prefetch, select, splat, store, total

_NEGLIGIBLE = 1e-12  # a smaller chance would only fill the gradients with subnormal numbers, which are slow


class Loss(IntEnum):
    SQUARED = 0  # half the squared error, with a target for each output
    LOGISTIC = 1  # cross-entropy, with a target from 0 to 1 for each output
    SOFTMAX = 2  # cross-entropy, with one target: the code of a class
    GIVEN = 3  # each output's target is the loss's gradient itself


class Head(NamedTuple):
    loss: Loss
    width: int
    weight: float = 1.0


class Goals(NamedTuple):
    heads: Array  # from `head_table`
    targets: Array  # (rows, targets) float32, C-contiguous
    weights: Array  # (rows,) float32; empty if every row counts 1


_HEAD = np.dtype([*((name, np.int64) for name in ("loss", "output", "width", "target")), ("weight", np.float64)])
_SQUARED, _LOGISTIC, _SOFTMAX = int(Loss.SQUARED), int(Loss.LOGISTIC), int(Loss.SOFTMAX)


def head_table(heads: Iterable[Head]) -> tuple[Array, int, int]:
    """The heads side by side, and how many outputs and targets they take."""
    table, n_outputs, n_targets = [], 0, 0
    for head in heads:
        table.append((head.loss, n_outputs, head.width, n_targets, head.weight))
        n_outputs, n_targets = n_outputs + head.width, n_targets + (1 if head.loss == Loss.SOFTMAX else head.width)
    return np.array(table, _HEAD), n_outputs, n_targets


@inline
def _squared(outputs: Array, targets: Array, scale: float, deltas: Array) -> float:
    whole, loss = len(outputs) // LANES * LANES, 0.0
    if whole:
        squares = splat(np.float32(0), LANES)
        for j in range(0, whole, LANES):
            wanted = load(targets, j, LANES)
            errors = select(wanted == wanted, load(outputs, j, LANES) - wanted, 0.0)
            squares = fma(errors, errors, squares)
            store(deltas, j, errors * scale)
        loss += total(squares)
    for j in range(whole, len(outputs)):
        error = outputs[j] - targets[j] if targets[j] == targets[j] else 0.0
        loss, deltas[j] = loss + error * error, error * scale
    return 0.5 * loss


@inline
def _logistic(outputs: Array, targets: Array, scale: float, deltas: Array) -> float:
    loss = 0.0
    for j in range(len(outputs)):
        logit, target = outputs[j], targets[j]
        odds = max(lane(power_of_two(splat(-abs(logit), 1) * LOG2_E), 0), _NEGLIGIBLE)  # of the less likely class
        if target == target:
            loss += max(logit, 0.0) - logit * target + math.log(1 + odds)
        deltas[j] = ((1.0 if logit > 0 else odds) / (1 + odds) - target) * scale if target == target else 0.0
    return loss


@inline
def _softmax(outputs: Array, code: float, scale: float, deltas: Array) -> float:
    top, whole = outputs[0], 0.0
    for j in range(len(outputs)):
        top = max(top, outputs[j])
    for j in range(len(outputs)):
        deltas[j] = max(lane(power_of_two(splat(outputs[j] - top, 1) * LOG2_E), 0), _NEGLIGIBLE)
        whole += deltas[j]
    factor = scale / whole if code == code else 0.0
    for j in range(len(outputs)):
        deltas[j] *= factor
    if code != code:
        return 0.0
    deltas[int(code)] -= scale
    return math.log(whole) + top - outputs[int(code)]


@inline
def prefetch_goals(goals: Goals, batch: Array, start: int, stop: int) -> None:
    for i in range(start, stop):
        prefetch(goals.targets, batch[i] * goals.targets.shape[1])


@subroutine
def judge(level: Any, signals: Array, goals: Goals, batch: Array, start: int, stop: int, losses: Array) -> None:
    """Write each row's weighted loss, and the gradient of the batch's mean loss as the outputs' deltas."""
    share = 1 / len(batch)
    for i in range(start, stop):
        row_weight, loss = goals.weights[batch[i]] if len(goals.weights) else 1.0, 0.0
        for h in range(len(goals.heads)):
            head = goals.heads[h]
            at, weight = i * level.stride + head.output, row_weight * head.weight
            outputs = signals[level.values + at : level.values + at + head.width]
            deltas, targets = signals[level.deltas + at :], goals.targets[batch[i]][head.target :]
            if head.loss == _SQUARED:
                loss += weight * _squared(outputs, targets, weight * share, deltas)
            elif head.loss == _LOGISTIC:
                loss += weight * _logistic(outputs, targets, weight * share, deltas)
            elif head.loss == _SOFTMAX:
                loss += weight * _softmax(outputs, targets[0], weight * share, deltas)
            else:
                for j in range(head.width):
                    loss, deltas[j] = loss + weight * outputs[j] * targets[j], weight * share * targets[j]
        losses[i] = loss
