import datetime as dt

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats
from scipy.special import softmax
from sklearn.datasets import load_digits, load_iris
from sklearn.naive_bayes import BernoulliNB, CategoricalNB, GaussianNB, MultinomialNB

import granum as gr
from granum.engines.moments import reading
from tests.contract.subjects import mixed

TABLE_2_1 = np.array([[0, 0, 1], [0, 1, 0], [1, 0, 1], [1, 1, 0], [0, 1, 1]]), np.array([0, 1, 1, 0, 1])
QUERIES = {
    "111": (4 / 5, 16 / 25),
    "001": (4 / 5, 16 / 25),
    "010": (4 / 5, 16 / 25),
    "000": (2 / 3, 8 / 17),
    "101": (2 / 3, 8 / 17),
    "110": (2 / 3, 8 / 17),
    "011": (8 / 9, 32 / 41),
    "100": (1 / 2, 4 / 13),
}


def close(actual, expected, tolerance=1e-9):
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


def counts(n_rows=300, n_columns=21):
    generator = np.random.default_rng(0)
    y = generator.integers(0, 3, n_rows)
    return generator.poisson(generator.gamma(0.6, size=(3, n_columns))[y]).astype(float), y


def untidy(n_rows=240):
    columns, y = mixed(gr.NaiveBayes(), n_rows)
    table = pd.DataFrame(columns)
    table["grade"] = pd.Categorical.from_codes((y + np.arange(n_rows) % 2) % 3, ["c", "b", "a"], ordered=True)
    return table, np.array(["low", "mid", "high"], object)[y]


@pytest.mark.parametrize("spelling", [np.asarray, lambda X: np.array(["no", "yes"])[X]])
def test_the_chapters_table_in_both_forms(spelling):
    (X, y), rows = TABLE_2_1, spelling(np.array([list(map(int, row)) for row in QUERIES]))
    for form, expected in zip(("chapter", "standard"), np.array(list(QUERIES.values())).T, strict=True):
        close(gr.NaiveBayes(alpha=0, form=form).fit(spelling(X), y).predict_proba(rows)[:, 1], expected)
    for form, expected in (("chapter", 9 / 13), ("standard", 216 / 341)):
        close(gr.NaiveBayes(form=form).fit(spelling(X), y).predict_proba(rows[:1])[0, 1], expected)


def test_the_chapters_form_multiplies_the_posteriors_of_single_numbers():
    X, y = (part[:120] for part in load_iris(return_X_y=True))
    product = np.prod([GaussianNB(var_smoothing=0).fit(x[:, None], y).predict_proba(x[:, None]) for x in X.T], axis=0)
    close(gr.NaiveBayes(form="chapter").fit(X, y).predict_proba(X), product / product.sum(axis=1, keepdims=True))


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(("n_rows", "n_columns", "n_classes"), [(47, 1, 2), (1003, 19, 11), (70_001, 16, 3)])
def test_gaussians_agree_with_scikit_learn(n_rows, n_columns, n_classes, order):
    generator = np.random.default_rng(0)
    y, weights = generator.integers(0, n_classes, n_rows), generator.uniform(1, 3, n_rows)
    X = np.asarray(generator.normal(size=(n_rows, n_columns)) * (1 + y[:, None]) + y[:, None], order=order)
    model, peer = gr.NaiveBayes().fit(X, y, weights), GaussianNB(var_smoothing=0).fit(X, y, weights)
    close(model.theta_, peer.theta_)
    close(model.var_, peer.var_)
    close(model.class_count_, peer.class_count_)
    close(model.predict_proba(X), peer.predict_proba(X))
    close(model.predict_log_proba(X[:9] * 50), peer.predict_log_proba(X[:9] * 50))


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("kind", "peer"),
    [("multinomial", MultinomialNB), ("bernoulli", BernoulliNB), ("categorical", CategoricalNB)],
)
def test_counts_agree_with_scikit_learn(kind, peer, container):
    X, y = counts()
    X = np.column_stack([np.unique(x, return_inverse=True)[1] for x in X.T]).astype(float)
    model = gr.NaiveBayes(kind, alpha=0.5, priors=[0.2, 0.3, 0.5]).fit(container(X), y)
    expected = peer(alpha=0.5, class_prior=[0.2, 0.3, 0.5]).fit(X, y)
    close(model.predict_proba(container(X)), expected.predict_proba(X))
    assert set(model.distributions_.values()) == {kind}
    if kind == "multinomial":
        close(model.feature_log_prob_, expected.feature_log_prob_)


def test_a_mixed_table_is_the_product_of_its_columns_with_gaps_left_out():
    table, y = untidy()
    table = table.drop(columns="joined")
    model, expected = gr.NaiveBayes().fit(table, y), []
    assert list(model.distributions_.values()) == [
        *["gaussian"] * 2,
        *["categorical"] * 3,
        "multinomial",
        "categorical",
    ]
    for label in model.classes_:
        own, logs = table[y == label], pd.DataFrame(index=table.index)
        for name in ("size", "visits"):
            logs[name] = stats.norm.logpdf(table[name], own[name].mean(), own[name].std(ddof=0))
        for name in ("member", "shop", "floor", "grade"):
            shares = {
                v: ((own[name] == v).sum() + 1) / (own[name].count() + table[name].nunique())
                for v in table[name].dropna()
            }
            logs[name] = np.log([shares.get(value, 1) for value in table[name]])
        words = table["comment"].str.get_dummies(" ")
        logs["comment"] = words @ np.log((words[y == label].sum() + 1) / (words[y == label].sum() + 1).sum())
        expected.append(logs[table.columns].fillna(0).to_numpy())
    expected, evidence = np.stack(expected, axis=2), model.contributions(table)
    close(model.predict_proba(table), softmax(expected.sum(axis=1) + np.log(model.class_prior_), axis=1))
    close(evidence.values, expected - expected.mean(axis=2, keepdims=True))
    assert evidence.columns == tuple(table.columns)


@pytest.mark.parametrize("form", ["standard", "chapter"])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_evidence_adds_up_to_the_log_odds(container, form):
    X, y = counts()
    wishes = {0: "gaussian", 1: "categorical", 2: "bernoulli", 3: "multinomial", 4: "multinomial"}
    model = gr.NaiveBayes(wishes, form=form).fit(container(X), y > 0)
    evidence = model.contributions(container(X))
    close(evidence.baseline + evidence.values.sum(axis=1), np.diff(model.predict_log_proba(container(X)))[:, 0])


@pytest.mark.parametrize("wishes", [None, "bernoulli", {0: "gaussian", 5: "categorical"}])
@pytest.mark.parametrize("repeats", [1, 2])
def test_unsorted_and_repeated_sparse_entries_are_read_right_and_left_as_they_are(wishes, repeats):
    X, y = counts()
    rows = sparse.csr_matrix(X[:, ::-1])
    parts = (
        np.repeat(rows.data / repeats, repeats),
        np.repeat(X.shape[1] - 1 - rows.indices, repeats),
        rows.indptr * repeats,
    )
    rows = sparse.csr_matrix(parts, X.shape, copy=True)
    expected = gr.NaiveBayes(wishes).fit(sparse.csr_array(X), y).predict_proba(X)
    close(gr.NaiveBayes(wishes).fit(rows, y).predict_proba(rows), expected)
    assert not rows.has_canonical_format
    np.testing.assert_array_equal(rows.indices, parts[1])


def test_sparse_columns_with_negative_values_are_gaussian_in_bounded_batches(monkeypatch):
    X, y = counts()
    X[:, :3] -= np.random.default_rng(0).random((len(X), 3))
    monkeypatch.setattr(reading, "_BATCH_CELLS", 200)
    model = gr.NaiveBayes().fit(sparse.csr_array(X), y)
    expected = gr.NaiveBayes(dict.fromkeys(range(3, X.shape[1]), "multinomial")).fit(X, y)
    assert model.distributions_ == expected.distributions_
    close(model.predict_proba(sparse.csr_array(X)), expected.predict_proba(X))


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_a_negative_count_is_refused_in_fitting_and_reported_in_predicting(container):
    X, y = counts()
    model, signed = gr.NaiveBayes("multinomial").fit(container(X), y), X.copy()
    signed[0, 4], X[0, 4] = -1, 0
    with pytest.warns(gr.GranumWarning, match="Negative.*'x4'"):
        close(model.predict_proba(container(signed)), model.predict_proba(container(X)))
    with pytest.raises(gr.GranumError, match="'x4' is multinomial"):
        model.partial_fit(container(signed), y)


@pytest.mark.parametrize(("levels", "wish"), [(["a", "b", "c"], None), ([0, 1, 2], None), ([0, 1, 2], "categorical")])
def test_an_unseen_category_is_left_out_and_reported(levels, wish):
    model = gr.NaiveBayes(wish).fit({"kind": [levels[0]] * 3 + [levels[1]]}, [0, 0, 0, 1])
    with pytest.warns(gr.GranumWarning, match="2 unseen in 'kind'"):
        close(model.predict_proba({"kind": [levels[2]] * 2}), [[0.75, 0.25]] * 2)


def test_a_row_that_no_class_can_give_gets_the_prior():
    model = gr.NaiveBayes(alpha=0).fit([[0, 0], [0, 0], [0, 0], [1, 1]], [0, 0, 0, 1])
    close(model.predict_proba([[0, 1], [1, 1]]), [[0.75, 0.25], [0, 1]])
    close(np.exp(model.predict_log_proba([[0, 1], [1, 1]])), [[0.75, 0.25], [0, 1]])


def test_a_timestamp_does_not_set_the_smoothing_of_other_columns():
    generator = np.random.default_rng(0)
    y = np.arange(200) % 2
    X = np.column_stack([y + generator.normal(0, 0.05, 200), generator.uniform(1.5e9, 1.7e9, 200)])
    assert gr.NaiveBayes().fit(X, y).score(X, y) == 1


def test_the_variance_of_large_consecutive_integers():
    model = gr.NaiveBayes().fit(1e8 + np.array([0, 1, 2, 5, 7, 9])[:, None], [0, 0, 0, 1, 1, 1])
    close(model.var_[:, 0], [2 / 3, 8 / 3], 1e-14)


def test_a_class_that_has_shown_one_value_has_no_veto():
    X, y = load_digits(return_X_y=True)
    assert gr.NaiveBayes("gaussian").fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.88
    model = gr.NaiveBayes().fit([[0.1], [0.9], [0.5], [5.5]], [0, 0, 0, 1])
    assert model.predict([[5.2]]) == 1


@pytest.mark.parametrize("wishes", [None, {"visits": "categorical", "comment": "bernoulli"}])
@pytest.mark.parametrize("by", ["joined", "shop", "visits", "label"])
def test_batches_and_merges_equal_one_fit(by, wishes):
    table, y = untidy()
    table.loc[table["visits"] > 6, "comment"] = "quite other words"
    order = table.assign(label=y).sort_values(by).index.to_numpy()
    weights, batches = 1.0 + np.arange(len(y)) % 3, np.split(order, [3, 12, 20, 150])
    settings = {"distributions": wishes, "roles": {"comment": "text", "floor": "category"}, "class_weight": {"low": 2}}
    whole, growing = gr.NaiveBayes(**settings).fit(table, y, weights), gr.NaiveBayes(**settings)
    parts = []
    for k, rows in enumerate(batches):
        batch = table.iloc[rows, :: -1 if k % 2 else 1]
        growing.partial_fit(batch, y[rows], sample_weight=weights[rows])
        parts.append(gr.NaiveBayes(**settings).partial_fit(batch, y[rows], sample_weight=weights[rows]))
    before = parts[0].class_count_
    for model in (growing, parts[0].merge(*parts[1:])):
        assert model.classes_.tolist() == whole.classes_.tolist()
        assert model.distributions_ == whole.distributions_
        close(model.predict_log_proba(table), whole.predict_log_proba(table))
    close(parts[0].class_count_, before)


def test_a_column_that_starts_empty_gets_its_role_later():
    first, second = {"a": [1.0, 2.5], "b": [None, None]}, {"a": [3.0, 4.5, 2.0], "b": ["x", "y", "x"]}
    whole = {name: first[name] + second[name] for name in first}
    model = gr.NaiveBayes().partial_fit(first, [0, 1]).partial_fit(second, [0, 1, 0])
    close(model.predict_proba(whole), gr.NaiveBayes().fit(whole, [0, 1, 0, 1, 0]).predict_proba(whole))


def test_huge_integers_merge_across_their_offsets():
    X, y = {"stamp": 2**60 + np.arange(40) ** 2}, np.arange(40) // 5 % 2
    halves = [gr.NaiveBayes().fit({"stamp": X["stamp"][rows]}, y[rows]) for rows in (slice(20), slice(20, 40))]
    close(halves[0].merge(halves[1]).predict_proba(X), gr.NaiveBayes().fit(X, y).predict_proba(X))


def test_listed_classes_keep_a_column_before_they_have_rows():
    X, y = counts()
    model = gr.NaiveBayes().partial_fit(sparse.csr_array(X[y == 1]), y[y == 1], classes=[0, 1, 2])
    close(model.predict_proba(X[:2]), [[0, 1, 0]] * 2)
    model.partial_fit(sparse.csr_array(X[y != 1]), y[y != 1])
    close(model.predict_proba(X), MultinomialNB().fit(X, y).predict_proba(X))


def test_an_added_class_equals_a_refit():
    table, y = untidy()
    model = gr.NaiveBayes().fit(table[y != "low"], y[y != "low"]).add_class(table[y == "low"], "low")
    close(model.predict_proba(table), gr.NaiveBayes().fit(table, y).predict_proba(table))
    with pytest.raises(gr.GranumError, match="already has the class 'low'"):
        model.add_class(table, "low")
    with pytest.raises(gr.GranumError, match="Use one type"):
        model.add_class(table, 7)
    assert model.class_count_.sum() == len(y)


@pytest.mark.parametrize(
    ("other", "settings", "cause"),
    [
        ({"b": [1.0, 2.0]}, {}, "columns 'a', 'b'"),
        ({"a": [dt.date(2024, 1, 1), dt.date(2024, 1, 2)]}, {}, "'a' is number in one model and date"),
        ({"a": [1.0, 2.0]}, {"distributions": "multinomial"}, "'a' is gaussian in one model and multinomial"),
        ({"a": [1.0, 2.0]}, {"class_weight": "balanced"}, "all the rows at once"),
    ],
)
def test_models_that_cannot_merge_say_why(other, settings, cause):
    with pytest.raises(gr.GranumError, match=cause):
        gr.NaiveBayes().fit({"a": [1.0, 2.0]}, [0, 1]).merge(gr.NaiveBayes(**settings).fit(other, [0, 1]))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"distributions": {"sise": "gaussian"}}, "Did you mean 'size'"),
        ({"distributions": {"shop": "gaussian"}}, "category column 'shop'"),
        ({"priors": [0.5, 0.5]}, "3 shares"),
        ({"priors": [0.2, 0.3, 0.5], "form": "chapter"}, "no prior"),
    ],
)
def test_settings_that_do_not_fit_the_table_are_refused(settings, cause):
    with pytest.raises(gr.GranumError, match=cause):
        gr.NaiveBayes(**settings).fit(*untidy())


def test_priors_for_classes_yet_to_come_ask_for_the_classes():
    model = gr.NaiveBayes(priors=[0.2, 0.8])
    with pytest.raises(gr.GranumError, match="List them all in `classes`"):
        model.partial_fit([[1.0], [2.0]], ["a", "a"])
    assert model.partial_fit([[1.0], [2.0]], ["a", "a"], classes=["a", "b"]).classes_.tolist() == ["a", "b"]
