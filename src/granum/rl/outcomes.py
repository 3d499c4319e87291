"""From the user's arrays, or a Gymnasium table, to checked lists of each state and action's outcomes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from granum.engines.episodes.process import row_sums
from granum.rl.values import LARGEST_REWARD, SUM_TOLERANCE, as_numbers
from granum.runtime.errors import GranumError, warn
from granum.runtime.kernel import Array

_MOST_ENTRIES = 2**31 - 2


@dataclass
class Outcomes:
    """Laid out as in `Process`. `arrivals` are the states reached, whether or not that `ends` the episode."""

    n_states: int
    n_actions: int
    starts: Array
    arrivals: Array
    probabilities: Array
    rewards: Array
    ends: Array

    def name_pair(self, pair: int) -> str:
        return f"state {pair // self.n_actions} and action {pair % self.n_actions}"

    def name_outcome(self, outcome: int) -> str:
        return self.name_pair(int(np.searchsorted(self.starts, outcome, "right")) - 1)


def from_arrays(transitions: Any, rewards: Any, terminal: Any) -> tuple[Outcomes, Array]:
    """The outcomes, and which states are terminal."""
    matrix = _by_pair("transitions", transitions)
    n_states, n_actions = matrix.shape[1], matrix.shape[0] // matrix.shape[1]
    is_terminal = _terminal_mask(terminal, n_states)
    if is_terminal.any():  # whatever was given for them, their actions stay in place
        idle = np.repeat(is_terminal, n_actions)
        matrix.data[np.repeat(idle, np.diff(matrix.indptr))] = 0
        pairs = np.flatnonzero(idle).astype(np.int32)
        matrix = matrix + sparse.csr_array((np.ones(len(pairs)), (pairs, pairs // n_actions)), shape=matrix.shape)
    if not matrix.data.all():
        matrix.eliminate_zeros()
    starts, arrivals = np.asarray(matrix.indptr, np.int32), np.asarray(matrix.indices, np.int32)
    paid = _rewards_of(rewards, matrix, n_actions)
    if is_terminal.any():
        if not _is_sparse(rewards) and np.ndim(rewards) == 1 and len(rewards) == n_states:
            _warn_of_prizes(as_numbers("rewards", rewards), is_terminal)
        paid[starts[:-1][idle]] = 0
    outcomes = _checked(Outcomes(n_states, n_actions, starts, arrivals, matrix.data, paid, np.zeros(0, bool)))
    if n_states > 1:
        is_terminal |= _absorbing(outcomes)
    outcomes.ends = is_terminal[arrivals] if is_terminal.any() else np.zeros(len(arrivals), bool)
    return outcomes, is_terminal


def from_table(table: Any, n_states: int, n_actions: int) -> Outcomes:
    """`table[state][action]` lists (probability, next state, reward, terminated)."""
    try:
        rows = [[row for row in table[s][a] if row[0] != 0] for s in range(n_states) for a in range(n_actions)]
        probabilities, arrivals, rewards, ends = np.array([entry for row in rows for entry in row], np.float64).T.copy()
    except (TypeError, ValueError, LookupError):
        raise GranumError(
            "The environment's P[state][action] must list (probability, next state, reward, terminated) for every "
            "state and action."
        ) from None
    starts = np.cumsum([0, *map(len, rows)], dtype=np.int32)
    if not (known := np.isin(arrivals, np.arange(n_states))).all():
        raise GranumError(f"The environment's table leads to {arrivals[known.argmin()]:g}, which is not a state.")
    return _checked(Outcomes(n_states, n_actions, starts, arrivals.astype(np.int32), probabilities, rewards, ends != 0))


def _is_sparse(value: Any) -> bool:
    return sparse.issparse(value) or (isinstance(value, list | tuple) and any(map(sparse.issparse, value)))


def _by_pair(name: str, value: Any) -> Any:
    """A new CSR array (states * actions, states)."""
    if _is_sparse(value) and not sparse.issparse(value):
        shapes = sorted({np.shape(part) for part in value})
        if len(shapes) > 1 or len(shapes[0]) != 2 or shapes[0][0] != shapes[0][1]:
            raise GranumError(f"{name} must hold a (states, states) matrix for each action; got shapes {shapes}.")
        stacked = sparse.vstack([_as_csr(name, part) for part in value], format="csr")
        value = stacked[np.arange(stacked.shape[0]).reshape(len(value), -1).T.ravel()]
    value = value if sparse.issparse(value) else as_numbers(name, value)
    shape = value.shape
    if len(shape) == 3 and shape[0] == shape[2] > 0 and shape[1]:
        value = value.reshape(shape[0] * shape[1], shape[0])
    elif len(shape) != 2 or 0 in shape or shape[0] % shape[1]:
        hint = " Pass it as .transpose(1, 0, 2)." if len(shape) == 3 and shape[1] == shape[2] > 0 else ""
        raise GranumError(
            f"{name} must have shape (states, actions, states) or (states * actions, states); got {shape}.{hint}"
        )
    return _as_csr(name, value)


def _as_csr(name: str, value: Any) -> Any:
    if value.shape[0] + (value.nnz if sparse.issparse(value) else 0) > _MOST_ENTRIES:
        raise GranumError(f"{name} has over {_MOST_ENTRIES:,} rows and entries, which is more than an MDP can hold.")
    try:
        if getattr(value, "dtype", np.dtype(float)).kind == "c":
            raise ValueError("its entries are complex")
        if getattr(value, "format", "") in ("csr", "csc"):  # SciPy trusts their indices, and so do the kernels
            value = value.copy()
            value.check_format(full_check=True)
        matrix = sparse.csr_array(value, dtype=np.float64)
    except ValueError as error:
        raise GranumError(f"{name} is not a sound matrix of numbers: {error}.") from None
    return matrix


def _terminal_mask(terminal: Any, n_states: int) -> Array:
    mask = np.zeros(n_states, bool)
    if terminal is None:
        return mask
    given = np.atleast_1d(list(terminal) if isinstance(terminal, set | frozenset) else terminal)
    if given.dtype == bool and given.shape == mask.shape:
        return given.copy()
    if given.size and (given.dtype.kind not in "iu" or given.ndim != 1 or given.min() < 0 or given.max() >= n_states):
        raise GranumError(
            f"terminal must list states from 0 to {n_states - 1}, or be {n_states} booleans; got {terminal!r:.80}."
        )
    if len(given) == n_states > 2 and given.max() <= 1:
        raise GranumError(
            f"terminal has a 0 or 1 for each state, but integers name states; got {terminal!r:.80}. Pass booleans."
        )
    mask[given.astype(np.intp)] = True
    return mask


def _rewards_of(rewards: Any, matrix: Any, n_actions: int) -> Array:
    """The reward of each entry of the transition matrix."""
    (n_pairs, n_states), counts = matrix.shape, np.diff(matrix.indptr)
    if sparse.issparse(rewards) and rewards.shape == (n_states, n_actions):
        rewards = rewards.toarray()
    if not _is_sparse(rewards):
        rewards = as_numbers("rewards", rewards)
        if rewards.shape == (n_states,):
            return np.repeat(rewards, np.diff(matrix.indptr[::n_actions]))
        if rewards.shape in ((n_states, n_actions), (n_pairs,)):
            return np.repeat(rewards.ravel(), counts)
    shape = getattr(rewards, "shape", None)
    if shape in (None, (n_states, n_actions, n_states), matrix.shape):
        paid = _by_pair("rewards", rewards)
        if (shape := paid.shape) == matrix.shape:
            pairs = np.repeat(np.arange(n_pairs, dtype=np.int32), counts)
            return np.array(paid[pairs, matrix.indices]) if len(pairs) else np.zeros(0)
    raise GranumError(
        f"rewards must have shape ({n_states},), ({n_states}, {n_actions}) or that of transitions; got {shape}."
    )


def _warn_of_prizes(rewards: Array, is_terminal: Array) -> None:
    """Textbooks pay for reaching a goal by its own reward. A cost that the other states have too is no such prize."""
    prizes = np.flatnonzero(is_terminal & (np.abs(rewards) > 0) & ~np.isin(rewards, rewards[~is_terminal]))
    if len(prizes) and not is_terminal.all():
        warn(
            f"The reward {rewards[prizes[0]]:g} of the terminal state {prizes[0]} is never paid, since a state pays "
            "when it is left. To pay on arrival, give a reward for each transition."
        )


def _checked(outcomes: Outcomes) -> Outcomes:
    """With each pair's probabilities made to sum to 1 exactly."""
    probabilities, rewards, counts = outcomes.probabilities, outcomes.rewards, np.diff(outcomes.starts)
    if not counts.all():
        raise GranumError(
            f"There is no transition for {outcomes.name_pair(int(counts.argmin()))}. List the state in terminal, or "
            "let an action that is not allowed stay in place at a cost."
        )
    if not probabilities.min() > 0:
        at = int((probabilities > 0).argmin())
        raise GranumError(f"A probability for {outcomes.name_outcome(at)} is {probabilities[at]}. It must be 0 to 1.")
    if not max(rewards.max(), -rewards.min()) <= LARGEST_REWARD:
        at = int((np.abs(rewards) <= LARGEST_REWARD).argmin())
        raise GranumError(
            f"A reward for {outcomes.name_outcome(at)} is {rewards[at]}. Its size must be at most {LARGEST_REWARD:g}."
        )
    totals = row_sums(outcomes.starts, probabilities)
    pair = int(np.abs(totals - 1).argmax())
    if (gap := abs(totals[pair] - 1)) > SUM_TOLERANCE:
        raise GranumError(f"The probabilities for {outcomes.name_pair(pair)} sum to {totals[pair]:g}, not to 1.")
    if gap > 1e-15:
        probabilities /= np.repeat(totals, counts)
    return outcomes


def _absorbing(outcomes: Outcomes) -> Array:
    """The states that no action leaves and that pay nothing: the usual way to write an end in plain arrays."""
    starts = outcomes.starts[:: outcomes.n_actions]
    firsts, states = starts[:-1], np.arange(outcomes.n_states, dtype=np.int32)
    mask = (outcomes.arrivals[firsts] == states) & (outcomes.rewards[firsts] == 0)
    if mask.any():
        is_idle = (outcomes.arrivals == np.repeat(states, np.diff(starts))) & (outcomes.rewards == 0)
        mask = np.logical_and.reduceat(is_idle, firsts)
    return mask
