"""How well predictions match the truth. Classes are codes from 0, and `weights` may be None."""

import numpy as np

from granum.runtime.kernel import Array

_LEAST_PROBABILITY = 1e-6  # a forest can give exactly 0, and one such row would make the mean infinite


def class_scores(codes: Array, probabilities: Array, weights: Array | None) -> dict[str, float]:
    is_right = probabilities.argmax(axis=1) == codes
    totals = np.bincount(codes, weights)
    hits = np.bincount(codes, is_right if weights is None else is_right * weights)
    of_truth = np.maximum(probabilities[np.arange(len(codes)), codes], _LEAST_PROBABILITY)
    return {
        "accuracy": float(hits.sum() / totals.sum()),
        "balanced_accuracy": float(np.mean(hits[totals > 0] / totals[totals > 0])),
        "log_loss": float(np.average(-np.log(of_truth), weights=weights)),
    }


def number_scores(values: Array, predictions: Array, weights: Array | None) -> dict[str, float]:
    errors, deviations = values - predictions, values - np.average(values, weights=weights)
    unit = float(max(np.abs(errors).max(), np.abs(deviations).max())) or 1.0  # keeps the squares in range
    squared, variance = (float(np.average((each / unit) ** 2, weights=weights)) for each in (errors, deviations))
    return {
        "rmse": unit * squared**0.5,
        "mae": float(np.average(np.abs(errors), weights=weights)),
        "r2": 1 - squared / variance if variance else float(squared == 0),
    }
