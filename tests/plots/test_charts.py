import io

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from scipy import sparse
from sklearn.decomposition import PCA as Peer

import granum as gr

X = np.random.default_rng(0).normal(size=(60, 4)) * (4, 3, 2, 1)
TABLE = pd.DataFrame(X, columns=["a", r"$\broken$", "c\x1b[2J", "d" * 200])


@pytest.fixture
def ax():
    return Figure().add_subplot()


def test_the_scree_plot_shows_each_share_and_the_total(ax):
    shares = Peer(3).fit(X).explained_variance_ratio_
    assert gr.PCA(3).fit(TABLE).plot_scree(ax) is ax
    np.testing.assert_allclose([bar.get_height() for bar in ax.patches], shares)
    np.testing.assert_allclose(ax.lines[0].get_ydata(), shares.cumsum())


def test_loadings_stand_beside_their_names_which_stay_text(ax):
    gr.PCA(2).fit(TABLE).plot_loadings(top=2, ax=ax)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["a", r"$\broken$"]
    np.testing.assert_allclose(ax.images[0].get_array(), Peer(2).fit(X).components_[:, :2].T)
    ax.figure.savefig(io.BytesIO(), format="svg")
    with pytest.raises(gr.GranumError, match="from 0 to 1"):
        gr.PCA(2).fit(TABLE).plot_loadings([2])


@pytest.mark.parametrize("table", [TABLE, sparse.csr_array(X)])
def test_clusters_are_drawn_in_the_first_two_components(table, ax):
    model = gr.KMeans(3).fit(table)
    points = model.plot_clusters(table, ax).collections[0]
    expected, order = Peer(2).fit_transform(X), np.argsort(points.get_offsets()[:, 0])
    np.testing.assert_allclose(points.get_offsets()[order], expected[np.argsort(expected[:, 0])], atol=1e-8)
    pairs = zip(map(tuple, points.get_facecolors()[order]), model.labels_[np.argsort(expected[:, 0])], strict=True)
    assert len(set(pairs)) == len(np.unique(points.get_facecolors(), axis=0)) == 3
    ax.figure.savefig(io.BytesIO(), format="svg")


def test_two_columns_are_drawn_as_they_are_and_a_wild_row_at_the_edge(ax):
    table = pd.DataFrame({"age": np.r_[np.arange(999) % 80, 1e6], "pay": np.arange(1000)})
    gr.KMeans(2, standardize=True).fit(table).plot_clusters(table, ax)
    assert (ax.get_xlabel(), ax.get_ylabel(), ax.get_title("left")) == (
        "age",
        "pay",
        "2 clusters (◇ 1 beyond the edge)",
    )
    assert 79 < ax.get_xlim()[1] < 100


def test_without_axes_a_plot_makes_its_own_figure():
    pyplot.switch_backend("agg")
    figure = gr.PCA().fit(X).plot_scree().figure
    assert pyplot.gcf() is figure
    pyplot.close(figure)
