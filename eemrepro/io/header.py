"""Find the header and the first data row in a sample of delimited text or of a spreadsheet."""

import math
from collections import Counter
from collections.abc import Sequence
from enum import Enum, auto

from ..utils.errors import InputError
from .numerals import NUMERIC_MISSING_TOKENS, parse_by_separator, to_number

Row = list[str]

# The rows that a reader samples: `_MAX_BODY_ROW_COUNT`, plus a margin for titles and the header.
SAMPLE_ROW_COUNT = 250
# The next three bound the time that header inference takes on a large table.
# The rows that a candidate header is compared with.
_MAX_BODY_ROW_COUNT = 200
# The evenly spaced columns that are compared, in addition to the last column.
_MAX_COMPARED_COLUMN_COUNT = 100
# The cells that are parsed to decide whether a column is numeric.
_MAX_PARSED_CELL_COUNT = 30
# A shorter row of consecutive integers, such as `0,1`, is likely to be data.
_MIN_NUMBERED_HEADER_LENGTH = 3


class _CellKind(Enum):
    """How a cell of a candidate header compares with the cells below it."""

    # Evidence of a header.
    TEXT_ABOVE_NUMBERS = auto()
    UNSEEN_CATEGORY = auto()  # text that is absent from a column of repeated texts
    # Evidence of data.
    TYPICAL_NUMBER = auto()  # outside the column's range by no more than the width of that range
    SEEN_CATEGORY = auto()
    # Evidence of a header only if other cells are too.
    ATYPICAL_NUMBER = auto()


def find_header(
    rows: list[Row], column_count: int, expected_names: Sequence[str] | None
) -> tuple[Row, int, list[str]]:
    """Return the column names, the index of the first data row, and notes on skipped lines.

    The names are "" if there is no header. `expected_names` are those of the training table, when
    `rows` are to be predicted. They identify the header where the rows are too few to infer it.
    """
    match = _match_expected_header(rows, column_count, expected_names)
    header, data_start = match or _infer_header(rows, column_count)
    skipped_count = sum(any(row) for row in rows[:data_start]) - bool(header)
    notes = [f"Lines above the table, left out: {skipped_count}."] if skipped_count else []
    return header or [""] * column_count, data_start, notes


def _match_expected_header(
    rows: list[Row], column_count: int, expected_names: Sequence[str] | None
) -> tuple[Row | None, int] | None:
    """Return (header, index of the first data row), or None if `expected_names` do not decide."""
    full_indices = _find_full_width_rows(rows, column_count)
    if expected_names is None or not full_indices:
        return None
    if names := {name.casefold() for name in expected_names if name}:
        match_counts = [len(names.intersection(map(str.casefold, row))) for row in rows]
        best_index = match_counts.index(max(match_counts))
        if match_counts[best_index] and best_index in full_indices:
            return rows[best_index], best_index + 1
        return None
    # The training table had no header, so only a row of text above numbers can be one here.
    first_index = full_indices[0]
    if _has_number(rows[first_index]) or not any(_has_number(rows[i]) for i in full_indices):
        return None, first_index
    return None


def _infer_header(rows: list[Row], column_count: int) -> tuple[Row | None, int]:
    """Return the header, or None if there is none, and the index of the first data row."""
    index = _find_first_table_row(rows, column_count)
    body = _get_rows_below(rows, index, column_count)
    candidate = rows[index][:column_count]
    if len(candidate) < column_count:
        # R writes no name above its row names, so its header is one field short.
        has_row_names = len({row[0] for row in body}) == len(body) and any(row[-1] for row in body)
        return (["", *candidate] if has_row_names else [*candidate, ""]), index + 1
    if _is_header(candidate, body, index):
        return candidate, index + 1
    # Without a header, a mostly empty row above is data if it has a number, and else a caption.
    while index and len(rows[index - 1]) == column_count and _has_number(rows[index - 1]):
        index -= 1
    return None, index


def _find_first_table_row(rows: list[Row], column_count: int) -> int:
    """Return the index of the first row below any titles. It may be a header or data."""
    columns = zip(*(row for row in rows if len(row) == column_count), strict=True)
    nonempty_column_count = sum(map(any, columns))
    indices = [
        index
        for index, row in enumerate(rows)
        if _count_nonempty_cells(row) > nonempty_column_count / 2
        and len(row) >= column_count - 1
        and not any(row[column_count:])
    ]
    if len(indices) < 2:
        indices = _find_full_width_rows(rows, column_count)
    if len(indices) < 2:
        raise InputError("It has no rows of data below its first row.")

    # A row of text is a title if a header with more cells follows it.
    first, second = indices[:2]
    is_title = (
        _count_nonempty_cells(rows[second]) > _count_nonempty_cells(rows[first])
        and not _has_number(rows[first])
        and not _has_number(rows[second])
        and _is_header(rows[second], _get_rows_below(rows, second, column_count), second)
    )
    return second if is_title else first


def _is_header(candidate: Row, body: list[Row], row_index: int) -> bool:
    """Decide by a vote of the columns whether `candidate` is a header for the rows in `body`.

    Raise InputError if the vote is ambiguous. `row_index` serves only for that message.
    """
    cells = [cell for cell in candidate if cell]
    numberings = ([str(n) for n in range(start, start + len(cells))] for start in (0, 1))
    if len(cells) >= _MIN_NUMBERED_HEADER_LENGTH and cells in numberings:
        # Consecutive integers are data only if each one recurs in its column.
        return not all(cell in (row[i] for row in body) for i, cell in enumerate(candidate))

    step = math.ceil(len(candidate) / _MAX_COMPARED_COLUMN_COUNT)
    columns = sorted({*range(0, len(candidate), step), len(candidate) - 1})
    kinds = {i: _classify_cell(candidate[i], [row[i] for row in body]) for i in columns}
    counts = Counter(kinds.values())
    typical_count = counts[_CellKind.TYPICAL_NUMBER]
    atypical_count = counts[_CellKind.ATYPICAL_NUMBER]
    header_votes = counts[_CellKind.TEXT_ABOVE_NUMBERS] + counts[_CellKind.UNSEEN_CATEGORY]
    data_votes = typical_count + counts[_CellKind.SEEN_CATEGORY]
    if counts[_CellKind.TEXT_ABOVE_NUMBERS] > typical_count or counts[_CellKind.SEEN_CATEGORY]:
        return header_votes > data_votes
    # Column names can be numbers, such as years or wavelengths.
    if header_votes and atypical_count >= max(1, typical_count):
        return True
    for column, kind in kinds.items():
        if kind is _CellKind.TEXT_ABOVE_NUMBERS:
            raise InputError(
                f"Row {row_index + 1} may be a header or data: column {column + 1} holds "
                f"{candidate[column]!r} above numbers, but other cells of the row are numbers. "
                "Correct that cell, or give every column a name that is not a number."
            )
    return not typical_count and not atypical_count


def _classify_cell(cell: str, cells_below: list[str]) -> _CellKind | None:
    """Return None if `cell` is evidence of neither a header nor data."""
    values = [
        value.casefold() for value in cells_below if value.lower() not in NUMERIC_MISSING_TOKENS
    ]
    if cell.lower() in NUMERIC_MISSING_TOKENS or not values:
        return None
    sample = values[:_MAX_PARSED_CELL_COUNT]
    numbers = [number for value in sample if (number := to_number(value)) is not None]
    is_numeric = 2 * len(numbers) > len(sample)
    if (number := to_number(cell)) is not None:
        low, high = min(numbers, default=number), max(numbers, default=number)
        is_typical = is_numeric and 2 * low - high <= number <= 2 * high - low
        return _CellKind.TYPICAL_NUMBER if is_typical else _CellKind.ATYPICAL_NUMBER
    if is_numeric:
        return _CellKind.TEXT_ABOVE_NUMBERS
    if cell.casefold() in values:
        return _CellKind.SEEN_CATEGORY
    is_categorical = 2 * len(set(values)) <= len(values)
    return _CellKind.UNSEEN_CATEGORY if is_categorical else None


def _find_full_width_rows(rows: list[Row], column_count: int) -> list[int]:
    """Return the indices of the rows that have `column_count` fields and are not blank."""
    return [index for index, row in enumerate(rows) if len(row) == column_count and any(row)]


def _get_rows_below(rows: list[Row], index: int, column_count: int) -> list[Row]:
    body = [row for row in rows[index + 1 :] if len(row) == column_count and any(row)]
    return body[:_MAX_BODY_ROW_COUNT]


def _count_nonempty_cells(row: Row) -> int:
    return sum(map(bool, row))


def _has_number(row: Row) -> bool:
    return any(map(parse_by_separator, row))
