"""Agents beside the loop that a user would write, for equal steps; planning beside QuantEcon, to equal precision."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from benchmarks.case import OURS, Case, Entry

GAMMA, STEP_SIZE, EPSILON = 0.99, 0.1, 0.1
PRECISION = 1e-6  # the most that a planner's policy may lose


def _plain_q_learning(env: Any, steps: int) -> np.ndarray:
    """Returns the policy. Its tiny random starting values break ties, at no cost to a step."""
    random, q = np.random.default_rng(0), np.zeros((env.observation_space.n, env.action_space.n))
    state, _ = env.reset(seed=0)
    q += 1e-9 * random.random(q.shape)
    for _ in range(steps):
        action = int(random.integers(q.shape[1]) if random.random() < EPSILON else q[state].argmax())
        following, reward, terminated, truncated, _ = env.step(action)
        target = reward if terminated else reward + GAMMA * q[following].max()
        q[state, action] += STEP_SIZE * (target - q[state, action])
        state = env.reset()[0] if terminated or truncated else following
    return q.argmax(axis=1)


def _own_loop(agent: Any, env: Any, steps: int) -> Any:
    state, _ = env.reset(seed=0)
    for _ in range(steps):
        action = agent.act(state)
        following, reward, terminated, truncated, _ = env.step(action)
        agent.update(state, action, reward, following, terminated, truncated)
        state = env.reset()[0] if terminated or truncated else following
    return agent


def _q_learning(name: str, steps: int, way: str) -> Case:
    import gymnasium

    from granum import rl

    env = gymnasium.make(name)
    mdp = rl.MDP.from_gymnasium(env)
    fit = {
        "compiled": lambda: rl.QLearning().learn(mdp, steps).policy_,
        "gymnasium": lambda: rl.QLearning().learn(env, steps).policy_,
        "own loop": lambda: _own_loop(rl.QLearning().prepare(env), env, steps).policy_,
    }[way]

    def value(policy: np.ndarray) -> float:
        return mdp.evaluate(policy, GAMMA) @ mdp.start

    entries = {
        OURS: lambda: Entry(fit, quality=value),
        "plain loop": lambda: Entry(lambda: _plain_q_learning(env, steps), quality=value),
    }
    return Case(entries, "policy's value")


def _torch_reinforce(env: Any, steps: int) -> list[float]:
    """The same two networks as ours, with a step for each at the end of an episode. Returns the episodes' returns."""
    import torch

    torch.manual_seed(0)
    policy, critic = (
        torch.nn.Sequential(torch.nn.Linear(4, 64), torch.nn.Tanh(), torch.nn.Linear(64, width)) for width in (2, 1)
    )
    optimiser = torch.optim.Adam([*policy.parameters(), *critic.parameters()], 0.005)
    (state, _), states, actions, totals = env.reset(seed=0), [], [], []
    for _ in range(steps):
        states.append(torch.from_numpy(state))
        with torch.no_grad():
            actions.append(torch.multinomial(policy(states[-1]).softmax(0), 1).item())
        state, _, terminated, truncated, _ = env.step(actions[-1])
        if terminated or truncated:
            seen, returns = torch.stack(states), 1 - GAMMA ** torch.arange(len(states), 0, -1)
            errors = returns - critic(seen)[:, 0]
            chosen = policy(seen).log_softmax(1)[torch.arange(len(actions)), actions]
            optimiser.zero_grad()
            (errors.square() - chosen * errors.detach()).sum().backward()
            optimiser.step()
            totals.append(len(states))
            (state, _), states, actions = env.reset(), [], []
    return totals


def _reinforce(steps: int) -> Case:
    import gymnasium

    from granum import rl

    def entry(fit: Callable[[], Any]) -> Entry:
        return Entry(fit, quality=lambda returns: np.mean(returns[-10:]))

    env = gymnasium.make("CartPole-v1")
    entries = {
        OURS: lambda: entry(lambda: rl.Reinforce().learn(env, steps).episode_returns_),
        "PyTorch": lambda: entry(lambda: _torch_reinforce(env, steps)),
    }
    return Case(entries, "last 10 returns")


def _matrix(targets: np.ndarray, probabilities: np.ndarray, n_states: int) -> Any:
    """From (states, actions, outcomes) of each."""
    starts = np.arange(0, targets.size + 1, targets.shape[2], dtype=np.int32)
    return sparse.csr_array((probabilities.ravel(), targets.ravel(), starts), shape=(len(starts) - 1, n_states))


def _scattered(n_states: int) -> tuple[Any, np.ndarray]:
    """Each of four actions leads to three random states."""
    random = np.random.default_rng(0)
    targets = random.integers(0, n_states, (n_states, 4, 3), np.int32)
    return _matrix(targets, random.dirichlet(np.ones(3), (n_states, 4)), n_states), random.random((n_states, 4))


def _slippery_grid(side: int) -> tuple[Any, np.ndarray]:
    """A move goes sideways one time in five. Each cell has its own cost, and one in a thousand pays."""
    random, (row, column) = np.random.default_rng(0), np.divmod(np.arange(side * side, dtype=np.int32), side)
    moves = [(-1, 0), (0, 1), (1, 0), (0, -1)]
    reached = np.stack([(row + a).clip(0, side - 1) * side + (column + b).clip(0, side - 1) for a, b in moves], axis=1)
    targets = reached[:, (np.arange(4)[:, None] + [-1, 0, 1]) % 4]
    paid = np.where(random.random(side * side) < 0.001, 10, -random.random(side * side))
    return _matrix(targets, np.broadcast_to([0.1, 0.8, 0.1], targets.shape), side * side), np.tile(paid[:, None], 4)


def _planning(transitions: Any, rewards: np.ndarray, planner: str = "value_iteration") -> Case:
    def ours() -> Entry:
        from granum import rl

        solve, tol = getattr(rl, planner), PRECISION * (1 - GAMMA) / (2 * GAMMA)
        return Entry(lambda: solve(rl.MDP(transitions, rewards), GAMMA, tol=tol).values, quality=np.mean)

    def quantecon(method: str) -> Entry:
        from quantecon.markov import DiscreteDP

        def fit() -> np.ndarray:
            problem = DiscreteDP(rewards.ravel(), transitions, GAMMA, *np.divmod(np.arange(rewards.size), 4))
            return problem.solve(method, epsilon=PRECISION, max_iter=10**5).v

        return Entry(fit, quality=np.mean)

    # Its plain value iteration and its policy iteration are far slower than this.
    return Case({OURS: ours, "QuantEcon": lambda: quantecon("modified_policy_iteration")}, "mean value")


CASES = {
    "rl/taxi-compiled": lambda: _q_learning("Taxi-v4", 400_000, "compiled"),
    "rl/lake-compiled": lambda: _q_learning("FrozenLake-v1", 200_000, "compiled"),
    "rl/cliff-compiled": lambda: _q_learning("CliffWalking-v1", 100_000, "compiled"),
    "rl/taxi-gymnasium": lambda: _q_learning("Taxi-v4", 30_000, "gymnasium"),
    "rl/cliff-gymnasium": lambda: _q_learning("CliffWalking-v1", 30_000, "gymnasium"),
    "rl/cliff-own-loop": lambda: _q_learning("CliffWalking-v1", 30_000, "own loop"),
    "rl/reinforce-cartpole": lambda: _reinforce(20_000),
    "rl/plan-scattered": lambda: _planning(*_scattered(100_000)),
    "rl/plan-scattered-million": lambda: _planning(*_scattered(10**6)),
    "rl/plan-grid": lambda: _planning(*_slippery_grid(300)),
    "rl/plan-grid-policies": lambda: _planning(*_slippery_grid(300), "policy_iteration"),
    "rl/plan-grid-million": lambda: _planning(*_slippery_grid(1000)),
}
