"""Value iteration, policy iteration and the exact values of a policy, in memory proportional to the outcomes."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph, linalg

from granum.engines.episodes.process import Process
from granum.engines.episodes.sweeps import ROUNDING, Settler, action_values
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.runtime.progress import Progress

MOST_SWEEPS = 100_000
_MOST_FACTORED = 1_000  # states. The factors of a larger system can be dense, so it is solved by sweeps
_SWEEPS_BETWEEN_SWITCHES = 16


class Solution(NamedTuple):
    values: Array
    q_values: Array
    policy: Array
    n_iter: int
    converged: bool


def _in_reward_units(process: Process, tol: float) -> float:
    """Rewards that are all tiny must not pass for settled at once."""
    return tol * min(1.0, max(process.expected_rewards.max(), -process.expected_rewards.min()))


def iterate_values(process: Process, gamma: float, tol: float, max_iter: int) -> Solution:
    values, tol = np.zeros(process.n_states + 1), _in_reward_units(process, tol)
    with Progress("Iterating values", None) as progress:
        n_iter, converged = Settler(gamma, tol, progress.advance).settle(process, values, max_iter)
    q_values = action_values(process, values, gamma)
    policy = q_values.argmax(axis=1)
    if gamma == 1:  # walking in circles ties with the step that earns the value
        slack = 100 * (tol + ROUNDING * np.abs(values).max())
        ending = _ways_out(process, (q_values >= q_values.max(axis=1, keepdims=True) - slack).ravel())
        policy = np.where(ending >= 0, ending, policy)
    return Solution(values[:-1], q_values, policy, n_iter, converged)


def iterate_policies(process: Process, gamma: float, tol: float, max_iter: int) -> Solution:
    states, values, tol = np.arange(process.n_states), np.zeros(process.n_states + 1), _in_reward_units(process, tol)
    policy = process.expected_rewards.reshape(-1, process.n_actions).argmax(axis=1)
    if gamma == 1:  # only a policy that ends has values
        policy = _ways_out(process)
        _refuse_endless(policy, "No policy ends an episode from state {}, so gamma=1 gives it no value. Lower gamma.")
    # Values need to be exact only for the last policy. At gamma=1, inexact ones could lead to one that never ends.
    n_sweeps = MOST_SWEEPS if gamma == 1 else _SWEEPS_BETWEEN_SWITCHES
    n_iter, converged = 0, False
    with Progress("Iterating policies", None) as progress:
        settler = Settler(gamma, tol, progress.advance)
        while n_iter < max_iter and not converged:
            n_iter += 1
            chain = process.under(policy)
            if gamma == 1:
                _refuse_endless(_ways_out(chain), "Rewards add up without end from state {} at gamma=1. Lower gamma.")
            is_exact = _solve(chain, settler, values, n_sweeps)
            q_values = action_values(process, values, gamma)
            best = q_values.argmax(axis=1)
            better = q_values[states, best] - q_values[states, policy] > tol + 64 * ROUNDING * np.abs(values).max()
            policy = np.where(better, best, policy)
            converged = is_exact and not better.any()
            if not (is_exact or better.any()):
                if n_sweeps == MOST_SWEEPS:
                    break
                n_sweeps = min(2 * n_sweeps, MOST_SWEEPS)
    return Solution(values[:-1], q_values, policy, n_iter, converged)


def policy_values(process: Process, policy: Array, gamma: float, tol: float = 1e-12) -> tuple[Array, bool]:
    """Each state's expected discounted return, and whether the values settled."""
    chain, values = process.under(policy), np.zeros(process.n_states + 1)
    if gamma == 1:
        _refuse_endless(
            _ways_out(chain), "The policy never ends from state {}, so gamma=1 gives no value. Lower gamma."
        )
    with Progress("Evaluating the policy", None) as progress:
        settler = Settler(gamma, _in_reward_units(chain, tol), progress.advance)
        return values[:-1], _solve(chain, settler, values, MOST_SWEEPS)


def _solve(chain: Process, settler: Settler, values: Array, n_sweeps: int) -> bool:
    """Solve (I - gamma T) V = R into `values`, or get nearer to that. Returns whether it is solved."""
    if chain.n_states > _MOST_FACTORED:
        return settler.settle(chain, values, n_sweeps)[1]
    system = sparse.eye_array(chain.n_states, format="csc") - settler.gamma * chain.matrix.tocsc()[:, :-1]
    values[:-1] = linalg.spsolve(system, chain.expected_rewards)
    if not np.isfinite(values).all():
        raise GranumError("The values overflow. Scale the rewards down, or lower gamma.")
    return True


def _ways_out(process: Process, allowed: Array | None = None) -> Array:
    """For each state, the allowed action that begins a short and likely path to the end, or -1 if there is none."""
    n_states, n_pairs = process.n_states, len(process.expected_rewards)
    pairs = np.arange(n_pairs, dtype=np.int32)
    owners = np.repeat(pairs, np.diff(process.starts))
    kept = slice(None) if allowed is None else allowed[owners]
    # The graph runs backwards: from the end and the states to the pairs that lead to them, and on to the pairs' states.
    sources = np.concatenate([process.targets[kept], pairs + n_states + 1])
    sinks = np.concatenate([owners[kept] + n_states + 1, pairs // process.n_actions])
    weights = np.concatenate([process.probabilities[kept], np.ones(n_pairs)])
    graph = sparse.csr_array((weights, (sources, sinks)), shape=(n_states + 1 + n_pairs,) * 2)
    graph.data = 0.01 - np.log(graph.data)
    _, previous = csgraph.dijkstra(graph, indices=n_states, return_predecessors=True)
    found = previous[:n_states].astype(np.int64)
    return np.where(found < 0, -1, (found - n_states - 1) % process.n_actions)


def _refuse_endless(ways_out: Array, message: str) -> None:
    if (ways_out < 0).any():
        raise GranumError(message.format(ways_out.argmin()))
