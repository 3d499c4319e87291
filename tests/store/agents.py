"""The agents in the record of the model file format. `python -m tests.store.released` adds those that are missing."""

import json

import granum as gr
from granum import rl
from tests.rl.worlds import AGENTS, knowledge, random_steps, small_mdp

CONTINUOUS = [[0.1 * k, 1 - 0.2 * k] for k in range(6)]
LABELS = ["start", 7, ("room", 2), "a", "b", "c"]


def small_agents():
    """By name: an agent that is in mid-episode, and states that it knows."""
    small = {"hidden_layer_sizes": (4,), "batch_size": 8}
    found = {}
    for kind in AGENTS:
        agent = kind(**{name: value for name, value in small.items() if name in kind().get_params()})
        found[kind.__name__] = agent.learn(small_mdp(), 60), list(range(1, 7))
    found["QLearning-bins"] = rl.QLearning(n_actions=3, bins=3, bounds=(0, 1)), CONTINUOUS
    found["Dyna-labels"] = rl.Dyna(n_actions=3), LABELS
    for agent, states in found.values():
        for s, action, reward, following, ended, cut in random_steps(0, 12):
            agent.update(states[s], action, reward > 0, states[following], ended, cut)
    return found


def outputs(agent, states):
    """What it knows and does, and what it knows after learning some more."""
    said = {"knowledge": knowledge(agent).tolist(), "actions": [agent.act(state) for state in states]}
    for state, following in zip(states, states[1:] + states[:1], strict=True):
        agent.update(state, 1, 1, following, truncated=following == states[0])
    return said | {"resumed": knowledge(agent).tolist()}


def write_missing(folder):
    folder.mkdir(exist_ok=True)
    for name, (agent, states) in small_agents().items():
        if not (path := folder / f"{name}.granum").exists():
            gr.save(agent, path)
            path.with_suffix(".json").write_text(
                json.dumps({"states": states, "outputs": outputs(agent, states)}) + "\n"
            )
