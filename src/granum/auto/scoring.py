"""The held-out scores of all the targets together."""

from typing import Any

import numpy as np
from scipy import sparse

from granum.auto.goals import Task
from granum.auto.head import Evidence
from granum.evaluation.scores import Scores
from granum.runtime.kernel import Array
from granum.sampling.intervals import estimate
from granum.sampling.scores import label_measures

_LEVEL = 0.95


def overall_scores(
    task: Task, evidence: list[Evidence], units: Array | None, n_unlabelled: int
) -> tuple[Scores, Scores]:
    """The model's and the baseline's. `units` has a number for each row of the table."""
    rows = np.unique(np.concatenate([one.model.rows for one in evidence]))
    units = None if units is None else np.unique(units[rows], return_inverse=True)[1]
    n_groups, head, notes = None if units is None else int(units.max()) + 1, evidence[0].head, []
    if task == "classification" and head.classes is not None and head.decision.positive is not None:
        notes.append(f"The positive class is {head.classes.tolist()[head.decision.positive]!r:.50}.")
    if not any(one.head.learned for one in evidence):
        notes.append("Nothing was learned: the model beats the baseline by no more than chance could.")

    def estimates(side: str) -> dict[str, Any]:
        if task == "multilabel":
            return _label_estimates(evidence, side, rows, units)
        return {
            f"{one.head.name or place}: {name}" if task == "multitask" else name: found
            for place, one in enumerate(evidence)
            for name, found in one.estimates(getattr(one, side)).items()
        }

    about = task, _LEVEL, len(rows), n_unlabelled, n_groups
    return Scores(estimates("model"), *about, notes=tuple(notes)), Scores(estimates("baseline"), *about)


def _label_estimates(evidence: list[Evidence], side: str, rows: Array, units: Array | None) -> dict[str, Any]:
    truth, said = np.zeros((2, len(rows), len(evidence)), bool)
    unknown = np.ones_like(truth)
    for label, one in enumerate(evidence):
        held_out = getattr(one, side)
        cells = np.searchsorted(rows, held_out.rows), label
        truth[cells], said[cells], unknown[cells] = one.target.y[held_out.rows], held_out.decided, False
    marks = [sparse.csr_array(each, dtype=np.float64) for each in (truth, said, unknown)]
    measures = label_measures(marks[0], marks[1], evidence[0].target.weights_of(rows), marks[2])
    share = evidence[0].trained_share if side == "model" else None
    names = sorted(measures, key=lambda name: name != "micro_f1")
    return {name: tuple(estimate(measures[name], units, _LEVEL, share)) for name in names}
