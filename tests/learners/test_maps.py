import io

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy.spatial.distance import cdist

import granum as gr

X = np.random.default_rng(0).normal(size=(200, 5))
topologies = pytest.mark.parametrize("topology", ["rectangular", "hexagonal"])


def places_of(shape, topology):
    shift, height = (0.5, 0.75**0.5) if topology == "hexagonal" else (0, 1)
    return np.array([(column + shift * (row % 2), row * height) for row, column in np.ndindex(shape)])


def nearness(places, sigma):
    return np.exp(-cdist(places, places, "sqeuclidean") / (2 * sigma**2))


def test_the_worked_example():
    model = gr.SelfOrganizingMap((1, 3), init=[[0], [1], [2]], sigma=1, n_steps=1).fit([[0.4]])
    assert model.units_.ravel() == pytest.approx([0.2, 0.818041, 1.891732], abs=1e-6)


@topologies
@pytest.mark.parametrize("shape", [(3, 4), (30, 5)])
def test_online_steps_follow_kohonens_rule(shape, topology):
    units, places = np.random.default_rng(1).normal(size=(np.prod(shape), 5)), places_of(shape, topology)
    schedule = {"sigma": 1.5, "final_sigma": 0.5, "final_learning_rate": 0.5 / 3, "n_steps": 300, "shuffle": False}
    model = gr.SelfOrganizingMap(shape, topology=topology, init=units, **schedule).fit(X)
    for step in range(300):
        row, slowing = X[step % len(X)], 1 + 2 * step / 300
        pull = 0.5 / slowing * nearness(places, 1.5 / slowing)[cdist([row], units).argmin()]
        units = units + pull[:, None] * (row - units)
    np.testing.assert_allclose(model.units_.reshape(-1, 5), units, atol=1e-5)


@topologies
@pytest.mark.parametrize("shape", [(1, 6), (5, 3)])
def test_a_batch_makes_each_unit_a_weighted_mean(shape, topology):
    units, weights = X[: np.prod(shape)], np.linspace(0.1, 3, len(X))
    model = gr.SelfOrganizingMap(
        shape, topology=topology, algorithm="batch", init=units, sigma=2, final_sigma=1, n_epochs=3
    )
    for sigma in (2, 2 / 1.5, 1):
        shares = nearness(places_of(shape, topology), sigma)[:, cdist(X, units).argmin(axis=1)] * weights
        units = shares @ X / shares.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(model.fit(X, sample_weight=weights).units_.reshape(-1, 5), units, atol=1e-12)
    np.testing.assert_allclose(model.hits_.ravel(), np.bincount(model.predict(X), weights, len(units)))


def test_competitive_units_can_be_the_means_of_the_rows_that_they_won():
    rows, first = np.array([[0.0], [9], [2], [11], [7], [1]]), [[3], [8], [50]]
    model = gr.SelfOrganizingMap(
        (1, 3), algorithm="competitive", learning_rate="mean", init=first, n_steps=6, shuffle=False
    )
    assert model.fit(rows).units_.ravel() == pytest.approx([1, 9, 50])
    with pytest.raises(gr.GranumError, match="needs algorithm='competitive'"):
        model.set_params(algorithm="online").fit(rows)


@topologies
@pytest.mark.parametrize("shape", [(3, 7), (6, 2), (4, 1)])
def test_the_errors_and_the_u_matrix_of_an_oblong_map_come_from_true_adjacency(shape, topology):
    model = gr.SelfOrganizingMap(shape, topology=topology, algorithm="competitive", n_steps=50).fit(X)
    units, places = model.units_.reshape(-1, 5), places_of(shape, topology)
    touching = (cdist(places, places) < (1.01 if topology == "hexagonal" else 1.42)) & ~np.eye(len(units), dtype=bool)
    first, second = cdist(X, units).argsort(axis=1)[:, :2].T
    assert 0 < model.topographic_error(X) == np.mean(~touching[first, second]) < 1
    assert model.quantization_error(X) == pytest.approx(cdist(X, units).min(axis=1).mean())
    np.testing.assert_allclose(
        model.u_matrix_.ravel(), (cdist(units, units) * touching).sum(axis=1) / touching.sum(axis=1)
    )
    np.testing.assert_allclose(model.transform(X), places[first])


@pytest.mark.parametrize("algorithm", ["online", "batch"])
@pytest.mark.parametrize("unit", [1e-60, 1e60])
def test_the_defaults_unfold_over_a_square_in_any_units(algorithm, unit):
    square = np.random.default_rng(0).random((1500, 2)) * unit
    model = gr.SelfOrganizingMap(algorithm=algorithm).fit(square)
    assert model.topographic_error(square) < 0.02
    assert model.quantization_error(square) < 0.045 * unit


def test_online_rows_come_up_by_their_weight():
    model = gr.SelfOrganizingMap((1, 1), algorithm="competitive", learning_rate="mean", n_steps=5000)
    assert model.fit([[0], [1]], sample_weight=[0.1, 0.9]).units_.item() == pytest.approx(0.9, abs=0.02)


@topologies
def test_the_plots_show_the_maps_values_and_keep_names_as_text(topology):
    table = pd.DataFrame({"cost in $ or $": X[:, 0] * 100, "kind": np.where(X[:, 1] > 0, "_a", "$\\b$")})
    model = gr.SelfOrganizingMap((3, 5), topology=topology).fit(table)
    ax = model.plot_u_matrix(table, table["kind"], ax=Figure().add_subplot())
    np.testing.assert_array_equal(ax.collections[0].get_array(), model.u_matrix_.ravel())
    np.testing.assert_array_equal(
        ax.collections[1].get_offsets(), np.unique(model.transform(table)[:, ::-1], axis=0)[:, ::-1]
    )
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["$\\b$", "_a"]
    assert len(model.plot_components(0, Figure()).axes) == len(model.plot_components([0], Figure()).axes)
    figure = model.plot_components(["kind", "cost in $ or $"], Figure())
    planes = {plane.get_title("left"): plane.collections[0].get_array() for plane in figure.axes[::2]}
    assert list(planes) == ["kind = $\\b$", "kind = _a", "cost in $ or $"]
    np.testing.assert_array_equal(planes["cost in $ or $"], model.units_[..., 0].ravel())
    for drawn in (ax.figure, figure):
        drawn.savefig(io.BytesIO(), format="svg")
