"""`granum rl`."""

import ast
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

from granum.cli.options import check_output
from granum.cli.terminal import show, show_table
from granum.runtime.errors import GranumError

if TYPE_CHECKING:
    from granum.rl.agent import Agent
    from granum.rl.interaction import Evaluation

AgentName = Literal[
    "q-learning", "sarsa", "td-lambda", "dyna", "prioritized-sweeping", "bandit", "reinforce", "reward-penalty"
]
_CLASSES = {"td-lambda": "TDLambda", "reward-penalty": "RewardPenaltyNetwork"}
_READ_ONCE = ("n_states", "bins", "bounds", "initial_value", "hidden_layer_sizes", "activation", "random_state")
_COMPILED_STEPS, _STEPS = 1_000_000, 200_000


def rl(
    env: str,
    /,
    *,
    agent: AgentName | None = None,
    steps: int | None = None,
    episodes: int = 100,
    output: Annotated[Path | None, Parameter(alias="-o")] = None,
    setting: Annotated[list[str] | None, Parameter(name="--set")] = None,
    env_option: list[str] | None = None,
    max_episode_steps: int | None = None,
    resume: Path | None = None,
    plot: Path | None = None,
    seed: int = 0,
) -> None:
    """Train an agent on a Gymnasium environment, evaluate it and save it.

    Parameters
    ----------
    env
        The environment's name, such as Taxi-v4 or CartPole-v1.
    agent
        By default it is q-learning if the observations are bounded, and otherwise reinforce.
    steps
        How many actions to learn from. By default 1,000,000 if episodes run compiled, and otherwise 200,000.
    episodes
        How many episodes to evaluate on.
    output
        The agent's file. By default it is the resumed one, or one named after ENV and the agent, in the current folder.
    setting
        NAME=VALUE for a parameter of the agent, such as gamma=0.9. Can be repeated.
    env_option
        NAME=VALUE for the environment, such as is_slippery=False. Can be repeated.
    max_episode_steps
        Where episodes are cut off, in place of the environment's limit.
    resume
        A saved agent to go on with. With --steps 0 it is only evaluated.
    plot
        A .png, .svg or .pdf file for the learning curve and the policy.
    seed
        The seed of a new agent, and of the evaluation.
    """
    import granum
    from granum.learners.parameters import Integer, OneOf, check_parameter
    from granum.rl import MDP, gym
    from granum.rl.mdp import EPISODE_STEPS
    from granum.rl.ruled import RuledAgent
    from granum.store.atomic import replacing

    check_parameter("--steps", steps, Integer(0 if resume else 1) | OneOf(None))
    check_parameter("--episodes", episodes, Integer(1))
    check_parameter("--seed", seed, Integer(0))
    check_parameter("--max-episode-steps", max_episode_steps, EPISODE_STEPS)
    options = {"max_episode_steps": max_episode_steps} | _pairs("--env-option", env_option)
    with gym.make(env, **options) as world, gym.reporting_errors(env):
        learner = _resumed(resume, agent) if resume else _class_of(agent or _usual_agent(world))(random_state=seed)
        _configure(learner, _pairs("--set", setting), is_resumed=resume is not None)
        is_saved = steps != 0 or output is not None
        output = output or resume or Path(f"{env.rpartition(':')[2].replace('/', '-')}-{type(learner).__name__}.granum")
        _check_outputs(output if is_saved else None, plot, resume)
        table = MDP.from_gymnasium(world) if gym.has_exact_table(world) else None
        is_compiled = table is not None and isinstance(learner, RuledAgent)
        steps = (_COMPILED_STEPS if is_compiled else _STEPS) if steps is None else steps
        learner.prepare(world).learn(table if is_compiled else world, steps)
        scores = {type(learner).__name__: learner.evaluate(world, episodes, random_state=seed)}
        scores |= _yardsticks(world, table, getattr(learner, "gamma", 0.99), episodes, seed)
    picture = _picture(learner, plot) if plot else b""  # before anything is written, so that Ctrl-C leaves nothing
    if is_saved:
        granum.save(learner, output)
    if plot:
        with replacing(plot) as file:
            file.write(picture)
    how = ", compiled from the environment's table" * (is_compiled and steps > 0)
    show(f"Agent    {' '.join(repr(learner).split())}")
    show(f"Learned  {learner.n_steps_:,} steps in {learner.n_episodes_:,} episodes{how}")
    if is_saved:
        show(f"Saved    {output}")
    if plot:
        show(f"Picture  {plot}")
    show()
    heading = ("mean return", "standard error", "mean steps", "cut off")
    rows = [_row(name, score) for name, score in scores.items()]
    show_table([(f"on {episodes:,} episode{'s' * (episodes > 1)}", *heading), *rows], numbers_from=1)


def _pairs(option: str, pairs: list[str] | None) -> dict[str, Any]:
    found = {}
    for pair in pairs or ():
        name, equals, text = (part.strip() for part in pair.partition("="))
        if not (name and equals):
            raise GranumError(f"{option} takes NAME=VALUE; got {pair!r}.")
        try:  # or "false" would be a string, and so true
            value = ast.literal_eval(text.title() if text.lower() in ("true", "false", "none") else text)
        except (ValueError, SyntaxError, TypeError):
            value = text
        found[name.replace("-", "_")] = value
    return found


def _class_of(name: str) -> Any:
    import granum.rl

    return getattr(granum.rl, _CLASSES.get(name) or name.title().replace("-", ""))


def _usual_agent(world: Any) -> str:
    import numpy as np

    from granum.rl import gym

    spaces = gym.spaces_of(world)
    return "q-learning" if np.isfinite(spaces.high - spaces.low).all() and len(spaces.kinds) <= 8 else "reinforce"


def _resumed(path: Path, name: str | None) -> "Agent":
    import granum
    from granum.rl.agent import Agent

    found = granum.load(path)
    if not isinstance(found, Agent if name is None else _class_of(name)):
        wanted = f"--agent {name}" if name else "an agent"
        raise GranumError(f"{path} holds a {type(found).__name__}, which is not {wanted}.")
    return found


def _configure(learner: "Agent", settings: dict[str, Any], *, is_resumed: bool) -> None:
    known = learner.get_params()
    for name, value in settings.items():
        if name not in known:
            raise GranumError(f"{type(learner).__name__} has no parameter {name!r}. It has {', '.join(known)}.")
        if is_resumed and name in _READ_ONCE and repr(value) != repr(known[name]):
            raise GranumError(f"The saved agent was built with {name}={known[name]!r}. To change it, drop --resume.")
    learner.set_params(**settings)


def _check_outputs(output: Path | None, plot: Path | None, resume: Path | None) -> None:
    from granum.cli.outputs import check_picture

    if output:
        check_output(output, [])
    if plot:
        check_picture(plot, [resume] if resume else [])
        if output and plot.resolve() == output.resolve():
            raise GranumError("--output and --plot must name different files.")


def _yardsticks(world: Any, table: Any, gamma: float, episodes: int, seed: int) -> dict[str, "Evaluation"]:
    from granum.rl import value_iteration
    from granum.rl.interaction import evaluate_at_random

    best = (
        {}
        if table is None
        else {"best policy": value_iteration(table, gamma).evaluate(world, episodes, random_state=seed)}
    )
    return best | {"random actions": evaluate_at_random(world, episodes, seed)}


def _row(name: str, score: "Evaluation") -> tuple[str, ...]:
    digits = "z,.2f" if abs(score.mean) >= 0.1 or not score.mean else ".2g"
    error = f"{score.standard_error:{digits}}" if len(score.returns) > 1 else ""
    return name, f"{score.mean:{digits}}", error, f"{score.lengths.mean():,.1f}", f"{score.truncated.mean():.0%}"


def _picture(learner: "Agent", path: Path) -> bytes:
    from matplotlib.figure import Figure

    from granum.cli.outputs import rendered

    figure = Figure((12.8, 4.8), layout="constrained")
    drawings = [learner.plot_learning_curve, learner.plot_policy] if learner.n_episodes_ else [learner.plot_policy]
    for place, draw in enumerate(drawings, 1):
        draw(figure.add_subplot(1, len(drawings), place))
    return rendered(figure, path)
