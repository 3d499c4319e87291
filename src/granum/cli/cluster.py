"""`granum cluster`."""

import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from granum.cli.options import FileOptions, chosen_roles
from granum.cli.terminal import brief, show, show_schema, show_table
from granum.runtime.errors import GranumError

if TYPE_CHECKING:
    from granum.auto.clusters import Clustering, Trial

# Kaufman and Rousseeuw's reading of a silhouette, and Hennig's of a Jaccard index.
_SEPARATIONS = ((0.7, "very well"), (0.5, "well"), (0.25, "somewhat"), (-2, "hardly"))
_STABLE = 0.75
_CLUSTERS_SHOWN, _COLUMNS_SHOWN = 20, 4


def cluster(
    file: Path,
    /,
    *,
    k: Annotated[int | None, Parameter(name=("--k", "-k"))] = None,
    output: Annotated[Path | None, Parameter(alias="-o")] = None,
    model: Path | None = None,
    plot: Path | None = None,
    ignore: list[str] | None = None,
    role: list[str] | None = None,
    prefix: str = "",
    seed: int = 0,
    reading: FileOptions = FileOptions(),  # noqa: B008
) -> None:
    """Find groups of similar rows, describe them, and write the rows with their cluster, a model and a picture.

    Parameters
    ----------
    file
        A table (CSV, Excel, Parquet, JSON Lines, ARFF or svmlight), or - for standard input.
    k
        The number of clusters. By default the best separated from 2 to 10.
    output
        The rows, as .csv, .tsv or .parquet. By default FILE-clusters.csv, in the current folder.
    model
        The model, for granum predict. By default FILE-clusters.granum.
    plot
        The picture, as .png, .svg or .pdf. By default FILE-clusters.png.
    ignore
        A column not to use. It is still written. Can be repeated.
    role
        COLUMN=ROLE, where ROLE is number, category, date, date:dmy, date:mdy, text or ignored. Can be repeated.
    prefix
        Text to put before the name of the new column.
    seed
        The seed of all random choices.
    """
    from matplotlib.figure import Figure

    from granum.auto.clusters import find_clusters
    from granum.cli.outputs import Outputs
    from granum.cli.rows import check_new_names
    from granum.runtime.seeds import root_seed
    from granum.table.encoding import learn_encoding, warn_of_set_aside

    outputs, seed = Outputs.checked(file, "clusters", output, model, plot), root_seed(seed)
    rows = reading.read(file, keep_cells=True)
    if k is not None and not 1 <= k <= rows.table.height:
        raise GranumError(f"--k must be from 1 to the number of rows, {rows.table.height:,}; got {k}.")
    check_new_names(rows, [f"{prefix}cluster"])
    roles = chosen_roles(role, ignore, rows.table.columns) or None
    table = learn_encoding(rows.table, roles)
    warn_of_set_aside(table.schema)
    found = find_clusters(table, k, roles, seed)
    figure = Figure(figsize=(8, 5.6), layout="constrained")
    found.model.plot_clusters(table, figure.add_subplot())
    outputs.write(rows, found.model, table, prefix, figure)

    show(f"{table.n_rows:,} rows, with numbers and dates standardised")
    show_schema(table.schema)
    if found.trials:
        _show_choice(found.trials)
    _show_clusters(found)
    _show_trust(found)
    outputs.show()


def _show_choice(trials: "list[Trial]") -> None:
    from granum.auto.clusters import MOST_TRIED, best_of

    best = best_of(trials)
    rows = [(str(t.n_clusters), f"{t.silhouette:z.3f}", f"{t.smallest:.1%}", "chosen" * (t is best)) for t in trials]
    show_table([("k", "silhouette", "smallest cluster", ""), *rows], numbers_from=0)
    show()
    passed_over = any(trial.silhouette > best.silhouette for trial in trials)
    among = " among those without a tiny cluster" * passed_over
    show(f"Chose {best.n_clusters} clusters, for the highest silhouette{among}.")
    show("A silhouette says how much nearer rows are to their own cluster than to the next; 1 is the most.")
    show("More than were tried may do better. " * (best.n_clusters == MOST_TRIED) + "Pass --k for another number.")
    show()


def _show_clusters(found: "Clustering") -> None:
    import numpy as np

    from granum.auto.clusters import traits

    sizes = np.bincount(found.labels, minlength=len(found.stability))
    for number, own in zip(range(_CLUSTERS_SHOWN), traits(found.model, _COLUMNS_SHOWN), strict=False):
        size = f"{sizes[number]:,} row{'s' * int(sizes[number] != 1)} ({sizes[number] / sizes.sum():.1%})"
        show(f"Cluster {number}: {size}, stability {found.stability[number]:.2f}")
        show_table(
            [(brief(t.name, 50), _cell(t.own), f"all rows: {_cell(t.overall)}" * (t.overall != "")) for t in own]
        )
        show()
    if len(sizes) > _CLUSTERS_SHOWN:
        show(f"And {len(sizes) - _CLUSTERS_SHOWN:,} smaller clusters. The model's describe() has them all.")
        show()


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:z,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:z.4g}"
    if isinstance(value, datetime.datetime):
        return f"{value:%Y-%m-%d %H:%M}"
    return "(missing)" if value is None else brief(str(value), 60)


def _show_trust(found: "Clustering") -> None:
    from granum.auto.clusters import OTHER_SEEDS

    if len(found.stability) > 1:
        verdict = next(words for least, words in _SEPARATIONS if found.silhouette > least)
        warning = ". The table may have no natural groups" * (found.silhouette <= 0.25)
        show(f"The clusters are {verdict} separated (silhouette {found.silhouette:z.2f}){warning}.")
        show(
            f"Stability is a cluster's overlap with its best match under {OTHER_SEEDS} other seeds: 1 is the same rows."
        )
        if shaky := [str(number) for number, value in enumerate(found.stability) if value < _STABLE]:
            listed = ", ".join(shaky[:_CLUSTERS_SHOWN]) + ", ..." * (len(shaky) > _CLUSTERS_SHOWN)
            show(f"Below {_STABLE} a cluster depends on the seed, and should not be relied on: {listed}.")
        show()
