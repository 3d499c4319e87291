"""Reinforcement learning: planning in a known MDP, and agents that learn from rewards."""

from granum.rl.bandit import Bandit
from granum.rl.mdp import MDP
from granum.rl.planning import policy_iteration, value_iteration
from granum.rl.reinforce import Reinforce
from granum.rl.reward_penalty import RewardPenaltyNetwork
from granum.rl.tabular import Dyna, PrioritizedSweeping, QLearning, Sarsa, TDLambda

__all__ = [
    "MDP",
    "Bandit",
    "Dyna",
    "PrioritizedSweeping",
    "QLearning",
    "Reinforce",
    "RewardPenaltyNetwork",
    "Sarsa",
    "TDLambda",
    "policy_iteration",
    "value_iteration",
]
