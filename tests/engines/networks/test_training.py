"""The engine against a plain float64 network, whose gradients are taken by central differences."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from scipy.special import expit, logsumexp

import granum as gr
from granum.engines.blocks import Blocks
from granum.engines.networks.losses import Head, Loss
from granum.engines.networks.model import Network, network_rows
from granum.engines.networks.training import Training, goals_of
from granum.engines.networks.updates import Optimiser

FUNCTIONS = {"identity": lambda z: z, "logistic": expit, "tanh": np.tanh, "relu": lambda z: np.maximum(z, 0)}
PLAIN_STEP = Optimiser(rate=1.0, adam=False, momentum=0.0)
HEADS = {
    "squared": [Head(Loss.SQUARED, 2)],
    "wide squared": [Head(Loss.SQUARED, 19)],
    "logistic": [Head(Loss.LOGISTIC, 1)],
    "label set": [Head(Loss.LOGISTIC, 18)],
    "softmax": [Head(Loss.SOFTMAX, 4)],
    "wide softmax": [Head(Loss.SOFTMAX, 35)],
    "given": [Head(Loss.GIVEN, 3)],
    "mixed": [Head(Loss.SOFTMAX, 3, 2.0), Head(Loss.SQUARED, 1, 0.5), Head(Loss.LOGISTIC, 1), Head(Loss.SOFTMAX, 5)],
}


def plain_outputs(layers, activations, dense, words=None):
    values = dense
    for layer, activation in zip(layers, activations, strict=True):
        inputs = np.column_stack([values, np.ones(len(values)), *([] if words is None else [words])])
        values, words = FUNCTIONS[activation](inputs @ layer), None
    return values


def plain_loss(outputs, heads, targets, weights):
    total = 0.0
    for loss, width, weight in heads:
        z, outputs = np.split(outputs, [width], axis=1)
        t, targets = np.split(targets, [1 if loss == Loss.SOFTMAX else width], axis=1)
        if loss == Loss.SOFTMAX:
            cells = logsumexp(z, axis=1, keepdims=True) - np.take_along_axis(z, np.nan_to_num(t).astype(int), 1) + 0 * t
        else:
            cells = {Loss.SQUARED: (z - t) ** 2 / 2, Loss.LOGISTIC: np.logaddexp(0, z) - z * t, Loss.GIVEN: z * t}[loss]
        total += weight * weights @ np.nansum(cells, axis=1)
    return total


def targets_for(heads, n_rows, random, blank_share=0.0):
    def draw(loss, width):
        if loss == Loss.SOFTMAX:
            return random.integers(0, width, (n_rows, 1))
        return random.integers(0, 2, (n_rows, width)) if loss == Loss.LOGISTIC else random.normal(size=(n_rows, width))

    targets = np.hstack([draw(loss, width) for loss, width, _ in heads]).astype(float)
    return np.where(random.random(targets.shape) < blank_share, np.nan, targets)


def rows_of(dense, words=None):
    return network_rows(replace(Blocks.of_numbers(dense), sparse=None if words is None else sparse.csr_array(words)))


def gradients(network, rows, goals, optimiser=PLAIN_STEP, **options):
    """And the total loss: one plain step of rate 1 moves each weight by minus its gradient."""
    training = Training(network, optimiser, len(rows.dense), **options)
    loss = training.learn(rows, goals, np.arange(len(rows.dense)))
    return [before - after for before, after in zip(network.layers, training.network().layers, strict=True)], loss


def central_differences(function, layers, step=1e-6):
    layers, found = [layer.astype(float) for layer in layers], [np.zeros(layer.shape) for layer in layers]
    for layer, slopes in zip(layers, found, strict=True):
        for at in np.ndindex(layer.shape):
            centre = layer[at]
            for sign in (1, -1):
                layer[at] = centre + sign * step
                slopes[at] += sign * function(layers) / (2 * step)
            layer[at] = centre
    return found


def test_the_worked_example():
    network = Network((np.float32([[0.5], [0]]), np.float32([[-1], [0]])), ("logistic", "identity"))
    rows = rows_of(np.ones((1, 1)))
    (first, second), loss = gradients(network, rows, goals_of(HEADS["logistic"], np.ones((1, 1))))
    found = [
        network.part(0, 1).outputs(rows)[0, 0],
        expit(network.outputs(rows)[0, 0]),
        loss,
        first[0, 0],
        second[0, 0],
    ]
    assert found == pytest.approx([0.622459, 0.349222, 1.052047, 0.152935, -0.405083], abs=1e-6)


@pytest.mark.parametrize(
    ("name", "activation"), [*((name, "tanh") for name in HEADS), *(("mixed", other) for other in FUNCTIONS)]
)
def test_every_loss_passes_a_gradient_check_with_blanks_weights_a_penalty_and_sparse_inputs(name, activation):
    random, heads, n_rows, penalty = np.random.default_rng(0), HEADS[name], 13, 0.3
    dense, words = random.normal(size=(n_rows, 2)), random.normal(size=(n_rows, 3)) * (random.random((n_rows, 3)) < 0.5)
    targets, weights = targets_for(heads, n_rows, random, 0.2 * (name != "given")), random.uniform(0.5, 2, n_rows)
    network = Network.start([2, 4, 3, sum(head.width for head in heads)], activation, random, n_sparse=3)

    def data_loss(layers):
        return plain_loss(plain_outputs(layers, network.activations, dense, words), heads, targets, weights)

    def objective(layers):
        squares = sum((np.delete(layer, n, 0) ** 2).sum() for layer, n in zip(layers, network.sizes, strict=False))
        return (data_loss(layers) + penalty / 2 * squares) / n_rows

    goals = goals_of(heads, targets, weights)
    found, loss = gradients(network, rows_of(dense, words), goals, PLAIN_STEP._replace(penalty=penalty))
    assert loss == pytest.approx(data_loss(network.layers), rel=1e-5)
    for ours, expected in zip(found, central_differences(objective, network.layers), strict=True):
        np.testing.assert_allclose(ours, expected, atol=2e-6, rtol=1e-4)


@pytest.mark.parametrize("activation", ["tanh", "logistic"])
def test_dropout_has_the_gradient_of_the_loss_with_the_same_units_silenced(activation):
    random, heads = np.random.default_rng(1), HEADS["softmax"]
    network, rows = Network.start([2, 5, 4, 4], activation, random), rows_of(random.normal(size=(9, 2)))
    goals = goals_of(heads, targets_for(heads, 9, random))

    def loss(layers):
        moved = replace(network, layers=tuple(layer.astype(np.float32) for layer in layers))
        return gradients(moved, rows, goals, dropout=0.4)[1] / 9

    found = gradients(network, rows, goals, dropout=0.4)[0]
    for ours, expected in zip(found, central_differences(loss, network.layers, 1e-2), strict=True):
        np.testing.assert_allclose(ours, expected, atol=2e-4)


def test_dropout_silences_its_share_anew_at_each_step_and_only_in_learning():
    network = Network((np.float32([[0] * 500, [1] * 500]), np.float32([[1]] * 500 + [[0]])), ("relu", "identity"))
    training = Training(network, PLAIN_STEP._replace(rate=0.0), 1, dropout=0.3)
    rows, goals = rows_of(np.zeros((1, 1))), goals_of([Head(Loss.GIVEN, 1)], np.ones((1, 1)))
    kept = np.array([training.learn(rows, goals, np.arange(1)) * 0.7 for _ in range(400)])
    assert (kept.mean(), kept.std()) == (pytest.approx(350, abs=2), pytest.approx(np.sqrt(500 * 0.21), rel=0.15))
    assert training.loss(rows, goals, np.arange(1)) == 500


@pytest.mark.parametrize(
    "sizes", [[1, 1], [15, 16, 17], [16, 33, 48, 5], [70, 127, 100, 64], [130, 200, 3], [601, 20, 2]]
)
def test_layers_of_any_width_agree_with_numpy_on_any_number_of_threads(sizes):
    random, n_rows = np.random.default_rng(2), 301
    dense, words = random.normal(size=(n_rows, sizes[0])), (random.random((n_rows, 40)) < 0.1) * 1.0
    network, rows = Network.start(sizes, "tanh", random, n_sparse=40), rows_of(dense, words)
    np.testing.assert_allclose(
        network.outputs(rows), plain_outputs(network.layers, network.activations, dense, words), atol=1e-5
    )
    heads = [Head(Loss.SQUARED, sizes[-1])]
    goals = goals_of(heads, targets := targets_for(heads, n_rows, random))
    with gr.config(threads=1):
        found = gradients(network, rows, goals)[0]
    for k, slopes in enumerate(found):
        direction, layers = random.normal(size=slopes.shape) * 1e-6, list(network.layers)
        ends = [[*layers[:k], layers[k] + sign * direction, *layers[k + 1 :]] for sign in (1, -1)]
        up, down = (plain_outputs(end, network.activations, dense, words) for end in ends)
        change = plain_loss(up, heads, targets, np.ones(n_rows)) - plain_loss(down, heads, targets, np.ones(n_rows))
        assert (slopes * direction).sum() == pytest.approx(change / 2 / n_rows, rel=1e-3)
    results = []
    for threads in (1, 3):
        with gr.config(threads=threads):
            training = Training(network, Optimiser(), 101, dropout=0.1)
            results.append((training.learn(rows, goals, np.tile(np.arange(n_rows), 5)), training.snapshot().tobytes()))
    assert results[0] == results[1]


def test_a_task_without_weight_or_without_targets_adds_no_gradient():
    random = np.random.default_rng(3)
    network, rows = Network.start([3, 6, 4], "relu", random), rows_of(random.normal(size=(20, 3)))
    main, extra = Head(Loss.SQUARED, 1), Head(Loss.SOFTMAX, 3)
    targets = targets_for([main, extra], 20, random)
    alone = replace(network, layers=(network.layers[0], network.layers[1][:, :1]))
    expected = gradients(alone, rows, goals_of([main], targets[:, :1]))[0][0]
    for goals in (goals_of([main, extra._replace(weight=0)], targets), goals_of([main, extra], targets * [1, np.nan])):
        np.testing.assert_array_equal(gradients(network, rows, goals)[0][0], expected)


def test_huge_logits_give_finite_losses():
    network, rows = Network((np.float32([[1e4, -1e4, 1e4], [0, 0, 0]]),), ("identity",)), rows_of(np.ones((1, 1)))
    goals = goals_of([Head(Loss.SOFTMAX, 2), Head(Loss.LOGISTIC, 1)], np.array([[1, 0]]))
    (slopes,), loss = gradients(network, rows, goals)
    assert (loss, slopes[1].tolist()) == (pytest.approx(3e4), pytest.approx([1, -1, 1]))


def test_learning_resumes_from_its_momentum():
    random = np.random.default_rng(4)
    network, dense, slopes = Network.start([3, 5, 2], "tanh", random), *random.normal(size=(2, 8, 3))
    unbroken = Training(network, Optimiser(), 4)
    unbroken.descend(dense, slopes[:, :2])
    resumed = Training(unbroken.network(), Optimiser(), 4, unbroken.momentum())
    for training in (unbroken, resumed):
        training.descend(dense, slopes[:, 1:])
    np.testing.assert_array_equal(resumed.outputs(dense), unbroken.outputs(dense))
    for attempt in (lambda: resumed.outputs(dense[:, :2]), lambda: resumed.descend(dense, slopes)):
        with pytest.raises(gr.GranumError, match="got"):
            attempt()
