import numpy as np

import granum as gr
from granum.sampling.out_of_fold import by_baseline, by_learner, out_of_fold
from granum.table.encoding import learn_encoding


def test_each_row_is_predicted_from_the_other_folds_and_the_untested_rows():
    y, folds = np.array([1.0, 2, 4, 8, 16]), np.array([1, 0, 1, -1, 2])
    rows, predictions = out_of_fold(by_baseline(y, None, None), folds, 2)
    assert rows.tolist() == [0, 1, 2]
    np.testing.assert_allclose(predictions, [26 / 3, 29 / 4, 26 / 3])


def test_a_class_that_a_fold_lacks_keeps_its_column():
    y, classes = np.array([1] + [0] * 10 + [2] * 10, np.int32), np.array(["a", "lonely", "z"])
    method = by_learner(gr.RandomForestClassifier(n_estimators=10), learn_encoding(y[:, None] ** 2), y, None, classes)
    _, probabilities = out_of_fold(method, np.arange(21) % 3, 3)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    assert probabilities[0, 1] == 0
    assert probabilities.argmax(axis=1)[1:].tolist() == y[1:].tolist()
