"""From an observation to its row in a tabular agent's table."""

import math
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral, Real
from typing import Any, Self

import numpy as np

from granum.rl.spaces import CATEGORY, REAL, WHOLE, Spaces, flatten
from granum.rl.values import as_numbers, as_position
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array

MOST_PAIRS = 1 << 28  # of a state and an action
_USUAL_CELLS, _MOST_BINS = 10_000, 20


@dataclass(frozen=True, eq=False)
class Grid:
    """A cell for each value of an `exact` component, and `counts` equal bins from `low` to `high` for any other."""

    low: Array
    high: Array
    counts: Array
    exact: Array

    @classmethod
    def over(cls, spaces: Spaces, bins: Any, bounds: Any) -> Self:
        low, high = _bounded(spaces, bounds)
        is_real = spaces.kinds == REAL
        counts = np.where(is_real, _usual_bins(int(is_real.sum())), high - low + 1)
        if bins is not None:
            wanted = _for_each_component("bins", bins, len(low))
            if not ((wanted >= 1) & (wanted == np.floor(wanted))).all():
                raise GranumError(f"bins must be whole numbers of at least 1; got {bins!r}.")
            counts = np.where(is_real, wanted, np.where(spaces.kinds == WHOLE, np.minimum(wanted, counts), counts))
        counts[high == low] = 1
        if np.log(counts).sum() + np.log(spaces.n_actions) > np.log(MOST_PAIRS + 0.5):
            raise GranumError(
                f"A table of about 10^{np.log10(counts).sum():.0f} states by {spaces.n_actions} actions is past the "
                f"limit of {MOST_PAIRS:,} values. Pass fewer bins, or use Reinforce."
            )
        exact = ~is_real & (counts == high - low + 1) & (low == spaces.low) & (high == spaces.high)
        return cls(low, high + ~is_real, counts.astype(np.int64), exact)

    @cached_property
    def _axes(self) -> list[tuple[float, float, int, bool]]:
        scales = self.counts / np.where(self.high > self.low, self.high - self.low, 1)
        return list(zip(self.low.tolist(), scales.tolist(), self.counts.tolist(), self.exact.tolist(), strict=True))

    @cached_property
    def _numbering(self) -> tuple[int, int] | None:
        return (int(self.low[0]), int(self.counts[0])) if self.exact.tolist() == [True] else None

    def __len__(self) -> int:
        return math.prod(self.counts.tolist())

    def row(self, state: Any) -> int:
        """A continuous value beyond its bounds falls in the outermost bin."""
        if (numbering := self._numbering) and isinstance(state, int | np.integer):
            return as_position("A state", state, *numbering)
        values, row = flatten(state).tolist(), 0
        if len(values) != len(self._axes):
            raise GranumError(
                f"A state must be {len(self._axes)} number{'s' * (len(self._axes) > 1)}; got {state!r:.80}."
            )
        for value, (low, scale, count, exact) in zip(values, self._axes, strict=True):
            cell = (value - low) * scale
            if exact:
                row = row * count + as_position("Each part of a state", value, int(low), count)
            elif math.isnan(cell):
                raise GranumError(f"A state must not hold NaN; got {state!r:.80}.")
            else:
                row = row * count + (0 if cell < 0 else count - 1 if cell >= count else int(cell))
        return row

    find = row

    def check(self) -> None:
        if not (
            [a.dtype for a in (self.low, self.high, self.counts, self.exact)]
            == [np.float64, np.float64, np.int64, bool]
            and self.low.shape == self.high.shape == self.counts.shape == self.exact.shape == (max(self.low.size, 1),)
            and np.isfinite([self.low, self.high]).all()
            and (self.low <= self.high).all()
            and (self.counts > 0).all()
        ):
            raise GranumError("The record of the agent's states is inconsistent.")


def _usual_bins(n_components: int) -> int:
    return max(2, min(_MOST_BINS, int(_USUAL_CELLS ** (1 / max(n_components, 1)) + 1e-9)))


def _for_each_component(name: str, value: Any, n_components: int) -> Array:
    numbers = as_numbers(name, value).ravel()
    if len(numbers) not in (1, n_components):
        raise GranumError(f"{name} must be one number, or {n_components}, one for each part of a state; got {value!r}.")
    return np.broadcast_to(numbers, n_components)


def _bounded(spaces: Spaces, bounds: Any) -> tuple[Array, Array]:
    low, high = spaces.low.copy(), spaces.high.copy()
    if bounds is not None:
        if len(bounds) != 2:
            raise GranumError(f"bounds must be a pair (lows, highs); got {bounds!r}.")
        for side, given in zip((low, high), bounds, strict=True):
            given = _for_each_component("Each side of bounds", given, len(low))
            np.copyto(side, given, where=(spaces.kinds != CATEGORY) & ~np.isnan(given))
        if (low > high).any() or ((low == high) & (spaces.low < spaces.high)).any():
            raise GranumError(f"bounds must be a pair (lows, highs), each low below its high; got {bounds!r}.")
        low[spaces.kinds == WHOLE], high[spaces.kinds == WHOLE] = np.round([low, high])[:, spaces.kinds == WHOLE]
    if not (finite := np.isfinite(low) & np.isfinite(high)).all():
        raise GranumError(
            f"The parts {np.flatnonzero(~finite)[:10].tolist()} of a state have no bounds, so they cannot be cut into "
            f"bins. Pass bounds=(lows, highs), each of {len(low)} numbers, or use Reinforce."
        )
    return low, high


@dataclass(frozen=True, eq=False)
class Labels:
    """States of the user's own loop, which get rows in the order that they turn up."""

    rows: dict[Any, int]

    def __len__(self) -> int:
        return len(self.rows)

    def row(self, state: Any) -> int:
        return self.rows.setdefault(_label(state), len(self.rows))

    def find(self, state: Any) -> int | None:
        return self.rows.get(_label(state))

    def check(self) -> None:
        if list(self.rows.values()) != list(range(len(self.rows))):
            raise GranumError("The record of the agent's states is inconsistent.")


def _label(state: Any) -> Any:
    """A value that can be a key and be saved."""
    if state is None or type(state) in (int, str, bytes):
        return state
    if isinstance(state, np.ndarray | np.generic):
        return _label(state.tolist())
    if isinstance(state, tuple | list):
        return tuple(map(_label, state))
    if isinstance(state, str):
        return str.__str__(state)
    if isinstance(state, Integral) or (isinstance(state, Real) and float(state).is_integer()):
        return int(state)  # type: ignore[call-overload]
    advice = "For continuous states, give the agent bounds=(lows, highs)." if isinstance(state, Real) else "Convert it."
    raise GranumError(f"A state must be a string, an integer or a tuple of those; got {state!r:.80}. {advice}")
