"""Selection of the target column, and suggestions for other columns that could be it."""

import re
from contextlib import suppress

from ..io.numerals import MISSING_TOKENS
from ..io.table import Table
from ..tasks.names import REGRESSION
from ..utils import limits
from ..utils.errors import InputError, format_list
from .cells import SAMPLE_SIZE, factorize_cells
from .class_labels import parse_class_labels
from .findings import Finding
from .ids import has_id_name, has_unnamed_id_column
from .options import ColumnOptions

_TARGET_NAME = re.compile(r"(?i)(class|label|target|outcome|diagnosis|y)([\W_]?(label|class))?")
# The number of leading rows from which the cardinality of every column is estimated.
_HEAD_ROW_COUNT = 500


def select_target(
    table: Table, requested: str | None, task: str | None, options: ColumnOptions
) -> tuple[int, list[Finding]]:
    """Return the index of the `requested` column, else the declared one, else the last."""
    if requested is None and len(table.targets) > 1:
        choices = [
            table.format_option("--target", table.find_column(name)) for name in table.targets
        ]
        raise InputError(
            f"It declares {len(choices)} targets. Choose one: {format_list(choices, 20)}."
        )
    if requested is not None or table.targets:
        index = table.find_column(table.targets[0] if requested is None else requested)
        if index in options.drop or index in (options.group, options.time):
            title = table.get_title(index)
            raise InputError(f"{title} is the target, so it cannot be dropped or split the rows.")
        return index, []

    excluded = options.get_exclusion_reasons(table)
    candidates = [index for index in range(len(table.columns)) if index not in excluded]
    last = next((index for index in reversed(candidates) if not _is_empty(table, index)), None)
    if last is None:
        raise InputError("Every column is empty or dropped.")
    alternatives = [
        index
        for index in candidates
        if _has_target_name(table, index)
        and index not in (last, *options.keep)
        and (task == REGRESSION or _list_classes(table, index) or not _list_classes(table, last))
    ]
    if not alternatives:
        return last, []
    choices = [table.format_option("--target", index) for index in (*alternatives, last)]
    evidence = {"alternatives": [table.get_title(index) for index in alternatives]}
    return last, [Finding("ambiguous target", [last], evidence, {"target": " or ".join(choices)})]


def is_unlikely_target(table: Table, last_index: int) -> bool:
    """Return True if the last column is named like an id, or an earlier one repeats like a class.

    If the last column is named like a target, only the first two columns are considered.
    """
    if has_id_name(table, last_index, None):
        return True
    end = min(2, last_index) if _has_target_name(table, last_index) else last_index
    heads = (cells[:_HEAD_ROW_COUNT] for cells in table.columns[:end])
    return any(2 * len(factorize_cells(head)[0]) <= len(head) for head in heads)


def format_target_suggestions(table: Table) -> str:
    """Return a sentence that offers the columns that parse as classes, by their class count."""
    suggestions = sorted(
        (len(classes), f"{table.format_option('--target', index)} ({format_list(classes, 3)})")
        for index in range(len(table.columns))
        if (classes := _list_classes(table, index))
    )
    if not suggestions:
        return "No other column looks like a class."
    text = f"Columns that look like a class: {format_list(option for _, option in suggestions)}."
    if has_unnamed_id_column(table):
        text += " The first column looks like an id: add --drop 1."
    return text


def _has_target_name(table: Table, index: int) -> bool:
    name = table.names[index].lower()
    is_coordinate = name == "y" and "x" in map(str.lower, table.names)
    return bool(_TARGET_NAME.fullmatch(name)) and not is_coordinate


def _is_empty(table: Table, index: int) -> bool:
    prefixes = table.columns[index][:SAMPLE_SIZE], table.columns[index]
    return all(
        text.lower() in MISSING_TOKENS for prefix in prefixes for text in factorize_cells(prefix)[0]
    )


def _list_classes(table: Table, index: int) -> list[str]:
    """Return the column's class names, or an empty list if it does not parse as classes."""
    with suppress(InputError):
        head_texts, _ = factorize_cells(table.columns[index][:_HEAD_ROW_COUNT])
        if len(head_texts) <= 2 * limits.MAX_CLASSES:
            target, _ = parse_class_labels(table, index)
            return list(target.class_counts)
    return []
