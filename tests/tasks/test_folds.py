"""The assignment of rows to stratified folds."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from eemrepro.tasks.folds import assign_folds


@given(st.integers(2, 5), st.integers(0, 99))
def test_folds_are_random_and_stratified_and_contain_whole_groups(fold_count, seed):
    rng = np.random.default_rng(seed)
    groups = rng.integers(0, 150, 500)
    strata = (groups % 7 == 0).astype(int)
    ungrouped_folds = assign_folds(strata, None, fold_count, rng)
    grouped_folds = assign_folds(strata, groups, fold_count, rng)
    max_group_size = np.bincount(groups).max()
    for folds, tolerance in (ungrouped_folds, 1), (grouped_folds, 2 * max_group_size):
        for stratum in 0, 1:
            assert np.ptp(np.bincount(folds[strata == stratum], minlength=fold_count)) <= tolerance
    assert all(np.ptp(grouped_folds[groups == group]) == 0 for group in set(groups))
    assert not np.array_equal(grouped_folds, assign_folds(strata, groups, fold_count, rng))
