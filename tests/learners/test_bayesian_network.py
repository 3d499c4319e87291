import itertools

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy.sparse.csgraph import minimum_spanning_tree
from sklearn.metrics import mutual_info_score

import granum as gr
from granum.engines.moments.networks.structure import mutual_information
from tests.contract.subjects import mixed

CHAIN = np.array([[0, 0, 0]] * 3 + [[0, 0, 1], [0, 1, 1], [1, 1, 1], [1, 1, 1], [1, 1, 0]])
LAWN = {
    "states": {name: [False, True] for name in ("cloudy", "sprinkler", "rain", "wet")},
    "edges": [("cloudy", "sprinkler"), ("cloudy", "rain"), ("sprinkler", "wet"), ("rain", "wet")],
    "tables": {
        "cloudy": [0.5, 0.5],
        "sprinkler": [[0.5, 0.5], [0.9, 0.1]],
        "rain": [[0.8, 0.2], [0.2, 0.8]],
        "wet": [[[1, 0], [0.1, 0.9]], [[0.1, 0.9], [0.01, 0.99]]],
    },
}


def close(actual, expected, tolerance=1e-10):
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


def random_network(seed, most_parents, n_variables=7):
    """A network, and its joint distribution by brute force."""
    generator = np.random.default_rng(seed)
    sizes, order = generator.integers(2, 4, n_variables), generator.permutation(n_variables)
    parents = {
        j: generator.permutation(order[:at])[: generator.integers(most_parents + 1) or seed % 2]
        for at, j in enumerate(order)
    }
    tables = {j: generator.dirichlet(np.ones(sizes[j]), sizes[own]) for j, own in parents.items()}
    joint = np.zeros(sizes)
    for states in map(np.array, np.ndindex(*sizes)):
        joint[*states] = np.prod([table[*states[parents[j]], states[j]] for j, table in tables.items()])
    edges = [(f"v{parent}", f"v{j}") for j, own in parents.items() for parent in own]
    states = {f"v{j}": range(size) for j, size in enumerate(sizes)}
    return gr.BayesianNetwork.from_tables(states, edges, {f"v{j}": table for j, table in tables.items()}), joint


def total(joint, row):
    return joint[*(slice(None) if np.isnan(state) else int(state) for state in row)].sum()


def test_the_wet_lawn(tmp_path):
    gr.save(gr.BayesianNetwork.from_tables(**LAWN), tmp_path / "lawn.granum")
    model = gr.load(tmp_path / "lawn.granum")
    close(model.probability({"wet": True}), 0.6471)
    close(model.probability({"sprinkler": True}, given={"wet": True}), 0.429764, 1e-6)
    close(model.query("rain", {"wet": True})["probability"][1], 0.707928, 1e-6)
    close(model.query("sprinkler", {"wet": True, "rain": True})["probability"][1], 0.194499, 1e-6)
    assert model.table("rain").rows()[2] == ("true", "false", 0.2)
    with pytest.raises(gr.GranumError, match="no probability"):
        model.query("cloudy", {"wet": True, "rain": False, "sprinkler": False})


@pytest.mark.parametrize("most_parents", [1, 3])
@pytest.mark.parametrize("seed", range(5))
def test_queries_and_likelihoods_equal_enumeration(seed, most_parents):
    (model, joint), generator = random_network(seed, most_parents), np.random.default_rng(seed)
    rows = np.where(
        generator.random((60, 7)) < generator.random((60, 1)), np.nan, generator.integers(joint.shape, size=(60, 7))
    )
    logs = model.score_samples(rows)
    close(np.exp(logs), [total(joint, row) for row in rows])
    np.testing.assert_array_equal(model.score_samples(rows[::-7]), logs[::-7])
    for row in rows[np.isnan(rows).sum(axis=1) >= 2][:8]:
        a, b = generator.permutation(np.flatnonzero(np.isnan(row)))[:2]
        answer = model.query([f"v{a}", f"v{b}"], {f"v{j}": state for j, state in enumerate(row) if not np.isnan(state)})
        for first, second, probability in answer.rows():
            fuller = row.copy()
            fuller[[a, b]] = int(first), int(second)
            close(probability, total(joint, fuller) / total(joint, row))


def test_a_blank_parent_is_summed_out():
    model = gr.BayesianNetwork([("a", "b")]).fit({"a": ["x", "y"] * 9, "b": ["p", "q"] * 9})
    close(np.exp(model.score_samples({"a": [None], "b": ["p"]})), 0.5)


def test_long_evidence_does_not_underflow():
    names = [f"v{j}" for j in range(400)]
    tables = dict.fromkeys(names, np.array([[0.001, 0.999], [0.002, 0.998]])) | {"hub": [0.5, 0.5]}
    model = gr.BayesianNetwork.from_tables(dict.fromkeys(tables, (0, 1)), [("hub", name) for name in names], tables)
    close(np.log2(model.query("hub", dict.fromkeys(names, 0))["probability"][0]), -400)


@pytest.mark.parametrize("root", [0, 1, 2])
def test_chow_liu_by_hand(root):
    model = gr.BayesianNetwork(alpha=0, root=root).fit(CHAIN)
    assert {frozenset(edge) for edge in model.edges_} == {frozenset({"x0", "x1"}), frozenset({"x1", "x2"})}
    assert f"x{root}" not in {child for _, child in model.edges_}
    close(model.score(CHAIN), -1.536650, 1e-6)
    information = mutual_information(CHAIN.astype(np.int32), np.full(3, 2), np.zeros(8, np.int32), None, 1)
    close(information[[0, 1, 0], [1, 2, 2]], [0.380396, 0.130812, 0.033822], 1e-6)


def test_edges_without_information_are_kept():
    assert len(gr.BayesianNetwork().fit(list(itertools.product([0, 1], repeat=3))).edges_) == 2


def test_a_column_with_too_many_levels_is_not_made_the_hub():
    generator = np.random.default_rng(0)
    table = {"shop": generator.integers(0, 900, 1000), "a": (a := generator.integers(0, 3, 1000)), "b": a // 2}
    assert gr.BayesianNetwork(roles={"shop": "category"}).fit(table).edges_ == [("a", "b")]


def test_fitting_samples_gives_the_tables_back():
    model, joint = random_network(1, 3, 4)
    rows = model.sample(60_000).to_pandas()
    rows.iloc[::5, 1] = None
    refit = gr.BayesianNetwork(model.edges).fit(rows)
    close(refit.query(list(rows))["probability"], joint.ravel(), 0.006)


def test_a_setting_of_the_parents_without_rows_is_uniform():
    model = gr.BayesianNetwork([(0, 2), (1, 2)], alpha=0).fit(CHAIN)
    close(model.table(2)["probability"], [0.75, 0.25, 0, 1, 0.5, 0.5, 1 / 3, 2 / 3])


def test_numbers_are_binned_and_every_role_can_be_asked_about():
    model = gr.BayesianNetwork(n_bins=4, alpha=0).fit({"size": np.arange(100), "rooms": np.arange(100) // 50})
    assert model.states_ == {"size": ["below 24.5", "24.5 to 49.5", "49.5 to 74.5", "74.5 or more"], "rooms": [0, 1]}
    assert model.query("rooms", {"size": 1000}).rows() == [(0, 0), (1, 1)]
    assert model.sample(500)["size"].is_between(0, 99).all()
    with pytest.warns(gr.GranumWarning, match="1 unseen in 'rooms'"):
        close(model.score_samples({"size": [3], "rooms": [7]}), np.log(0.25))
    columns, _ = mixed(model)
    model = gr.BayesianNetwork().fit(columns)
    close(model.query(["joined (month)", "comment: good"], {"shop": "east"})["probability"].sum(), 1)
    assert np.isfinite(model.score(model.sample(9)))
    with pytest.raises(gr.GranumError, match=r"joined \(elapsed\)"):
        model.query("joined")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"edges": [*LAWN["edges"], ("wet", "cloudy")]}, "cycle.*'wet' -> 'cloudy'"),
        ({"edges": [("rian", "wet")]}, "Did you mean 'rain'"),
        ({"edges": ["rain"]}, r"\(parent, child\)"),
        ({"tables": LAWN["tables"] | {"rain": [0.5, 0.5]}}, r"'rain'.*\(2, 2\)"),
        ({"tables": LAWN["tables"] | {"cloudy": [0.5, 0.6]}}, "'cloudy'.*sum to 1"),
        ({"tables": {"cloudy": [0.5, 0.5]}}, "Only one.*'sprinkler'"),
        ({"states": LAWN["states"] | {"wet": [1, 1.0]}}, "'wet'.*different"),
    ],
)
def test_a_bad_network_is_refused(change, cause):
    with pytest.raises(gr.GranumError, match=cause):
        gr.BayesianNetwork.from_tables(**LAWN | change)


def test_sizes_past_the_limit_are_refused_before_they_are_allocated():
    X = np.random.default_rng(0).integers(0, 5, (60, 105))
    with pytest.raises(gr.GranumError, match="fewer parents"):
        gr.BayesianNetwork([(j, 20) for j in range(20)]).fit(X)
    pairs = list(enumerate(itertools.combinations(range(14), 2), 14))
    model = gr.BayesianNetwork([(parent, child) for child, pair in pairs for parent in pair]).fit(X)
    with pytest.raises(gr.GranumError, match="Exact inference here needs"):
        model.query(0, dict.fromkeys(range(14, 105), 1))
    assert np.isfinite(model.score(X))


def test_tan_is_the_heaviest_tree_and_sums_gaps_out():
    X = random_network(3, 3, 6)[0].sample(3000).to_numpy().astype(float)
    X, y = X[:, 1:], X[:, 0].astype(int)
    model, classes = gr.BayesianNetworkClassifier().fit(X, y), [X[y == label] for label in np.unique(y)]
    information = [
        [
            sum(len(own) * mutual_info_score(own[:, a].astype(int), own[:, b].astype(int)) for own in classes) * (a < b)
            for b in range(5)
        ]
        for a in range(5)
    ]
    expected = minimum_spanning_tree(-np.array(information)).nonzero()
    assert {frozenset(edge) for edge in model.edges_} == {
        frozenset({f"x{a}", f"x{b}"}) for a, b in zip(*expected, strict=True)
    }
    rows = np.where(np.random.default_rng(0).random((80, 5)) < 0.4, np.nan, X[:80])
    every = np.array(list(np.ndindex(*(X.max(axis=0) + 1).astype(int))))
    joints = [np.exp(gr.BayesianNetwork(model.edges_).fit(own).score_samples(every)) * len(own) for own in classes]
    scores = np.array([[total(joint.reshape(every[-1] + 1), row) for joint in joints] for row in rows])
    close(model.predict_proba(rows), scores / scores.sum(axis=1, keepdims=True))


def test_tan_cuts_numbers_only_where_classes_change():
    generator = np.random.default_rng(0)
    table = {"size": np.arange(200), "noise": generator.random(200)}
    model = gr.BayesianNetworkClassifier().fit(table, np.searchsorted([30, 150], table["size"], side="right") % 2)
    assert model.states_ == {"size": ["below 29.5", "29.5 to 149.5", "149.5 or more"], "noise": ["any"]}
    assert model.table("size").columns == ["class", "size", "probability"]


def test_tan_gives_the_prior_when_no_class_fits():
    model = gr.BayesianNetworkClassifier(alpha=0).fit([[0, 0], [0, 0], [0, 0], [1, 1]], [0, 0, 0, 1])
    close(model.predict_proba([[0, 1]]), [[0.75, 0.25]])


def test_the_drawing_has_every_variable_in_a_box_of_its_own_and_every_edge():
    model = gr.BayesianNetwork([(0, 1), (0, 2), (1, 2), (3, 2)]).fit(pd.DataFrame(np.eye(5), columns=["$a^$", *"bcde"]))
    ax = model.plot(Figure().add_subplot())
    ax.figure.draw_without_rendering()
    assert [text.get_text() for text in ax.texts] == ["$a^$", *"bcde"]
    assert len(ax.lines) == 4
    assert not any(
        a.get_window_extent().overlaps(b.get_window_extent()) for a, b in itertools.combinations(ax.texts, 2)
    )
