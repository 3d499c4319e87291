"""Machine labelling, after Liu & Cocea (2018): a label for every row, and an account of how good those are."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import narwhals as nw
import numpy as np
from scipy.special import bdtr

from granum.auto.labeller import Labeller, Trial
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.runtime.seeds import RandomState
from granum.sampling.tables import find_column, without_column
from granum.table.encoding import Roles, check_not_empty, listing
from granum.table.machine_columns import EXPERT, MACHINE, AddedNames, machine_columns
from granum.table.schema import Schema
from granum.table.source import open_table

Effect = Literal["helped", "hurt", "unclear"]

_Z = 1.96  # for an interval of 95%
_CLEAR = 0.025  # the chance, each way, of calling luck an effect


@dataclass(frozen=True, repr=False)
class MachineLabels:
    """What `machine_label` found. It prints as a short report."""

    table: Any
    columns: AddedNames
    model: Any
    learner: str
    used_unlabelled: bool
    n_expert: int
    n_machine: int
    n_doubtful: int
    accuracy: float
    accuracy_interval: tuple[float, float]
    n_tested: int
    n_lone_labels: int
    baseline_accuracy: float
    accuracies: dict[str, tuple[float, float | None]]
    unlabelled_effect: Effect | None
    differing_columns: list[str]
    schema: Schema = field(compare=False)

    def __repr__(self) -> str:
        doubtful = f", and {self.n_doubtful:,} were left blank as doubtful" * bool(self.n_doubtful)
        lines = [f"{self.n_expert:,} rows have an expert's label; {self.n_machine:,} got the machine's{doubtful}."]
        rows = "with the unlabelled rows" if self.used_unlabelled else "on the labelled rows alone"
        lines += [f"Learner: {self.learner}, {rows}."]
        if self.n_tested:
            low, high = self.accuracy_interval
            lines += [
                f"About {self.accuracy:.0%} of its labels should be right ({low:.0%} to {high:.0%}), by "
                f"cross-validation on {self.n_tested:,} given labels. The commonest class alone gets "
                f"{self.baseline_accuracy:.0%}."
            ]
            if self.n_lone_labels:
                lines[-1] += f" Classes with only one label ({self.n_lone_labels:,}) count as missed."
        elif self.n_lone_labels == self.n_expert:
            lines += ["Each class has only one label, so none can be held out, and the accuracy is unknown."]
        else:
            lines += [
                "No held-out row reached the least confidence, so the accuracy of the machine's labels is unknown."
            ]
        if self.unlabelled_effect is not None:
            without, with_them = self.accuracies[self.learner]
            verdict = "made no clear difference" if self.unlabelled_effect == "unclear" else self.unlabelled_effect
            lines += [f"The unlabelled rows {verdict}: {with_them:.1%} right with them, and {without:.1%} without."]
        if self.differing_columns:
            lines += [
                f"The estimate may not hold: labelled and unlabelled rows differ in {listing(self.differing_columns)}."
                " Label some rows drawn at random."
            ]
        return "\n".join(lines)


def machine_label(
    table: Any,
    target: str,
    *,
    estimator: Any = None,
    min_confidence: float = 0.0,
    unlabeled: str | float | None = "auto",
    roles: Roles = None,
    random_state: RandomState = 0,
    n_jobs: int | None = None,
) -> MachineLabels:
    """Give a label to each row whose target is blank, and say how many of those are likely to be right.

    The target is left as it is. For a target `kind`, the table gets four columns, in place of any from an earlier run:
    `kind_label`, `kind_labelled_by` ("expert" or "machine"), `kind_confidence` and `kind_review_rank`, which is 1 for
    the row most worth an expert's time. No learner takes them for features.

    Parameters
    ----------
    table : dataframe, dict of columns, or list of rows as dicts
    target : str
        The column of classes.
    estimator : classifier, optional
        It is tried with the unlabelled rows and without; one that cannot use them is given to self-training. By default
        a linear SVM and a random forest are tried, and the most accurate of the four is used.
    min_confidence : float, default 0
        A row with less gets no label.
    unlabeled, roles, random_state, n_jobs
        As in `TransductiveSVC`.

    Returns
    -------
    MachineLabels
        `table` is of the input's type. `accuracy` and `accuracy_interval` are from `n_tested` held-out labels.
        `accuracies` has each learner's without and with the unlabelled rows, and `unlabelled_effect` is "helped",
        "hurt" or "unclear". `differing_columns` tell labelled rows from the others. `model` gave the labels.

    Examples
    --------
    >>> import granum as gr
    >>> table = {"size": [1, 2, 3, 7, 8, 9, 4, 8.5], "kind": ["small"] * 3 + ["big"] * 3 + [None, None]}
    >>> labelled = gr.machine_label(table, "kind").table
    >>> labelled["kind_label"][-2:], labelled["kind_labelled_by"][-3:], labelled["kind_review_rank"][-3:]
    (['small', 'big'], ['expert', 'machine', 'machine'], [None, 1, 2])
    """
    source = open_table(table)
    check_not_empty(source)
    if source.names is None or isinstance(table, np.ndarray):
        raise GranumError("machine_label adds named columns, so it needs a dataframe, a dict of columns or dict rows.")
    position = find_column(source, target)
    names = AddedNames.of(source.names[position])
    earlier = [name for name in machine_columns(source, source.names[position]) if name in names]
    if clash := [name for name in names if name in source.names and name not in earlier]:
        raise GranumError(f"The table already has a column {clash[0]!r}, which machine labelling adds. Rename it.")
    if source.n_columns - len(earlier) == 1:
        raise GranumError(f"The table has no column besides the target {target!r} to learn from.")
    labeller = Labeller(estimator, min_confidence, unlabeled, roles, random_state, n_jobs)
    labeller.fit(without_column(table, position), source.column(position))
    return _account(labeller, _with_columns(table, dict(zip(names, _added(labeller), strict=True))), names)


def _added(labeller: Labeller) -> list[list[Any]]:
    is_given, is_sure = labeller.codes_ >= 0, labeller.confidence_ >= labeller.min_confidence

    def column(given: Any, guessed: Array) -> Array:
        cells = np.full(len(is_given), given, guessed.dtype)
        cells[~is_given] = guessed
        return cells

    codes = np.where(is_given, labeller.codes_, column(0, np.where(is_sure, labeller.guesses_, -1)))
    return [
        np.array([*labeller.classes_.tolist(), None], object)[codes].tolist(),
        np.array([EXPERT, MACHINE, None])[column(0, np.where(is_sure, 1, 2))].tolist(),
        column(1.0, labeller.confidence_.round(4)).tolist(),
        column(None, labeller.ranks_.astype(object)).tolist(),
    ]


def _with_columns(table: Any, added: dict[str, list[Any]]) -> Any:
    if isinstance(table, Mapping):
        return {**table, **added}
    if isinstance(table, list | tuple):
        cells = zip(*added.values(), strict=True)
        return [{**row, **dict(zip(added, own, strict=True))} for row, own in zip(table, cells, strict=True)]
    frame = nw.from_native(table, eager_only=True)
    if frame.implementation.is_pandas():  # by position, whatever the index
        return table.assign(**added)
    return frame.with_columns(
        nw.new_series(*column, backend=frame.implementation) for column in added.items()
    ).to_native()


def _account(labeller: Labeller, table: Any, names: AddedNames) -> MachineLabels:
    best, given = labeller.best_, labeller.codes_[labeller.codes_ >= 0]
    trials = {(trial.name, trial.uses_unlabelled): trial for trial in labeller.trials_ if labeller.testable_}
    is_right = best.is_right[(labeller.held_out_confidence_ >= labeller.min_confidence) & labeller.testable_]
    n_machine = int(np.count_nonzero(labeller.confidence_ >= labeller.min_confidence))
    tried_both = (best.name, True) in trials
    return MachineLabels(
        table=table,
        columns=names,
        model=labeller.model_,
        learner=best.name,
        used_unlabelled=best.uses_unlabelled,
        n_expert=len(given),
        n_machine=n_machine,
        n_doubtful=len(labeller.confidence_) - n_machine,
        accuracy=float(is_right.mean()) if len(is_right) else np.nan,
        accuracy_interval=_wilson_interval(int(is_right.sum()), len(is_right)),
        n_tested=len(is_right),
        n_lone_labels=int(np.count_nonzero(np.bincount(given) == 1)),
        baseline_accuracy=float(np.bincount(given).max() / len(given)),
        accuracies={
            name: (trials[name, False].accuracy, trials[name, True].accuracy if tried_both else None)
            for name, _ in trials
        },
        unlabelled_effect=_effect(trials[best.name, False], trials[best.name, True]) if tried_both else None,
        differing_columns=labeller.telltales_,
        schema=labeller.schema_,
    )


def _wilson_interval(n_right: int, n_rows: int) -> tuple[float, float]:
    spread = _Z * np.sqrt(n_right * (n_rows - n_right) / max(n_rows, 1) + _Z**2 / 4)
    low, high = np.clip((n_right + _Z**2 / 2 + np.array([-spread, spread])) / (n_rows + _Z**2), 0, 1).tolist()
    return low, high


def _effect(without: Trial, with_them: Trial) -> Effect:
    """A sign test on the rows that only one of the two got right."""
    gained, lost = (int(np.sum(a.is_right & ~b.is_right)) for a, b in ((with_them, without), (without, with_them)))
    if gained == lost or bdtr(min(gained, lost), gained + lost, 0.5) > _CLEAR:
        return "unclear"
    return "helped" if gained > lost else "hurt"
