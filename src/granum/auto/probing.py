"""What a fitted blend does when one column changes: its importance, its effect, and the reasons for one row."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from granum.auto.blend import Blend
from granum.auto.head import Evidence
from granum.engines.blocks import GAP, Blocks
from granum.evaluation.printing import figure
from granum.runtime.errors import GranumError
from granum.runtime.kernel import Array
from granum.runtime.seeds import generator
from granum.table.encoded import EncodedTable

_MOST_SHUFFLED, _MOST_PROBED = 30, 12  # columns
_SHUFFLED_ROWS, _PROBED_ROWS, _PROBES = 600, 150, 8


@dataclass(frozen=True)
class Effect:
    """The mean output with a column set, in every row, to each of some typical values."""

    column: int
    importance: float  # the rise in loss when it is shuffled, as a share of the baseline's loss
    values: tuple[float, ...]  # of its feature; none for a date or a text
    shares: tuple[float, ...]  # of the rows that are like each
    labels: tuple[str, ...]
    outputs: tuple[float, ...]
    of_class: int | None  # whose probability the outputs are

    def check(self) -> None:
        if self.column < 0 or len({len(self.values), len(self.shares), len(self.labels), len(self.outputs)}) > 1:
            raise GranumError("a column's effect is damaged")


def row_losses(y: Array, predicted: Array) -> Array:
    """Squared errors, of the amounts or of the probabilities: unlike log loss, a few rows cannot swamp them."""
    if predicted.ndim == 1:
        return np.square((predicted - y) / (np.ptp(y) or 1.0))
    return np.square(predicted).sum(axis=1) - 2 * predicted[np.arange(len(y)), y] + 1


def column_effects(evidence: Evidence, seed: int) -> tuple[Effect, ...]:
    """Most important first, from rows that the model did not learn from."""
    target, standing, random = evidence.target, evidence.witness, generator(seed, 1)
    rows = np.resize(random.permutation(standing.contest.sample.test), _SHUFFLED_ROWS)
    table, y, weights, blend = target.table.take(rows), target.y[rows], target.weights_of(rows), standing.blend()

    def loss(blend: Blend, table: EncodedTable) -> float:
        return float(np.average(row_losses(y, blend.predict(table)), weights=weights))

    own, trivial = loss(blend, table), loss(Blend((), np.zeros(1), blend.scale), table) or 1.0
    others = table.blocks.take(random.permutation(len(rows)))
    rises = {j: (loss(blend, _with_column(table, j, others)) - own) / trivial for j in _likeliest(blend, table)}
    effects = []
    for place, column in enumerate(sorted(rises, key=lambda j: -rises[j])):
        effect = Effect(column, max(rises[column], 0.0), (), (), (), (), None)
        effects.append(
            _probed(effect, blend, table, evidence.head.decision.positive) if place < _MOST_PROBED else effect
        )
    return tuple(effects)


def reasons(
    blend: Blend, effects: tuple[Effect, ...], table: EncodedTable, codes: Array | None
) -> tuple[list[int], Array]:
    """Some columns, and for each row how much higher its output is than with typical values in each of them.

    The output is the amount, or the probability of the row's class in `codes`. A date or a text is blanked instead.
    """

    def output(rows: EncodedTable) -> Array:
        predicted = blend.predict(rows)
        return predicted if codes is None else predicted[np.arange(len(codes)), codes]

    probed, own = [effect for effect in effects[:_MOST_PROBED] if effect.importance > 0], output(table)
    changes = np.zeros((table.n_rows, len(probed)))
    for place, effect in enumerate(probed):
        for value, share in zip(effect.values or (np.nan,), effect.shares or (1.0,), strict=True):
            changes[:, place] += share * (own - output(_with_value(table, effect.column, value)))
    return [effect.column for effect in probed], changes


def _likeliest(blend: Blend, table: EncodedTable) -> list[int]:
    """Of many columns, those that the blend's trees split on most. Without trees there is no cheap way to choose."""
    used = np.unique(table.feature_columns)
    if len(used) <= _MOST_SHUFFLED:
        return used.tolist()
    known = [member.feature_importances_ for member in blend.members if hasattr(member, "feature_importances_")]
    if not known:
        return used.tolist() if len(used) <= 10 * _MOST_SHUFFLED else []
    return used[np.argsort(-np.sum(known, axis=0)[used], kind="stable")[:_MOST_SHUFFLED]].tolist()


def _probed(effect: Effect, blend: Blend, table: EncodedTable, positive: int | None) -> Effect:
    blocks, features = table.blocks, np.flatnonzero(table.feature_columns == effect.column)
    role = table.schema.records[effect.column].role if table.schema.records else "number"
    if role not in ("number", "category") or (feature := int(features[0])) >= sum(blocks.widths[:2]):
        return effect
    cells = blocks.numbers[:, feature] if feature < blocks.widths[0] else blocks.codes[:, feature - blocks.widths[0]]
    levels = table.levels(feature)
    if not len(cells := cells[np.isfinite(cells) & ((cells != GAP) | (levels is None))]):
        return effect
    if levels is None and len(np.unique(cells)) > _PROBES:
        cells = np.quantile(cells, (np.arange(_PROBES) + 0.5) / _PROBES, method="inverted_cdf")
    values, counts = np.unique(cells, return_counts=True)
    common = np.sort(np.argsort(-counts, kind="stable")[:_PROBES])
    values, counts, some = values[common].astype(float), counts[common], table.take(slice(_PROBED_ROWS))
    outputs = np.array([blend.predict(_with_value(some, effect.column, value)).mean(axis=0) for value in values])
    if outputs.ndim == 2:
        positive = int(np.ptp(outputs, axis=0).argmax()) if positive is None else positive
        outputs = outputs[:, positive]
    labels = [levels[int(value)] if levels else f"{value:g}" if abs(value) < 1e5 else figure(value) for value in values]
    return replace(
        effect,
        values=tuple(values.tolist()),
        shares=tuple((counts / counts.sum()).tolist()),
        labels=tuple(labels),
        outputs=tuple(outputs.tolist()),
        of_class=positive,
    )


def _with_value(table: EncodedTable, column: int, value: float) -> EncodedTable:
    blocks = table.blocks
    numbers = np.broadcast_to(np.array(value, blocks.numbers.dtype), blocks.numbers.shape)
    codes = np.where((value >= 0) & (value < blocks.n_levels), np.nan_to_num(value), GAP).astype(np.int32)
    empty = None if blocks.sparse is None else sparse.csr_array(blocks.sparse.shape, dtype=blocks.sparse.dtype)
    return _with_column(table, column, Blocks(numbers, codes[None], blocks.n_levels, empty))


def _with_column(table: EncodedTable, column: int, other: Blocks) -> EncodedTable:
    """With one column's features taken from `other`."""
    blocks = table.blocks
    numbers, codes, words = np.split(table.feature_columns == column, np.cumsum(blocks.widths[:2]))
    if numbers.any():
        blocks = replace(blocks, numbers=np.ascontiguousarray(np.where(numbers, other.numbers, blocks.numbers)))
    if codes.any():
        blocks = replace(blocks, codes=np.asfortranarray(np.where(codes, other.codes, blocks.codes)))
    if words.any():
        mixed = sparse.csr_array(blocks.sparse.multiply(~words) + other.sparse.multiply(words))
        mixed.eliminate_zeros()
        mixed.sort_indices()
        blocks = replace(blocks, sparse=mixed)
    return EncodedTable(blocks, table.schema)
