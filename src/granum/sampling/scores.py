"""How well predictions match the truth, as measures that `intervals.estimate` can put an interval on.

All take plain arrays of the rows to be scored. Classes are codes from 0, and `weights` may be None.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from granum.runtime.kernel import Array
from granum.sampling.intervals import Measure, effective_count

_LEAST_PROBABILITY = 1e-6  # a forest can give exactly 0, and one such row would make the mean infinite
_SURPRISE = 3.0  # the log loss of a row that was given one chance in twenty


def is_loss(name: str) -> bool:
    """Whether less is better."""
    return name.endswith(("loss", "rmse", "mae"))


def shares_of(weights: Array | None, n_rows: int) -> Array:
    return np.full(n_rows, 1 / n_rows) if weights is None else weights / weights.sum()


def share(hits: Array, weights: Array | None) -> Measure:
    """The mean of values from 0 to 1."""
    shares = shares_of(weights, len(hits))
    size = float(np.average(hits, weights=weights))
    return Measure(size, shares * (hits - size), shares, "share", np.array([1 / effective_count(shares)]))


def mean_error(errors: Array, weights: Array | None, least_worst: float = 0.0) -> Measure:
    """The mean of errors that are not negative. The worst row is taken to be at least `least_worst`."""
    shares, size = shares_of(weights, len(errors)), float(np.average(errors, weights=weights))
    influence = shares * (errors - size)
    step = max(influence.max(), (least_worst - size) / effective_count(shares), 0.0)
    return Measure(size, influence, shares, "error", np.array([step]))


def mean_of_ratios(hits: Any, chances: Any, weights: Array | None) -> Measure:
    """The mean, over the columns that have any chances, of hits over chances. Both are sparse, (rows, columns)."""
    shares = shares_of(weights, hits.shape[0])
    totals = chances.T @ shares
    is_used = totals > 0
    per_chance = np.divide(1 / is_used.sum(), totals, out=np.zeros(len(totals)), where=is_used)
    ratios = np.divide(hits.T @ shares, totals, out=np.zeros(len(totals)), where=is_used)
    influence = shares * (hits @ per_chance - chances @ (ratios * per_chance))
    steps = (chances.power(2).T @ shares**2 * per_chance)[is_used] / totals[is_used]
    # Columns with no row may be ones that the model gets wrong, and for each with one row there may be another such.
    n_unseen = np.count_nonzero((chances != 0).sum(axis=0) <= 1) if len(totals) > 1 else 0
    size, unseen = float(ratios[is_used].mean()), float(n_unseen / (n_unseen + is_used.sum()))
    return Measure(size, influence, shares * (chances @ per_chance), "share", steps, unseen=unseen)


def indicators(codes: Array, n_classes: int) -> Any:
    return sparse.csr_array((np.ones(len(codes)), codes, np.arange(len(codes) + 1)), (len(codes), n_classes))


def balanced_accuracy(codes: Array, predicted: Array, weights: Array | None, n_classes: int = 0) -> Measure:
    truth = indicators(codes, max(codes.max() + 1, n_classes))
    return mean_of_ratios(sparse.csr_array(truth.multiply((codes == predicted)[:, None])), truth, weights)


def macro_f1(truth: Any, predicted: Any, weights: Array | None) -> Measure:
    """For sparse indicators. A column that is neither true nor predicted anywhere has no F1, and is left out."""
    return mean_of_ratios(truth.multiply(predicted), (truth + predicted) / 2, weights)


def ratio(hits: Array, chances: Array, weights: Array | None) -> Measure:
    """The sum of hits over the sum of chances, of which there must be some."""
    hits, chances = (sparse.csr_array(each[:, None], dtype=np.float64) for each in (hits, chances))
    return mean_of_ratios(hits, chances, weights)


def log_loss(codes: Array, probabilities: Array, weights: Array | None) -> Measure:
    of_truth = probabilities[np.arange(len(codes)), codes].astype(np.float64)
    return mean_error(-np.log(np.clip(of_truth, _LEAST_PROBABILITY, 1)), weights, _SURPRISE)


def roc_auc(is_positive: Array, ranks: Array, weights: Array | None) -> Measure:
    """The chance that a positive row ranks above a negative one, with DeLong's influences. Both must be present."""
    shares, places = shares_of(weights, len(ranks)), np.unique(ranks, return_inverse=True)[1]
    positive, negative = (shares * side / shares[side].sum() for side in (is_positive, ~is_positive))
    at_positive, at_negative = np.bincount(places, positive), np.bincount(places, negative)
    beats = (np.cumsum(at_negative) - at_negative / 2)[places]
    is_beaten = 1 - (np.cumsum(at_positive) - at_positive / 2)[places]
    size = min(float(np.sum(positive * beats)), 1.0)
    influence = positive * (beats - size) + negative * (is_beaten - size)
    steps = np.array([0.5 / effective_count(side) for side in (positive, negative)])
    return Measure(size, influence, positive + negative, "share", steps)


def class_measures(
    codes: Array, predicted: Array, probabilities: Array | None, weights: Array | None, positive: int | None = None
) -> dict[str, Measure]:
    """With a `positive` class, its precision, recall, F1 and ROC AUC, as far as the rows define them."""
    n_classes = max(codes.max() + 1, predicted.max() + 1, 0 if probabilities is None else probabilities.shape[1])
    measures = {
        "accuracy": share(codes == predicted, weights),
        "balanced_accuracy": balanced_accuracy(codes, predicted, weights, n_classes),
    }
    if positive is None:
        measures["macro_f1"] = macro_f1(indicators(codes, n_classes), indicators(predicted, n_classes), weights)
    else:
        is_true, is_said = codes == positive, predicted == positive
        for name, chances in (("precision", is_said), ("recall", is_true), ("f1", is_true / 2 + is_said / 2)):
            if chances.any():
                measures[name] = ratio(is_true & is_said, chances, weights)
        if probabilities is not None and is_true.any() and not is_true.all():
            measures["roc_auc"] = roc_auc(is_true, probabilities[:, positive], weights)
    if probabilities is not None:
        measures["log_loss"] = log_loss(codes, probabilities, weights)
    return measures


def number_measures(values: Array, predictions: Array, weights: Array | None) -> dict[str, Measure]:
    errors, centred = values - predictions, values - values[0]
    deviations = centred - np.average(centred, weights=weights)
    unit = float(max(np.abs(errors).max(), np.abs(deviations).max())) or 1.0  # keeps the squares in range
    squared, variance = (mean_error((each / unit) ** 2, weights) for each in (errors, deviations))
    if variance.size:
        size = squared.size / variance.size
        influence = (squared.influence - size * variance.influence) / variance.size
    else:
        size, influence = float(squared.size > 0), np.zeros(len(values))
    return {
        "rmse": replace(squared, scale=unit, root=True),
        "mae": replace(mean_error(np.abs(errors) / unit, weights), scale=unit),
        "r2": Measure(size, influence, squared.weights, "error", influence.max(keepdims=True).clip(0), 1.0, -1.0),
    }


def label_measures(truth: Any, predicted: Any, weights: Array | None, unknown: Any = None) -> dict[str, Measure]:
    """For sparse indicators, (rows, labels). The cells marked in `unknown` count for nothing."""
    n_known = np.full(truth.shape[0], float(truth.shape[1]))
    if unknown is not None and unknown.nnz:
        truth, predicted = (each - each.multiply(unknown) for each in (truth, predicted))
        n_known -= unknown.sum(axis=1)
    n_both, n_either = truth.multiply(predicted).sum(axis=1), truth.sum(axis=1) + predicted.sum(axis=1)
    n_wrong = n_either - 2 * n_both
    measures = {"exact_match": share(n_wrong == 0, weights)}
    if n_known.any():
        right = ratio(n_known - n_wrong, n_known, weights)
        worst = max(n_wrong.max(), 1) / n_known.max()  # no row gets every one of many labels wrong
        measures["hamming_loss"] = replace(right, steps=right.steps * worst, offset=1.0, scale=-1.0)
    if n_either.any():
        measures["micro_f1"] = ratio(n_both, n_either / 2, weights)
        measures["macro_f1"] = macro_f1(truth, predicted, weights)
    return measures


def adjusted_rand(codes: Array, clusters: Array, weights: Array | None) -> Measure:
    """How far pairs of rows agree on being together: 0 by chance, and 1 always. There are two rows or more."""
    shares = shares_of(weights, len(codes))
    cells = np.unique(codes.astype(np.int64) * (clusters.max() + 1) + clusters, return_inverse=True)[1]
    company = [(np.bincount(each, shares)[each] - shares) / (1 - shares) for each in (cells, codes, clusters)]
    both, one, other = (np.average(each, weights=shares * (1 - shares)) for each in company)
    d_both, d_one, d_other = (2 * shares * (each - np.sum(shares * each)) for each in company)
    most, d_chance = (one + other) / 2 - one * other, one * d_other + other * d_one
    index = (both - one * other) / most if most > 1e-15 else 1.0
    influence = (d_both - d_chance - index * ((d_one + d_other) / 2 - d_chance)) / max(most, 1e-15)
    steps = np.array([1 / effective_count(shares)])
    return Measure(float(index + 1) / 2, influence / 2, shares, "share", steps, -1.0, 2.0)


def silhouette(of_rows: Array, weights: Array | None) -> Measure:
    mean = share((of_rows + 1) / 2, weights)
    # A row also moves the others' silhouettes, by about as much as its own.
    return replace(mean, influence=2 * mean.influence, offset=-1.0, scale=2.0)


def class_scores(codes: Array, probabilities: Array, weights: Array | None) -> dict[str, float]:
    measures = class_measures(codes, probabilities.argmax(axis=1), probabilities, weights)
    return {name: measures[name].value for name in ("accuracy", "balanced_accuracy", "log_loss")}


def number_scores(values: Array, predictions: Array, weights: Array | None) -> dict[str, float]:
    return {name: measure.value for name, measure in number_measures(values, predictions, weights).items()}
