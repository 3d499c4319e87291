import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest


def _rows(columns):
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _chunked(columns):
    whole = pa.table(columns)
    return pa.concat_tables([whole.slice(0, len(whole) // 2), whole.slice(len(whole) // 2)])


def _shuffled_index(columns):
    frame = pd.DataFrame(columns)
    return frame.set_axis(np.random.default_rng(0).permutation(len(frame)))


CONTAINERS = {
    "pandas": _shuffled_index,
    "pandas-object": lambda columns: pd.DataFrame({name: pd.Series(c, dtype=object) for name, c in columns.items()}),
    "pandas-nullable": lambda columns: pd.DataFrame(columns).convert_dtypes(),
    "pandas-arrow": lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.DataFrame,
    "arrow": _chunked,
    "rows": _rows,
}


@pytest.fixture(params=CONTAINERS)
def container(request):
    """Reruns a test for each kind of table with named columns. Call it with a dict of lists."""
    return CONTAINERS[request.param]
