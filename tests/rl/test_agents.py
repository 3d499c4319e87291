"""What every agent must do."""

import pickle
import subprocess
import sys
import threading

import joblib
import numpy as np
import pytest
from gymnasium.wrappers import TimeLimit
from matplotlib.figure import Figure
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import granum as gr
from granum import rl
from granum.rl import history, interaction
from tests.rl.worlds import AGENTS, RULED, Stepped, knowledge, small_mdp

each_agent = pytest.mark.parametrize("kind", AGENTS)


def own_loop(agent, env, state, n_steps):
    for _ in range(n_steps):
        action = agent.act(state)
        following, reward, terminated, truncated, _ = env.step(action)
        agent.update(state, action, reward, following, terminated, truncated)
        state = env.reset()[0] if terminated or truncated else following
    return state


@each_agent
def test_an_mdp_an_environment_and_the_users_loop_teach_the_same(kind):
    steps, env = 3000 if kind in RULED else 200, small_mdp()
    direct, stepped = (kind(random_state=3).learn(world, steps) for world in (small_mdp(), Stepped(small_mdp())))
    by_hand = kind(random_state=3).prepare(env)
    own_loop(by_hand, env, env.reset(seed=interaction.world_seed(3, 1, 0))[0], steps)
    by_hand.learn(env, 0)  # cuts the last episode off, as the end of the others' run did
    for other in (stepped, by_hand):
        assert np.array_equal(knowledge(other), knowledge(direct))
        assert np.array_equal(other.episode_returns_, direct.episode_returns_)
        assert other.n_steps_ == steps >= other.episode_lengths_.sum() > steps - 15
    assert not np.array_equal(knowledge(kind(random_state=4).learn(env, steps)), knowledge(direct))


@pytest.mark.parametrize("kind", RULED)
def test_the_sizes_of_the_batches_do_not_matter(kind, monkeypatch):
    usual = kind().learn(small_mdp(), 2000)
    monkeypatch.setattr(interaction, "_BATCH_SECONDS", 0)
    monkeypatch.setattr(interaction, "_LOGGED", 1)
    halting = kind().learn(small_mdp(), 2000)
    assert np.array_equal(knowledge(halting), knowledge(usual))
    assert np.array_equal(halting.episode_lengths_, usual.episode_lengths_)


def through_a_model_file(agent, path):
    gr.save(agent, path)
    return gr.load(path)


def through_joblib(agent, path):
    joblib.dump(agent, path)
    return joblib.load(path, mmap_mode="r")


@each_agent
@pytest.mark.parametrize("copy", [through_a_model_file, through_joblib, lambda a, _: pickle.loads(pickle.dumps(a))])
def test_a_copy_made_in_mid_episode_goes_on_as_the_original_does(kind, copy, tmp_path):
    agent, env = kind().learn(small_mdp(), 150), small_mdp(terminal=None)
    state = own_loop(agent, env, env.reset(seed=0)[0], 22)
    resumed, its_env = copy(agent, tmp_path / "agent"), pickle.loads(pickle.dumps(env))
    for one, world in ((agent, env), (resumed, its_env)):
        own_loop(one, world, state, 30)
        one.learn(small_mdp(), 100)
    assert np.array_equal(knowledge(resumed), knowledge(agent))
    assert np.array_equal(resumed.episode_returns_, agent.episode_returns_)


@each_agent
def test_looking_at_an_agent_does_not_change_it(kind, tmp_path):
    agent = kind().learn(small_mdp(), 200)
    gr.save(agent, tmp_path / "before")
    score = agent.evaluate(small_mdp(), 20)
    assert np.array_equal(agent.evaluate(Stepped(small_mdp()), 20).returns, score.returns)
    assert score.standard_error == pytest.approx(score.returns.std(ddof=1) / 20**0.5)
    assert agent.act(3, explore=False) in range(3)
    gr.save(agent, tmp_path / "after")
    assert (tmp_path / "before").read_bytes() == (tmp_path / "after").read_bytes()
    for method, arguments in (("evaluate", [small_mdp()]), ("plot_learning_curve", []), ("plot_policy", [])):
        with pytest.raises(NotFittedError, match="not learned yet"):
            getattr(clone(agent), method)(*arguments)


@each_agent
def test_a_bad_step_is_refused_and_teaches_nothing(kind):
    agent = kind().learn(small_mdp(), 50)
    before = knowledge(agent)
    steps = [(1, 3, 0, 2), (1, -1, 0, 2), (1, 0.5, 0, 2), (1, 0, np.nan, 2), (1, 0, None, 2), (1, 0, [1, 2], 2)]
    if kind is not rl.Bandit:
        steps += [(12, 0, 0, 2), (1, 0, 0, -1), ("a", 0, 0, 2), ([1, 2], 0, 0, 2), (1.5, 0, 0, 2), (2**70, 0, 0, 2)]
    for step in steps:
        with pytest.raises(gr.GranumError, match=r"must (be|have)"):
            agent.update(*step)
    with pytest.raises(gr.GranumError, match="has actions from 0 to 2, but the environment has actions from 0 to 3"):
        agent.learn("FrozenLake-v1", 10)
    assert (agent.n_steps_, np.array_equal(knowledge(agent), before)) == (50, True)


def test_another_set_of_states_is_refused():
    with pytest.raises(gr.GranumError, match="states from 0 to 15, but the environment has states from 0 to 63"):
        rl.QLearning().learn("FrozenLake-v1", 1).learn(rl.MDP.from_gymnasium("FrozenLake8x8-v1"), 1)


def test_a_changed_parameter_takes_effect_at_once():
    agent = rl.QLearning(n_actions=5, epsilon=1)
    agent.update(0, 3, 1, terminated=True)
    assert len({agent.act(0) for _ in range(60)}) == 5
    agent.epsilon *= 0
    assert {agent.act(0) for _ in range(60)} == {3}
    with pytest.raises(gr.GranumError, match="epsilon must be"):
        agent.set_params(epsilon=2).act(0)


@each_agent
def test_an_interrupted_run_keeps_what_it_learned(kind, tmp_path):
    env, mdp, calls = Stepped(small_mdp()), small_mdp(), iter(range(100))
    env.reset = mdp.reset

    def step(action):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return mdp.step(action)

    env.step, agent = step, kind()
    with pytest.raises(KeyboardInterrupt):
        agent.learn(env, 10**9)
    whole = kind().learn(small_mdp(), 100)
    assert np.array_equal(knowledge(through_a_model_file(agent, tmp_path / "agent")), knowledge(whole))
    assert np.array_equal(agent.episode_returns_, whole.episode_returns_)


def test_threads_can_share_an_agent(tmp_path):
    agent, mdp = rl.PrioritizedSweeping(), small_mdp()
    threads = [threading.Thread(target=agent.learn, args=(mdp, 20_000)) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert through_a_model_file(agent, tmp_path / "agent").visits_.sum() == agent.n_steps_ == 60_000


def test_a_long_history_is_kept_as_means_of_neighbouring_episodes(monkeypatch):
    def learned():
        bandit = rl.Bandit().learn(rl.MDP.bandit([0.3, 0.5]), 75)
        for pull in range(60):
            bandit.update(0, pull % 2)
        return bandit.learn(rl.MDP.bandit([0.3, 0.5]), 166)

    every = learned().episode_returns_
    monkeypatch.setattr(history, "MOST_ENTRIES", 32)
    assert learned().episode_returns_ == pytest.approx(
        [every[first : first + 16].mean() for first in range(0, 301, 16)]
    )


def test_gymnasium_is_needed_only_for_its_environments():
    code = """
import sys; sys.modules["gymnasium"] = None
import granum as gr
print(gr.rl.Bandit().learn(gr.rl.MDP.bandit([0, 1]), 50).best_arm_)
gr.rl.Bandit().learn("Taxi-v4", 1)"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.stdout, done.stderr.strip().endswith("pip install 'granum[rl]'")) == ("1\n", True)


def axes():
    return Figure().add_subplot()


@each_agent
def test_plots_show_the_agents_own_figures_and_names_as_text(kind):
    agent = kind().learn(small_mdp(), 300)
    (line,) = agent.plot_learning_curve(axes(), label="$\\bad$").lines
    assert (
        agent.episode_returns_.min() <= line.get_ydata().min() < line.get_ydata().max() <= agent.episode_returns_.max()
    )
    names = ["$\\a$", "$\\b$", "$\\c$"]
    ax = agent.plot_policy(axes(), actions=names)
    for figure in (line.figure, ax.figure):
        figure.draw_without_rendering()
    if kind is rl.Bandit:
        assert [bar.get_width() for bar in ax.patches] == agent.values_.tolist()
    else:
        marks = {text.get_position()[0]: text.get_text() for text in ax.texts}
        assert len(marks) > 9
        assert marks == {state: names[agent.act(state, explore=False)] for state in marks}


def test_a_grid_world_is_drawn_as_its_map():
    ax = rl.value_iteration(rl.MDP.from_gymnasium("CliffWalking-v1")).plot_policy(axes())
    marks = {text.get_position(): text.get_text() for text in ax.texts}
    assert [marks[0, 3], marks[5, 2], marks[11, 2]] == ["↑", "→", "↓"]
    taxi = rl.value_iteration(rl.MDP.from_gymnasium("Taxi-v4"))
    ax = taxi.plot_policy(axes(), at=4 * 4 + 1)
    assert ax.get_title("left") == "Policy at passenger 4, destination 1"
    assert [text.get_position() for text in ax.texts if text.get_text() == "drop\noff"] == [(4, 0)]
    for options in ({"shape": (3, 3)}, {"dimensions": (1, 1)}, {"actions": ["one"]}):
        with pytest.raises(gr.GranumError, match=f"{next(iter(options))} must"):
            taxi.plot_policy(axes(), **options)


def test_continuous_states_are_drawn_with_the_first_part_across():
    agent = rl.QLearning(n_actions=2, bins=(4, 2), bounds=([0, 0], [8, 1]))
    agent.update([7, 0.1], 1, 1, terminated=True)
    (image,) = agent.plot_policy(axes()).images
    assert (image.get_array().tolist(), image.origin) == ([[None, None, None, 1], [None] * 4], "lower")
    assert list(image.get_extent()) == [0, 8, 0, 1]


def test_a_time_limit_that_was_put_on_by_hand_is_kept():
    env = TimeLimit(TimeLimit(Stepped(small_mdp(terminal=None, max_episode_steps=None)), 1200), 1500)
    agent = rl.QLearning().learn(env, 1300)
    assert agent.episode_lengths_.tolist() == agent.evaluate(env, 1).lengths.tolist() == [1200]


@pytest.mark.parametrize(("method", "found"), [("reset", 0), ("reset", (0, 1)), ("step", (0, 1.0, False, {}))])
def test_an_environment_in_the_style_of_the_old_gym_is_refused(method, found):
    setattr(env := Stepped(small_mdp()), method, lambda *_, **__: found)
    with pytest.raises(gr.GranumError, match=f"environment's {method} must return"):
        rl.QLearning().learn(env, 5)
