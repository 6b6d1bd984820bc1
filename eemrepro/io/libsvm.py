"""Detect and read LIBSVM files, whose lines have the form `label index:value index:value`."""

import io
import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from ..utils import limits
from .table import Table

_LABEL = rb"[-+.\w]+"
_ROW = re.compile(rb"(%s|[\d,]+)([ \t]+(qid|\d+):[^\s,;:]*)+" % _LABEL)

# Detection skips comments and the lines that have only a label, within this many lines.
_MAX_SCANNED_LINE_COUNT = 1000
# Of the remaining lines, this many are tested. A majority decides, to tolerate a malformed line.
_MAX_TESTED_LINE_COUNT = 20


def is_libsvm(head: bytes) -> bool:
    """Return True if most of the first lines that have more than a label are LIBSVM rows."""
    scanned_lines = head.splitlines()[:_MAX_SCANNED_LINE_COUNT]
    lines = [line.partition(b"#")[0].strip() for line in scanned_lines]
    lines = [line for line in lines if line and not re.fullmatch(_LABEL, line)]
    tested_lines = lines[:_MAX_TESTED_LINE_COUNT]
    return 2 * sum(bool(_ROW.fullmatch(line)) for line in tested_lines) > len(tested_lines)


def read_libsvm(text: bytes, expected_names: Sequence[str]) -> Table:
    """Return a dense table. It has each feature in `expected_names`, even if all rows omit it."""
    from sklearn.datasets import load_svmlight_file

    limits.check_limit(text.count(b"\n"), limits.MAX_ROWS, "rows")
    matrix, _, query_ids = load_svmlight_file(io.BytesIO(text), zero_based=True, query_id=True)
    expected_indices = [
        int(match[1]) for name in expected_names if (match := re.fullmatch(r"feature (\d+)", name))
    ]
    start_index = 0 if 0 in expected_indices or 0 in matrix.indices else 1
    stop_index = max(matrix.shape[1], max(expected_indices, default=0) + 1)
    limits.check_shape(matrix.shape[0], stop_index - start_index)
    matrix.resize(matrix.shape[0], stop_index)
    # scikit-learn returns the labels as floats, which loses spellings such as +1.
    labels = pa.array(re.findall(rb"(?m)^[ \t]*([^\s#]+)", text)).cast(pa.string())
    names = ["label", *(f"feature {index}" for index in range(start_index, stop_index))]
    columns = [labels, *matrix.toarray(order="F").T[start_index:]]
    if len(query_ids) == len(labels):
        names.append("qid")
        columns.append(np.asarray(query_ids))
    table = Table.from_columns(names, columns)
    table.targets, table.ignored_columns = ["label"], {"qid": "the query"}
    return table
