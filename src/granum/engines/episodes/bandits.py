"""The rule of a bandit, which has one state: mean rewards, and the strategies that pick an arm from them."""

import math
from typing import NamedTuple

from granum.engines.episodes.choosing import best_action, boltzmann, by_probability, epsilon_greedy
from granum.runtime.kernel import Array, inline

STRATEGIES = ("interval", "ucb1", "epsilon_greedy", "boltzmann", "optimistic", "reward_inaction")
_INTERVAL, _UCB1, _EPSILON_GREEDY, _BOLTZMANN, _OPTIMISTIC, _REWARD_INACTION = range(len(STRATEGIES))

# The entries of `pooled`, which describes the rewards of all arms together.
_N, _MEAN, _SQUARES, _N_FRACTIONAL = range(4)


class BanditRule(NamedTuple):
    strategy: int
    setting: float  # the strategy's one number: a normal quantile, epsilon, a temperature, a count or a step size
    low: float  # of the rewards
    high: float
    stream: Array
    q_values: Array  # (1, arms), as are the next three
    visits: Array
    squares: Array  # of the rewards' deviations from their mean
    scores: Array  # what the last choice compared
    probabilities: Array  # of reward-inaction
    pooled: Array

    def choose(self, state: int) -> int:
        if self.strategy == _EPSILON_GREEDY:
            return epsilon_greedy(self.q_values[0], self.setting, self.stream)
        if self.strategy == _BOLTZMANN:
            return boltzmann(self.q_values[0], self.setting, self.stream)
        if self.strategy == _REWARD_INACTION:
            return by_probability(self.probabilities[0], self.stream)
        _score_hopefully(self)
        return best_action(self.scores[0], self.stream)

    def learn(self, state: int, action: int, reward: float, following: int, ended: bool, cut: bool) -> None:
        self.visits[0, action] += 1
        deviation = reward - self.q_values[0, action]
        self.q_values[0, action] += deviation / self.visits[0, action]
        self.squares[0, action] += deviation * (reward - self.q_values[0, action])
        pooled = self.pooled
        pooled[_N] += 1
        deviation = reward - pooled[_MEAN]
        pooled[_MEAN] += deviation / pooled[_N]
        pooled[_SQUARES] += deviation * (reward - pooled[_MEAN])
        pooled[_N_FRACTIONAL] += reward != 0 and reward != 1
        if self.strategy == _REWARD_INACTION:
            size = self.setting * (reward - self.low) / (self.high - self.low)
            for arm in range(self.probabilities.shape[1]):
                share = self.probabilities[0, arm]
                share += size * ((arm == action) - share)
                self.probabilities[0, arm] = share if share > 1e-300 else 0.0  # subnormal numbers are slow


@inline
def _score_hopefully(rule: BanditRule) -> None:
    means, pulls, scores, pooled = rule.q_values[0], rule.visits[0], rule.scores[0], rule.pooled
    if rule.strategy == _OPTIMISTIC:
        for arm in range(len(scores)):
            scores[arm] = means[arm] + (rule.high - means[arm]) * rule.setting / (pulls[arm] + rule.setting)
        return
    z = rule.setting
    if rule.strategy == _UCB1:
        reach = (rule.high - rule.low) * math.sqrt(2 * math.log(max(pooled[_N], 1.0)))
        for arm in range(len(scores)):
            scores[arm] = means[arm] + reach / math.sqrt(pulls[arm])
    elif pooled[_N_FRACTIONAL] == 0:  # successes and failures: Wilson's limit
        for arm in range(len(scores)):
            p, room = means[arm], z * z / pulls[arm]
            scores[arm] = (p + room / 2 + math.sqrt(room * (p * (1 - p) + room / 4))) / (1 + room)
    else:
        # A few equal rewards say little of an arm's spread, so that of all the rewards counts as z² more pulls.
        prior = z * z * pooled[_SQUARES] / pooled[_N]
        for arm in range(len(scores)):
            limit = means[arm] + z * math.sqrt(rule.squares[0, arm] + prior) / pulls[arm]
            scores[arm] = limit if prior > 0 else -pulls[arm]
    for arm in range(len(scores)):
        scores[arm] = scores[arm] if pulls[arm] else math.inf
