import tracemalloc

import gymnasium
import numpy as np
import pytest
from scipy import sparse

import granum as gr
from granum import rl
from granum.engines.episodes import planning, sweeps
from tests.rl.worlds import corridor, random_arrays, slow_values

each_planner = pytest.mark.parametrize("planner", [rl.value_iteration, rl.policy_iteration])
STAY_OR_SWITCH = [[[1, 0], [0, 1]], [[0, 1], [1, 0]]]


@each_planner
def test_the_worked_example(planner):
    plan = planner(rl.MDP(STAY_OR_SWITCH, [[1, 0], [2, 0]]), 0.9)
    np.testing.assert_allclose(plan.q_values, [[17.2, 18], [20, 16.2]], atol=1e-8)
    np.testing.assert_allclose(plan.values, [18, 20], atol=1e-8)
    assert (plan.policy.tolist(), plan.converged) == ([1, 0], True)


@each_planner
@pytest.mark.parametrize(
    ("name", "gamma", "expected"),
    [
        ("FrozenLake-v1", 0.99, 0.542026),
        ("FrozenLake-v1", 1, 14 / 17),
        ("FrozenLake8x8-v1", 1, 1),
        ("CliffWalking-v1", 0.99, -12.247898),
        ("CliffWalking-v1", 1, -13),
    ],
)
def test_gymnasiums_tables_have_their_known_values_and_the_policy_earns_them(planner, name, gamma, expected):
    mdp = rl.MDP.from_gymnasium(name)
    plan = planner(mdp, gamma)
    assert plan.start_value == pytest.approx(expected, abs=1e-6)
    assert mdp.evaluate(plan.policy, gamma) @ mdp.start == pytest.approx(expected, abs=1e-6)


@each_planner
@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize(("gamma", "terminal"), [(0, ()), (0.5, ()), (0.999, ()), (0.95, (1, 4)), (1, (1, 4))])
def test_a_linear_program_agrees(planner, gamma, terminal, is_large, monkeypatch):
    if is_large:
        monkeypatch.setattr(planning, "_MOST_FACTORED", 0)
        monkeypatch.setattr(sweeps, "_BLOCK", 100)
    for seed in range(3):
        transitions, rewards = random_arrays(seed, 30)
        rewards -= 1 if gamma == 1 else 0.5
        with gr.config(threads=1):
            plan = planner(rl.MDP(transitions, rewards, terminal=terminal), gamma)
        np.testing.assert_allclose(plan.values, slow_values(transitions, rewards, gamma, terminal), atol=1e-6)


@each_planner
def test_threads_do_not_change_the_plan(planner, monkeypatch):
    monkeypatch.setattr(sweeps, "_BLOCK", 500)
    mdp = corridor(1200)
    assert np.array_equal(planner(mdp, 0.9, n_jobs=1).q_values, planner(mdp, 0.9, n_jobs=3).q_values)


@each_planner
@pytest.mark.parametrize("unit", [1e-14, 1e14])
def test_the_rewards_unit_does_not_matter(planner, unit):
    transitions, rewards = random_arrays()
    usual, scaled = (planner(rl.MDP(transitions, rewards * factor)) for factor in (1, unit))
    np.testing.assert_allclose(scaled.values / unit, usual.values, rtol=1e-8)
    assert np.array_equal(scaled.policy, usual.policy)


@each_planner
def test_a_million_states_take_memory_in_proportion_to_their_transitions(planner):
    tracemalloc.start()
    try:
        plan = planner(corridor(10**6), 0.5)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 100 * 4 * 10**6
    distances = np.arange(10**6)[::-1].clip(max=200)
    np.testing.assert_allclose(plan.values, -2 * (1 - (0.45 / 0.95) ** distances), atol=1e-8)
    assert plan.policy[-15:-1].all()


def test_every_layout_of_the_arrays_gives_one_mdp():
    transitions, rewards = random_arrays()
    expected = slow_values(transitions, rewards, 0.9)

    def layouts(array):
        flat = array.reshape(-1, len(array))
        by_action = [sparse.csc_matrix(array[:, action]) for action in range(3)]
        return [array, array.tolist(), np.asfortranarray(array), flat, sparse.csr_array(flat), by_action]

    for given, paid in zip(layouts(transitions), layouts(rewards)[::-1], strict=True):
        for form in (paid, (transitions * rewards).sum(axis=2)):
            np.testing.assert_allclose(rl.value_iteration(rl.MDP(given, form), 0.9).values, expected, atol=1e-6)
    by_state = rl.value_iteration(rl.MDP(transitions, np.arange(12)), 0.9)
    np.testing.assert_allclose(by_state.values, slow_values(transitions, np.arange(12)[:, None, None], 0.9), atol=1e-6)


def test_the_users_arrays_are_neither_changed_nor_kept():
    transitions, rewards = random_arrays()
    matrix = sparse.csr_array(transitions.reshape(36, 12) * (1 + 1e-7))
    before = matrix.copy()
    mdp = rl.MDP(matrix, rewards, terminal=[3])
    assert (matrix != before).nnz == 0
    matrix.indices[:] = 10**9
    np.testing.assert_allclose(
        rl.value_iteration(mdp, 0.9).values, slow_values(transitions, rewards, 0.9, [3]), atol=1e-6
    )
    with pytest.raises(gr.GranumError, match="not a sound matrix"):
        rl.MDP(matrix, rewards)


def test_a_state_that_is_never_left_and_pays_nothing_ends_the_episode():
    mdp = rl.MDP([[[0.5, 0.5]], [[0, 1]]], [-1, 0])
    assert mdp.start.tolist() == [1, 0]
    assert rl.policy_iteration(mdp, 1).values.tolist() == [-2, 0]


def test_the_exact_value_of_a_random_policy_is_its_mean_return():
    transitions, rewards = random_arrays()
    mdp, policy = rl.MDP(transitions, rewards, terminal=[0]), np.random.default_rng(0).dirichlet(np.ones(3), 12)
    chain, paid = (np.einsum("sa,sat->st", policy, a)[1:] for a in (transitions, transitions * rewards))
    expected = np.linalg.solve(np.eye(11) - chain[:, 1:], paid.sum(axis=1))
    np.testing.assert_allclose(mdp.evaluate(policy, 1), [0, *expected])
    played = rl.TDLambda(policy=policy).learn(mdp, 500_000).episode_returns_
    assert played.mean() == pytest.approx(expected.mean(), abs=4 * played.std() / len(played) ** 0.5)


def test_a_plan_plays_in_the_environment_itself():
    plan = rl.value_iteration(rl.MDP.from_gymnasium("CliffWalking-v1"))
    assert plan.evaluate("CliffWalking-v1", 2).returns.tolist() == [-13, -13]
    with pytest.raises(gr.GranumError, match=r"states from 0 to 47 .* states from 0 to 15"):
        plan.evaluate("FrozenLake-v1")


def test_endless_rewards_at_gamma_one_are_reported():
    endless, escapable = rl.MDP(STAY_OR_SWITCH, [1, 2]), rl.MDP(STAY_OR_SWITCH, [[1, 0], [0, 0]], terminal=[1])
    with pytest.warns(gr.GranumWarning, match="unsettled after 50 "):
        assert not rl.value_iteration(endless, 1, max_iter=50).converged
    with pytest.raises(gr.GranumError, match="No policy ends an episode from state 0"):
        rl.policy_iteration(endless, 1)
    with pytest.raises(gr.GranumError, match="without end from state 0"):
        rl.policy_iteration(escapable, 1)
    with pytest.raises(gr.GranumError, match="never ends from state 0"):
        escapable.evaluate([0, 0], 1)


def test_what_a_table_leaves_out_is_said():
    doubled = gymnasium.wrappers.TransformReward(gymnasium.make("FrozenLake-v1"), lambda reward: 2 * reward)
    with pytest.warns(gr.GranumWarning, match="the wrapper TransformReward"):
        rl.MDP.from_gymnasium(doubled)
    with pytest.warns(gr.GranumWarning, match="fickle_passenger"):
        rl.MDP.from_gymnasium(gymnasium.make("Taxi-v4", fickle_passenger=True))
    with pytest.raises(gr.GranumError, match="CartPoleEnv has no table"):
        rl.MDP.from_gymnasium("CartPole-v1")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"transitions": np.full((3, 2, 2), 0.5)}, r"got \(3, 2, 2\). Pass it as .transpose"),
        ({"transitions": []}, "must have shape"),
        ({"transitions": [["a"]]}, "array of numbers"),
        ({"transitions": [sparse.eye_array(2), sparse.eye_array(3)]}, "matrix for each action"),
        ({"transitions": [[[1, 0], [0, 1]], [[0, 0.9], [1, 0]]]}, "state 1 and action 0 sum to 0.9"),
        ({"transitions": [[[1, 0], [-1, 2]], [[0, 1], [1, 0]]]}, "state 0 and action 1 is -1"),
        ({"transitions": [[[1, 0], [np.nan, 1]], [[0, 1], [1, 0]]]}, "state 0 and action 1 is nan"),
        ({"transitions": [[[1, 0], [0, 1]], [[0, 1], [0, 0]]]}, "no transition for state 1 and action 1"),
        ({"transitions": np.zeros((2, 2, 2))}, "no transition for state 0"),
        ({"rewards": [1, 2, 3]}, r"rewards must have shape .* got \(3,\)"),
        ({"rewards": [[1, 0], [-np.inf, 0]]}, "state 1 and action 0 is -inf"),
        ({"terminal": [2]}, "terminal must list states from 0 to 1"),
        ({"terminal": [0, 1]}, "Every state is terminal"),
        ({"start": -1}, "start must be an integer from 0 to 1"),
        ({"start": [0.5, 0.6]}, "sum to 1"),
        ({"max_episode_steps": 0}, "max_episode_steps must be"),
    ],
)
def test_a_bad_mdp_is_refused_by_name(given, message):
    with pytest.raises(gr.GranumError, match=message):
        rl.MDP(**{"transitions": STAY_OR_SWITCH, "rewards": [1, 2]} | given)


@pytest.mark.parametrize("patience", [0, 12])
def test_a_slowly_settling_process_is_solved_whether_or_not_leaps_pay(patience, monkeypatch):
    monkeypatch.setattr(sweeps, "_PATIENCE", patience)
    generator, transitions = np.random.default_rng(0), np.zeros((60, 2, 60))
    for state in range(60):  # a ring, whose states are seldom left
        transitions[state, :, state] = stays = generator.uniform(0.5, 0.99, 2)
        transitions[state, [0, 1], [state - 1, (state + 1) % 60]] = 1 - stays
    rewards = generator.normal(size=(60, 2, 1))
    plan = rl.value_iteration(rl.MDP(transitions, rewards[..., 0]), 0.998)
    np.testing.assert_allclose(plan.values, slow_values(transitions, rewards, 0.998), atol=1e-5)


def test_a_goal_that_would_be_misread_is_not_passed_over():
    onward, prizes = np.eye(3)[[1, 2, 2], None], [0, 0, 5]
    with pytest.raises(gr.GranumError, match="a 0 or 1 for each state"):
        rl.MDP(onward, [1, 1, 1], terminal=[0, 0, 1])
    with pytest.warns(gr.GranumWarning, match="reward 5 of the terminal state 2 is never paid"):
        rl.MDP(onward, prizes, terminal=[2])
    on_arrival = rl.MDP(onward, np.broadcast_to(prizes, onward.shape), terminal=[2])
    assert rl.value_iteration(on_arrival, 0.5).values.tolist() == [2.5, 5, 0]


def test_a_table_takes_the_lowest_time_limit():
    lake = gymnasium.make("FrozenLake-v1")
    limits = [(lake, 500), (lake.unwrapped, 50)]
    assert [rl.MDP.from_gymnasium(gymnasium.wrappers.TimeLimit(*own)).max_episode_steps for own in limits] == [100, 50]
