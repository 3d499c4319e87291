import numpy as np
import pytest
from sklearn import metrics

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
