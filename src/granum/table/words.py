"""Text as word weights: 1 + log(count), times the word's rarity, with each row scaled to unit length."""

import re
from collections.abc import Mapping, Sequence
from itertools import chain, repeat
from typing import Any

import numpy as np
from scipy import sparse

from granum.runtime.kernel import Array
from granum.table.values import factorize

# Thai, kana and Han are written without spaces, so each of their characters is a word.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_MARKS = "\u0300-\u036f\u0900-\u0963\u0966-\u0dff"  # accents and Indic vowel signs, which \w leaves out
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W{_UNSPACED}]+(?:[{_MARKS}]+[^\W{_UNSPACED}]*)*")
_TOKEN = re.compile(rf"[{_UNSPACED}]|[^\s{_UNSPACED}]+")
_ASCII_WORDS = {code: chr(code).lower() if chr(code).isalnum() or code == ord("_") else " " for code in range(128)}


def _words(text: str) -> list[str]:
    return text.translate(_ASCII_WORDS).split() if text.isascii() else _WORD.findall(text.lower())


def mean_tokens(strings: Sequence[str]) -> float:
    """How many pieces spaces cut a string into, on average."""
    joined = " ".join(strings)
    return len(joined.split() if joined.isascii() else _TOKEN.findall(joined)) / len(strings)


def _tokenize(texts: Sequence[str]) -> tuple[list[str], Array]:
    """Every word in order, and the text that each is from."""
    documents = list(map(_words, texts))
    owners = np.repeat(np.arange(len(texts)), np.fromiter(map(len, documents), np.intp, len(texts)))
    return list(chain.from_iterable(documents)), owners


def _count(owners: Array, words: Array, shape: tuple[int, int]) -> Any:
    pairs, counts = np.unique(owners * shape[1] + words, return_counts=True)
    index_type = np.int32 if max(len(pairs), *shape) < 2**31 else np.int64
    starts = np.searchsorted(pairs, np.arange(shape[0] + 1) * shape[1]).astype(index_type)
    return sparse.csr_array((counts.astype(np.float64), (pairs % max(shape[1], 1)).astype(index_type), starts), shape)


def _rounded(sums: Array) -> Array:
    """Rounded to the digits of a float32, but with the range of a float64."""
    fractions, exponents = np.frexp(sums)
    return np.ldexp(fractions.astype(np.float32).astype(np.float64), exponents)


def choose_words(texts: Sequence[str], weights: Array, most: int) -> tuple[tuple[str, ...], tuple[float, ...]]:
    """The `most` words that are in the most rows, in alphabetical order, and the rarity of each."""
    tokens, owners = _tokenize(texts)
    codes, words = factorize(tokens)
    counts = _count(owners, codes, (len(texts), len(words)))
    rows_with = np.bincount(counts.indices, np.repeat(weights, np.diff(counts.indptr)), len(words))
    alphabetical = np.array(sorted(range(len(words)), key=words.__getitem__), np.intp)
    rows_with, total = _rounded(rows_with), _rounded(weights.sum())  # the order of the sums depends on the container
    chosen = alphabetical[np.sort(np.argsort(-rows_with[alphabetical], kind="stable")[:most])]
    rarity = 1 + np.log((1 + total) / (1 + rows_with[chosen]))
    return tuple(map(words.__getitem__, chosen.tolist())), tuple(rarity.tolist())


def weigh_words(texts: Sequence[str], places: Mapping[str, int], rarity: Array) -> Any:
    """A CSR row for each text. Words that have no place are left out."""
    tokens, owners = _tokenize(texts)
    codes = np.fromiter(map(places.get, tokens, repeat(-1)), np.intp, len(tokens))
    known = codes >= 0
    matrix = _count(owners[known], codes[known], (len(texts), len(rarity)))
    weights = (1 + np.log(matrix.data)) * rarity[matrix.indices]
    rows = np.repeat(np.arange(len(texts)), np.diff(matrix.indptr))
    matrix.data = (weights / np.sqrt(np.bincount(rows, weights**2))[rows]).astype(np.float32)
    return matrix
