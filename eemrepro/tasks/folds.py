"""Assign rows to folds or to periods of time. Outer and validation splitters share these."""

import numpy as np

from ..utils.arrays import Array
from ..utils.statistics import compute_mid_ranks

# Confidence intervals treat this many consecutive periods as independent of each other. It is
# three for each period of `TimeSeriesSplitter`.
_TIME_CLUSTER_COUNT = 18


def assign_folds(
    strata: Array, groups: Array | None, fold_count: int, rng: np.random.Generator
) -> Array:
    """Return each row's fold, from 0, stratified and with each group in one fold.

    `strata` and `groups` are integer codes from 0, of shape (rows,).
    """
    if groups is None:
        folds = np.empty(len(strata), np.int64)
        folds[shuffle_within_strata(strata, rng)] = np.arange(len(strata)) % fold_count
        return folds

    _, group_of_row, group_sizes = np.unique(groups, return_inverse=True, return_counts=True)
    group_strata = _find_majority_strata(strata, group_of_row)
    order = shuffle_within_strata(group_strata, rng)
    _, stratum = np.unique(group_strata[order], return_inverse=True)
    sizes = group_sizes[order]

    # Concatenate each stratum's groups, and cut them into segments with equal row counts. A group
    # belongs to the segment that contains its midpoint.
    stratum_sizes = np.bincount(stratum, sizes)
    stratum_starts = stratum_sizes.cumsum() - stratum_sizes
    midpoints = sizes.cumsum() - sizes / 2 - stratum_starts[stratum]
    segments = (fold_count * midpoints / stratum_sizes[stratum]).astype(np.int64)
    group_folds = np.empty(len(sizes), np.int64)
    # Rotating by the stratum spreads the strata that have a single group over the folds.
    group_folds[order] = (segments + stratum) % fold_count
    return np.asarray(group_folds[group_of_row])


def shuffle_within_strata(strata: Array, rng: np.random.Generator) -> Array:
    """Return row indices that are sorted by stratum, and in random order within each."""
    order = rng.permutation(len(strata))
    return np.asarray(order[strata[order].argsort(kind="stable")])


def _find_majority_strata(strata: Array, group_of_row: Array) -> Array:
    """Return the most frequent stratum of each group."""
    stratum_count = int(strata.max()) + 1
    pairs, row_counts = np.unique(group_of_row * stratum_count + strata, return_counts=True)
    pairs = pairs[np.lexsort([row_counts, pairs // stratum_count])]  # by group, then by frequency
    is_last_of_group = np.diff(pairs // stratum_count, append=-1) != 0
    return np.asarray(pairs[is_last_of_group] % stratum_count)


def compute_time_quantiles(time_codes: Array) -> Array:
    """Return each row's position in time, from 0 to 1. Rows with one time code are tied."""
    return compute_mid_ranks(time_codes) / len(time_codes)


def assign_periods(time_codes: Array, max_period_count: int) -> Array:
    """Return each row's period, from 0. The periods have similar row counts.

    Rows with one time code have one period, so few distinct times give fewer periods.
    """
    periods = (max_period_count * compute_time_quantiles(time_codes)).astype(int)
    return np.asarray((np.bincount(periods) > 0).cumsum()[periods] - 1)


def get_cluster_ids(groups: Array | None, time_codes: Array | None) -> list[Array]:
    """Return a code per row for each source of dependence between rows: time, then groups."""
    by_time = [] if time_codes is None else [assign_periods(time_codes, _TIME_CLUSTER_COUNT)]
    return by_time if groups is None else [*by_time, groups]
