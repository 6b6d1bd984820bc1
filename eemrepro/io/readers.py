"""Detect a file's format from its content, never from its name, and call that format's reader."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..utils.errors import InputError
from ..utils.files import read_limited_bytes
from .arff import read_arff
from .delimited import read_delimited
from .libsvm import is_libsvm, read_libsvm
from .parquet import read_parquet
from .table import Table

# Text formats are detected from a prefix of this size, so that a large file takes no longer.
_DETECTION_BYTES = 1_000_000

_ZIP_MAGIC = b"PK\x03\x04"  # xlsx and ods
_OLE_MAGIC = b"\xd0\xcf\x11\xe0"  # xls
# Text can also start with PAR1, and a truncated file lacks the closing PAR1. In Parquet, a Thrift
# header follows, whose first bytes include a control character.
_PARQUET_PREFIX = re.compile(rb"(?s)PAR1(\Z|.{0,7}[\x00-\x08\x0e-\x19])")
_ARFF_DECLARATION = re.compile(rb"(?im)^[ \t]*@(relation|attribute)[ \t]")
_UNSUPPORTED_FORMAT_MESSAGES = {
    rb"\s*(<!--.*?-->\s*)*<(!doctype|html|head|body|table|\?xml)": (
        "It is an HTML or XML page, not a table. Download the raw data file."
    ),
    rb"\s*(\[\s*)?\{\s*\"": "It is JSON, not a table. Save it as CSV.",
}


def read_file(
    path: Path, sheet: str | None = None, expected_names: Sequence[str] | None = None
) -> Table:
    """Read a table. For rows to predict, `expected_names` are the training table's columns."""
    return read_bytes(read_limited_bytes(path), sheet, expected_names)


def read_bytes(
    content: bytes, sheet: str | None = None, expected_names: Sequence[str] | None = None
) -> Table:
    """Read a table from a file's content. `expected_names` is None except for rows to predict."""
    is_for_prediction = expected_names is not None
    if content.startswith((_ZIP_MAGIC, _OLE_MAGIC)):
        from .workbook import read_workbook

        with _translate_parser_errors("a spreadsheet (if it is an archive, unpack it)"):
            table = read_workbook(content, sheet, expected_names)
            return _drop_empty_rows(table, trailing_only=is_for_prediction)
    if sheet is not None:
        raise InputError("--sheet applies to spreadsheets, and this file is not one.")
    if _PARQUET_PREFIX.match(content):
        with _translate_parser_errors("Parquet"):
            return read_parquet(content)

    text = _convert_to_utf8(content)
    if b"\n" not in text:
        text = text.replace(b"\r", b"\n")
    head = text[:_DETECTION_BYTES]
    if not head.strip():
        raise InputError("The file is empty.")
    for pattern, message in _UNSUPPORTED_FORMAT_MESSAGES.items():
        if re.match(pattern, head, re.IGNORECASE | re.DOTALL):
            raise InputError(message)
    if _ARFF_DECLARATION.search(head):
        return read_arff(text.decode())
    if is_libsvm(head):
        with _translate_parser_errors("LIBSVM"):
            return read_libsvm(text, expected_names or ())
    return _drop_empty_rows(read_delimited(text, expected_names), trailing_only=is_for_prediction)


def _convert_to_utf8(content: bytes) -> bytes:
    from charset_normalizer import from_bytes

    # The default threshold is for prose, and would reject a table of codes and punctuation.
    matches = from_bytes(content, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1.0)
    # Rank cp1252 last, even if it scores better: bytes are rarely valid UTF-8 by coincidence.
    match = min(matches, key=lambda match: match.encoding == "cp1252", default=None)
    if match is None or "\0" in str(match):
        raise InputError(
            "It is not text in UTF-8, UTF-16 or Windows-1252, nor a spreadsheet or Parquet. "
            "If it is compressed, unpack it. Otherwise save it as CSV in UTF-8."
        )
    return content if match.encoding == "utf_8" and not match.bom else str(match).encode()


@contextmanager
def _translate_parser_errors(format_name: str) -> Iterator[None]:
    """Raise InputError for a corrupt file, for which each library has different exceptions."""
    try:
        yield
    except InputError, MemoryError:
        raise
    except Exception as error:
        raise InputError(f"It cannot be read as {format_name}: {str(error)[:200]}") from error


def _drop_empty_rows(table: Table, trailing_only: bool) -> Table:
    """Drop the rows whose cells are all null or whitespace, and add a note with their count.

    `trailing_only` keeps those above the last non-empty row, so that predictions stay aligned with
    the rows of the input.
    """
    empty_indices = np.arange(len(table))
    for column in table.columns:
        if len(empty_indices):
            cells = column.take(empty_indices) if len(empty_indices) < len(table) else column
            texts = pc.utf8_trim_whitespace(cells.cast(pa.string()))
            empty_indices = empty_indices[pc.equal(texts, "").fill_null(True).to_numpy()]
    keep_mask = np.ones(len(table), bool)
    keep_mask[empty_indices] = False
    if trailing_only:
        keep_mask = np.logical_or.accumulate(keep_mask[::-1])[::-1]
    if not keep_mask.all():
        table.notes.append(f"Empty rows, left out: {(~keep_mask).sum():,}.")
    return table.take_rows(keep_mask)
