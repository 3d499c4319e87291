import numpy as np
import pytest
from scipy import stats

import granum as gr
from granum import rl
from granum.engines.episodes.bandits import STRATEGIES

WINS = [0.1, 0.4, 0.7, 0.3]


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_every_strategy_comes_to_pull_the_best_arm(strategy):
    for seed in range(5):
        bandit = rl.Bandit(strategy=strategy, random_state=seed).learn(rl.MDP.bandit(WINS), 20_000)
        assert (bandit.best_arm_, bandit.values_[2]) == (2, pytest.approx(0.7, abs=0.02))
        assert bandit.pulls_[2] > 16_000


def wilson(wins, pulls):
    return [
        stats.binomtest(int(k), int(n)).proportion_ci(0.99, "wilson").high for k, n in zip(wins, pulls, strict=True)
    ]


@pytest.mark.parametrize(
    ("strategy", "limits"),
    [
        ("ucb1", lambda wins, pulls: wins / pulls + np.sqrt(2 * np.log(pulls.sum()) / pulls)),
        ("interval", wilson),
        ("optimistic", lambda wins, pulls: (wins + 10) / (pulls + 10)),
    ],
)
def test_the_arm_with_the_highest_limit_is_pulled(strategy, limits):
    bandit, generator, wins, pulls = rl.Bandit(4, strategy=strategy), np.random.default_rng(0), np.zeros(4), np.zeros(4)
    for _ in range(80):
        arm = bandit.act()
        if pulls.all():
            assert (found := limits(wins, pulls))[arm] == pytest.approx(max(found))
        elif strategy != "optimistic":
            assert pulls[arm] == 0
        reward = generator.random() < WINS[arm]
        bandit.update(arm, reward)
        wins[arm] += reward
        pulls[arm] += 1


@pytest.mark.parametrize(("shift", "unit"), [(0, 1e-6), (1.7e9, 1), (-50, 1000)])
def test_intervals_suit_rewards_on_any_scale(shift, unit):
    bandit, generator, seen = rl.Bandit(3), np.random.default_rng(0), [[], [], []]
    for _ in range(1000):
        arm = bandit.act()
        seen[arm].append(shift + unit * generator.normal([0, 1, 0.3][arm]))
        bandit.update(arm=arm, reward=seen[arm][-1])
    assert (bandit.best_arm_, bandit.pulls_[1] > 800) == (1, True)
    np.testing.assert_allclose(bandit.values_, [np.mean(rewards) for rewards in seen])
    np.testing.assert_allclose(bandit.standard_errors_, [stats.sem(rewards) for rewards in seen], rtol=1e-4)


def test_intervals_find_a_rare_success():
    runs = [rl.Bandit(random_state=seed).learn(rl.MDP.bandit([0.002, 0.01, 0.002]), 100_000) for seed in range(10)]
    assert [bandit.best_arm_ for bandit in runs] == [1] * 10


def test_reward_inaction_moves_only_on_success():
    bandit = rl.Bandit(2, strategy="reward_inaction", learning_rate=0.2)
    bandit.update(0, 0)
    assert bandit.probabilities_.tolist() == [0.5, 0.5]
    bandit.update(1, 1)
    assert bandit.probabilities_ == pytest.approx([0.4, 0.6])


def test_one_lucky_pull_does_not_make_the_best_arm():
    bandit = rl.Bandit(3)
    for arm, reward in [(0, 1), *[(1, pull % 5 > 0) for pull in range(200)]]:
        bandit.update(arm, reward)
    assert bandit.best_arm_ == 1


def test_a_reward_outside_the_range_is_refused_where_the_strategy_needs_one():
    paying = rl.MDP([[[1], [1]]], [[2, 5]], max_episode_steps=1)
    with pytest.raises(gr.GranumError, match=r"from 0 to 1; got 2.0. Set reward_range"):
        rl.Bandit(strategy="ucb1").learn(paying, 10)
    assert rl.Bandit(strategy="ucb1", reward_range=(0, 5)).learn(paying, 100).best_arm_ == 1
    with pytest.raises(gr.GranumError, match="reward_range must be a pair"):
        rl.Bandit(2, reward_range=(1, 1)).act()
    with pytest.raises(gr.GranumError, match="Give it n_arms"):
        rl.Bandit().act()
