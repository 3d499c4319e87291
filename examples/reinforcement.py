"""Every agent at its default settings, over five seeds: Taxi, CartPole, and XOR and iris from right-or-wrong feedback.

    python examples/reinforcement.py [taxi] [cartpole] [feedback] [--seeds 5]

It needs the `rl` extra.
"""

import argparse

import numpy as np
from sklearn.datasets import load_iris

from granum import rl

TAXI_STEPS = {
    rl.QLearning: 1_000_000,
    rl.Sarsa: 1_000_000,
    rl.TDLambda: 1_000_000,
    rl.Dyna: 200_000,
    rl.PrioritizedSweeping: 200_000,
}
CARTPOLE_STEPS, FEEDBACK_STEPS = 60_000, 3_000


def show(name, figures, digits):
    print(f"  {name:<44}", *(f"{figure:7.{digits}f}" for figure in figures), flush=True)


def taxi(seeds):
    print("Taxi-v4: the greedy policy's mean return over 20,000 episodes")
    mdp = rl.MDP.from_gymnasium("Taxi-v4")
    show("value_iteration", [rl.value_iteration(mdp).evaluate(mdp, 20_000).mean], 2)
    for kind, steps in TAXI_STEPS.items():
        agents = [kind(random_state=seed).learn(mdp, steps) for seed in seeds]
        show(f"{kind.__name__}, {steps:,} steps", [agent.evaluate(mdp, 20_000).mean for agent in agents], 2)


def cartpole(seeds):
    print(f"CartPole-v1: Reinforce after {CARTPOLE_STEPS:,} steps; 475 counts as solved")
    agents = [rl.Reinforce(random_state=seed).learn("CartPole-v1", CARTPOLE_STEPS) for seed in seeds]
    show("last 20 episodes of learning", [agent.episode_returns_[-20:].mean() for agent in agents], 1)
    show("100 new episodes, greedy", [agent.evaluate("CartPole-v1", 100).mean for agent in agents], 1)


def accuracy_after_feedback(X, y, train, test, seed):
    """The network answers for random training rows, and is told only whether it was right."""
    agent = rl.RewardPenaltyNetwork(n_actions=int(y.max()) + 1, random_state=seed)
    for row in np.random.default_rng(seed).choice(train, FEEDBACK_STEPS):
        answer = agent.act(X[row])
        agent.update(X[row], answer, reward=answer == y[row])
    return np.mean([agent.act(X[row], explore=False) == y[row] for row in test])


def feedback(seeds):
    print(f"RewardPenaltyNetwork: accuracy after {FEEDBACK_STEPS:,} answers")
    corners, parity, every = np.array([[0, 0], [0, 1], [1, 0], [1, 1]]), np.array([0, 1, 1, 0]), np.arange(4)
    show("XOR", [accuracy_after_feedback(corners, parity, every, every, seed) for seed in seeds], 2)
    X, y = load_iris(return_X_y=True)
    splits = {seed: np.split(np.random.default_rng(seed).permutation(150), [100]) for seed in seeds}
    show("iris, on 50 held-out rows", [accuracy_after_feedback(X, y, *splits[seed], seed) for seed in seeds], 2)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (taxi, cartpole, feedback)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"the parts are {', '.join(parts)}; got {', '.join(unknown)}")
    for name in options.parts:
        parts[name](range(options.seeds))
