import numpy as np
import pandas as pd
import pytest

import granum as gr

RANDOM = np.random.default_rng(0)
N = 900
CLEAN = pd.DataFrame(
    {
        "size": RANDOM.normal(size=N),
        "noise": RANDOM.normal(size=N),
        "town": RANDOM.choice([f"town {number}" for number in range(30)], N),
        "day": np.datetime64("2024-01-01") + np.arange(N),
    }
)
CLEAN["y"] = CLEAN["size"] + RANDOM.normal(0, 0.7, N)
OWNER = np.arange(N) % 150
FLAWED = {
    "leak": (CLEAN.assign(refund=CLEAN["y"] * 3), ("refund",)),
    "duplicates": (pd.concat([CLEAN[:600], CLEAN[:300]]), ()),
    "entity": (
        CLEAN.assign(customer_id=[f"c{owner}" for owner in OWNER], y=CLEAN["y"] + RANDOM.normal(0, 2, 150)[OWNER]),
        ("customer_id",),
    ),
    "time": (CLEAN.assign(y=CLEAN["y"] + np.cumsum(RANDOM.normal(0.01, 0.2, N))), ("day",)),
}


def fit(table, classes=False, **options):
    table = table.assign(y=table["y"] > table["y"].median()) if classes else table
    return gr.fit(table, "y", learner="RandomForest", learner_settings={"n_estimators": 20}, **options)


@pytest.mark.parametrize("classes", [False, True])
@pytest.mark.parametrize("kind", FLAWED)
def test_a_flaw_is_named_with_its_column(kind, classes):
    table, columns = FLAWED[kind]
    model = fit(table, classes)
    assert (kind, columns) in [(finding.kind, finding.columns) for finding in model.findings_]
    assert model.findings_[0].message in model.scores_.notes


@pytest.mark.parametrize("classes", [False, True])
def test_a_sound_table_has_none_and_its_columns_are_ranked(classes):
    model = fit(CLEAN, classes)
    first, *others = model.diagnoses_[0].effects
    assert not model.findings_
    assert first.column == 0
    assert first.importance > 5 * others[0].importance
    assert np.corrcoef(first.values, first.outputs)[0, 1] > 0.9


def test_following_the_advice_ends_it():
    assert not fit(FLAWED["entity"][0], group="customer_id").findings_
    assert not fit(FLAWED["time"][0], time="day").findings_


def test_a_class_too_small_to_score():
    (finding,) = fit(CLEAN.assign(y=np.where(np.arange(N) < 3, "rare", np.where(CLEAN["y"] > 0, "a", "b")))).findings_
    assert "'rare' of 'y' has fewer than 10 rows" in finding.message
