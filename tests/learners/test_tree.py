"""Growing and pruning single trees."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.stats import norm
from sklearn import tree as peer

import granum as gr
from granum.engines.trees.grown import parents_of
from granum.engines.trees.pruning.error_based import estimated_errors
from granum.engines.trees.pruning.held_out import node_losses, prune_by_held_out
from tests.learners.tree_reference import C45, best_gain, impurity


def untidy(seed, n_rows, n_classes, gaps=0.1):
    """Numbers with and without ties, and categories. With no classes the target is a number."""
    random = np.random.default_rng(seed)
    size, visits, shop = random.normal(size=n_rows), random.integers(0, 6, n_rows), random.integers(0, 4, n_rows)
    table = {
        "size": size.copy(),
        "visits": visits.astype(float),
        "noise": random.normal(size=n_rows).round(1),
        "shop": np.array(list("nsew"), object)[shop],
        "floor": np.array(list("abc"), object)[random.integers(0, 3, n_rows)],
    }
    for column in table.values():
        column[random.random(n_rows) < gaps] = None
    signal = size + visits % 3 + shop % 2 + random.normal(0, 0.8, n_rows)
    return table, pd.qcut(signal, n_classes, labels=False) if n_classes else signal


def full_tree(criterion, **options):
    kind = gr.DecisionTreeRegressor if criterion == "squared_error" else gr.DecisionTreeClassifier
    return kind(criterion=criterion, pruning=None, **options)


@pytest.mark.parametrize(
    ("criterion", "n_classes"), [("gini", 2), ("gini", 4), ("entropy", 2), ("entropy", 3), ("squared_error", 0)]
)
@pytest.mark.parametrize(("min_leaf", "weighted"), [(1, False), (1, True), (4, False), (4, True)])
def test_every_split_is_the_best_and_every_leaf_is_right(criterion, n_classes, min_leaf, weighted):
    table, y = untidy(n_classes + min_leaf, 70, n_classes)
    if n_classes > 2 or min_leaf > 1:  # only otherwise is the best subset of levels sure to be found
        del table["shop"], table["floor"]
    w = np.random.default_rng(0).lognormal(size=len(y)) if weighted else np.ones(len(y))
    model = full_tree(criterion, min_samples_leaf=min_leaf).fit(table, y, w)
    reach, parents = model.decision_path(table).toarray().T > 0, parents_of(model.trees_.nodes, model.trees_.routes)
    said = model.predict_proba(table) if n_classes else model.predict(table)
    for node, rows in enumerate(reach):
        best = best_gain({name: column[rows] for name, column in table.items()}, y[rows], w[rows], criterion, min_leaf)
        if children := [reach[child] for child in np.flatnonzero(parents == node) if child]:
            own, *parts = (impurity(y[part], w[part], criterion) for part in (rows, *children))
            assert own - sum(parts) == pytest.approx(best, abs=1e-7)
        else:
            assert best is None or np.ptp(y[rows]) == 0
            mean = np.average(np.eye(n_classes)[y[rows]] if n_classes else y[rows], axis=0, weights=w[rows])
            np.testing.assert_allclose(said[rows][0], mean, atol=1e-12)


@pytest.mark.parametrize(
    ("criterion", "edges"), [*itertools.product(["gini", "entropy"], [[0], [-1, 0.5]]), ("squared_error", None)]
)
@pytest.mark.parametrize("limits", [{"max_depth": 4}, {"max_leaf_nodes": 12}, {"min_impurity_decrease": 0.004}])
def test_it_grows_scikit_learns_tree(criterion, edges, limits):
    random = np.random.default_rng(0)
    X, w = random.normal(size=(6000, 24)).astype(np.float32), random.uniform(0.5, 1, 6000)
    y = X[:, 0] * X[:, 1] + X[:, 2] + random.normal(size=6000)
    y = y if edges is None else np.digitize(y, edges)
    ours = full_tree(criterion, min_samples_leaf=8, **limits).fit(X, y, w)
    theirs = getattr(peer, type(ours).__name__)(criterion=criterion, min_samples_leaf=8, **limits).fit(X, y, w)
    assert (ours.get_n_leaves(), ours.get_depth()) == (theirs.get_n_leaves(), theirs.get_depth())
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-9)
    np.testing.assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=1e-5)


@pytest.mark.parametrize(("seed", "gaps"), [*((seed, 0) for seed in range(8)), (0, 0.1), (1, 0.1), (2, 0.1)])
def test_it_is_c45(seed, gaps):
    table, y = untidy(seed, 150, 2 + seed % 2, gaps)
    table["size"] = table["size"].round(1)
    model, expected = gr.DecisionTreeClassifier(missing="fractions").fit(table, y), C45(table, y)
    assert model.get_n_leaves() == sum(leaf.counts.any() for leaf in expected.root.leaves())
    np.testing.assert_allclose(model.predict_proba(table), expected.probabilities(), atol=1e-6)


def test_pessimistic_errors_match_the_worked_example():
    found = [estimated_errors(n, e, 0.25, norm.isf(0.25)) for n, e in ((6, 0), (9, 0), (1, 0), (16, 1))]
    np.testing.assert_allclose(found, [1.237797, 1.284804, 0.75, 2.475715], atol=1e-6)
    X, y = {"vote": ["n"] * 6 + ["y"] * 9 + ["u"]}, [0] * 15 + [1]
    assert [gr.DecisionTreeClassifier(pruning=p).fit(X, y).get_n_leaves() for p in (None, "error_based")] == [3, 1]


@pytest.mark.parametrize(("risk", "alphas"), [("error", [0, 1 / 16, 1 / 4]), ("impurity", [0, 0.09375, 0.28125])])
def test_cost_complexity_matches_the_worked_example(risk, alphas):
    X, y = np.arange(1.0, 9)[:, None], [0, 0, 0, 0, 1, 1, 0, 1]
    model = gr.DecisionTreeClassifier(criterion="gini", ccp_risk=risk)
    np.testing.assert_allclose(model.cost_complexity_pruning_path(X, y).ccp_alphas, alphas)
    assert [model.set_params(ccp_alpha=alpha).fit(X, y).get_n_leaves() for alpha in alphas] == [4, 2, 1]


def test_cost_complexity_agrees_with_scikit_learn():
    random = np.random.default_rng(0)
    X = random.normal(size=(300, 1)).astype(np.float32)
    y = 100 * np.sin(3 * X[:, 0]) + random.normal(0, 50, 300)
    ours, theirs = (m.DecisionTreeRegressor().cost_complexity_pruning_path(X, y) for m in (gr, peer))
    for name in ("ccp_alphas", "impurities"):
        np.testing.assert_allclose(ours[name], theirs[name], atol=1e-6)
    ours, theirs = (m.DecisionTreeRegressor(ccp_alpha=20.0).fit(X, y) for m in (gr, peer))
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X))


@pytest.mark.parametrize("seed", range(5))
def test_reduced_error_pruning_finds_the_smallest_of_the_best_prunings(seed):
    table, y = untidy(seed, 90, 2)
    model = full_tree("gini", max_leaf_nodes=9).fit(table, y)
    held_out = np.arange(90) % 3 == 0
    encoded = model._encode(table)
    fit = model._prepare(encoded, y, 1.0 * ~held_out)
    tree = fit.fit()[0]

    def errors_and_size(tree):
        model.trees_ = tree.as_trees(encoded.blocks, 0)
        return np.count_nonzero((model.predict(encoded) != y)[held_out]), len(tree.nodes)

    splits = np.flatnonzero(tree.nodes["child"])
    choices = itertools.product([False, True], repeat=len(splits))
    best = min(errors_and_size(tree.pruned(np.isin(range(len(tree.nodes)), splits[list(c)]))) for c in choices)
    losses = node_losses(tree, fit.table.cells, fit.sample.targets, 1.0 * held_out, False)
    assert errors_and_size(prune_by_held_out(tree, losses)) == best


@pytest.mark.parametrize("n_classes", [2, 0])
@pytest.mark.parametrize("missing", ["learned", "fractions"])
@pytest.mark.parametrize("pruning", ["reduced_error", "cost_complexity"])
def test_pruning_gives_a_smaller_tree_that_predicts_better(n_classes, missing, pruning):
    (X, y), test = untidy(0, 800, n_classes, 0.02), untidy(1, 2000, n_classes, 0.02)
    y[::5] = y[::5][::-1].copy()
    full = full_tree("gini" if n_classes else "squared_error", missing=missing).fit(X, y)
    n_leaves, score = full.get_n_leaves(), full.score(*test)
    pruned = full.set_params(pruning=pruning).fit(X, y)
    assert 2 < pruned.get_n_leaves() < n_leaves / 2
    assert pruned.score(*test) > score
    if pruning == "cost_complexity":
        assert pruned.ccp_alpha_ < pruned.set_params(ccp_rule="one_se").fit(X, y).ccp_alpha_


@pytest.mark.parametrize("criterion", ["gini", "gain_ratio", "squared_error"])
@pytest.mark.parametrize("missing", ["learned", "fractions"])
def test_sparse_input_gives_the_tree_of_dense_input(criterion, missing):
    random = np.random.default_rng(0)
    X = random.normal(size=(300, 6)).round(1) * (random.random((300, 6)) < [0.1, 0.3, 0.5, 0.7, 0.9, 1])
    y = np.digitize(X.sum(axis=1), [-1, 1])
    X[random.random(X.shape) < 0.03] = np.nan
    dense, stored = (full_tree(criterion, missing=missing, max_depth=6).fit(M, y) for M in (X, sparse.csr_array(X)))
    assert stored.to_text() == dense.to_text()
    np.testing.assert_allclose(stored.predict(sparse.csr_array(X)), dense.predict(X))


@pytest.mark.parametrize("options", [{}, {"missing": "fractions"}, {"criterion": "gini", "min_samples_leaf": 5}])
def test_whole_weights_are_repeated_rows(options):
    table, y = untidy(0, 300, 3)
    table, w = pd.DataFrame(table), np.random.default_rng(0).integers(0, 4, 300)
    rows = np.repeat(np.arange(300), w)
    weighted = gr.DecisionTreeClassifier(**options).fit(table, y, w)
    repeated = gr.DecisionTreeClassifier(**options).fit(table.iloc[rows], y[rows])
    np.testing.assert_allclose(weighted.predict_proba(table), repeated.predict_proba(table), atol=1e-6)


def test_weights_that_sum_to_one_grow_the_same_tree():
    X, y = untidy(0, 300, 3)
    assert str(gr.DecisionTreeClassifier().fit(X, y, np.full(300, 1 / 300))) == str(
        gr.DecisionTreeClassifier().fit(X, y)
    )


@pytest.mark.parametrize("column", [np.arange(20) * 1e-9, np.arange(20) + 1.7e9, 1 + np.arange(20) * 2.0**-52])
def test_distinct_values_are_never_taken_for_equal(column):
    model = gr.DecisionTreeClassifier().fit(column[:, None], np.arange(20) >= 10)
    assert (model.get_n_leaves(), model.score(column[:, None], np.arange(20) >= 10)) == (2, 1)


@pytest.mark.parametrize("criterion", ["gini", "gain_ratio"])
def test_a_full_tree_makes_the_splits_without_gain_that_xor_needs(criterion):
    X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    assert full_tree(criterion).fit(X, y).score(X, y) == 1


@pytest.mark.parametrize("scale", [1e-300, 1e300])
def test_a_full_tree_reproduces_targets_of_any_size(scale):
    X, y = np.arange(50.0)[:, None], np.random.default_rng(0).lognormal(0, 3, 50) * scale
    model = gr.DecisionTreeRegressor().fit(X, y)
    np.testing.assert_array_equal(model.predict(X), y)
    assert model.feature_importances_.tolist() == [1]


def test_an_unseen_level_of_a_multiway_split_gets_the_parents_shares():
    model = gr.DecisionTreeClassifier().fit({"shop": list("aabbbccccc") * 5}, list("xxyyyzzzzz") * 5)
    with pytest.warns(gr.GranumWarning, match="unseen"):
        np.testing.assert_allclose(model.predict_proba({"shop": ["d"]}), [[0.2, 0.3, 0.5]])


def test_a_category_of_many_levels_does_not_win_by_chance():
    random = np.random.default_rng(0)
    X = {"code": [f"c{k}" for k in random.integers(0, 300, 1000)], "size": random.normal(size=1000)}
    y = X["size"] + random.normal(0, 2, 1000) > 0
    assert full_tree("gini", max_depth=1).fit(X, y).feature_importances_.tolist() == [0, 1]


def test_max_features_draws_by_the_seed():
    X, y = untidy(0, 100, 2)
    texts = [str(full_tree("gini", max_features=1, random_state=seed).fit(X, y)) for seed in (0, 0, 1)]
    assert texts[0] == texts[1] != texts[2]


@pytest.mark.parametrize(("criterion", "n_classes"), [("gain_ratio", 2), ("gini", 3), ("squared_error", 0)])
def test_contributions_sum_to_the_output(criterion, n_classes):
    X, y = untidy(0, 200, n_classes)
    model, rows = full_tree(criterion).fit(X, y), untidy(1, 100, n_classes)[0]
    said = model.predict_proba(rows)[:, 1 if n_classes == 2 else slice(None)] if n_classes else model.predict(rows)
    found = model.contributions(rows)
    np.testing.assert_allclose(found.baseline + found.values.sum(axis=1), said, atol=1e-9)


def test_rows_that_are_shared_out_are_refused_contributions():
    X, y = untidy(0, 100, 2)
    with pytest.raises(gr.GranumError, match="missing='learned'"):
        gr.DecisionTreeClassifier(missing="fractions").fit(X, y).contributions(X)


def random_options(random, of_classes):
    choices = {
        "criterion": ["gain_ratio", "gini", "entropy"] if of_classes else ["squared_error"],
        "pruning": [None, "reduced_error", "cost_complexity", *["error_based"] * of_classes],
        "category_split": ["auto", "multiway", "binary"],
        "missing": ["learned", "fractions"],
        "max_leaf_nodes": [None, None, 2, 7],
        "min_samples_leaf": [None, 3, 0.1],
        "max_features": [None, 2],
        "cv": [3],
    }
    return {name: options[random.integers(len(options))] for name, options in choices.items()}


@pytest.mark.filterwarnings("ignore::granum.GranumWarning")
@pytest.mark.parametrize("seed", range(60))
def test_any_options_on_any_table_give_a_sound_tree_that_accounts_for_every_row(seed):
    random = np.random.default_rng(seed)
    n_rows, n_classes = random.choice([2, 3, 17, 300, 700]), random.choice([0, 2, 3, 9])
    X = untidy(seed, n_rows, 0, gaps=random.choice([0, 0.2, 0.6]))[0]
    X["code"] = [f"c{k}" if k else None for k in random.integers(0, random.choice([2, 20, 400]), n_rows)]
    X["note"] = [" ".join(words) for words in random.choice(["good", "bad", "late", "fine", "slow"], (n_rows, 3))]
    X["ratio"] = random.choice([-np.inf, -0.0, 0.0, 1e-320, 1e308, np.inf], n_rows)
    y = np.append([0, 1], random.integers(0, n_classes, n_rows - 2)) if n_classes else random.standard_cauchy(n_rows)
    w = [None, random.integers(1, 4, n_rows), random.lognormal(0, 20, n_rows)][seed % 3]
    kind = gr.DecisionTreeClassifier if n_classes else gr.DecisionTreeRegressor
    roles = {"code": "category", "note": "text", "shop": "category", "floor": "category"}
    model = kind(**random_options(random, int(n_classes > 0)), roles=roles).fit(X, y, w)
    model.trees_.check()
    said = model.predict_proba(X) if n_classes else model.predict(X)
    assert np.isfinite(said).all()
    assert len(model.explain(X)) == n_rows
    assert model.get_n_leaves() == sum(rule.weight > 0 for rule in model.rules()) <= (model.max_leaf_nodes or np.inf)
    if model.pruning != "reduced_error" and (model.pruning, model.missing) != ("error_based", "fractions"):
        truth = np.eye(said.shape[1])[model.classes_.searchsorted(y)] if n_classes else y
        np.testing.assert_allclose(*(np.average(part, axis=0, weights=w) for part in (said, truth)), atol=1e-4)
