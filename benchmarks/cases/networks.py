"""Networks for a fixed number of epochs of Adam, in batches of 200."""

import warnings
from importlib import import_module
from itertools import pairwise
from typing import Any

import numpy as np
import scipy.sparse

from benchmarks import tables
from benchmarks.case import OURS, Case, Entry
from benchmarks.entries import estimator_entry
from benchmarks.tables import Table

BATCH = 200


def _mlp_entry(module: str, table: Table, hidden: tuple[int, ...], epochs: int, **options: Any) -> Entry:
    kind = getattr(import_module(module), "MLPClassifier" if table.classes else "MLPRegressor")
    warnings.filterwarnings("ignore", ".*(stopped at max_iter|Maximum iterations)")
    options |= {"batch_size": BATCH, "max_iter": epochs, "n_iter_no_change": epochs, "early_stopping": False}
    return estimator_entry(lambda: kind(hidden, random_state=0, **options), table)


def _torch_entry(table: Table, hidden: tuple[int, ...], epochs: int) -> Entry:
    """With the whole table as one tensor and the fused optimiser, which is several times faster than a DataLoader."""
    import torch

    X, X_test = (torch.as_tensor(part, dtype=torch.float32) for part in (table.X, table.X_test))
    n_classes, functions = int(table.y.max()) + 1 if table.classes else 0, torch.nn.functional
    y = torch.tensor(table.y) if n_classes > 2 else torch.tensor(table.y[:, None], dtype=torch.float32)
    sizes = [X.shape[1], *hidden, n_classes if n_classes > 2 else 1]
    loss = {0: functions.mse_loss, 2: functions.binary_cross_entropy_with_logits}.get(
        n_classes, functions.cross_entropy
    )

    def fit() -> Any:
        torch.manual_seed(0)
        layers = [torch.nn.Linear(*pair) for pair in pairwise(sizes)]
        for layer in layers:
            torch.nn.init.xavier_uniform_(layer.weight)
        network = torch.nn.Sequential(*[part for layer in layers for part in (layer, torch.nn.ReLU())][:-1])
        optimiser = torch.optim.Adam(network.parameters(), fused=True)
        for _ in range(epochs):
            for batch in torch.randperm(len(X)).split(BATCH):
                optimiser.zero_grad()
                loss(network(X.index_select(0, batch)), y[batch]).backward()
                optimiser.step()
        return network

    def predict(network: Any) -> np.ndarray:
        with torch.inference_mode():
            outputs = network(X_test)
        return (outputs.argmax(1) if n_classes > 2 else outputs[:, 0] > 0 if n_classes else outputs[:, 0]).numpy()

    return Entry(fit, predict, table.score)


def _standardised(table: Table) -> Table:
    """With categories as indicators and gaps filled. It is done before the timing, for the peers alone."""
    import pandas as pd

    both = pd.concat([pd.DataFrame(table.X), pd.DataFrame(table.X_test)])
    numbers = both.select_dtypes("number")
    numbers = ((numbers - numbers.mean()) / numbers.std()).fillna(0)
    others = both.drop(columns=numbers.columns)
    X = np.hstack([numbers, pd.get_dummies(others)] if others.shape[1] else [numbers]).astype(np.float32, order="C")
    return Table(X[: len(table.y)], table.y, X[len(table.y) :], table.y_test, table.classes)


def _case(table: Table, hidden: tuple[int, ...] = (100,), epochs: int = 5, raw: bool = False) -> Case:
    ready = _standardised(table) if raw else table
    entries = {
        OURS: lambda: _mlp_entry("granum", table, hidden, epochs, standardize=raw),
        "PyTorch": lambda: _torch_entry(ready, hidden, epochs),
        "scikit-learn": lambda: _mlp_entry("sklearn.neural_network", ready, hidden, epochs),
    }
    if scipy.sparse.issparse(table.X):
        del entries["PyTorch"]
    return Case(entries, table.measure)


def _defaults(table: Table) -> Case:
    import granum as gr

    return Case({OURS: lambda: estimator_entry(gr.MLPClassifier, table)}, table.measure)


CASES = {
    "networks/images": lambda: _case(tables.images()),
    "networks/tall": lambda: _case(tables.tall()),
    "networks/tall-regression": lambda: _case(tables.tall(classes=False)),
    "networks/uneven-deep": lambda: _case(tables.uneven(), (256, 128, 64), raw=True),
    "networks/letter": lambda: _case(tables.letter(), (50, 50), 30, raw=True),
    "networks/adult": lambda: _case(tables.adult(), raw=True),
    "networks/words": lambda: _case(tables.words(), epochs=10),
    "networks/500-rows": lambda: _case(tables.small(), epochs=200),
    "networks/images-defaults": lambda: _defaults(tables.images()),
}
