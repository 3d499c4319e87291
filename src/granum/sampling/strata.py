"""From a user's table, target and options to the design of a split."""

from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

import numpy as np
from scipy import sparse

from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.sampling.design import Design
from granum.sampling.keys import column_of, group_codes, moments, sorted_codes
from granum.sampling.partitioning import UNTESTED, quantile_strata
from granum.sampling.tables import count_rows
from granum.sampling.tasks import amounts_as_numbers, infer_task
from granum.sampling.truth import Truth, has_label
from granum.table.label_sets import LabelSets
from granum.table.source import Source
from granum.table.targets import encode_labels, encode_numbers, null_labels
from granum.table.values import Numbers, Times, Values

By = Literal["auto", "class", "subclass", "labels", "quantile", "random", "draw", "fixed", "group", "time"]

_COARSE_QUANTILES = 10  # where a unit counts toward several things, or is divided further


@dataclass(frozen=True)
class Wishes:
    """How the user wants a table split. Each key is a column's name or position, or a value for each row."""

    by: By
    groups: Any = None
    time: Any = None
    subclasses: Any = None
    counted: Array | None = None  # if given, the other rows are like those without a label

    def check(self, has_target: bool) -> None:
        by = self.by
        if by not in get_args(By):
            raise GranumError(f"by must be one of {', '.join(map(repr, get_args(By)))}; got {by!r}.")
        if by in ("class", "quantile", "labels") and not has_target:
            raise GranumError(f"by={by!r} needs a target. Pass one, or by='random'.")
        if by == "group" and self.groups is None:
            raise GranumError("by='group' needs groups=: the column that says which rows belong together.")
        if by == "time" and self.time is None:
            raise GranumError("by='time' needs time=: a column of dates or numbers, or range(n) for the rows' order.")
        for name, kinds in (
            ("time", ("auto", "time", "group")),
            ("groups", set(get_args(By)) - {"fixed", "draw"}),
            ("subclasses", ("auto", "subclass", "group")),
        ):
            if getattr(self, name) is not None and by not in kinds:
                raise GranumError(f"by={by!r} cannot respect {name}=. Leave one of them out.")
        if self.time is not None and self.subclasses is not None:
            raise GranumError("A split in time order cannot respect subclasses=. Leave one of them out.")

    def design(self, table: Any, truth: Truth | None, name: str | None, least_size: int) -> Design:
        """A quantile has about `least_size` rows or more. Sub-classes that were not given are yet to be found."""
        self.check(truth is not None)
        n_rows = count_rows(table)
        labelled = np.ones(n_rows, bool) if truth is None else has_label(truth)
        if len(labelled) != n_rows:
            raise GranumError(f"The table has {n_rows:,} rows but the target has {len(labelled):,}.")
        labelled = labelled if self.counted is None else labelled & self.counted
        design = Design(
            np.where(labelled, 0, UNTESTED).astype(np.int32),
            None if self.subclasses is None else sorted_codes(column_of(table, self.subclasses, "subclasses"))[0] + 1,
            groups=None if self.groups is None else group_codes(column_of(table, self.groups, "groups")),
            times=None if self.time is None else moments(column_of(table, self.time, "time")),
            order="fixed" if self.by == "fixed" else "draw" if self.by == "draw" else "shuffled",
        )
        if truth is None or self.by in ("random", "fixed", "draw") or self.time is not None or not labelled.any():
            return design
        is_several = isinstance(truth, LabelSets | Source)
        if is_several or self.groups is not None or self.subclasses is not None or self.by == "subclass":
            least_size = max(least_size, int(labelled.sum()) // _COARSE_QUANTILES)
        if not isinstance(truth, LabelSets | Source) and self.by != "labels":
            return replace(design, strata=np.where(labelled, strata_of(truth, name, self.by, least_size), UNTESTED))
        if self.by in ("class", "quantile", "subclass") or self.subclasses is not None:
            by = "subclass" if self.subclasses is not None else self.by
            raise GranumError(f"by={by!r} needs one target column. For several, pass by='labels'.")
        return replace(design, labels=_labels_of(truth, name, least_size))


def strata_of(labels: Values, name: str | None, by: By, least_size: int) -> Array:
    """Each row's class or quantile, or UNTESTED for a blank."""
    is_labelled = ~null_labels(labels)
    strata = np.full(len(is_labelled), UNTESTED, np.int32)
    if not is_labelled.any():
        return strata
    labels = labels if is_labelled.all() else labels.take(is_labelled)
    labels = Numbers(labels.values.astype(np.float64)) if isinstance(labels, Times) else labels
    if by == "quantile" or (by != "class" and infer_task(labels, name) == "regression"):
        strata[is_labelled] = quantile_strata(encode_numbers(amounts_as_numbers(labels)), least_size)
    elif isinstance(labels, Numbers) and labels.values.dtype.kind == "f":
        strata[is_labelled] = labels.as_levels().codes  # fractions too may be classes, if the caller says so
    else:
        strata[is_labelled] = encode_labels(labels)[0]
    return strata


def _labels_of(truth: Truth, name: str | None, least_size: int) -> Any:
    """A row's labels, or its stratum in each of its targets."""
    if isinstance(truth, LabelSets):
        return truth.members
    if isinstance(truth, Source):
        names = truth.names or [None] * truth.n_columns
        each = [_labels_of(truth.column(j), name, least_size) for j, name in enumerate(names)]
        return sparse.hstack(each, format="csr")
    strata = strata_of(truth, name, "auto", least_size)
    rows = np.flatnonzero(strata != UNTESTED)
    return sparse.csr_array((np.ones(len(rows)), (rows, strata[rows])), (len(strata), strata.max() + 1))
