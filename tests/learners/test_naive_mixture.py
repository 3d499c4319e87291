import itertools

import numpy as np
import pandas as pd
import polars as pl
import pytest

import granum as gr
from granum.engines.moments.mixtures.growth import prune
from granum.engines.moments.mixtures.model import Mixture
from granum.table.source import open_table


def close(actual, expected, tolerance=1e-9):
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


def two_coins(weights=(0.6, 0.4)):
    none, levels = np.empty((2, 0)), np.array([[0.1, 0.9, 0.2, 0.8], [0.8, 0.2, 0.9, 0.1]])
    return Mixture(np.array(weights), np.empty(0), np.empty(0, np.int64), none, none, levels, none)


def customers(n_rows=600):
    generator = np.random.default_rng(0)
    kind = generator.integers(0, 3, n_rows)

    def noisy(values):
        return np.array(values)[
            np.where(generator.random(n_rows) < 0.9, kind, generator.integers(0, 3, n_rows))
        ].tolist()

    columns = {
        "plan": noisy(["basic", "plus", "pro"]),
        "region": noisy(["north", "south", "north"]),
        "member": noisy([False, True, True]),
        "spend": (100.0 * kind + generator.normal(0, 5, n_rows)).tolist(),
        "visits": (20 * kind + generator.integers(0, 5, n_rows)).tolist(),
    }
    return columns, kind


@pytest.fixture(scope="module")
def model():
    return gr.NaiveBayesMixture().fit(customers()[0])


def test_queries_by_hand():
    model = gr.NaiveBayesMixture().fit({"A": ["0", "1"], "B": ["0", "1"]})
    model._mixture = two_coins()
    close(model.probability({"A": 1}), 31 / 50)
    close(model.probability({"A": 1, "B": 1}), 11 / 25)
    close(model.probability({"B": 1}, given={"A": 1}), 22 / 31)
    assert model.query("B", {"A": 1}).rows() == [(0, pytest.approx(9 / 31)), (1, pytest.approx(22 / 31))]


def test_pruning_keeps_the_heaviest_components():
    assert prune(two_coins((0.0005, 0.9995)), 0.999).levels.tolist() == [[0.8, 0.2, 0.9, 0.1]]
    close(prune(two_coins((0.002, 0.998)), 0.999).weights, [0.998, 0.002])
    assert prune(two_coins(), 1.0).n_components == 2


def test_every_query_is_a_sum_over_the_joint(model):
    states = {"plan": ["basic", "plus", "pro"], "region": ["north", "south"], "member": [0.0, 1.0]}
    joint = pd.DataFrame(itertools.product(*states.values()), columns=list(states))
    joint["p"] = np.exp(model.score_samples(joint.assign(spend=None, visits=None)))
    close(joint["p"].sum(), 1)
    for asked, known in [(["plan"], {}), (["member", "plan"], {}), (["region", "member"], {"plan": "pro"})]:
        rows = joint[(joint[list(known)] == pd.Series(known)).all(axis=1)]
        expected, answer = rows.groupby(asked)["p"].sum() / rows["p"].sum(), model.query(asked, known)
        assert answer.select(asked).rows() == list(expected.index.to_frame().itertuples(index=False))
        close(answer["probability"], expected)


def test_a_numbers_moments_are_those_of_its_density(model):
    grid = np.linspace(-600, 800, 14_001)
    density = np.exp(
        model.score_samples(pd.DataFrame({"spend": grid, "plan": "pro"}).assign(region=None, member=None, visits=None))
    )
    answer = model.query(["plan", "spend"]).row(2, named=True)
    close(density.sum() * 0.1, answer["probability"], 1e-6)
    close(answer["spend (mean)"], mean := np.average(grid, weights=density), 1e-6)
    close(answer["spend (std)"] ** 2, np.average((grid - mean) ** 2, weights=density), 1e-6)


def test_it_comes_close_to_the_mixture_that_made_the_rows():
    generator = np.random.default_rng(0)
    chances = generator.choice([0.1, 0.9], (4, 12))
    X = generator.random((6000, 12)) < chances[generator.integers(0, 4, 6000)]
    truth = np.log(np.where(X[1000:, None], chances, 1 - chances).prod(axis=2).mean(axis=1)).mean()
    model, independent = (gr.NaiveBayesMixture(max_components=most).fit(X[:1000]) for most in (256, 1))
    assert truth > model.score(X[1000:]) > truth - 0.1 > independent.score(X[1000:]) + 1
    assert len(model.validation_scores_) > 2
    assert (np.diff(model.validation_scores_) >= 0).all()
    assert (independent.n_components_, model.weights_.sum()) == (1, pytest.approx(1))


def test_independent_columns_are_not_overfitted():
    X = np.random.default_rng(0).integers(0, 4, (2300, 20))
    model, independent = (gr.NaiveBayesMixture("categorical", max_components=most).fit(X[:300]) for most in (256, 1))
    assert model.score(X[300:]) > 1.01 * independent.score(X[300:])


def test_units_do_not_change_when_it_stops(model):
    columns, _ = customers()
    rescaled = gr.NaiveBayesMixture().fit(columns | {"spend": np.array(columns["spend"]) * 1e-7})
    close(rescaled.weights_, model.weights_, 1e-5)


def test_clusters_of_mixed_rows_and_of_texts():
    columns, kind = customers()
    model = gr.NaiveBayesMixture(initial_components=8, max_components=9)
    assert (pd.crosstab(model.fit_predict(columns), kind).max(axis=1).sum()) == len(kind)
    assert {cell.split()[0] for cell in model.describe()["plan"]} == {"basic", "plus", "pro"}
    generator, words = np.random.default_rng(0), np.array([f"word{j}" for j in range(60)])
    texts = [" ".join(generator.choice(words[15 * k : 15 * k + 30], 12)) for k in kind]
    assert pd.crosstab(model.fit_predict({"note": texts}), kind).max(axis=1).sum() > 0.95 * len(kind)


def test_samples_follow_the_queries(model):
    rows, components = model.sample(20_000)
    assert rows.columns == list(customers()[0])
    assert rows.equals(model.sample(20_000)[0]) != rows.equals(model.sample(20_000, random_state=1)[0])
    found = rows.group_by("plan", "member").agg(pl.len() / len(rows), "spend").sort("plan", "member")
    expected = model.query(["plan", "member", "spend"])
    close(found["len"], expected["probability"], 0.01)
    errors = (found["spend"].list.mean() - expected["spend (mean)"]) / expected["spend (std)"]
    assert (errors.abs() * found["spend"].list.len().sqrt() < 4).all()
    close(np.bincount(components, minlength=model.n_components_) / len(rows), model.weights_, 0.01)


def cells(table, j):
    values = open_table(table).column(j).as_levels()
    return [None if code < 0 else values.values[code] for code in values.codes]


def test_imputing_fills_gaps_alone_and_keeps_the_container(model, container):
    columns = {
        "extra": ["a", None, "c", "d"],
        "visits": [None, 41, 22, 2],
        "spend": [200.5, None, 99.0, 1.0],
        "plan": ["pro", "pro", None, "gold"],
        "region": ["north", None, "south", "north"],
        "member": [True, True, True, None],
    }
    table = container(columns)
    with pytest.warns(gr.GranumWarning, match="1 unseen in 'plan'"):
        filled = model.impute(table)
    assert type(filled) is type(table)
    assert [cells(table, j) for j in range(6)] == list(columns.values())
    assert [cells(filled, j) for j in range(6)] == [
        columns["extra"],
        [pytest.approx(42, abs=1), 41, 22, 2],
        [200.5, pytest.approx(200, abs=3), 99.0, 1.0],
        ["pro", "pro", "plus", "gold"],
        ["north", "north", "south", "north"],
        [True, True, True, False],
    ]


@pytest.mark.parametrize("dtype", ["category", pd.CategoricalDtype(["basic", "plus", "pro"], ordered=True)])
def test_imputing_keeps_a_declared_category(dtype):
    table = pd.DataFrame(customers()[0]).astype({"plan": dtype})
    gappy = table.assign(plan=table["plan"].mask(table.index % 5 == 0))
    filled = gr.NaiveBayesMixture().fit(gappy).impute(gappy)
    assert filled.dtypes.equals(table.dtypes)
    assert (filled["plan"] == table["plan"])[::5].mean() > 0.85


def test_imputing_an_array_beats_the_mean():
    X = pd.DataFrame(customers()[0])[["spend", "visits"]].to_numpy()
    gappy = np.where(np.arange(X.size).reshape(X.shape) % 7, X, np.nan)
    assert np.abs(gr.NaiveBayesMixture().fit(gappy).impute(gappy) - X).max() < 20


@pytest.mark.parametrize(
    ("columns", "given", "cause"),
    [
        ("plam", None, "Did you mean 'plan'"),
        ("plan", {"region": "west"}, "cannot be 'west'.*'north', 'south'"),
        ("plan", {"member": 3}, "cannot be 3.*'0', '1'"),
        ("plan", {"spend": "lots"}, "cannot be 'lots'"),
        ("plan", {"plan": "pro"}, "named twice"),
        ("plan", ["region"], "given must be a dict"),
        ([], None, "no column"),
    ],
)
def test_a_bad_query_is_refused(model, columns, given, cause):
    with pytest.raises(gr.GranumError, match=cause):
        model.query(columns, given)
