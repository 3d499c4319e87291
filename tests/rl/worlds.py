"""Small worlds for the tests, and slow, obvious versions of what the library does with them."""

import gymnasium
import numpy as np
from scipy import sparse

from granum import rl

TABULAR = [rl.QLearning, rl.Sarsa, rl.TDLambda, rl.Dyna, rl.PrioritizedSweeping]
RULED = [*TABULAR, rl.Bandit]
AGENTS = [kind for kind in map(vars(rl).get, rl.__all__) if hasattr(kind, "learn")]


def random_arrays(seed=0, n_states=12, n_actions=3, n_successors=3):
    """Transitions (states, actions, states), and rewards from 0 to 1 for each."""
    generator = np.random.default_rng(seed)
    transitions = np.zeros((n_states, n_actions, n_states))
    for row in transitions.reshape(-1, n_states):
        row[generator.choice(n_states, n_successors, replace=False)] = generator.dirichlet(np.ones(n_successors))
    return transitions, generator.random(transitions.shape)


def small_mdp(**options):
    return rl.MDP(*random_arrays(), **{"terminal": [0], "max_episode_steps": 15} | options)


def slow_values(transitions, rewards, gamma, terminal=()):
    """The optimal values, from the linear program: the least that are no lower than any backup."""
    from scipy.optimize import linprog

    n_states, n_actions, _ = transitions.shape
    own = np.repeat(np.eye(n_states), n_actions, axis=0)
    is_free = np.repeat(~np.isin(np.arange(n_states), terminal), n_actions)
    limits = (gamma * transitions.reshape(-1, n_states) - own)[is_free]
    paid = (transitions * rewards).sum(axis=2).ravel()[is_free]
    bounds = [(0, 0) if state in terminal else (None, None) for state in range(n_states)]
    return linprog(np.ones(n_states), limits, -paid, bounds=bounds).x


def corridor(n_states, slip=0.1):
    """Each step costs 1, and the last state ends the episode. The actions are left and right."""
    here = np.arange(n_states)

    def move(step):
        places = (np.tile(here, 2), np.concatenate([np.clip(here + step, 0, n_states - 1), here]))
        return sparse.coo_array((np.repeat([1 - slip, slip], n_states), places), shape=(n_states, n_states))

    return rl.MDP([move(-1), move(1)], np.full(n_states, -1.0), terminal=[n_states - 1])


class Stepped(gymnasium.Env):
    """An MDP behind Gymnasium's interface, so that nothing can run compiled in it."""

    def __init__(self, mdp):
        self.reset, self.step = mdp.reset, mdp.step
        self.observation_space = gymnasium.spaces.Discrete(mdp.n_states)
        self.action_space = gymnasium.spaces.Discrete(mdp.n_actions)


class Quiz(gymnasium.Env):
    """One question an episode. The answer that `right` gives for the observation pays 1."""

    def __init__(self, observation_space, right, action_space=None):
        self.observation_space, self.right = observation_space, right
        self.action_space = action_space or gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None):
        if seed is not None:
            self.observation_space.seed(seed)
        self.question = self.observation_space.sample()
        return self.question, {}

    def step(self, action):
        assert action in self.action_space
        return self.question, float(action == self.right(self.question)), True, False, {}


def random_steps(seed, n_steps=400, n_states=6, n_actions=3):
    """(state, action, reward, next state, terminated, truncated), each step going on from the last."""
    generator, state = np.random.default_rng(seed), 0
    for _ in range(n_steps):
        following, luck = int(generator.integers(n_states)), generator.random()
        yield state, int(generator.integers(n_actions)), generator.normal(), following, luck < 0.1, 0.07 < luck < 0.17
        state = 0 if luck < 0.17 else following


def knowledge(agent):
    """What an agent has learned, as one flat array."""
    if isinstance(agent, rl.Bandit):
        return np.concatenate([agent.values_, agent.pulls_])
    parts = [*agent.coefs_, *agent.intercepts_] if hasattr(agent, "coefs_") else [agent.q_values_, agent.values_]
    return np.concatenate([part.ravel() for part in parts])
