import numpy as np
import pytest
from gymnasium import spaces
from matplotlib.figure import Figure
from scipy.special import log_softmax, softmax
from sklearn.datasets import load_iris

import granum as gr
from granum import rl
from granum.engines.episodes.policies import reinforce_gradient, reward_penalty_gradient
from tests.rl.worlds import Quiz, corridor

XOR = [(0, 0), (0, 1), (1, 0), (1, 1)]


def drill(agent, states, answers):
    for state, answer in zip(states, answers, strict=True):
        action = agent.act(state)
        agent.update(state, action, action == answer, terminated=True)
    return agent


@pytest.mark.parametrize(("reward", "penalty", "change"), [(1, 0.05, 0.25), (0, 0.05, -0.0125), (0, 0, 0)])
def test_the_worked_reward_penalty_step(reward, penalty, change):
    agent = rl.RewardPenaltyNetwork((), learning_rate=0.5, penalty=penalty, standardize=False, n_actions=2)
    assert agent.probabilities([1]).tolist() == [0.5, 0.5]
    agent.update([1], 1, reward)
    assert (agent.coefs_[0].item(), agent.intercepts_[0].item()) == pytest.approx((change, change))


@pytest.mark.parametrize("baseline", [0, 0.5, -7])
def test_the_expected_reinforce_step_is_the_rewards_gradient_for_any_baseline(baseline):
    gradients = reinforce_gradient(np.zeros((2, 2)), np.arange(2), np.array([1, 0]) - baseline)
    assert -gradients.mean(axis=0) == pytest.approx([0.25, -0.25])


def test_both_gradients_pass_a_central_difference_check():
    logits = np.array([0.3, -1.2, 2.0, 0.1])

    def slopes(loss):
        return [(loss(log_softmax(logits + h)) - loss(log_softmax(logits - h))) / 2e-6 for h in 1e-6 * np.eye(4)]

    found = reinforce_gradient(logits[None], np.array([1]), np.array([1.7]), entropy=0.3)[0]
    np.testing.assert_allclose(found, slopes(lambda logs: -1.7 * logs[1] + 0.3 * np.exp(logs) @ logs), atol=1e-7)
    expected = slopes(lambda logs: -0.25 * logs[1] - 0.2 * 0.75 * logs[[0, 2, 3]].mean())
    np.testing.assert_allclose(reward_penalty_gradient(logits, 1, 0.25, 0.2), expected, atol=1e-7)


@pytest.mark.parametrize(("hidden", "learns"), [((32,), True), ((16, 16), True), ((), False)])
def test_xor_is_learned_from_right_or_wrong_alone_given_hidden_units(hidden, learns):
    agent = drill(rl.RewardPenaltyNetwork(hidden, n_actions=2), XOR * 250, [0, 1, 1, 0] * 250)
    assert ([agent.act(case, explore=False) for case in XOR] == [0, 1, 1, 0]) == learns


@pytest.mark.parametrize(("shift", "unit"), [(0, 1), (1.7e9, 1000)])
def test_iris_is_learned_from_right_or_wrong_alone_in_any_units(shift, unit):
    X, y = load_iris(return_X_y=True)
    X, rows = X * unit + shift, np.random.default_rng(0).choice(np.flatnonzero(np.arange(150) % 3), 1500)
    agent = drill(rl.RewardPenaltyNetwork(n_actions=3), X[rows], y[rows])
    assert np.mean([agent.act(row, explore=False) for row in X[::3]] == y[::3]) >= 0.9


def test_actions_are_drawn_with_the_networks_probabilities():
    agent = rl.RewardPenaltyNetwork((4,), activation="tanh", n_actions=3, standardize=False)
    for _ in range(4):
        agent.update([1, -1], 2, 1)
    hidden = np.tanh([1, -1] @ agent.coefs_[0] + agent.intercepts_[0])
    expected = softmax(hidden @ agent.coefs_[1] + agent.intercepts_[1])
    np.testing.assert_allclose(agent.probabilities([1, -1]), expected, atol=1e-5)
    np.testing.assert_allclose(np.bincount([agent.act([1, -1]) for _ in range(3000)]) / 3000, expected, atol=0.03)


def test_reinforce_balances_the_pole():
    assert rl.Reinforce().learn("CartPole-v1", 40_000).evaluate("CartPole-v1", 10).mean >= 475


@pytest.mark.parametrize("baseline", ["value", "mean"])
def test_reinforce_learns_from_late_rewards(baseline):
    agent = rl.Reinforce(baseline=baseline).learn(corridor(6), 3000)
    assert [agent.act(state, explore=False) for state in range(5)] == [1] * 5


@pytest.mark.parametrize("baseline", ["value", "mean"])
@pytest.mark.parametrize(("terminated", "expected"), [(False, 0), (True, 1)])
def test_a_truncated_return_is_completed(baseline, terminated, expected):
    """Staying pays 1 and leaving pays 1.5 once, so staying is better unless it also is the end."""
    agent = rl.Reinforce((), gamma=0.9, learning_rate=0.05, baseline=baseline, n_states=1, n_actions=2)
    for _ in range(1500):
        action = agent.act(0)
        agent.update(0, action, 1 + action / 2, 0, terminated or action == 1, truncated=True)
    assert agent.probabilities(0)[expected] > 0.8


def test_reinforce_learns_in_a_loop_that_never_ends(monkeypatch):
    monkeypatch.setattr("granum.rl.reinforce._MOST_STEPS", 64)
    agent = rl.Reinforce(gamma=0.5, n_actions=2)
    for _ in range(1000):
        action = agent.act([0])
        agent.update([0], action, action, [0])
    assert agent.probabilities([0])[1] > 0.8


def test_mixed_observations_are_learned_and_drawn():
    quiz = Quiz(
        spaces.Tuple([spaces.Box(0, 100, (1,)), spaces.Discrete(2, start=5)]), lambda s: (s[0][0] > 50) ^ s[1] % 2
    )
    agent = rl.RewardPenaltyNetwork().learn(quiz, 1500)
    assert agent.evaluate(quiz).mean > 0.9
    (image,) = agent.plot_policy(Figure().add_subplot()).images
    assert (image.get_array()[:, [10, -10]].tolist(), list(image.get_extent())) == (
        [[1, 0], [0, 1]],
        [0, 100, 4.5, 6.5],
    )


def test_what_a_network_cannot_take_is_refused():
    with pytest.raises(gr.GranumError, match=r"from 0 to 1; got -1\. Rescale it, or use Reinforce"):
        rl.RewardPenaltyNetwork().learn("CliffWalking-v1", 1)
    with pytest.raises(gr.GranumError, match="Each of hidden_layer_sizes"):
        rl.Reinforce((8, 0)).learn("CartPole-v1", 1)
    with pytest.raises(gr.GranumError, match="100,800 inputs"):
        rl.Reinforce().learn(Quiz(spaces.Box(0, 255, (210, 160, 3), np.uint8), None), 1)
    agent = rl.Reinforce(n_actions=2)
    with pytest.raises(gr.GranumError, match="must be 2 numbers"):
        agent.act([np.nan, 1])
    assert agent.act([1, 2, 3]) in (0, 1)


def test_diverging_weights_are_an_error_that_keeps_the_last_sound_ones():
    agent = rl.RewardPenaltyNetwork((), standardize=False, n_actions=2)
    agent.update([1], 1, 1)
    before = agent.probabilities([1])
    with pytest.raises(gr.GranumError, match="diverged"):
        agent.update([1e25], 0, 1)
    assert np.array_equal(agent.probabilities([1]), before)
