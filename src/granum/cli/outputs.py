"""The three files that `granum cluster` and `granum reduce` write: the rows, a model and a picture."""

import io
import os
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import granum
from granum.cli.options import check_output, rows_named_after, stem_of
from granum.cli.rows import check_new_names, check_rows_output, results_of, write_rows
from granum.cli.terminal import show
from granum.runtime.errors import GranumError, warn
from granum.store.atomic import replacing
from granum.table.reading.reader import Reading

_PICTURES = (".png", ".svg", ".pdf")


@dataclass(frozen=True)
class Outputs:
    rows: Path
    model: Path
    picture: Path

    @classmethod
    def checked(cls, file: Path, kind: str, rows: Path | None, model: Path | None, picture: Path | None) -> Self:
        """Those that are not given are named after the input and `kind`, in the current folder."""
        name, rows = f"{stem_of(file)}-{kind}", rows or rows_named_after(file, kind)
        chosen = cls(rows, model or Path(f"{name}.granum"), picture or Path(f"{name}.png"))
        check_rows_output(chosen.rows, [file])
        check_output(chosen.model, [file], "--model")
        check_picture(chosen.picture, [file])
        if len(set(map(os.path.realpath, vars(chosen).values()))) < 3:
            raise GranumError("--output, --model and --plot must name three different files.")
        return chosen

    def write(self, reading: Reading, model: Any, table: Any, prefix: str, figure: Any) -> None:
        """The slow work comes first, so that Ctrl-C or a refusal leaves none of the three."""
        model.missing_markers_ = reading.missing
        added, picture = results_of(model, table, prefix), rendered(figure, self.picture)
        check_new_names(reading, [column.name for column in added])
        write_rows(reading, added, self.rows)
        granum.save(model, self.model)
        with replacing(self.picture) as file:
            file.write(picture)

    def show(self) -> None:
        show(f"Rows     {self.rows}")
        show(f"Model    {self.model}")
        show(f"Picture  {self.picture}")


def check_picture(path: Path, inputs: list[Path]) -> None:
    check_output(path, inputs, "--plot")
    if path.suffix.lower() not in _PICTURES:
        raise GranumError(f"Cannot draw to {path}. End --plot with .png, .svg or .pdf.")


def rendered(figure: Any, path: Path) -> bytes:
    image = io.BytesIO()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        figure.savefig(image, format=path.suffix.lower()[1:], dpi=130)
    if any("missing from font" in str(warning.message) for warning in caught):
        warn("The picture's font lacks some letters of the columns' names. Set font.family in a matplotlibrc file.")
    return image.getvalue()
