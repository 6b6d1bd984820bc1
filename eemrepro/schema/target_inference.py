"""Inference of the target's type, which chooses between `ClassTarget` and `NumericTarget`."""

import numpy as np

from ..io.numerals import find_shared_unit, parse_by_separator, to_number
from ..io.table import Table
from ..tasks.names import REGRESSION
from ..utils import limits
from ..utils.arrays import Array
from ..utils.errors import InputError
from ..utils.sampling import subsample_evenly
from . import thresholds
from .cells import SAMPLE_SIZE, factorize_cells
from .class_labels import parse_class_labels
from .columns import Column, infer_columns
from .findings import Finding
from .target_column import ClassTarget, NumericTarget, TargetColumn
from .target_selection import format_target_suggestions, is_unlikely_target

_TASK_OPTIONS = {"task": "--task regression or --task classification"}


def infer_target(
    table: Table, index: int, task: str | None, keep: bool, is_inferred: bool
) -> tuple[TargetColumn, list[Finding]]:
    """Parse the target. If `task` is None, try class labels first, and then numeric values.

    `is_inferred` is True if the column was selected only because it is the last.
    """
    target: TargetColumn
    if task == REGRESSION:
        target, findings = _parse_numeric_target(table, index)
    else:
        try:
            target, findings = parse_class_labels(table, index, keep, allow_continuous=bool(task))
        except InputError as error:
            label_error = f"The target, {table.describe_column(index)}, {error}."
            if task or keep or not _has_measurements(table, index):
                raise InputError(f"{label_error} {format_target_suggestions(table)}") from None
            target, findings = _parse_numeric_target(table, index)
            findings += _detect_ambiguous_task(table, index, target.y, is_inferred, label_error)
        else:
            if not (task or keep) and _has_measurements(table, index):
                findings += _detect_amounts(index, target.class_counts)
    if is_inferred and target.known_mask.mean() < 0.5:
        raise InputError(
            f"The last column, {table.get_title(index)}, is empty in most rows. Name the target "
            f"with --target. {format_target_suggestions(table)}"
        )
    return target, findings


def infer_target_from_dtype(y: Array) -> TargetColumn:
    """Wrap an array of shape (n_rows,) that holds floats or integer class codes."""
    return NumericTarget(y) if y.dtype.kind == "f" else ClassTarget(y)


def _has_measurements(table: Table, index: int) -> bool:
    """Return True if most of the column's distinct texts, and at least three, are numbers."""
    if table.has_declared_categories(index) or index in table.declared_text_indices:
        return False
    texts = subsample_evenly(factorize_cells(table.columns[index])[0], SAMPLE_SIZE)
    unit = find_shared_unit(texts, thresholds.MIN_UNIT_FRACTION)
    number_count = sum(bool(parse_by_separator(text.removesuffix(unit))) for text in texts)
    return number_count > max(2, len(texts) / 2)


def _parse_numeric_target(table: Table, index: int) -> tuple[NumericTarget, list[Finding]]:
    column = infer_columns(table, [index], (), suggest_options=False)[index]
    description = table.describe_column(index)
    if not isinstance(column, Column) or not column.is_numeric:
        kind = "categories" if isinstance(column, Column) else column
        raise InputError(f"Regression needs numbers, and the target, {description}, is {kind}.")
    known_rows = np.flatnonzero(~np.isnan(column.values))
    values = column.values[known_rows]
    min_row_count = thresholds.MIN_REGRESSION_ROW_COUNT
    if len(values) < min_row_count or np.ptp(values) == 0:
        raise InputError(f"The target, {description}, needs {min_row_count} values, not all equal.")
    findings = []
    if missing_count := len(table) - len(known_rows):
        findings.append(Finding("missing targets", [index], {"row_count": missing_count}))
    return NumericTarget(column.values, number_format=column.feature), findings


def _detect_ambiguous_task(
    table: Table, index: int, values: Array, is_inferred: bool, label_error: str
) -> list[Finding]:
    """Find whether numbers that failed to parse as classes may still not be a regression target."""
    evidence = {"label_error": label_error}
    if is_inferred and is_unlikely_target(table, index):
        options = {
            "regression": f"{table.format_option('--target', index)} --task regression",
            "other_targets": format_target_suggestions(table),
        }
        return [Finding("unlikely target", [index], evidence, options)]
    levels = np.unique(values[~np.isnan(values)])
    max_class_count = (
        thresholds.MAX_FRACTIONAL_CLASS_COUNT
        if (levels % 1).any()
        else max(thresholds.MAX_INTEGER_CLASS_COUNT, min(limits.MAX_CLASSES, len(values) / 2))
    )
    if len(levels) > max_class_count:
        return []
    return [Finding("ambiguous task", [index], evidence, _TASK_OPTIONS)]


def _detect_amounts(index: int, class_counts: dict[str, int]) -> list[Finding]:
    """Find whether integer labels are spaced like prices, or distributed like counts."""
    values = np.array([to_number(label) for label in class_counts], float)
    if len(values) < 3 or (values % 1).any():
        return []
    counts = np.array(list(class_counts.values()))[values.argsort()]
    median_gap = np.quantile(np.diff(np.sort(values)), 0.5, method="lower")
    has_gaps = median_gap > thresholds.MAX_CLASS_CODE_GAP
    # The lower of the highest counts on either side. With one peak, that is the count itself.
    envelope = np.minimum(np.maximum.accumulate(counts), np.maximum.accumulate(counts[::-1])[::-1])
    has_count_shape = (
        len(values) >= thresholds.MIN_COUNT_LEVEL_COUNT
        and counts.max() >= thresholds.MIN_COUNT_IMBALANCE * counts.min()
        and (envelope - counts <= thresholds.MAX_COUNT_DIP * np.sqrt(envelope + counts)).all()
    )
    if not (has_gaps or has_count_shape):
        return []
    evidence = {"low": values.min(), "high": values.max()}
    return [Finding("integer amounts", [index], evidence, _TASK_OPTIONS)]
