import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import granum as gr
from granum import rl
from tests.rl.worlds import TABULAR, Quiz, corridor, random_arrays, random_steps, slow_values, small_mdp

each_agent = pytest.mark.parametrize("kind", TABULAR)
SIZES = {"n_states": 6, "n_actions": 3, "gamma": 0.9}


@each_agent
def test_a_time_limit_is_not_an_end(kind):
    paying = rl.MDP([[[1]]], [1], max_episode_steps=5)
    agent = kind(gamma=0.9).learn(paying, 5000)
    assert (agent.q_values_[0, 0], set(agent.episode_lengths_)) == (pytest.approx(10, abs=1e-4), {5})
    for terminated, expected in ((False, 10), (True, 1)):
        agent = kind(gamma=0.9, n_actions=1)
        for _ in range(1500):
            agent.update("here", 0, 1, "here", terminated, not terminated)
        assert agent.values_ == pytest.approx([expected], abs=1e-3)


@pytest.mark.parametrize("kind", [rl.QLearning, rl.Sarsa])
@pytest.mark.parametrize("decay", [0, 0.7])
def test_one_step_rules_follow_the_textbook(kind, decay):
    agent = kind(learning_rate=0.3, learning_rate_decay=decay, initial_value=2, **SIZES)
    q, visits = np.full((6, 3), 2.0), np.zeros((6, 3))
    for number, (s, a, r, following, ended, cut) in enumerate(random_steps(0)):
        future = q[following].max() if kind is rl.QLearning else q[following, number % 3]
        visits[s, a] += 1
        q[s, a] += 0.3 * visits[s, a] ** -decay * (r + 0.9 * future * (not ended) - q[s, a])
        agent.update(s, a, r, following, ended, cut, *[number % 3] * (kind is rl.Sarsa))
    np.testing.assert_allclose(agent.q_values_, q)
    assert np.array_equal(agent.visits_, visits)


def test_sarsa_takes_the_action_that_it_learned_from():
    agent = rl.Sarsa(n_states=2, n_actions=4, epsilon=1, learning_rate=1, gamma=1)
    for action in range(4):
        agent.update(1, action, action, terminated=True)
    taken = []
    for _ in range(40):
        agent.update(0, 0, 0, 1)
        taken.append(agent.act(1))
        assert agent.q_values_[0, 0] == taken[-1]
    assert set(taken) == {0, 1, 2, 3}


@pytest.mark.parametrize("traces", ["accumulating", "replacing"])
@pytest.mark.parametrize("decay", [0, 0.8, 1])
def test_td_lambda_equals_dense_traces(traces, decay):
    agent, values, trace = rl.TDLambda(trace_decay=decay, traces=traces, **SIZES), np.zeros(6), np.zeros(6)
    for s, a, r, following, ended, cut in random_steps(1):
        error = r + 0.9 * values[following] * (not ended) - values[s]
        trace *= 0.9 * decay
        trace[s] = 1 + trace[s] * (traces == "accumulating")
        values += 0.1 * error * trace
        trace *= not (ended or cut)
        agent.update(s, a, r, following, ended, cut)
    np.testing.assert_allclose(agent.values_, values, atol=1e-8)


@pytest.mark.parametrize("policy", [np.arange(12) % 3, np.full((12, 3), 1 / 3)])
def test_td_lambda_predicts_a_given_policy(policy):
    agent = rl.TDLambda(policy=policy, gamma=0.9, trace_decay=0.5, learning_rate=1, learning_rate_decay=0.7)
    agent.learn(small_mdp(), 400_000)
    np.testing.assert_allclose(agent.values_, small_mdp().evaluate(policy, 0.9), atol=0.06)
    assert policy.ndim == 2 or np.array_equal(agent.policy_, policy)


@pytest.mark.parametrize(
    "agent", [rl.Dyna(n_backups=3000, **SIZES), rl.PrioritizedSweeping(n_backups=3000, min_priority=1e-10, **SIZES)]
)
def test_enough_backups_solve_the_counted_model(agent):
    counts, paid = np.zeros((7, 3, 7)), np.zeros((7, 3, 7))
    counts[6, :, 6] = 1
    for s, a, r, following, ended, cut in random_steps(2):
        counts[s, a, 6 if ended else following] += 1
        paid[s, a, 6 if ended else following] += r
        agent.update(s, a, r, following, ended, cut)
    expected = slow_values(counts / counts.sum(axis=2, keepdims=True), paid / np.maximum(counts, 1), 0.9, [6])
    np.testing.assert_allclose(agent.values_, expected[:6], atol=1e-6)


def test_sweeping_spends_its_backups_on_the_likeliest_predecessors():
    agent = rl.PrioritizedSweeping(n_states=10, n_actions=1, n_backups=4)
    for state in np.random.default_rng(0).permutation(9):  # state k leads to 9 once in k + 1 visits
        agent.update(state, 0, 0, 9)
        for _ in range(state):
            agent.update(state, 0, 0, terminated=True)
    agent.update(9, 0, 1, terminated=True)
    np.testing.assert_allclose(agent.values_, [0.99, 0.99 / 2, 0.99 / 3, 0, 0, 0, 0, 0, 0, 1])
    agent.update(9, 0, 1, terminated=True)
    assert np.flatnonzero(agent.values_).tolist() == [0, 1, 2, 3, 4, 5, 9]


def test_q_learning_converges_with_a_decaying_step():
    agent = rl.QLearning(gamma=0.9, epsilon=1, learning_rate=1, learning_rate_decay=0.7).learn(small_mdp(), 10**6)
    np.testing.assert_allclose(agent.values_, slow_values(*random_arrays(), 0.9, [0]), atol=0.05)


@pytest.fixture(scope="module")
def taxi():
    return rl.MDP.from_gymnasium("Taxi-v4")


@each_agent
def test_taxi_is_learned_nearly_optimally(kind, taxi):
    best = rl.value_iteration(taxi).start_value
    steps = 200_000 if "n_backups" in kind().get_params() else 10**6
    found = [taxi.evaluate(kind(random_state=seed).learn(taxi, steps).policy_) @ taxi.start for seed in range(5)]
    assert sum(value > best - 0.2 for value in found) >= 4


def test_sarsa_keeps_off_the_cliff_and_so_earns_more_while_it_explores():
    cliff = rl.MDP.from_gymnasium("CliffWalking-v1")
    bold, wary = (kind().learn(cliff, 50_000) for kind in (rl.QLearning, rl.Sarsa))
    assert bold.evaluate(cliff).mean == -13 > wary.evaluate(cliff).mean >= -17
    assert wary.episode_returns_[-1000:].mean() > bold.episode_returns_[-1000:].mean() + 10


@pytest.mark.parametrize(
    ("options", "values", "expected"),
    [
        ({"temperature": 1}, [1, 2, 3], [0.090031, 0.244728, 0.665241]),
        ({"temperature": 1}, [1e4 + 1, 1e4 + 2, 1e4 + 3], [0.090031, 0.244728, 0.665241]),
        ({"epsilon": 0.3}, [1, 3, 2], [0.1, 0.8, 0.1]),
        ({"epsilon": 0.6, "epsilon_decay": 0.5}, [1, 3, 2], [0.1, 0.8, 0.1]),
        ({"epsilon": 0}, [5, 1, 5], [0.5, 0, 0.5]),
    ],
)
def test_exploration_has_the_stated_probabilities(options, values, expected):
    agent = rl.QLearning(n_actions=3, learning_rate=1, **options)
    for action, value in enumerate(values):
        agent.update(0, action, value, terminated=True)
    np.testing.assert_allclose(np.bincount([agent.act(0) for _ in range(8000)]) / 8000, expected, atol=0.02)
    assert agent.act(0, explore=False) == np.argmax(values)


@each_agent
def test_labelled_states_learn_as_numbered_ones_do(kind):
    numbered, labelled = kind(n_states=40, n_actions=3), kind(n_actions=3)
    for s, a, r, following, ended, cut in random_steps(3, n_states=40):
        numbered.update(s, a, r, following, ended, cut)
        labelled.update(("room", np.int8(s)), a, r, ["room", float(following)], ended, cut)
    assert np.array_equal(labelled.q_values_, numbered.q_values_[[room for _, room in labelled.states_]])
    assert (labelled.act("elsewhere", explore=False), "elsewhere" in labelled.states_) == (0, False)


@pytest.mark.parametrize(
    ("space", "right", "n_states"),
    [
        (spaces.Discrete(4, start=-2), lambda s: s % 2, 4),
        (spaces.MultiDiscrete([2, 3], start=[1, 5]), lambda s: s.sum() % 2, 6),
        (spaces.MultiBinary(3), lambda s: s.sum() % 2, 8),
        (spaces.Box(0, 29, (1,), int), lambda s: s[0] % 2, 30),
        (spaces.Box(-1, 1, (2,)), lambda s: s[0] * s[1] > 0, 400),
        (spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 8, (1,))]), lambda s: s[0] ^ (s[1][0] > 2), 40),
        (spaces.Dict([("z", spaces.Discrete(2)), ("a", spaces.Discrete(5))]), lambda s: s["a"] > 3 * s["z"], 10),
    ],
    ids=lambda value: type(value).__name__,
)
def test_each_kind_of_observation_gets_a_table(space, right, n_states):
    quiz = Quiz(space, lambda state: 7 + int(right(state)), spaces.Discrete(2, start=7))
    agent = rl.QLearning(epsilon=0, initial_value=1).learn(quiz, 12 * n_states)
    assert (len(agent.states_), agent.evaluate(quiz, 40).mean, set(agent.policy_)) == (n_states, 1, {7, 8})


def test_bins_and_bounds_cut_continuous_states():
    agent = rl.QLearning(n_actions=1, bins=[2, 4], bounds=([0, 10], [1, 18]))
    for state in ([0.2, 13], [0.5, 18], [-np.inf, 99]):
        agent.update(state, 0, 0, terminated=True)
    assert agent.states_[agent.visits_[:, 0] > 0].tolist() == [[0.25, 13], [0.25, 17], [0.75, 17]]
    with pytest.raises(gr.GranumError, match="must not hold NaN"):
        agent.act([np.nan, 0])
    with pytest.raises(gr.GranumError, match=r"parts \[1, 3\] of a state have no bounds"):
        rl.QLearning().learn("CartPole-v1", 1)
    pole = rl.QLearning(bins=(1, 1, 6, 6), bounds=([None, -1, -0.2, -2], [None, 1, 0.2, 2]), learning_rate_decay=0.3)
    assert pole.learn("CartPole-v1", 6000).evaluate("CartPole-v1", 5).mean > 60


@pytest.mark.parametrize(
    ("options", "env", "message"),
    [
        ({}, "Pendulum-v1", "needs one Discrete choice"),
        ({}, "Nowhere-v0", "cannot make 'Nowhere-v0'"),
        ({}, 3, "env must be an MDP"),
        ({}, Quiz(spaces.Text(3), None), "hold a Text"),
        ({}, Quiz(spaces.Box(0, 255, (210, 160, 3), np.uint8), None), "past the limit"),
        ({"bins": 10**6}, "MountainCar-v0", "past the limit"),
        ({"bins": [3, 4, 5]}, "MountainCar-v0", "bins must be one number, or 2"),
        ({"bins": [3, 0]}, "MountainCar-v0", "whole numbers of at least 1"),
        ({"bounds": (1, 0)}, "MountainCar-v0", "each low below its high"),
        ({"n_actions": 2}, "FrozenLake-v1", "n_actions=2, but the environment has actions from 0 to 3"),
        ({"n_states": 2}, "FrozenLake-v1", "n_states=2"),
        ({"gamma": 1.5}, "FrozenLake-v1", "gamma must be"),
    ],
)
def test_what_cannot_be_tabled_is_refused_and_leaves_the_agent_new(options, env, message):
    agent = rl.QLearning(**options)
    with pytest.raises(gr.GranumError, match=message):
        agent.learn(env, 10)
    assert not hasattr(agent, "q_values_")


def test_labels_must_be_discrete():
    with pytest.raises(gr.GranumError, match="give the agent bounds"):
        rl.QLearning(n_actions=2).act([0.5, 0.1])


def test_episodes_are_always_capped_and_a_cap_that_hides_every_end_is_said():
    with pytest.warns(gr.GranumWarning, match="cut off at the default of 1,000 steps"):
        agent = rl.TDLambda(policy=[0, 0, 0]).learn(corridor(3), 3000)
    assert agent.episode_lengths_.tolist() == [1000] * 3
    score = agent.evaluate(corridor(3), 2, max_episode_steps=7)
    assert (score.returns.tolist(), score.truncated.all()) == ([-7, -7], True)
    lost = rl.QLearning().learn("CliffWalking-v1", 0).evaluate(gymnasium.make("CliffWalking-v1"), 1)
    assert lost.lengths.tolist() == [1000]


def test_diverging_traces_are_reported():
    agent = rl.TDLambda(learning_rate=1, trace_decay=1, gamma=1, traces="accumulating")
    with pytest.warns(gr.GranumWarning, match="diverged"):
        agent.learn(small_mdp(terminal=None, max_episode_steps=1000), 50_000)
    assert agent.act(1) in range(3)
