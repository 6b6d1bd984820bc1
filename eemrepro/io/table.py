"""The table of Arrow columns that every reader returns."""

import re
import shlex
import sys
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from ..utils.arrays import Array
from ..utils.errors import InputError, make_unknown_choice_error


@dataclass
class Table:
    """Columns with the types of their source, and what the source declares about them.

    A dictionary column is declared categorical, unless it is in `declared_text`. Types are inferred
    only for string columns, and a column in `declared_text` is never parsed as numbers.
    """

    names: list[str]  # "" for an unnamed column
    columns: list[pa.ChunkedArray]
    row_numbers: Array  # shape (n_rows,); the 1-based positions in the source, for messages
    declared_text_indices: set[int] = field(default_factory=set)  # column indices
    targets: list[str] = field(default_factory=list)
    task: str | None = None  # the task for `targets`, if the source declares one
    ignored_columns: dict[str, str] = field(default_factory=dict)  # from column name to reason
    notes: list[str] = field(default_factory=list)
    # The cells to write next to predictions, if the reader converted them. Otherwise it is empty.
    original_columns: list[pa.ChunkedArray] = field(default_factory=list)

    @classmethod
    def from_columns(
        cls, names: list[str], columns: list[pa.Array | pa.ChunkedArray | Array]
    ) -> Table:
        row_count = len(columns[0]) if columns else 0
        return cls(names, list(map(_to_chunked_array, columns)), np.arange(1, row_count + 1))

    def __len__(self) -> int:
        return len(self.row_numbers)

    def take_rows(self, mask: Array) -> Table:
        """Return the rows where the boolean `mask`, of shape (n_rows,), is True."""
        if mask.all():
            return self
        arrow_mask = pa.array(mask)
        return replace(
            self,
            columns=[column.filter(arrow_mask) for column in self.columns],
            original_columns=[column.filter(arrow_mask) for column in self.original_columns],
            row_numbers=self.row_numbers[mask],
        )

    def has_declared_categories(self, index: int) -> bool:
        return (
            pa.types.is_dictionary(self.columns[index].type)
            and index not in self.declared_text_indices
        )

    @cached_property
    def _name_counts(self) -> Counter[str]:
        return Counter(self.names)

    def get_title(self, index: int) -> str:
        """Return the column's name, or its position if the name is empty or not unique."""
        name = self.names[index]
        return name if name and self._name_counts[name] == 1 else f"column {index + 1}"

    def describe_column(self, index: int) -> str:
        name = self.names[index]
        return f"column {name!r}" if name else f"column {index + 1}"

    def format_option(self, flag: str, index: int) -> str:
        """Return `flag` and the column's name or position, quoted for the user's shell."""
        name = self.names[index]
        if self.get_title(index) != name or not name.isprintable():
            return f"{flag} {index + 1}"
        if sys.platform != "win32":
            return f"{flag} {shlex.quote(name)}"
        # No quoting escapes these characters in both cmd and PowerShell.
        if re.search(r'["%$`\\]', name):
            return f"{flag} {index + 1}"
        return f"{flag} {name}" if re.fullmatch(r"\w+", name) else f'{flag} "{name}"'

    def find_column(self, column: str, *, is_repeatable: bool = False) -> int:
        """Return the index of `column`, which is a name or a 1-based position.

        An exact name has priority, then a name that differs in case or padding, then a position.
        `is_repeatable` is whether the option that gave `column` may be repeated, for the error.
        """
        key = column.strip()
        indices = [i for i, name in enumerate(self.names) if name == column] or [
            i for i, name in enumerate(self.names) if name.strip().casefold() == key.casefold()
        ]
        if len(indices) > 1:
            positions = " and ".join(str(index + 1) for index in indices)
            raise InputError(f"Columns {positions} are each named {column!r}. Give a position.")
        if indices:
            return indices[0]
        if key.isdecimal() and 1 <= int(key) <= len(self.names):
            return int(key) - 1
        if key.isdecimal() or not any(self.names):
            raise InputError(f"No column {column!r}. Give a position from 1 to {len(self.names)}.")
        choices = filter(None, self.names)
        raise make_unknown_choice_error("column", column, choices, is_repeatable=is_repeatable)


def _to_chunked_array(column: pa.Array | pa.ChunkedArray | Array) -> pa.ChunkedArray:
    chunked = column if isinstance(column, pa.ChunkedArray) else pa.chunked_array([column])
    # Few of Arrow's compute functions support string views.
    return chunked.cast(pa.large_string()) if chunked.type == pa.string_view() else chunked
