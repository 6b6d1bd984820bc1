"""Read delimited text. The layout is inferred from a sample, then Arrow parses the data rows."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import accumulate, islice

import numpy as np
import pyarrow as pa
import pyarrow.csv

from ..utils import limits
from ..utils.errors import InputError
from .header import SAMPLE_ROW_COUNT, Row, find_header
from .table import Table

# The delimiter and the header are inferred from a prefix of this size.
_SAMPLE_BYTES = 3_000_000
# Header inference compares the first row with the rows below it. With `_SAMPLE_BYTES`, this
# limits the first rows to 1 MB each.
_MIN_SAMPLE_LINE_COUNT = 3
# A tie goes to the first, so that decimal commas do not outscore the true delimiter.
_DELIMITERS = "\t;|, "
# Spaces also occur inside fields, so their score is multiplied by this factor.
_SPACE_SCORE_FACTOR = 0.6
# The suffix that is searched for a closing quote, which trailing whitespace may follow.
_TAIL_BYTES = 99
# Arrow cannot parse a row that spans more than two blocks, so this bounds the size of a row.
_BLOCK_BYTES = 1 << 23

# A doubled quote is an escape. An unclosed field extends to the end of the content, as in Arrow.
_QUOTED_FIELD = rb'"[^"]*+(?:""[^"]*+)*+"?'
# The spaces before an opening quote. A quote before whitespace or a delimiter may be a ditto mark.
_QUOTE_PADDING = rb' ++(?="(?![\s,;|]))'

_UNCLOSED_QUOTE_MESSAGE = (
    'A double quote (") opens a field and never closes it. Close or delete it.'
)


def read_delimited(content: bytes, expected_names: Sequence[str] | None) -> Table:
    """Read UTF-8 `content` into string columns. See `find_header` for `expected_names`."""
    line_count = content.count(b"\n")
    limits.check_limit(line_count - 1, limits.MAX_ROWS, "rows")
    head = content[:_SAMPLE_BYTES]
    if len(content) > len(head) and head.count(b"\n") < _MIN_SAMPLE_LINE_COUNT:
        raise InputError("Its first rows are over 1 MB each. Shorten or delete the longest cells.")
    delimiter = _infer_delimiter(head, expected_names)
    content = _remove_padding(content, delimiter)
    rows, row_offsets = _sample_rows(content, delimiter)
    column_count, _ = _find_modal_field_count(rows)
    limits.check_shape(line_count - 1, column_count)
    names, data_start, notes = find_header(rows, column_count, expected_names)
    if not any(map(any, rows[data_start:])):
        raise InputError("It has no rows of data below its first row.")

    body = pa.py_buffer(content)[row_offsets[data_start] :]
    table = _parse_body(body, delimiter, column_count, data_start)
    # An unclosed quote in the last column makes one cell of the rest of the file.
    ends_in_quote = content[-_TAIL_BYTES:].rstrip().endswith(b'"')
    if re.search("[\r\n]", table.columns[-1][-1].as_py()) and not ends_in_quote:
        raise InputError(f"Row {table.row_numbers[-1]}: {_UNCLOSED_QUOTE_MESSAGE}")
    table.names, table.notes = names, notes
    return table


def _infer_delimiter(head: bytes, expected_names: Sequence[str] | None) -> str:
    """Return the delimiter that splits the most rows into the same number of fields."""
    if expected_names:
        first_line = head.partition(b"\n")[0].strip().decode(errors="ignore")
        if first_line and first_line in expected_names:
            return "\t"  # There is one column, so commas and spaces must not split its cells.

    def score_delimiter(delimiter: str) -> float:
        rows, _ = _sample_rows(_remove_padding(head, delimiter), delimiter)
        _, row_count = _find_modal_field_count(rows)
        return row_count * _SPACE_SCORE_FACTOR if delimiter == " " else row_count

    scores = {delimiter: score_delimiter(delimiter) for delimiter in _DELIMITERS}
    if not any(scores.values()) and expected_names is None:
        raise InputError(
            "It has one column, and a table needs features and a class. "
            "Separate them with commas, semicolons, tabs or spaces."
        )
    return max(scores, key=scores.__getitem__)


def _remove_padding(content: bytes, delimiter: str) -> bytes:
    """Remove the spaces that Arrow would parse as part of a field, or as empty fields.

    The text inside quoted fields is preserved.
    """
    if delimiter == " ":
        return _collapse_whitespace(content.removeprefix(b"#"))
    escaped_delimiter = re.escape(delimiter).encode()
    if not re.search(escaped_delimiter + _QUOTE_PADDING, content[:_SAMPLE_BYTES]):
        return content
    # Unpadded quoted fields match too, so that no match starts inside of one.
    field_pattern = rb"(?<![^%b\r\n])(?:%b)?(%b)"
    return re.sub(
        field_pattern % (escaped_delimiter, _QUOTE_PADDING, _QUOTED_FIELD), rb"\1", content
    )


def _collapse_whitespace(content: bytes) -> bytes:
    """Separate the fields of each line by one space, and preserve quoted fields."""
    parts = re.split(rb"(?<!\S)(%b)" % _QUOTED_FIELD, content) if b'"' in content else [content]
    # NUL is the placeholder for a quoted field. `read_bytes` rejects text that contains it.
    lines = b"\0".join(parts[::2]).splitlines()
    parts[::2] = b"\n".join(b" ".join(line.split()) for line in lines).split(b"\0")
    return b"".join(parts)


def _sample_rows(content: bytes, delimiter: str) -> tuple[list[Row], list[int]]:
    """Return the first rows, and the byte offset at which each one starts."""
    lines = content[:_SAMPLE_BYTES].splitlines(keepends=True)
    if len(content) >= _SAMPLE_BYTES and len(lines) > 1:
        lines.pop()  # It may be truncated.
    line_offsets = [0, *accumulate(map(len, lines))]
    reader = csv.reader((line.decode(errors="ignore") for line in lines), delimiter=delimiter)
    rows, row_offsets = [], [0]
    previous_limit = csv.field_size_limit(_SAMPLE_BYTES)
    try:
        for row in islice(reader, SAMPLE_ROW_COUNT):
            rows.append([cell.strip() for cell in row])
            row_offsets.append(line_offsets[reader.line_num])
    finally:
        csv.field_size_limit(previous_limit)
    return rows, row_offsets


def _find_modal_field_count(rows: list[Row]) -> tuple[int, int]:
    """Return the most frequent field count above one, and the number of rows that have it."""
    field_counts = Counter(len(row) for row in reversed(rows) if len(row) > 1 and any(row))
    return field_counts.most_common(1)[0] if field_counts else (1, 0)


def _parse_body(body: pa.Buffer, delimiter: str, column_count: int, data_start: int) -> Table:
    """Parse the data rows, which follow `data_start` other rows in the file.

    A row with the wrong field count is skipped if it is blank, and is an error otherwise.
    """
    blank_row_indices: list[int] = []
    invalid_rows: list[pyarrow.csv.InvalidRow] = []

    def handle_invalid_row(row: pyarrow.csv.InvalidRow) -> str:
        if row.text.strip(f"{delimiter} \t`\x1a"):
            invalid_rows.append(row)
            return "error"
        blank_row_indices.append(row.number - 1)
        return "skip"

    placeholder_names = [str(index) for index in range(column_count)]

    def read_csv(handler: Callable[[pyarrow.csv.InvalidRow], str] | None) -> pa.Table:
        return pyarrow.csv.read_csv(
            body,
            pyarrow.csv.ReadOptions(
                use_threads=not handler,  # Arrow sets InvalidRow.number only without threads.
                block_size=_BLOCK_BYTES,
                column_names=placeholder_names,
            ),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=handler,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(placeholder_names, pa.string())),
        )

    try:
        try:
            arrow_table = read_csv(None)
        except pa.ArrowInvalid:
            arrow_table = read_csv(handle_invalid_row)
    except pa.ArrowInvalid as error:
        if not invalid_rows:
            raise InputError(_UNCLOSED_QUOTE_MESSAGE) from error
        row = invalid_rows[0]
        hint = _UNCLOSED_QUOTE_MESSAGE if row.text.count('"') % 2 else "Correct or delete that row."
        raise InputError(
            f"Row {data_start + row.number} has {row.actual_columns} fields where the others "
            f"have {column_count}: {row.text[:60]!r}. {hint}"
        ) from error
    row_indices = np.delete(np.arange(len(arrow_table) + len(blank_row_indices)), blank_row_indices)
    return Table(placeholder_names, arrow_table.columns, row_indices + data_start + 1)
