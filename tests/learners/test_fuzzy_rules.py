import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import load_iris, load_wine

import granum as gr

PEOPLE = {"height": [150, 160, 170, 180, 190, None], "sport": ["chess", "judo", "ball", "ball", "judo", "chess"]}
SIZES = ["short", "short", "short", "tall", "tall", "short"]


def slow_memberships(model, table):
    def degree(condition, value):
        if pd.isna(value):
            return 1
        if isinstance(condition, list):
            return value in condition
        a, b, c, d = condition
        rising = 1 if a is None or value >= b else 0 if value <= a else (value - a) / (b - a)
        return min(rising, 1 if d is None or value <= c else 0 if value >= d else (d - value) / (d - c))

    def membership(label, row):
        own = [rule for rule in model.rules_ if rule.label == label]
        return max([0, *(r.certainty * min([1, *(degree(c, row[n]) for n, c in r.conditions.items())]) for r in own)])

    return np.array([[membership(label, row) for label in model.classes_] for row in table.to_dict("records")])


def noisy(n_rows, noise=0.1, seed=0):
    random = np.random.default_rng(seed)
    table = pd.DataFrame(random.random((n_rows, 6)), columns=list("abcdef"))
    table["shop"] = random.choice(list("pqrst"), n_rows)
    truth = ((table.a > 0.5) & (table.b < 0.6)) | table.shop.isin(["q", "t"])
    return table, truth.to_numpy() ^ (random.random(n_rows) < noise)


def test_the_worked_example():
    model = gr.FuzzyRuleClassifier().fit({"x": [1, 2, 6, 8]}, list("AABB"))
    assert [rule.conditions for rule in model.rules_] == [{"x": (None, None, 2, 6)}, {"x": (2, 6, None, None)}]
    expected = [[0.75, 0.25], [0.5, 0.5], [0, 1], [0, 1], [1, 1]]
    assert model.memberships({"x": [3, 4, 100, np.inf, None]}).tolist() == expected


def test_memberships_equal_a_slow_reading_of_the_rules_which_can_be_written_back(tmp_path):
    table, y = noisy(400)
    table = table.mask(np.random.default_rng(1).random(table.shape) < 0.05)
    model, new = gr.FuzzyRuleClassifier(penalty=0.2).fit(table, y), pd.concat([table[:60], noisy(60, seed=2)[0]])
    np.testing.assert_allclose(model.memberships(new), slow_memberships(model, new), atol=1e-12)
    gr.save(gr.FuzzyRuleClassifier(rules=list(model.rules_), max_rules=0).fit(table, y), tmp_path / "model.granum")
    np.testing.assert_array_equal(gr.load(tmp_path / "model.granum").memberships(new), model.memberships(new))


def test_without_a_penalty_each_training_row_is_wholly_in_its_class_alone():
    table, y = noisy(200, noise=0.2)
    model = gr.FuzzyRuleClassifier(penalty=0, max_rules=200, max_conditions=7).fit(table, y)
    np.testing.assert_array_equal(model.memberships(table) == 1, np.eye(2)[y.astype(int)])


@pytest.mark.parametrize("n_rows", [1000, 20_000])
def test_noise_adds_few_rules_and_no_false_columns(n_rows):
    model = gr.FuzzyRuleClassifier().fit(*noisy(n_rows, noise=0.15))
    assert len(model.rules_) <= 8
    assert model.score(*noisy(2000, noise=0, seed=1)) > 0.96


@pytest.mark.parametrize("load", [load_iris, load_wine])
def test_it_is_accurate_on_real_tables(load):
    assert gr.cross_validate(gr.FuzzyRuleClassifier(), *load(return_X_y=True), cv=5)["accuracy"] > 0.9


def test_rules_are_written_and_printed_in_the_users_terms():
    rules = [
        ("tall", {"height": (170, 180, None, None), "sport": ["ball", "judo"]}),
        ("short", {"height": (150, 165)}, 0.8),
    ]
    model = gr.FuzzyRuleClassifier(rules=rules, max_rules=0, uncovered=None).fit(PEOPLE, SIZES)
    new = {"height": [175, 175, 165, 165.01], "sport": ["judo", "chess", "judo", None]}
    assert model.memberships(new).tolist() == [[0, 0.5], [0, 0], [0.8, 0], [0, 0]]
    assert model.predict(new).tolist() == ["tall", None, "short", None]
    assert model.set_params(uncovered="nearest").predict(new)[3] == "short"
    assert str(model).splitlines() == [
        "if height is 150 to 165 then short (80%)",
        "if height >= 180 (fading to 170) and sport is not chess then tall (100%)",
    ]


def test_dates_and_ordered_levels_are_written_and_printed_as_they_are():
    grade = pd.Categorical(["low", "mid", "top"] * 2, ["low", "mid", "top"], ordered=True)
    table = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=6), "grade": grade})
    rules = [("tall", {"day": ("2024-01-02", "2024-01-04", None, None), "grade": ("mid", None)})]
    model = gr.FuzzyRuleClassifier(rules=rules, max_rules=0).fit(table, SIZES)
    assert model.memberships(table)[:, 1].tolist() == [0, 0, 0.5, 0, 1, 1]
    assert "2024-01-04 (fading to 2024-01-02) and grade >= mid" in str(model)


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (("huge", {}), "label 'huge'"),
        (("tall", {"hight": (1, 2)}), "hight"),
        (("tall", {"height": (4, 3, 2, 1)}), "four rising values"),
        (("tall", {"height": ("a", "b")}), "four rising values"),
        (("tall", {"sport": "golf"}), "level 'golf'"),
        (("tall", {}, 2), "certainty"),
        ("tall", "Each of rules"),
    ],
)
def test_a_bad_rule_is_refused(rule, message):
    with pytest.raises(gr.GranumError, match=message):
        gr.FuzzyRuleClassifier(rules=[rule]).fit(PEOPLE, SIZES)


@pytest.mark.parametrize("wrap", [np.asarray, sparse.csr_array])
def test_labels_have_independent_memberships(wrap):
    X = np.tile([[0.0, 0], [1, 0], [0, 1], [1, 1]], (5, 1))
    model = gr.FuzzyRuleClassifier().fit(wrap(X), [[], ["a"], ["b"], ["a", "b"]] * 5)
    assert model.predict(wrap(X[:4])).tolist() == [[], ["a"], ["b"], ["a", "b"]]
    assert model.predict_proba(wrap([[1, 0.25]])).tolist() == [[1, 0.25]]


def test_each_of_several_targets_gets_a_class_and_blanks_are_passed_over(tmp_path):
    table, _ = noisy(300)
    y = pd.DataFrame({"side": np.where(table.a > 0.5, "right", "left"), "third": (table.b * 3).astype(int)})
    blanked = y.assign(side=y.side.mask(np.arange(300) % 2 == 0))
    gr.save(gr.FuzzyRuleClassifier().fit(table, blanked), tmp_path / "model.granum")
    model = gr.load(tmp_path / "model.granum")
    assert model.classes_.tolist() == ["side = left", "side = right", "third = 0", "third = 1", "third = 2"]
    assert model.score(table, y) == (model.predict(table) == y).all(axis=1).mean() > 0.95
    assert gr.cross_validate(model, table, blanked, cv=2)["side: accuracy"] > 0.9


@pytest.mark.parametrize("with_old_rows", [False, True])
def test_a_class_is_added_and_the_old_memberships_do_not_move(with_old_rows):
    X, y = load_iris(return_X_y=True)
    model = gr.FuzzyRuleClassifier().fit(X[50:], y[50:])
    before = model.memberships(X)
    model.add_class(*((X[::2], y[::2]) if with_old_rows else (X[:50:2], 0)))
    np.testing.assert_array_equal(model.memberships(X)[:, 1:], before)
    assert (model.predict(X[:50:2]) == 0).all()
    assert model.score(X, y) > 0.88
