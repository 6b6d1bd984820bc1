"""The blocks of a report. They hold plain text, which each output format escapes and renders.

`page.html` dispatches on the names of these classes.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

# In characters. With the axis below, it leaves room for the bars in an 80-column terminal.
MAX_RANKED_NAME_LENGTH = 24
# The characters from the first to the last rank, in the text form of a rank diagram.
_RANK_AXIS_WIDTH = 30


@dataclass(frozen=True)
class Heading:
    text: str
    is_collapsed: bool = False  # whether HTML hides the section until it is expanded


@dataclass(frozen=True)
class ReportTable:
    header: list[str]
    rows: list[list[str]]
    text_column_count: int = (
        1  # the count of leading columns that hold text; the others hold numbers
    )
    summary_row_count: int = 0  # the count of trailing rows that a horizontal rule sets apart
    flagged_cells: set[tuple[int, int]] = field(default_factory=set)  # (row, column) indices
    best_cells: set[tuple[int, int]] = field(default_factory=set)  # (row, column) indices
    title: str = ""
    truncates_text: bool = False  # whether a narrow terminal truncates text instead of wrapping it

    @classmethod
    def from_columns(cls, columns: dict[str, list[str]], **layout: Any) -> ReportTable:
        rows = [list(row) for row in zip(*columns.values(), strict=True)]
        return cls(list(columns), rows, **layout)

    def format_rows(self, escape: Callable[[str], str], best_template: str) -> list[list[str]]:
        """Escape every cell, and wrap each of `best_cells` in `best_template`, such as "*{}"."""
        rows = [[escape(text) for text in row] for row in self.rows]
        for row, column in self.best_cells:
            rows[row][column] = best_template.format(rows[row][column])
        return rows


class Figure(NamedTuple):
    name: str  # the file is plot-<name>.svg
    svg: str
    alt_text: str


@dataclass(frozen=True)
class FigureGroup:
    figures: list[Figure]


@dataclass(frozen=True)
class RankDiagram:
    """A critical-difference diagram, in which a bar joins models that do not differ clearly."""

    names: list[str]  # in ascending order of rank
    ranks: list[float]
    bars: list[tuple[int, int]]  # the indices of the first and the last model of each bar

    def format_lines(self) -> list[str]:
        """Return one line per model, with vertical bars, so that long names fit."""
        names = [
            truncate_middle(replace_unprintable(name), MAX_RANKED_NAME_LENGTH)
            for name in self.names
        ]
        name_width = max(map(len, names))
        lines = []
        for index, (name, rank) in enumerate(zip(names, self.ranks, strict=True)):
            position = round(_RANK_AXIS_WIDTH * (rank - 1) / (len(names) - 1))
            axis = "-" * position + "o" + "-" * (_RANK_AXIS_WIDTH - position)
            bars = " ".join("|" if first <= index <= last else " " for first, last in self.bars)
            lines.append(f"{name:<{name_width}} {rank:5.2f}  {axis}  {bars}".rstrip())
        return lines


# A string is a paragraph. An empty string is a blank line on a terminal.
Block = Heading | ReportTable | FigureGroup | RankDiagram | str


def replace_unprintable(text: str) -> str:
    """Replace line breaks and control characters, which a terminal would interpret, by spaces."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else " " for character in text)


def truncate_middle(text: str, max_length: int) -> str:
    """Replace the middle of a long text by "..", since names often differ only at their ends."""
    if len(text) <= max_length:
        return text
    head_length, tail_length = (max_length - 1) // 2, (max_length - 2) // 2
    return f"{text[:head_length]}..{text[len(text) - tail_length :]}"
