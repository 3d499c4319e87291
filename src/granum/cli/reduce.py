"""`granum reduce`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from granum.cli.options import FileOptions, chosen_roles
from granum.cli.terminal import brief, show, show_schema, show_table
from granum.runtime.errors import GranumError

if TYPE_CHECKING:
    from granum.auto.components import Reduction
    from granum.table.encoded import EncodedTable

_COMPONENTS_SHOWN, _COMPONENTS_DRAWN, _COLUMNS_SHOWN = 20, 5, 3


def reduce(
    file: Path,
    /,
    *,
    components: float | None = None,
    output: Annotated[Path | None, Parameter(alias="-o")] = None,
    model: Path | None = None,
    plot: Path | None = None,
    ignore: list[str] | None = None,
    role: list[str] | None = None,
    prefix: str = "",
    seed: int = 0,
    reading: FileOptions = FileOptions(),  # noqa: B008
) -> None:
    """Sum up the columns in a few principal components, and write the rows with them, a model and a picture.

    Parameters
    ----------
    file
        A table (CSV, Excel, Parquet, JSON Lines, ARFF or svmlight), or - for standard input.
    components
        How many to keep; or, between 0 and 1, the share of the variance to keep. By default 90%, with 2 to 10.
    output
        The rows, as .csv, .tsv or .parquet. By default FILE-components.csv, in the current folder.
    model
        The model, for granum predict. By default FILE-components.granum.
    plot
        The picture, as .png, .svg or .pdf. By default FILE-components.png.
    ignore
        A column not to use. It is still written. Can be repeated.
    role
        COLUMN=ROLE, where ROLE is number, category, date, date:dmy, date:mdy, text or ignored. Can be repeated.
    prefix
        Text to put before the name of each new column.
    seed
        The seed of all random choices.
    """
    from granum.auto.components import find_components
    from granum.cli.outputs import Outputs
    from granum.cli.rows import check_new_names
    from granum.runtime.seeds import root_seed
    from granum.table.encoding import learn_encoding, warn_of_set_aside

    if components is not None and not (0 < components < 1 or (components >= 1 and components.is_integer())):
        raise GranumError(f"--components must be a whole number, or a share between 0 and 1; got {components:g}.")
    outputs, seed = Outputs.checked(file, "components", output, model, plot), root_seed(seed)
    rows = reading.read(file, keep_cells=True)
    check_new_names(rows, [f"{prefix}PC1"])
    roles = chosen_roles(role, ignore, rows.table.columns) or None
    table = learn_encoding(rows.table, roles)
    warn_of_set_aside(table.schema)
    found = find_components(table, components, roles, seed)
    outputs.write(rows, found.model, table, prefix, _picture(found, table))

    show(f"{table.n_rows:,} rows, with numbers and dates standardised")
    show_schema(table.schema)
    _show_components(found, chosen=components is None)
    outputs.show()


def _picture(found: "Reduction", table: "EncodedTable") -> Any:
    from matplotlib.figure import Figure

    from granum.learners.planes import component_plane, drawn_rows
    from granum.plots.clusters import draw_rows
    from granum.plots.components import draw_scree

    model, figure = found.model, Figure(figsize=(13, 8), layout="constrained")
    halves = figure.add_gridspec(1, 2)
    left, right = figure.add_subfigure(halves[0]), figure.add_subfigure(halves[1])
    if model.n_components_ > 1:
        above, below = left.subplots(2, height_ratios=(2, 3))
        scores = model.transform(table.take(drawn_rows(table.n_rows)))
        draw_rows(below, component_plane(model, list(model.loadings_), scores, table.n_rows), "Scores")
    else:
        above = left.subplots()
    draw_scree(above, found.shares, model.n_components_)
    model.plot_loadings(range(_COMPONENTS_DRAWN), 20, right.subplots())
    return figure


def _show_components(found: "Reduction", *, chosen: bool) -> None:
    import numpy as np

    from granum.auto.components import ENOUGH

    model, names = found.model, list(found.model.loadings_)
    totals, count = np.cumsum(found.shares), model.n_components_
    rows = [("", "variance", "so far", "heaviest columns")]
    for k, loadings in enumerate(model.components_[:_COMPONENTS_SHOWN]):
        heaviest = np.argsort(-np.abs(loadings), kind="stable")[:_COLUMNS_SHOWN]
        columns = ", ".join(f"{loadings[j]:+.2f} {brief(names[j], 50)}" for j in heaviest if abs(loadings[j]) >= 0.005)
        rows.append((f"PC{k + 1}", f"{found.shares[k]:8.1%}", f"{totals[k]:6.1%}", columns))
    show_table(rows + [("...", "", "", "")] * (count > _COMPONENTS_SHOWN))
    show()
    show(f"Kept {count:,} component{'s' * (count > 1)}, with {totals[count - 1]:.1%} of the variance.")
    if chosen and totals[count - 1] <= ENOUGH:
        show(f"That is the most that are kept unasked. --components {ENOUGH} keeps {ENOUGH:.0%}.")
    elif chosen:
        fewest = "the fewest that keep" if totals[max(0, count - 2)] <= ENOUGH else "enough for a picture, and for"
        show(f"That is {fewest} {ENOUGH:.0%}. --components sets another number or share.")
    show()
