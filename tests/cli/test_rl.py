from pathlib import Path
from typing import get_args

import pytest
from gymnasium.envs.toy_text import FrozenLakeEnv
from gymnasium.error import DependencyNotInstalled

import granum as gr
from granum.cli import main
from granum.cli.rl import AgentName
from tests.rl.worlds import AGENTS


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(line):
        status, (out, err) = main(line.split()), capsys.readouterr()
        return status, " ".join(out.split()), err

    return run


def test_it_trains_evaluates_saves_and_draws(run):
    status, out, err = run("rl CliffWalking-v1 --agent dyna --steps 9000 --episodes 2 --set gamma=0.9 --plot a.svg")
    assert (status, err) == (0, "")
    for part in ("Dyna(gamma=0.9)", "9,000 steps", "compiled", "Dyna -13.00 0.00 13.0 0%", "best policy -13.00"):
        assert part in out
    assert gr.load("CliffWalking-v1-Dyna.granum").act(36, explore=False) == 0
    assert "Learning curve" in Path("a.svg").read_text()


def test_every_agent_has_a_name(run):
    for name in get_args(AgentName):
        assert run(f"rl FrozenLake-v1 --agent {name} --steps 100 --episodes 1")[0] == 0
    assert {type(gr.load(path)) for path in Path().iterdir()} == set(AGENTS)


def test_the_agent_follows_from_the_observations(run):
    assert "Reinforce()" in run("rl CartPole-v1 --steps 50 --episodes 1")[1]
    out = run("rl MountainCar-v0 --steps 50 --episodes 1")[1]
    assert ("QLearning()" in out, "compiled" in out, "best policy" in out) == (True, False, False)


def test_resuming_adds_steps_and_no_steps_only_evaluates(run):
    lake = "rl FrozenLake-v1 --env-option is_slippery=false --episodes 3"
    run(f"{lake} --steps 20000 -o a.granum")
    assert "25,000 steps" in run(f"{lake} --steps 5000 --resume a.granum")[1]
    saved = Path("a.granum").read_bytes()
    assert "QLearning 1.00 0.00 6.0" in run(f"{lake} --steps 0 --resume a.granum --set epsilon=1")[1]
    assert "which is not --agent sarsa" in run(f"{lake} --resume a.granum --agent sarsa")[2]
    assert "states from 0 to 15" in run("rl FrozenLake8x8-v1 --resume a.granum")[2]
    assert ([path.name for path in Path().iterdir()], Path("a.granum").read_bytes()) == (["a.granum"], saved)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("FrozenLak-v1", "Did you mean: `FrozenLake`"),
        ("Pendulum-v1", "one Discrete choice"),
        ("CartPole-v1 --agent sarsa", "no bounds"),
        ("FrozenLake-v1 --steps 0", "--steps must be"),
        ("FrozenLake-v1 --set alpha=1", "no parameter 'alpha'"),
        ("FrozenLake-v1 --set gamma", "NAME=VALUE"),
        ("FrozenLake-v1 --set gamma=high", "gamma must be"),
        ("FrozenLake-v1 --env-option icy=1", "icy"),
        ("FrozenLake-v1 --plot a.txt", ".png"),
        ("FrozenLake-v1 --plot a.png -o a.png", "different files"),
        ("FrozenLake-v1 -o nowhere/a.granum", "nowhere"),
    ],
)
def test_a_mistake_gets_one_line_and_writes_nothing(run, line, message):
    status, out, err = run(f"rl {line}")
    assert (status, out, err.count("\n"), message in err, list(Path().iterdir())) == (1, "", 1, True, [])


def test_a_resumed_agent_keeps_what_it_was_built_with(run):
    car = "rl MountainCar-v0 --steps 10 --episodes 1"
    run(f"{car} --set bins=5 -o a.granum")
    assert run(f"{car} --set bins=5 --resume a.granum")[0] == 0
    assert "was built with bins=5" in run(f"{car} --set bins=50 --resume a.granum")[2]


def test_what_gymnasium_finds_while_it_runs_gets_one_line(run, monkeypatch):
    def reset(self, *, seed=None, options=None):
        raise DependencyNotInstalled("pygame is not installed")

    monkeypatch.setattr(FrozenLakeEnv, "reset", reset)
    status, _, err = run("rl FrozenLake --steps 10")
    assert (status, err) == (1, "granum: error: Gymnasium cannot run 'FrozenLake': pygame is not installed\n")
