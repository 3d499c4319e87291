"""The record of the model file format: `python -m tests.store.released` adds what is missing and changes nothing."""

import json
from pathlib import Path

import numpy as np
from sklearn.base import BaseEstimator, is_classifier

import granum as gr
from granum.store.model_file import FORMAT_VERSION

FOLDER = Path(__file__).parent / f"format-{FORMAT_VERSION}"

# Stored beside each model, so that these may change without touching the record.
ROWS = [
    {
        "size": None if row % 7 == 0 else row * 0.37 % 5,
        "shop": ("north", "south", "east", None)[row % 4],
        "day": f"2026-{row % 12 + 1:02}-{row % 28 + 1:02}",
        "review": f"{('good', 'poor', 'fair')[row % 3]} value for order {row} this {('week', 'month')[row % 2]}",
        "secret": row,
    }
    for row in range(48)
]
LABELS = [("keep", "drop", "ask")[row % 3 if row % 4 else 0] for row in range(48)]
NUMBERS = [row % 3 + row % 4 * 0.5 for row in range(48)]
SMALL = {"n_estimators": 3, "roles": {"secret": "ignored"}}


def public_estimators():
    values = (getattr(gr, name) for name in gr.__all__)
    return [kind for kind in values if isinstance(kind, type) and issubclass(kind, BaseEstimator)]


def small_model(kind):
    model = kind()
    model.set_params(**{name: value for name, value in SMALL.items() if name in model.get_params()})
    return model.fit(ROWS, LABELS if is_classifier(model) or kind is gr.AutoModel else NUMBERS)


def outputs(model, rows):
    methods = [name for name in ("predict", "predict_proba", "transform") if hasattr(model, name)]
    return {name: np.asarray(getattr(model, name)(rows)).tolist() for name in methods}


def write_missing(folder):
    folder.mkdir(exist_ok=True)
    for kind in public_estimators():
        if not (path := folder / f"{kind.__name__}.granum").exists():
            gr.save(model := small_model(kind), path)
            expected = {"rows": ROWS[:12], "outputs": outputs(model, ROWS[:12])}
            path.with_suffix(".json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    write_missing(FOLDER)
