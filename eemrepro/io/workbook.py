"""Read one sheet of a spreadsheet, and preserve the types of its cells."""

import re
import zipfile
from collections.abc import Sequence
from datetime import timedelta
from decimal import Decimal
from io import BytesIO
from typing import Any
from xml.etree import ElementTree

import pyarrow as pa
from python_calamine import CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from ..utils import limits
from ..utils.errors import InputError, format_list, make_unknown_choice_error
from .header import SAMPLE_ROW_COUNT, find_header
from .numerals import NUMERIC_MISSING_TOKENS, format_duration, parse_by_separator
from .table import Table

# These match the XML of an xlsx sheet. The first groups are the column letters and the row number.
_CELL_TAG = rb'<(?:\w+:)?c\b[^>]*?\br="([A-Z]+)(\d+)"'
_NONEMPTY_CELL = re.compile(_CELL_TAG + rb"[^>]*(?<!/)>")
# The further groups are the cell's remaining attributes and the formula's stored value.
_FORMULA_CELL = re.compile(
    _CELL_TAG + rb"([^>]*)>\s*<(?:\w+:)?f\b[^>]*(?:/>|>[^<]*</[^>]*>)\s*(?:<(?:\w+:)?v>([^<]*))?"
)

# A used range of up to this many cells takes little memory, so it may have any sparsity.
_MAX_UNCHECKED_CELL_COUNT = 2_000_000
# The maximum ratio of all cells to non-empty cells in a larger range. It bounds the memory that
# a small file can allocate.
_MAX_SPARSITY_RATIO = 50


def read_workbook(
    content: bytes, sheet_name: str | None, expected_names: Sequence[str] | None
) -> Table:
    """Read the sheet `sheet_name`, or by default the largest visible one."""
    inspector = _XlsxInspector(BytesIO(content))
    workbook = CalamineWorkbook.from_filelike(BytesIO(content))
    sheets = []
    for name in _list_candidate_sheets(workbook, sheet_name):
        inspector.check_sparsity(name)
        sheets.append(workbook.get_sheet_by_name(name, load_merged_cells=not inspector.is_ods))
    sheet = max(sheets, key=lambda sheet: sheet.height * sheet.width)
    inspector.check_formula_values(sheet.name)
    merged_ranges = [] if inspector.is_ods else sheet.merged_cell_ranges
    try:
        table = _read_sheet(sheet, merged_ranges, expected_names)
    except InputError as error:
        raise InputError(f"Sheet {sheet.name!r}: {error}") from None
    if other_names := [repr(other.name) for other in sheets if other is not sheet and other.height]:
        table.notes.append(
            f"Read the largest sheet, {sheet.name!r}, and not {format_list(other_names)}. "
            "--sheet names another."
        )
    return table


def _list_candidate_sheets(workbook: CalamineWorkbook, sheet_name: str | None) -> list[str]:
    sheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    if sheet_name is None:
        return [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    if names := [sheet.name for sheet in sheets if sheet.name.casefold() == sheet_name.casefold()]:
        return names
    raise make_unknown_choice_error("sheet", sheet_name, (sheet.name for sheet in sheets))


class _XlsxInspector:
    """Check an xlsx file's XML for problems that calamine hides, or finds only after allocating.

    For other spreadsheet formats, the `check_` methods do nothing.
    """

    def __init__(self, file: BytesIO) -> None:
        self.file = file
        self.is_ods = False
        self.recalculates_on_load = False
        self.sheet_paths: dict[str, str] = {}  # from sheet name to path in the archive
        if not zipfile.is_zipfile(file):
            return
        with zipfile.ZipFile(file) as archive:
            uncompressed_bytes = sum(member.file_size for member in archive.infolist())
            limits.check_limit(uncompressed_bytes, limits.MAX_FILE_BYTES, "bytes when unpacked")
            self.is_ods = "content.xml" in archive.namelist()
            if "xl/workbook.xml" not in archive.namelist():
                return
            workbook = ElementTree.fromstring(archive.read("xl/workbook.xml"))
            relationships = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        self.recalculates_on_load = workbook.find("{*}calcPr[@fullCalcOnLoad='1']") is not None
        paths_by_id = {element.attrib["Id"]: element.attrib["Target"] for element in relationships}
        for sheet in workbook.iterfind("{*}sheets/{*}sheet"):
            relationship_id = next(value for key, value in sheet.items() if key.endswith("}id"))
            path = paths_by_id[relationship_id].removeprefix("/").removeprefix("xl/")
            self.sheet_paths[sheet.attrib["name"]] = f"xl/{path}"

    def _read_xml(self, sheet_name: str) -> bytes:
        if sheet_name not in self.sheet_paths:
            return b""
        with zipfile.ZipFile(self.file) as archive:
            return archive.read(self.sheet_paths[sheet_name])

    def check_sparsity(self, sheet_name: str) -> None:
        """Reject a huge range of mostly empty cells, because calamine would allocate all of it."""
        nonempty_count, row_count, column_labels = 0, 0, {b"A"}
        for match in _NONEMPTY_CELL.finditer(self._read_xml(sheet_name)):
            nonempty_count += 1
            row_count = max(row_count, int(match[2]))
            column_labels.add(match[1])
        last_label = max(column_labels, key=lambda label: (len(label), label))
        cell_count = row_count * _parse_column_label(last_label)
        if cell_count > max(_MAX_UNCHECKED_CELL_COUNT, _MAX_SPARSITY_RATIO * nonempty_count):
            raise InputError(
                f"Sheet {sheet_name!r} extends to {last_label.decode()}{row_count}, but only "
                f"{nonempty_count:,} cells are filled. Delete the cells outside the table, or give "
                "another --sheet."
            )

    def check_formula_values(self, sheet_name: str) -> None:
        """Reject formulas that have no stored values, because calamine cannot evaluate them."""
        formulas = _FORMULA_CELL.findall(self._read_xml(sheet_name))
        # Some programs store 0 for every formula, and request a recalculation on loading.
        has_placeholders = self.recalculates_on_load and all(
            value == b"0" for *_, value in formulas
        )
        for column, row, attributes, value in formulas:
            if has_placeholders or (not value and b't="str"' not in attributes):
                raise InputError(
                    f"Sheet {sheet_name!r} has formulas with no stored values, as in "
                    f"{(column + row).decode()}. Open it in a spreadsheet program and save it."
                )


def _parse_column_label(label: bytes) -> int:
    """Return the 1-based position of a column: 1 for A, 27 for AA."""
    return sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(label[::-1]))


def _read_sheet(
    sheet: CalamineSheet, merged_ranges: list[Any], expected_names: Sequence[str] | None
) -> Table:
    """Convert a sheet. A merged range is ((top, left), (bottom, right)), 0-based and inclusive."""
    if sheet.end is None:
        raise InputError("The spreadsheet is empty.")
    column_count = sheet.end[1] + 1
    limits.check_shape(sheet.end[0] + 1, column_count)
    rows: list[list[Any]] = sheet.to_python(skip_empty_area=False)
    merged_ranges = [
        ((top, left), end)
        for (top, left), end in merged_ranges
        if top < len(rows) and left < column_count
    ]
    # Fill merged ranges only downward until the header is found, because a title that is merged
    # across the columns would be mistaken for it.
    for (top, left), (bottom, _) in merged_ranges:
        for row in rows[top : bottom + 1]:
            row[left] = rows[top][left]
    sample = [[_format_cell(cell).strip() for cell in row] for row in rows[:SAMPLE_ROW_COUNT]]
    names, data_start, notes = find_header(sample, column_count, expected_names)
    for (top, left), (bottom, right) in merged_ranges:
        for row in rows[max(top, data_start) : bottom + 1]:
            row[left : right + 1] = [row[left]] * len(row[left : right + 1])
    data_rows = rows[data_start:]
    if not data_rows:
        raise InputError("It has no rows of data below its first row.")
    columns = [_convert_column(cells) for cells in zip(*data_rows, strict=True)]
    table = Table.from_columns(names, columns)
    if expected_names is not None:  # The rows are written out again, next to their predictions.
        table.original_columns = [
            pa.chunked_array([[*map(_format_cell, cells)]])
            for cells in zip(*data_rows, strict=True)
        ]
    table.row_numbers += data_start
    table.notes = notes
    return table


def _format_cell(cell: Any) -> str:
    if isinstance(cell, timedelta):
        return format_duration(cell)
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def _convert_column(cells: Sequence[Any]) -> pa.Array:
    """Return floats if `cells` has only numbers and missing values, and strings otherwise.

    Durations are converted to seconds.
    """
    cells = [cell.total_seconds() if isinstance(cell, timedelta) else cell for cell in cells]
    numbers = [cell if type(cell) in (int, float) else None for cell in cells]
    texts = {str(cell) for cell, number in zip(cells, numbers, strict=True) if number is None}
    has_numbers = numbers.count(None) < len(numbers)
    if has_numbers and all(text.strip().lower() in NUMERIC_MISSING_TOKENS for text in texts):
        return pa.array(numbers, pa.float64())
    if has_numbers and any(map(parse_by_separator, texts)):
        cells = [
            _format_without_separator(cell) if type(cell) is float and cell % 1 else cell
            for cell in cells
        ]
    return pa.array([_format_cell(cell) for cell in cells], pa.string())


def _format_without_separator(number: float) -> str:
    """Format 1.125 as 1125e-3, which is valid whichever decimal separator the text cells use."""
    sign, digits, exponent = Decimal(repr(number)).as_tuple()
    return f"{'-' * sign}{''.join(map(str, digits))}e{exponent}"
