"""Detection of numbers that may be codes for a missing value, such as -999."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np

from ..io.table import Table
from ..utils.arrays import Array
from . import thresholds
from .findings import Finding
from .options import ColumnOptions

# Without zeros: one repeated digit, and perhaps another after it, as in -200, 99.9 or 9998.
_CODE_DIGITS = re.compile(r"(\d)(\1+\d?)?")


def detect_sentinels(
    table: Table, options: ColumnOptions, columns: Mapping[int, Array], target_index: int
) -> list[Finding]:
    """Return a finding for each such value in the numeric `columns`, by column index."""
    counts_by_value: dict[float, dict[int, int]] = defaultdict(dict)
    for index in sorted(columns.keys() - options.keep):
        for value, count in _iter_isolated_extremes(columns[index]):
            counts_by_value[value][index] = count
    findings = []
    for value, counts in counts_by_value.items():
        keep = [table.format_option("--keep", index) for index in counts]
        keep += ["--task regression"] if target_index in counts else []
        text = np.format_float_positional(value, trim="-")
        resolutions = {"missing": f"--missing={text}", "keep": " ".join(keep)}
        evidence = {"value": text, "cell_count": sum(counts.values())}
        findings.append(Finding("possible missing code", list(counts), evidence, resolutions))
    return findings


def _iter_isolated_extremes(values: Array) -> Iterator[tuple[float, int]]:
    """Yield the minimum or the maximum with its count, if it repeats far from all other values."""
    for extreme in np.nanmin(values), np.nanmax(values):
        is_extreme = values == extreme
        # 0 is a common true value beside large amounts.
        if not extreme or is_extreme.sum() < thresholds.MIN_SENTINEL_COUNT:
            continue
        others = np.unique(values[~is_extreme & ~np.isnan(values)])
        if len(others) > thresholds.LOW_CARDINALITY:
            gap = np.abs(others[[0, -1]] - extreme).min()
            if gap > _get_min_gap(extreme) * np.ptp(others):
                yield float(extreme), int(is_extreme.sum())


def _get_min_gap(value: float) -> float:
    digits = re.sub("[^1-9]", "", np.format_float_positional(value))
    is_code_like = _CODE_DIGITS.fullmatch(digits)
    return thresholds.MIN_SENTINEL_GAP if is_code_like else thresholds.MIN_IRREGULAR_SENTINEL_GAP
