"""What each transformation of a multi-label problem costs, after Liu & Cocea's section 2.7."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.special import ndtri

from granum.runtime.kernel import Array
from granum.table.schema import _printable

_MOST_COMPARED = 1000  # of the commonest labels
_LEVEL = 0.05  # for all the pairs together
_LEAST_ROWS = 5  # that a pair has in common, or should have, for the test to mean something


@dataclass(frozen=True, repr=False)
class LabelCosts:
    """It prints as a line for each transformation."""

    n_rows: int
    n_labels: int
    n_sets: int  # LabelPowerset's classes
    n_lone_sets: int  # those with a single row
    imbalance: dict[Any, float]  # in each of BinaryRelevance's problems: the larger class over the smaller
    n_copies: int  # LabelCopy's rows
    n_empty: int  # rows without labels, which LabelCopy drops
    n_pairs: int  # of labels that were compared
    dependent: list[tuple[Any, Any, float]]  # the pairs with a significant correlation, the strongest first

    @classmethod
    def of(cls, sets: Any, counts: Array, classes: Array) -> Self:
        """From the distinct sets, as sparse indicators, and the rows that have each."""
        n_rows, totals, names = int(counts.sum()), sets.T @ counts, classes.tolist()
        with np.errstate(divide="ignore"):
            ratios = np.maximum(totals, n_rows - totals) / np.minimum(totals, n_rows - totals)
        compared = np.flatnonzero(np.isfinite(ratios))
        compared = compared[np.argsort(-totals[compared], kind="stable")[:_MOST_COMPARED]]
        pairs = _dependent_pairs(sets[:, compared], counts)
        return cls(
            n_rows,
            len(names),
            len(counts),
            int(np.count_nonzero(counts == 1)),
            dict(zip(names, ratios.tolist(), strict=True)),
            int(totals.sum()),
            int(counts[np.diff(sets.indptr) == 0].sum()),
            len(compared) * (len(compared) - 1) // 2,
            [(names[compared[a]], names[compared[b]], correlation) for a, b, correlation in pairs],
        )

    def __repr__(self) -> str:
        ratios = {name: ratio for name, ratio in self.imbalance.items() if ratio < np.inf}
        models = f"{len(ratios):,} models"
        if ratios:
            worst = max(ratios, key=ratios.__getitem__)
            models += f"; imbalance 1:{np.median(list(ratios.values())):,.1f} at the median"
            models += f", 1:{ratios[worst]:,.1f} for {_printable(str(worst))}"
        if n_constant := self.n_labels - len(ratios):
            models += f"; {n_constant:,} labels never vary"
        dropped = f"; drops the {self.n_empty:,} without labels" * bool(self.n_empty)
        lines = [
            f"{self.n_rows:,} rows and {self.n_labels:,} labels, {self.n_copies / self.n_rows:.2f} to a row",
            f"LabelPowerset    {self.n_sets:,} classes, {self.n_lone_sets:,} of them with one row",
            f"                 merges {self.n_pairs - len(self.dependent):,} pairs of labels that show no dependence",
            f"BinaryRelevance  {models}",
            f"                 ignores the dependence in {len(self.dependent):,} of {self.n_pairs:,} pairs",
            f"LabelCopy        {self.n_copies:,} rows, {self.n_copies / self.n_rows:.2f} times as many{dropped}",
            "                 ignores that dependence too",
            f"ClassifierChain  BinaryRelevance's models, with up to {self.n_labels - 1:,} more columns that carry it",
        ]
        strongest = [f"{_printable(str(a))} and {_printable(str(b))} ({r:+.2f})" for a, b, r in self.dependent[:3]]
        return "\n".join(lines + [f"Strongest correlations: {', '.join(strongest)}"] * bool(strongest))


def _dependent_pairs(sets: Any, counts: Array) -> list[tuple[int, int, float]]:
    """Pearson's chi-squared test with Yates's correction, at Bonferroni's level."""
    n_rows, together = counts.sum(), (sets.T @ sparse.diags_array(counts.astype(np.float64)) @ sets).toarray()
    first, second = np.triu_indices(len(together), 1)
    shares = together.diagonal() / n_rows
    seen, expected = together[first, second], n_rows * shares[first] * shares[second]
    spread = np.sqrt(expected * (1 - shares[first]) * (1 - shares[second]))
    is_significant = (np.abs(seen - expected) - 0.5) / spread > -ndtri(_LEVEL / 2 / max(len(first), 1))
    correlations = (seen - expected) / spread / np.sqrt(n_rows)
    found = np.flatnonzero(is_significant & (np.maximum(seen, expected) >= _LEAST_ROWS))
    found = found[np.argsort(-np.abs(correlations[found]), kind="stable")]
    return list(zip(first[found].tolist(), second[found].tolist(), correlations[found].tolist(), strict=True))
