"""The agent for one state: which arm pays most?"""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from statistics import NormalDist
from typing import Any, ClassVar

import numpy as np

from granum.engines.episodes.bandits import STRATEGIES, BanditRule
from granum.engines.episodes.choosing import Follower
from granum.engines.episodes.compiled import SteppedRule
from granum.engines.episodes.memory import Memory, needed_by
from granum.learners.parameters import Instance, Integer, OneOf, Real, Rule
from granum.rl.mdp import MDP
from granum.rl.pictures import action_names
from granum.rl.ruled import RuledAgent
from granum.rl.spaces import MOST_ACTIONS, Spaces
from granum.rl.values import LARGEST_REWARD, as_numbers, as_reward
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.runtime.seeds import RandomState

_NEED_A_RANGE = ("ucb1", "optimistic", "reward_inaction")


class Bandit(RuledAgent):
    """Finds the arm with the highest mean reward while losing little on the others. It ignores any state.

    Parameters
    ----------
    n_arms : int, optional
        For your own loop. `learn` takes it from the environment.
    strategy : str
        "interval" pulls the arm with the highest upper confidence limit, and suits rewards on any scale. "ucb1" adds
        sqrt(2 ln t / pulls) to each mean. "optimistic" is greedy, but credits each arm with `optimism` pulls of the
        highest reward. "epsilon_greedy" and "boltzmann" pick at random. "reward_inaction" moves probability towards
        an arm that pays, and can settle on a worse one.
    confidence, optimism, epsilon, temperature, learning_rate : float
        The setting of "interval", "optimistic", "epsilon_greedy", "boltzmann" and "reward_inaction" in turn.
    reward_range : (lowest, highest)
        For "ucb1", "optimistic" and "reward_inaction", which refuse a reward outside it.
    random_state : int, generator or None
        The seed of the exploration and of the environment.

    Attributes
    ----------
    values_, standard_errors_, pulls_ : array
        Each arm's mean reward, its standard error (NaN below two pulls), and how often it was pulled.
    best_arm_ : int
        The arm that `act(explore=False)` gives: the one with the highest lower limit, two standard errors down.
    probabilities_ : array
        For "reward_inaction", the chance of each arm.

    Examples
    --------
    >>> from granum import rl
    >>> bandit = rl.Bandit().learn(rl.MDP.bandit([0.2, 0.5, 0.8]), 1000)
    >>> bandit.best_arm_, bool(bandit.pulls_[2] > 900)
    (2, True)

    In your own loop:

    >>> arm = bandit.act()
    >>> bandit.update(arm, reward=1)
    """

    _observes = False
    _rule = BanditRule
    _rules: ClassVar[dict[str, Rule]] = {
        "n_arms": Integer(1, MOST_ACTIONS) | OneOf(None),
        "strategy": OneOf(*STRATEGIES),
        "confidence": Real(above=0, maximum=1 - 1e-15, below=1),
        "optimism": Real(above=0),
        "epsilon": Real(minimum=0, maximum=1),
        "temperature": Real(above=0),
        "learning_rate": Real(above=0, maximum=1),
        "reward_range": Instance((tuple, list, np.ndarray), "a pair (lowest, highest)"),
    }

    strategy: str
    confidence: float
    reward_range: Sequence[float]

    def __init__(
        self,
        n_arms: int | None = None,
        *,
        strategy: str = "interval",
        confidence: float = 0.99,
        optimism: float = 10,
        epsilon: float = 0.1,
        temperature: float = 0.1,
        learning_rate: float = 0.01,
        reward_range: Sequence[float] = (0, 1),
        random_state: RandomState = 0,
    ) -> None:
        self._keep(locals())

    def _check_parameters(self) -> None:
        super()._check_parameters()
        ends = as_numbers("reward_range", self.reward_range)
        if ends.shape != (2,) or not -LARGEST_REWARD <= ends[0] < ends[1] <= LARGEST_REWARD:
            raise GranumError(f"reward_range must be a pair (lowest, highest); got {self.reward_range!r}.")

    def _declared_spaces(self, state: Any) -> Spaces:
        return Spaces.continuous(0, self._needed("n_arms"))

    def _begin(self, spaces: Spaces, seed: int) -> dict[str, Any]:
        memory = Memory.empty(needed_by(BanditRule), 1, spaces.n_actions)
        memory.arrays["probabilities"][:] = 1 / spaces.n_actions
        return {"_memory": memory}

    def _rule_settings(self) -> dict[str, Any]:
        names = {"epsilon_greedy": "epsilon", "boltzmann": "temperature", "optimistic": "optimism"}
        setting = getattr(self, names.get(self.strategy, "learning_rate"))
        if self.strategy == "interval":
            setting = NormalDist().inv_cdf((1 + self.confidence) / 2)
        low, high = map(float, self.reward_range)
        return {"strategy": STRATEGIES.index(self.strategy), "setting": float(setting), "low": low, "high": high}

    @cached_property
    def _check_reward(self) -> Callable[[Any], float]:
        if self.strategy not in _NEED_A_RANGE:
            return as_reward
        rule = self._actor.rule
        return partial(as_reward, low=rule.low, high=rule.high, advice=" Set reward_range, or use strategy='interval'.")

    def _encode(self, state: Any) -> int:
        return 0

    def _greedy_action(self, state: Any) -> int:
        """The highest mean would often be that of an arm which got lucky in its few pulls."""
        means, pulls, squares = (self._memory.arrays[name][0] for name in ("q_values", "visits", "squares"))
        within = squares.sum() / max(pulls.sum() - np.count_nonzero(pulls), 1)  # counts as one more pull of each arm
        return int(np.where(pulls > 0, means - 2 * np.sqrt(squares + within) / np.maximum(pulls, 1), -np.inf).argmax())

    def _greedy_actor(self, env: Any) -> Any:
        return SteppedRule(Follower(np.full(env.n_states if isinstance(env, MDP) else 1, self._greedy_action(None))))

    def act(self, state: Any = None, explore: bool = True) -> int:
        """The arm to pull next. With `explore=False` it is `best_arm_`, and nothing changes."""
        return super().act(state, explore)

    def update(self, *step: Any, **named: Any) -> None:
        """Learn from one pull: `update(arm, reward)`. It also takes the full step that other agents do."""
        if len(step) + len(named) == 2:
            step, named = _as_step(*step, **named), {}
        super().update(*step, **named)

    @property
    def values_(self) -> Array:
        return self._learned("q_values")[0]

    @property
    def pulls_(self) -> Array:
        return self._learned("visits")[0]

    @property
    def standard_errors_(self) -> Array:
        pulls = np.where(self.pulls_ > 1, self.pulls_, np.nan)
        return np.sqrt(self._learned("squares")[0] / (pulls * (pulls - 1)))

    @property
    def probabilities_(self) -> Array:
        if self.strategy != "reward_inaction":
            raise AttributeError("Only strategy='reward_inaction' has probabilities_.")
        return self._learned("probabilities")[0]

    @property
    def best_arm_(self) -> int:
        return self._require_started().act(explore=False)

    def plot_policy(self, ax: Any = None, *, actions: Sequence[str] | None = None) -> Any:
        """Draw each arm's mean reward and share of the pulls, and return the Matplotlib axes. `actions` names them."""
        from granum.plots.agents import draw_arms

        names = action_names(self._require_started()._spaces, actions)
        return draw_arms(ax, names, self.values_, self.standard_errors_, self.pulls_, self._greedy_action(None))


def _as_step(arm: int, reward: float) -> tuple[Any, ...]:
    return None, arm, reward, None, True
