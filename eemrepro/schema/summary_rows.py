"""Detection of totals, subtotals and averages among the rows.

A summary row holds the sum or the mean of a block of other rows, in every numeric column that it
fills. A block is the whole table, one category or year, or the rows since the last summary.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np

from ..utils.arrays import Array
from ..utils.sampling import subsample_evenly
from . import thresholds

# These bound the running time.
_MAX_COLUMN_COUNT = 32
_MAX_MATCHES_PER_BLOCK = 20
_SAMPLE_SIZE = 500
_FIRST_WINDOW_SIZE = 1024
# The finest rounding that is recognized, and the relative tolerance for unrounded numbers.
_MAX_DECIMALS = 6
_RELATIVE_TOLERANCE = 1e-6


class _Moments(NamedTuple):
    """Of one column over the blocks of some rows. Each array has one value per such row."""

    counts: Array
    sums: Array
    squares: Array


class _Column:
    def __init__(self, values: Array) -> None:
        self.values = values

    def get_powers(self, rows: Array | slice = slice(None)) -> Array:
        """Return the values to the powers 0, 1 and 2, or 0 where missing, in shape (3, rows)."""
        filled = np.nan_to_num(self.values[rows])
        return np.array([~np.isnan(self.values[rows]), filled, filled**2])

    @cached_property
    def order(self) -> Array:
        return self.values.argsort()

    @cached_property
    def median(self) -> float:
        return float(np.nanmedian(self.values))

    @cached_property
    def resolution(self) -> float:
        """The unit of the last decimal that most values have."""
        sample = subsample_evenly(self.values[~np.isnan(self.values)], _SAMPLE_SIZE)
        for decimals in range(_MAX_DECIMALS + 1):
            if np.isclose(sample.round(decimals), sample, 1e-12, 0).mean() > 0.8:
                return 10.0**-decimals
        return 0.0

    @cached_property
    def spacing(self) -> float:
        """The smallest difference between two values. In a regular grid, it is the step."""
        gaps = np.diff(self.values[self.order])
        return float(gaps[gaps > 0].min(initial=np.inf))

    def compute_match_probability(self, rows: Array, block: _Moments) -> Array:
        """Return the probability of each row's agreement with its block by chance; NaN if none."""
        values, means = self.values[rows], block.sums / np.maximum(block.counts, 1)
        deviations = np.sqrt(np.maximum(block.squares / np.maximum(block.counts, 1) - means**2, 0))
        # A summary is often rounded to an integer, even where its block has decimals.
        resolutions = np.where(values % 1 == 0, 1, self.resolution)
        tolerance = resolutions / 2 + _RELATIVE_TOLERANCE * np.abs(values) + 1e-300
        # Fractions may have been summed before they were rounded.
        rounding_error = self.resolution / 2 * np.sqrt(block.counts + 1) * (self.resolution < 1)
        sum_tolerance = tolerance + rounding_error
        is_sum = np.abs(values - block.sums) <= sum_tolerance
        is_mean = np.abs(values - means) <= tolerance
        sum_range = np.maximum(np.abs(values - means), deviations)
        if not (is_sum | is_mean).any():  # spares the sort behind `spacing`
            return np.where(np.isnan(values), 1, np.nan)
        with np.errstate(divide="ignore", over="ignore"):
            mean_probability = np.maximum(2 * tolerance, self.spacing) / deviations
            sum_probability = np.maximum(2 * sum_tolerance, self.spacing) / sum_range
        probabilities = np.select(
            [np.isnan(values), is_mean, is_sum], [1, mean_probability, sum_probability], np.nan
        )
        return np.asarray(np.minimum(probabilities, 1))


def find_summary_rows(numbers: Sequence[Array], categories: Sequence[Array]) -> list[int]:
    """Return the indices of the summary rows. The search starts from the last of `numbers`."""
    if not numbers:
        return []
    columns = [_Column(values) for values in subsample_evenly([*numbers][::-1], _MAX_COLUMN_COUNT)]
    row_count = len(numbers[0])
    rows = set(_iter_running_summaries(columns, row_count))
    for codes in *subsample_evenly([*categories], _MAX_COLUMN_COUNT), np.zeros(row_count, int):
        block_ids = codes + 2  # 1 for a missing category
        block_ids[list(rows)] = 0  # subtotals are not part of the grand total's block
        rows.update(_find_block_summaries(columns, block_ids))
    return sorted(rows)


def iter_integer_blocks(numbers: Iterable[Array]) -> Iterator[Array]:
    """Yield category codes for each column of integers in a narrow range, such as years."""
    for values in numbers:
        if not (subsample_evenly(values, _SAMPLE_SIZE) % 1 > 0).any():
            offsets = values - np.nanmin(values)
            if np.nanmax(offsets) * thresholds.MIN_SUMMARIZED_ROW_COUNT < len(values):
                yield np.nan_to_num(offsets, nan=-1).astype(int)


def _iter_running_summaries(columns: Sequence[_Column], row_count: int) -> Iterator[int]:
    """Yield each row that summarizes all rows since the one yielded before."""
    start, window_size = 0, _FIRST_WINDOW_SIZE
    while start < row_count:
        stop = min(start + window_size, row_count)
        matches = _find_running_summaries(columns, start, stop)
        if matches:
            yield matches[0]
            start, window_size = matches[0] + 1, _FIRST_WINDOW_SIZE
        elif stop == row_count:
            return
        else:
            window_size *= 8


def _find_running_summaries(columns: Sequence[_Column], start: int, stop: int) -> list[int]:
    """Return the rows before `stop` that summarize the rows from `start` up to them."""
    rows = np.arange(start + thresholds.MIN_SUMMARIZED_ROW_COUNT, stop)

    def get_moments(column: _Column, kept: Array) -> Array:
        return np.asarray(
            column.get_powers(slice(start, stop)).cumsum(1)[:, rows[kept] - start - 1]
        )

    return _select_matches(columns, rows, get_moments)


def _find_block_summaries(columns: Sequence[_Column], block_ids: Array) -> list[int]:
    """Return the rows, inside a block or outside it, that summarize that block's other rows."""
    first = columns[0]
    counts, sums = (np.bincount(block_ids, power) for power in first.get_powers()[:2])
    blocks = np.flatnonzero(counts >= thresholds.MIN_SUMMARIZED_ROW_COUNT)
    blocks = blocks[blocks > 0]
    # The divisors give a total outside its block, one inside it, which doubles the sum, and a mean.
    divisors = np.concatenate([np.ones(len(blocks)), np.full(len(blocks), 2), counts[blocks]])
    blocks = np.tile(blocks, 3)
    expected = sums[blocks] / divisors
    expected = np.concatenate([expected, expected.round()])
    blocks, divisors = np.tile(blocks, 2), np.tile(divisors, 2)
    margins = first.resolution * (np.sqrt(counts[blocks] + 1) / divisors + 0.5)
    margins += 2 * _RELATIVE_TOLERANCE * np.abs(expected)
    order = first.order
    starts = first.values.searchsorted(expected - margins, "left", order)
    stops = first.values.searchsorted(expected + margins, "right", order)
    match_counts = np.minimum(stops - starts, _MAX_MATCHES_PER_BLOCK)
    positions = np.arange(match_counts.sum()) + (
        starts - match_counts.cumsum() + match_counts
    ).repeat(match_counts)
    rows, row_blocks = order[positions], blocks.repeat(match_counts)

    def get_moments(column: _Column, kept: Array) -> Array:
        totals = np.array([np.bincount(block_ids, power) for power in column.get_powers()])
        is_inside = block_ids[rows[kept]] == row_blocks[kept]
        return np.asarray(totals[:, row_blocks[kept]] - is_inside * column.get_powers(rows[kept]))

    return _select_matches(columns, rows, get_moments, len(counts) - 2)


def _select_matches(
    columns: Sequence[_Column],
    rows: Array,
    get_moments: Callable[[_Column, Array], Array],
    block_count: int = 1,
) -> list[int]:
    """Return those `rows` that agree with their blocks in every column, beyond chance.

    `get_moments` maps a column and positions in `rows` to the blocks' moments, of shape (3, n).
    """
    kept, probabilities = np.arange(len(rows)), []
    for column in columns:
        if not len(kept):
            return []
        block = _Moments(*get_moments(column, kept))
        probabilities.append(column.compute_match_probability(rows[kept], block))
        agrees = ~np.isnan(probabilities[-1])
        kept, probabilities = kept[agrees], [values[agrees] for values in probabilities]
    by_column = np.array(probabilities)
    is_unlikely = by_column.prod(0) * block_count < thresholds.MAX_SUMMARY_PROBABILITY
    candidates = zip(rows[kept[is_unlikely]], by_column.T[is_unlikely], strict=True)
    return [
        int(row)
        for row, row_probabilities in islice(candidates, _SAMPLE_SIZE)
        if block_count * _estimate_false_positive_count(columns, row, row_probabilities)
        < thresholds.MAX_SUMMARY_PROBABILITY
    ]


def _estimate_false_positive_count(
    columns: Sequence[_Column], row: int, probabilities: Array
) -> float:
    """Return the expected number of ordinary rows that would agree as well as `row` does."""
    is_comparable, expected = np.ones(len(columns[0].values), bool), 1.0
    for column, probability in zip(columns, probabilities, strict=True):
        value, values = column.values[row], column.values
        # A value that many rows share agrees by chance at least as often as it occurs.
        expected *= max(probability, ((values == value).sum() - 1) / len(values))
        # Only rows of a similar magnitude could have matched. For a total there are few.
        is_comparable &= ~(np.abs(values - column.median) < abs(value - column.median) / 2)
    return expected * int(is_comparable.sum())
