"""The CSV file of `eemrepro predict`: the input rows, with their predictions appended."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

from ..io.numerals import format_duration, parse_by_separator
from ..io.table import Table
from ..schema.cells import CellError, cast_to_numbers, factorize_cells, is_numeric, is_text
from ..utils.arrays import Array
from ..utils.csv_output import escape_formula

_PROBABILITY_DECIMALS = 6
# Arrow may write a larger float with an exponent, which would spoil an identifier.
_MAX_ARROW_FORMATTED_FLOAT = 1e9


class PredictionChunk(NamedTuple):
    """The predictions for consecutive rows. Each array has shape (rows,)."""

    y_pred: Array  # class codes or real values
    empty_row_mask: Array  # True for a row without features, whose prediction is left blank
    probabilities: Sequence[Array]  # one array per class


def write_predictions(
    file: BinaryIO, table: Table, class_labels: Sequence[str], chunks: Iterable[PredictionChunk]
) -> None:
    """Write the original columns of `table`, the prediction, and each class's probability."""
    output_names = ["prediction", *(f"probability_{label}" for label in class_labels)]
    header = [*map(escape_formula, _get_input_names(table, output_names) + output_names)]
    input_columns = list(map(_prepare_column, table.original_columns or table.columns))
    escaped_labels = _escape_texts(class_labels)
    start = 0
    for y_pred, empty_row_mask, probabilities in chunks:
        columns = [column[start : start + len(y_pred)] for column in input_columns]
        predictions = pa.array(y_pred, mask=empty_row_mask)
        columns.append(escaped_labels.take(predictions) if class_labels else predictions)
        columns += [
            pa.array(column.round(_PROBABILITY_DECIMALS), mask=empty_row_mask)
            for column in probabilities
        ]
        options = pyarrow.csv.WriteOptions(include_header=start == 0)
        pyarrow.csv.write_csv(pa.table(columns, header), file, options)
        start += len(y_pred)


def _get_input_names(table: Table, output_names: Sequence[str]) -> list[str]:
    """Return the column names of `table`, with a suffix on those that are among `output_names`."""
    names = [name or table.get_title(index) for index, name in enumerate(table.names)]
    for index, name in enumerate(names):
        if name in output_names:
            used_names = {*output_names, *names}
            while names[index] in used_names:
                names[index] += " (input)"
    return names


def _prepare_column(cells: pa.ChunkedArray) -> pa.ChunkedArray | pa.Array:
    """Convert `cells` to a type that CSV can hold, and escape spreadsheet formulas."""
    if pa.types.is_duration(cells.type):
        durations = [None if cell is None else format_duration(cell) for cell in cells.to_pylist()]
        return pa.array(durations, "str")
    if pa.types.is_floating(cells.type):
        numbers = cells.to_numpy()
        if not (np.abs(numbers, dtype=float) > _MAX_ARROW_FORMATTED_FLOAT).any():
            return pa.array(numbers, from_pandas=True)  # NaN becomes an empty cell
        formatted = [np.format_float_positional(number, trim="-") for number in numbers]
        return pa.array(formatted, pa.string(), mask=np.isnan(numbers))
    with suppress(CellError):
        if is_numeric(cells) or (is_text(cells) and cast_to_numbers(cells, None) is not None):
            return cells
    texts, codes = factorize_cells(cells, trim=False)
    return _escape_texts(texts).take(codes.astype(np.int64))


def _escape_texts(texts: Sequence[str]) -> pa.Array:
    """Escape formulas, but not numbers such as "-1,5". An empty text becomes null."""
    return pa.array(
        [text if parse_by_separator(text) else escape_formula(text) or None for text in texts],
        pa.large_string(),
    )
