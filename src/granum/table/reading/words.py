"""Tidying a column that stays text: its spaces, its markers of gaps and the spelling of its levels."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

import polars as pl

from granum.table.reading.markers import without_markers
from granum.table.reading.spellings import GAPS

_GAPS = sorted(GAPS)
_COMBINING = r"[\p{M}\u1160-\u11ff]"  # accents, and the parts of Hangul syllables
_PROBE_CELLS = 2048
_FEW_LEVELS = 20
_DOMINANCE = 4  # how many times commoner than a slip its usual spelling is, at least


@dataclass(frozen=True)
class Tidied:
    cells: pl.Series
    has_markers: bool = False  # whether a word such as NA became a gap
    respelled: dict[str, str] = field(default_factory=dict)
    apart: list[str] = field(default_factory=list)  # spellings that are alike, and too common to be slips


def trimmed(cells: pl.Series, is_ascii: bool) -> pl.Series:
    cells = cells.str.strip_chars()
    if is_ascii or not cells.filter(cells.str.len_bytes() != cells.str.len_chars()).str.contains(_COMBINING).any():
        return cells
    return cells.str.normalize("NFC")


def tidied(
    cells: pl.Series, markers: Collection[str], kept: Collection[str], levels: list[str] | None, is_ascii: bool
) -> Tidied:
    """`markers` are the user's own, `kept` values stay as they are, and `levels` are those that a model knows."""
    probe = cells.gather_every(len(cells) // _PROBE_CELLS + 1).drop_nulls()
    if levels is None and not markers and _are_tidy_timestamps(cells, probe):
        return Tidied(cells)
    is_category = levels is not None or len(cells) <= _PROBE_CELLS or probe.n_unique() <= 0.95 * len(probe)
    written = cells.unique().drop_nulls() if is_category else cells  # so each spelling is looked at once
    values = trimmed(written, is_ascii)
    gaps = _gaps_among(values, levels) - set(kept)
    if gaps or markers:
        values = without_markers(values, [*gaps, *markers])
    if not is_category:
        return Tidied(values, bool(gaps - {""}))
    cells = _replaced(cells, written, values)
    spellings = written if values.equals(written) else values.drop_nulls().unique()
    respelled, apart = _slips(cells, spellings) if levels is None else (_as_known(spellings, levels), [])
    if respelled := {rare: usual for rare, usual in sorted(respelled.items()) if rare not in kept}:
        cells = _replaced(cells, pl.Series(list(respelled)), pl.Series(list(respelled.values())))
    return Tidied(cells, bool(gaps - {""}), respelled, apart)


def _are_tidy_timestamps(cells: pl.Series, probe: pl.Series) -> bool:
    """They have no letter case, and one length rules out markers and padding."""
    if len(cells) <= _PROBE_CELLS or probe.is_empty() or not probe.str.contains(r"^\d[\d/.:+TZ -]{6,}[\dZ]$").all():
        return False
    lengths = cells.str.len_bytes()
    return lengths.min() == lengths.max()


def _replaced(cells: pl.Series, old: pl.Series, new: pl.Series) -> pl.Series:
    changed = old.ne_missing(new)
    return cells.replace(old.filter(changed), new.filter(changed)) if changed.any() else cells


def _gaps_among(values: pl.Series, levels: list[str] | None) -> set[str]:
    short = values.filter(values.str.len_bytes() <= max(map(len, GAPS))) if len(values) > _PROBE_CELLS else values
    found = set(short.filter(short.is_in(_GAPS)).unique())
    if levels is not None:
        return found - (set(levels) - {""})
    return found - {"NA"} if "NA" in found and _has_two_letter_codes(short) else found


def _has_two_letter_codes(cells: pl.Series) -> bool:
    """Among DE and FR, NA is Namibia; beside EU it is North America."""
    short = cells.filter(cells.str.len_bytes() == 2).unique()
    return any(code.isalpha() and code.isupper() and code not in ("NA", "NO", "OK") for code in short)


def _keys(spellings: pl.Series) -> pl.Series:
    """What is left without letter case, letter width, spacing and a closing full stop."""
    folded = pl.first().str.normalize("NFKC").str.to_lowercase()
    return spellings.to_frame().select(folded.str.replace_all(r"\s\s+|[^\S ]", " ").str.strip_suffix(".")).to_series()


def _by_key(spellings: pl.Series) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for key, spelling in zip(_keys(spellings), spellings, strict=True):
        groups[key].append(spelling)
    return groups


def _slips(cells: pl.Series, spellings: pl.Series) -> tuple[dict[str, str], list[str]]:
    """Each rare spelling with the one that dominates it, and a pair of which neither does."""
    if len(spellings) > max(_FEW_LEVELS, len(cells) // 2):  # names or prose
        return {}, []
    keys = _keys(spellings)
    if keys.n_unique() in (len(keys), 1):  # with one key, case is all that tells the values apart: AA, Aa, aa
        return {}, []
    alike = spellings.filter(keys.is_duplicated()).sort()
    counts = dict(cells.filter(cells.is_in(alike.implode())).alias("").value_counts().iter_rows())
    respelled, apart = dict[str, str](), list[str]()
    for group in _by_key(alike).values():
        usual, *others = sorted(group, key=counts.__getitem__, reverse=True)
        respelled |= {rare: usual for rare in others if _DOMINANCE * counts[rare] <= counts[usual]}
        apart = apart or ([usual, others[0]] if others[0] not in respelled else [])
    return respelled, apart


def _as_known(spellings: Iterable[str], levels: list[str]) -> dict[str, str]:
    """Each spelling that a model has not seen and that can be only one of its levels, with that level."""
    if not (unseen := set(spellings) - set(levels)):
        return {}
    known = _by_key(pl.Series(levels, dtype=pl.String))
    groups = _by_key(pl.Series(list(unseen)))
    return {new: known[key][0] for key, group in groups.items() if len(known.get(key, ())) == 1 for new in group}
