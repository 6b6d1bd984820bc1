"""Detection of target leakage: features that determine the target."""

from collections.abc import Mapping

from ..io.table import Table
from .columns import Column
from .findings import Finding
from .target_column import TargetColumn

# The number of columns that a suggested option lists, so that the message stays readable.
_MAX_SUGGESTED_COLUMN_COUNT = 20


def detect_leaks(
    table: Table, target: TargetColumn, columns: Mapping[int, Column]
) -> list[Finding]:
    findings = []
    if relation := target.find_linear_terms(columns):
        findings.append(Finding("linear target", relation.indices, {"fraction": relation.fraction}))
    indices = [index for index, column in columns.items() if target.is_determined_by(column)]
    if not indices:
        return findings
    suggested = indices[:_MAX_SUGGESTED_COLUMN_COUNT]
    options = {
        flag: " ".join(table.format_option(f"--{flag}", index) for index in suggested)
        for flag in ("drop", "keep")
    }
    return [*findings, Finding("target leak", indices, options=options)]
