import numpy as np
import pytest
from scipy import sparse, stats
from sklearn import metrics

from granum.sampling import scores
from granum.sampling.intervals import estimate
from granum.sampling.scores import class_scores, number_scores

RANDOM = np.random.default_rng(0)
WEIGHTS = [None, RANDOM.random(50)]


@pytest.mark.parametrize("weights", WEIGHTS)
def test_class_scores_agree_with_scikit_learn(weights):
    codes, probabilities = RANDOM.integers(3, size=50), RANDOM.dirichlet([1, 1, 1], 50)
    predicted = probabilities.argmax(axis=1)
    assert class_scores(codes, probabilities, weights) == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(codes, predicted, sample_weight=weights),
            "balanced_accuracy": metrics.balanced_accuracy_score(codes, predicted, sample_weight=weights),
            "log_loss": metrics.log_loss(codes, probabilities, sample_weight=weights),
        }
    )


@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize("unit", [1, 1e200])
def test_number_scores_agree_with_scikit_learn_at_any_scale(weights, unit):
    values, predictions = RANDOM.normal(size=(2, 50))
    assert number_scores(values * unit, predictions * unit, weights) == pytest.approx(
        {
            "rmse": unit * metrics.root_mean_squared_error(values, predictions, sample_weight=weights),
            "mae": unit * metrics.mean_absolute_error(values, predictions, sample_weight=weights),
            "r2": metrics.r2_score(values, predictions, sample_weight=weights),
        }
    )


def values(measures):
    return {name: measure.value for name, measure in measures.items()}


@pytest.mark.parametrize("weights", WEIGHTS)
def test_the_positive_class_agrees_with_scikit_learn(weights):
    codes, chances = RANDOM.integers(2, size=50), RANDOM.integers(1, 10, 50) / 10
    predicted = (chances > 0.5).astype(int)
    found = values(scores.class_measures(codes, predicted, np.column_stack([1 - chances, chances]), weights, 1))
    for name in ("precision", "recall", "f1", "roc_auc"):
        said = chances if name == "roc_auc" else predicted
        assert found[name] == pytest.approx(getattr(metrics, f"{name}_score")(codes, said, sample_weight=weights))


@pytest.mark.parametrize("weights", WEIGHTS)
def test_label_scores_agree_with_scikit_learn(weights):
    truth, predicted = RANDOM.random((2, 50, 4)) < [0.5, 0.3, 0.1, 0]
    options = {"sample_weight": weights, "zero_division": np.nan}
    found = scores.label_measures(sparse.csr_array(truth * 1.0), sparse.csr_array(predicted * 1.0), weights)
    assert values(found) == pytest.approx(
        {
            "exact_match": metrics.accuracy_score(truth, predicted, sample_weight=weights),
            "hamming_loss": metrics.hamming_loss(truth, predicted, sample_weight=weights),
            "micro_f1": metrics.f1_score(truth, predicted, average="micro", **options),
            "macro_f1": metrics.f1_score(truth, predicted, average="macro", **options),
        }
    )


def test_adjusted_rand_agrees_with_scikit_learn():
    codes = RANDOM.integers(3, size=50)
    clusters = np.where(RANDOM.random(50) < 0.4, 3, codes)
    assert scores.adjusted_rand(codes, clusters, None).value == pytest.approx(
        metrics.adjusted_rand_score(codes, clusters)
    )


@pytest.mark.parametrize("n_right", [0, 1, 17, 39, 40])
def test_the_interval_of_an_accuracy_is_clopper_and_pearsons(n_right):
    found = estimate(scores.share(np.arange(40) < n_right, None), level=0.9)
    assert found[1:] == pytest.approx(tuple(stats.binomtest(n_right, 40).proportion_ci(0.9)))


def draw_measures(random, n_groups, group_size, weighted):
    """Of made-up predictions whose errors are alike within a group. One class is rare, and the errors are skewed."""
    groups = np.repeat(np.arange(n_groups), group_size)
    shared, own = random.normal(size=(3, n_groups))[:, groups], random.normal(size=(3, len(groups)))
    truth, noise, weights = (shared + own) / 2**0.5
    weights = np.exp(weights / 2) if weighted else None
    codes, chances = (truth > 0.8).astype(int), 1 / (1 + np.exp(-3 * (truth + noise / 2 - 0.8)))
    predicted = (chances > 0.5).astype(int)
    labels = (sparse.csr_array((each[:, None] > [-1, 0, 1]) * 1.0) for each in (truth, truth + noise / 2))
    return groups, {
        **scores.class_measures(codes, predicted, np.column_stack([1 - chances, chances]), weights, 1),
        **scores.number_measures(truth, truth + noise * np.exp(truth / 4) / 2, weights),
        **scores.label_measures(*labels, weights),
        "adjusted_rand": scores.adjusted_rand(codes, predicted, weights),
    }


@pytest.mark.parametrize(("n_groups", "group_size", "weighted"), [(150, 1, False), (150, 1, True), (25, 20, False)])
def test_intervals_cover_and_are_not_much_wider_than_they_must_be(n_groups, group_size, weighted):
    random = np.random.default_rng(0)
    truth = values(draw_measures(random, 200_000, 1, weighted)[1])
    draws = [draw_measures(random, n_groups, group_size, weighted) for _ in range(150)]
    for name, true in truth.items():
        found = np.array([estimate(each[name], groups if group_size > 1 else None) for groups, each in draws])
        assert np.mean((found[:, 1] <= true) & (true <= found[:, 2])) >= 0.9, name
        assert np.median(found[:, 2] - found[:, 1]) < 1.6 * 3.92 * found[:, 0].std(), name
    if group_size > 1:
        naive = np.array([estimate(each["mae"]) for _, each in draws])
        assert np.mean((naive[:, 1] <= truth["mae"]) & (truth["mae"] <= naive[:, 2])) < 0.85
