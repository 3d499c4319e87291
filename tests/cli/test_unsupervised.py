import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from sklearn.decomposition import PCA as Peer
from sklearn.metrics import adjusted_rand_score, silhouette_score

import granum as gr
from granum.cli import main

PENGUINS = str(Path(__file__).parents[2] / "examples" / "penguins.csv")
GROUPS = np.repeat([0, 1, 2], [30, 90, 60])


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        return main(arguments), *capsys.readouterr()

    return run


def blobs():
    """Three groups that only show once the columns are on one scale."""
    X = (np.eye(3)[GROUPS] * 10 + np.random.default_rng(0).normal(size=(180, 3))) * (1, 1e-3, 1e4) + (1.7e9, 0, 0)
    pl.DataFrame(X, schema=["a", "b", "c"]).write_csv("blobs.csv")
    return (X - X.mean(axis=0)) / X.std(axis=0)


def test_cluster_finds_the_groups_numbers_them_by_size_and_says_why(run):
    X = blobs()
    status, out, err = run("cluster", "blobs.csv")
    rows = pl.read_csv("blobs-clusters.csv")
    assert (status, err) == (0, "")
    assert rows["cluster"].to_list() == np.array([2, 0, 1])[GROUPS].tolist()
    assert re.search(rf"3 +{silhouette_score(X, GROUPS):.3f} +16.7% +chosen", out)
    assert "Chose 3 clusters, for the highest silhouette." in out
    assert "Cluster 0: 90 rows (50.0%), stability 1.00\n  b " in out
    assert Path("blobs-clusters.png").read_bytes().startswith(b"\x89PNG")
    assert run("predict", "blobs-clusters.granum", "blobs.csv")[1] == Path("blobs-clusters.csv").read_text()
    assert gr.load("blobs-clusters.granum").labels_.tolist() == rows["cluster"].to_list()


def test_clusters_of_noise_are_called_unstable(run):
    pl.DataFrame(np.random.default_rng(0).normal(size=(200, 12))).write_parquet("noise.parquet")
    status, out, _ = run("cluster", "noise.parquet", "--k", "5", "--plot", "noise.svg")
    assert (status, "Chose" in out, "no natural groups" in out) == (0, False, True)
    assert "should not be relied on: 0, 1, 2, 3, 4." in out
    assert pl.read_parquet("noise-clusters.parquet")["cluster"].n_unique() == 5


def test_one_outlier_is_not_the_reason_for_a_choice(run):
    X = np.random.default_rng(0).normal(size=(300, 2)) + np.arange(300)[:, None] % 2 * 6
    X[0] = 22, -16
    pl.DataFrame(X).write_csv("wild.csv")
    assert "Chose 2 clusters, for the highest silhouette among those without a tiny" in run("cluster", "wild.csv")[1]


def test_cluster_takes_roles_and_remembers_markers(run):
    options = "-k", "3", "--ignore", "species", "--role", "year=ignored", "--missing", "3750", "-o", "rows.tsv"
    assert run("cluster", PENGUINS, *options, "--model", "m.granum")[0] == 0
    rows, model = pl.read_csv("rows.tsv", separator="\t"), gr.load("m.granum")
    assert [column.name for column in model.schema_.columns if column.role == "ignored"] == ["species", "year"]
    assert adjusted_rand_score(rows["species"], rows["cluster"]) > 0.5
    assert (model.missing_markers_, rows["body_mass_g"][0]) == (("3750",), "3750")


@pytest.mark.parametrize(("options", "count"), [((), 2), (("--components", "1"), 1), (("--components", ".999"), 3)])
def test_reduce_writes_the_components_of_the_standardised_table(options, count, run):
    X = blobs()
    status, out, _ = run("reduce", "blobs.csv", *options)
    rows, peer = pl.read_csv("blobs-components.csv"), Peer(count).fit(X)
    assert (status, rows.columns[3:]) == (0, ["PC1", "PC2", "PC3"][:count])
    np.testing.assert_allclose(rows[:, 3:], peer.transform(X), atol=1e-6)
    assert f"with {peer.explained_variance_ratio_.sum():.1%} of the variance" in out
    assert run("predict", "blobs-components.granum", "blobs.csv")[1] == Path("blobs-components.csv").read_text()


@pytest.mark.parametrize("command", ["cluster", "reduce"])
def test_one_column_with_an_awkward_name(command, run):
    Path("one.csv").write_text("$\\x$ \x1b[2J 高\n" + "\n".join(map(str, [1, 2, 3, 11, 12, 14, 15])))
    status, out, err = run(command, "one.csv")
    assert (status, "\x1b" in out + err) == (0, False)
    assert len(err.splitlines()) <= 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("cluster blobs.csv --k 0", "--k must be from 1 to the number of rows, 180"),
        ("cluster blobs.csv --k 181", "--k must be"),
        ("cluster blobs.csv -o blobs.csv", "would overwrite the input"),
        ("cluster blobs.csv --model blobs.csv", "another --model"),
        ("cluster blobs.csv --model x.png --plot x.png", "three different files"),
        ("cluster blobs.csv --plot x.bmp", ".png, .svg or .pdf"),
        ("cluster blobs.csv --ignore d", "no column 'd'"),
        ("cluster blobs.csv --seed=-1", "--seed must be"),
        ("cluster same.csv", "--prefix"),
        ("cluster same.csv --prefix new_", "too few or too alike"),
        ("cluster same.csv --prefix new_ --k 2", "too few different rows"),
        ("reduce same.csv", "No column varies"),
        ("reduce blobs.csv --components 4", "only 3 components"),
        ("reduce blobs.csv --components 1.5", "a whole number, or a share"),
        ("predict near.granum blobs.csv", "NearestNeighbors makes no prediction"),
    ],
)
def test_a_mistake_gives_one_line_and_writes_nothing(arguments, cause, run):
    blobs()
    Path("same.csv").write_text("cluster,b\n" + "1,2\n" * 5)
    gr.save(gr.NearestNeighbors().fit(gr.read("blobs.csv")), "near.granum")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    status, out, err = run(*arguments.split())
    assert (status, out, len(err.splitlines())) == (1, "", 1)
    assert cause in err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_model_remembers_the_code_for_a_gap_that_its_file_showed(run):
    Path("t.csv").write_text("a,b\n" + "".join(f"{n},{n * n % 17}\n" for n in range(30)) + "-200,3\n4,-200\n" * 2)
    status, _, err = run("reduce", "t.csv", "--model", "t.granum")
    assert (status, "--keep -200" in err, gr.load("t.granum").missing_markers_) == (0, True, ("-200",))
    Path("new.csv").write_text("a,b\n-200,5\n,5\n")
    coded, blank = (line.split(",")[2:] for line in run("predict", "t.granum", "new.csv")[1].splitlines()[1:])
    assert coded == blank
