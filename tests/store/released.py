"""The record of the model file format: `python -m tests.store.released` adds what is missing and changes nothing."""

import json
from pathlib import Path

from sklearn.base import clone, is_classifier

import granum as gr
from granum.store.model_file import FORMAT_VERSION
from tests.contract import subjects
from tests.store import agents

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


def small_model(estimator):
    model = clone(estimator)
    if "learner" in model.get_params():
        model.set_params(learner=None)  # the record is of a blend
    if "roles" in model.get_params():
        model.set_params(roles={"secret": "ignored"})
    return model.fit(ROWS, LABELS if is_classifier(model) else NUMBERS)


def outputs(model, rows):
    return {method: result.tolist() for method, result in subjects.outputs(model, rows).items()}


def write_missing(folder):
    folder.mkdir(exist_ok=True)
    for estimator in subjects.PUBLIC:
        if not (path := folder / f"{subjects.name_of(estimator)}.granum").exists():
            gr.save(model := small_model(estimator), path)
            expected = {"rows": ROWS[:12], "outputs": outputs(model, ROWS[:12])}
            path.with_suffix(".json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    write_missing(FOLDER)
    agents.write_missing(FOLDER / "agents")
