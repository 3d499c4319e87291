"""Reinforcement learning: planning in a known MDP, and agents that learn from rewards."""

from granum.rl.bandit import Bandit
from granum.rl.mdp import MDP
from granum.rl.planning import policy_iteration, value_iteration
from granum.rl.tabular import Dyna, PrioritizedSweeping, QLearning, Sarsa, TDLambda

__all__ = [
    "MDP",
    "Bandit",
    "Dyna",
    "PrioritizedSweeping",
    "QLearning",
    "Sarsa",
    "TDLambda",
    "policy_iteration",
    "value_iteration",
]
