"""A tree as text, rules, explanations and a drawing."""

import base64
import io
import itertools
import re

import numpy as np
import pandas as pd
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from sklearn.exceptions import NotFittedError

import granum as gr
from tests.learners.test_tree import full_tree, untidy

WEATHER = {
    "outlook": "sunny sunny overcast rain rain rain overcast sunny sunny rain sunny overcast overcast rain".split(),  # noqa: SIM905
    "humidity": [85, 90, 86, 96, 80, 70, 65, 95, 70, 80, 70, 90, 75, 91],
    "wind": [{"w": "weak", "s": "strong"}[letter] for letter in "wswwwsswwwssws"],
}
PLAY = [{"n": "no", "y": "yes"}[letter] for letter in "nnyyynynyyyyyn"]


def test_quinlans_weather_tree_prints_in_its_own_names():
    assert str(gr.DecisionTreeClassifier().fit(WEATHER, PLAY)).splitlines() == [
        "all rows: yes (64% of 14)",
        "├─ outlook is overcast: yes (100% of 4)",
        "├─ outlook is rain: yes (60% of 5)",
        "│  ├─ wind is strong: no (100% of 2)",
        "│  └─ wind is weak: yes (100% of 3)",
        "└─ outlook is sunny: no (60% of 5)",
        "   ├─ humidity <= 77.5: yes (100% of 2)",
        "   └─ humidity > 77.5: no (100% of 3)",
    ]


def meets(value, condition):
    """Read a condition as a person would."""
    if pd.isna(value):
        return condition.endswith(("(or missing)", "is missing"))
    name, _, choice = condition.removesuffix(" (or missing)").partition(" is ")
    if not choice:
        return eval(name, dict.fromkeys(("size", "visits", "noise"), value))
    levels = choice.removeprefix("not ").removeprefix("in ").strip("{}").split(", ")
    return (value in levels) != choice.startswith("not ")


@pytest.mark.parametrize("criterion", ["gini", "gain_ratio"])
def test_each_row_meets_one_rule_which_gives_its_prediction(criterion):
    table, y = untidy(0, 150, 3)
    model, rows = full_tree(criterion, max_depth=5).fit(table, y), pd.DataFrame(untidy(1, 60, 3)[0])
    rules, explained = model.rules(), model.explain(rows)
    for k, (row, leaf, label) in enumerate(
        zip(rows.to_dict("records"), model.apply(rows), model.predict(rows), strict=True)
    ):
        assert [(rule.leaf, rule.prediction) for rule in explained[k].rules] == [(leaf, label)]
        met = [
            (rule.leaf, rule.prediction)
            for rule in rules
            if all(meets(next(row[name] for name in row if name in text), text) for text in rule.conditions)
        ]
        assert met == [(leaf, label)]


def test_a_shared_row_is_explained_by_each_leaf_with_its_share():
    model = gr.DecisionTreeClassifier(missing="fractions").fit(WEATHER, PLAY)
    row = {"outlook": [None], "humidity": [90], "wind": ["weak"]}
    (found,) = model.explain(row)
    np.testing.assert_allclose(found.shares, [5 / 14, 5 / 14, 4 / 14])
    assert "29%: if outlook is missing (taken as outlook is overcast) then yes (100% of 4)" in str(found)
    np.testing.assert_allclose(model.predict_proba(row), [[5 / 14, 9 / 14]])
    np.testing.assert_allclose(model.decision_path(row)[0, 0], 1)


def test_close_thresholds_print_apart():
    rules = gr.DecisionTreeRegressor().fit({"x": [1 + k * 2e-9 for k in range(4)]}, [0, 1, 2, 3]).rules()
    assert re.fullmatch(r"if 1\.000000001 <=? x <=? 1\.000000003 then 1 \(mean of 1\)", str(rules[1]))


def test_dates_and_ordered_categories_print_as_such():
    days = pd.date_range("2026-01-05", periods=140)
    model = gr.DecisionTreeClassifier().fit({"day": days}, days.day_of_week >= 5)
    assert model.rules()[1].conditions == ("day (weekday) is Saturday or Sunday",)
    sizes = pd.Categorical(["S", "M", "L"] * 9, ["S", "M", "L"], ordered=True)
    model = gr.DecisionTreeClassifier().fit(pd.DataFrame({"size": sizes}), sizes == "L")
    assert [rule.conditions for rule in model.rules()] == [("size is in {S, M}",), ("size is L",)]


def test_users_text_stays_text():
    name, label = "$\\frac{ \x1b[2J", "<script>$a_$\n"
    model = gr.DecisionTreeClassifier().fit({name: ["<b>", "x"] * 5}, [label, "b"] * 5)
    assert all(line.isprintable() for line in (*str(model).split("\n"), *str(model.rules()).split("\n")))
    assert len(str(model).splitlines()) == 3
    page = model._repr_mimebundle_()["text/html"]
    drawing = base64.b64decode(page.split("base64,")[1].split('"')[0]).decode()
    assert "<svg" in drawing
    assert "<script" not in page


def test_a_large_tree_draws_without_overlap_and_counts_what_it_leaves_out():
    X, y = untidy(0, 500, 3)
    model, figure = full_tree("gini").fit(X, y), Figure((16, 12))
    ax = model.plot(max_depth=3, ax=figure.add_subplot())
    FigureCanvasAgg(figure).print_png(io.BytesIO())
    texts = [text.get_text() for text in ax.texts]
    hidden = [int(text.split()[1]) for text in texts if text.endswith("not drawn")]
    depths = model.decision_path(X).sum(axis=1) - 1
    assert sum(hidden) == len(set(model.apply(X)[depths > 3])) > 0
    frames = [patch.get_bbox() for patch in ax.patches if patch.get_linewidth()]
    assert len(frames) == len(model.to_text(3).splitlines())
    assert not any(a.overlaps(b) for a, b in itertools.combinations(frames, 2))


def test_an_unfitted_tree_prints_its_parameters_and_has_no_rules():
    assert str(gr.DecisionTreeClassifier(max_depth=2)) == "DecisionTreeClassifier(max_depth=2)"
    with pytest.raises(NotFittedError):
        gr.DecisionTreeClassifier().rules()
