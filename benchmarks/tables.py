"""The tables that cases run on. docs/performance.md says where the real ones come from."""

import gzip
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.datasets import make_classification
from sklearn.metrics import r2_score

folder = Path("data")  # set by --data
_FASHION = Path("/usr/share/datasets/fashion-mnist")  # Debian's dataset-fashion-mnist


@dataclass
class Table:
    X: Any
    y: np.ndarray
    X_test: Any
    y_test: np.ndarray
    classes: bool = True

    @property
    def measure(self) -> str:
        return "accuracy" if self.classes else "R²"

    def score(self, predicted: np.ndarray) -> float:
        return float(np.mean(predicted == self.y_test) if self.classes else r2_score(self.y_test, predicted))

    def as_numbers(self) -> "Table":
        """For peers that take only numbers: categories and times as ordinal codes, in one float32 array."""
        if not isinstance(self.X, pd.DataFrame):
            return self
        both = pd.concat([self.X, self.X_test])
        coded = both.apply(lambda c: c if pd.api.types.is_numeric_dtype(c) else pd.factorize(c, sort=True)[0])
        array = np.ascontiguousarray(coded.to_numpy(np.float32))
        return replace(self, X=array[: len(self.y)], X_test=array[len(self.y) :])

    def with_declared_categories(self) -> "Table":
        """For peers that take categories if they are declared, and no times."""
        if not isinstance(self.X, pd.DataFrame):
            return self
        both = pd.concat([self.X, self.X_test], ignore_index=True)
        for name, column in both.items():
            if pd.api.types.is_datetime64_any_dtype(column):
                both[name] = (column - column.min()).dt.total_seconds()
            elif not pd.api.types.is_numeric_dtype(column):
                both[name] = column.astype("category")
        return replace(self, X=both.iloc[: len(self.y)], X_test=both.iloc[len(self.y) :])


def standardised(table: Table) -> Table:
    table = table.as_numbers()
    mean, spread = np.nanmean(table.X, axis=0), np.nanstd(table.X, axis=0)
    X, X_test = (np.nan_to_num((part - mean) / np.where(spread > 0, spread, 1)) for part in (table.X, table.X_test))
    if table.classes:
        return replace(table, X=X, X_test=X_test)
    return replace(table, X=X, X_test=X_test, y=table.y / table.y.std(), y_test=table.y_test / table.y.std())


def _cut(X: Any, y: Any, n_train: int, classes: bool = True) -> Table:
    y = np.asarray(y)
    return Table(X[:n_train], y[:n_train], X[n_train:], y[n_train:], classes)


def tall(n_rows: int = 200_000, n_test: int = 50_000, classes: bool = True) -> Table:
    """30 float32 columns; two classes, or a number made of a product, a wave, a sum and the class."""
    X, y = make_classification(
        n_rows + n_test, 30, n_informative=18, n_clusters_per_class=6, flip_y=0.02, random_state=0
    )
    X = X.astype(np.float32)
    if not classes:
        y = (X[:, 0] * X[:, 1] + 3 * np.sin(X[:, 2]) + X[:, 3:10].sum(axis=1) + 3 * y).astype(np.float64)
    return _cut(X, y, n_rows, classes)


def small(classes: bool = True) -> Table:
    """500 rows, where fixed costs rule."""
    return tall(500, 2000, classes)


def uneven(classes: bool = True) -> Table:
    """A shape that nothing is tuned on: 70,000 x 75 float64, skewed columns, 5% gaps, and seven classes."""
    X, y = make_classification(90_000, 75, n_informative=25, n_classes=7, n_clusters_per_class=3, random_state=1)
    target = y if classes else np.abs(X[:, :20]).sum(axis=1) + y
    X[:, ::3] = np.exp(X[:, ::3] / 2)
    X[:, 1::5] = np.round(X[:, 1::5])
    X[np.random.default_rng(1).random(X.shape) < 0.05] = np.nan
    return _cut(X, target, 70_000, classes)


def images() -> Table:
    """Fashion-MNIST: 60,000 x 784 float32 between 0 and 1, ten classes."""

    def read(name: str, header: int) -> np.ndarray:
        return np.frombuffer(gzip.decompress((_FASHION / f"{name}-ubyte.gz").read_bytes()), np.uint8, offset=header)

    X, X_test = (read(f"{part}-images-idx3", 16).reshape(-1, 784) / np.float32(255) for part in ("train", "t10k"))
    y, y_test = (read(f"{part}-labels-idx1", 8).astype(np.int64) for part in ("train", "t10k"))
    return Table(X, y, X_test, y_test)


def real(path: str) -> pd.DataFrame:
    return pd.read_parquet(folder / f"{path}.parquet")


def flights(classes: bool = True) -> Table:
    """Whether, or by how much, a flight arrives late; without the columns known only on arrival."""
    frame = real("large/flights").dropna(subset="arr_delay").sample(frac=1, random_state=0).reset_index(drop=True)
    delay = frame.pop("arr_delay").to_numpy(np.float64)
    y = (delay > 15).astype(np.int64) if classes else delay
    return _cut(frame.drop(columns=["arr_time", "air_time"]), y, 260_000, classes)


def adult() -> Table:
    """The published split."""
    frame = real("classification/adult")
    return _cut(frame, pd.factorize(frame.pop("income"), sort=True)[0], 32_561)


def letter(classes: bool = True) -> Table:
    """26 classes; or the first measurement from the others."""
    frame = real("classification/letter")
    y = pd.factorize(frame.pop("class"), sort=True)[0]
    if not classes:
        y = frame.pop(frame.columns[0]).to_numpy(np.float64)
    return _cut(np.ascontiguousarray(frame.to_numpy(np.float32)), y, 16_000, classes)


def words() -> Table:
    """Reuters stories about grain, as a sparse matrix of word weights."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    frame = real("text/reuters-grain-corn")
    text = frame[frame.columns.difference(["grain", "corn"])[0]]
    return _cut(TfidfVectorizer(dtype=np.float32).fit_transform(text), frame["grain"].astype(np.int64), 1554)
