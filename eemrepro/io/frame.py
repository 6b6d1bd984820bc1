"""Convert a data frame to a `Table`, and preserve its column types."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import pandas as pd
import pyarrow as pa

from .numerals import NUMERIC_MISSING_TOKENS, parse_by_separator
from .table import Table

# By default, an integer column with a null becomes float64, which rounds values above 2**53.
_NULLABLE_INTEGER_DTYPES = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}


def as_pandas(frame: Any) -> pd.DataFrame:
    """Convert any library's data frame to pandas, so that all of them give the same `Table`."""
    if isinstance(frame, pd.DataFrame):
        return frame
    converted: pd.DataFrame = pa.table(frame).to_pandas(types_mapper=_NULLABLE_INTEGER_DTYPES.get)
    return converted


def read_frame(source: Any) -> Table:
    frame = as_pandas(source)
    names = [str(name) for name in frame.columns]
    columns = [_convert_column(column) for _, column in frame.items()]
    # A named index level is not a feature, but it may identify the rows of one subject.
    index_names = [
        name for name in frame.index.names if isinstance(name, str) and name not in names
    ]
    for name in index_names:
        columns.append(_convert_column(pd.Series(frame.index.get_level_values(name))))
    table = Table.from_columns(names + index_names, columns)
    table.ignored_columns = dict.fromkeys(index_names, "row names")
    for index, cells in enumerate(table.columns):
        if cells.type == pa.large_string() and not _is_numeric_text(cells.unique().to_pylist()):
            table.declared_text_indices.add(index)
    return table


def _convert_column(column: Any) -> pa.Array:
    """Convert a pandas Series to Arrow. Values that Arrow cannot represent become strings."""
    if isinstance(column.dtype, pd.SparseDtype):
        column = column.sparse.to_dense()
    if isinstance(column.dtype, pd.IntervalDtype):
        column = column.astype("category")
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.start_time
    if isinstance(column.dtype, pd.CategoricalDtype):
        categories = column.cat.categories
        levels = [str(level) for level in categories]
        if len(set(levels)) < len(levels):  # such as 1 and "1"
            levels = [repr(level) for level in categories]
        codes = column.cat.codes.to_numpy()
        return pa.DictionaryArray.from_arrays(
            pa.array(codes, mask=codes < 0), pa.array(levels, pa.string())
        )
    with suppress(pa.ArrowException, OverflowError, UnicodeError):
        cells = pa.array(column, from_pandas=True)
        return cells.cast(pa.large_string()) if cells.type == pa.string() else cells
    texts = [str(cell).encode(errors="backslashreplace") for cell in column]
    return pa.array(texts, pa.large_string(), mask=column.isna().to_numpy())


def _is_numeric_text(texts: Iterable[str | None]) -> bool:
    """Return True for numbers that pandas left as strings because of a `?` or a decimal comma.

    If every string has only digits, pandas could have parsed them, so they are category codes.
    """
    has_only_digits = True
    for text in filter(None, texts):
        if not parse_by_separator(text) and text.strip().lower() not in NUMERIC_MISSING_TOKENS:
            return False
        has_only_digits = has_only_digits and text.isdecimal()
    return not has_only_digits
