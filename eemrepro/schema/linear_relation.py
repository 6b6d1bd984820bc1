"""Detection of a target that is an exact linear function of its features, such as a total."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ..utils.arrays import Array
from ..utils.sampling import subsample_evenly
from . import thresholds

# These two bound the time of the least-squares fits. A wider table is not tested.
_SAMPLED_ROW_COUNT = 1000
_MAX_COLUMN_COUNT = 200
# Each fit leaves out the rows that the one before explained worst. A gross error hides the smaller
# ones from the first fit.
_FIT_COUNT = 3


class LinearRelation(NamedTuple):
    indices: list[int]  # of the columns with a nonzero coefficient
    fraction: float  # of the sampled rows in which it holds


def find_linear_relation(columns: Mapping[int, Array], y: Array) -> LinearRelation | None:
    """Fit least squares without the few worst rows, so that an edited cell hides nothing."""
    rows = subsample_evenly(np.arange(len(y)), _SAMPLED_ROW_COUNT)
    indices = [index for index, values in columns.items() if np.isnan(values[rows]).mean() < 0.1]
    if not 0 < len(indices) <= _MAX_COLUMN_COUNT:
        return None
    sample = np.column_stack([*(columns[index][rows] for index in indices), y[rows]])
    sample = sample[~np.isnan(sample).any(1)]
    min_row_count = thresholds.MIN_ROWS_PER_COEFFICIENT * (len(indices) + 1)
    if len(sample) < max(min_row_count, thresholds.MIN_PATTERN_ROW_COUNT):
        return None

    edited_count = max(1, int(thresholds.MAX_EDITED_FRACTION * len(sample)))
    fitted = sample
    for _ in range(_FIT_COUNT):
        mean, scale = fitted.mean(0), fitted.std(0)
        if not scale[-1]:
            return None
        scale[scale == 0] = 1
        standardized = (fitted - mean) / scale
        design, target = standardized[:, :-1], standardized[:, -1]
        pseudoinverse = np.linalg.pinv(design)
        coefficients = pseudoinverse @ target
        residuals = np.abs(target - design @ coefficients)
        if residuals.max() < thresholds.EXACT_RESIDUAL:
            all_residuals = np.abs((sample - mean) / scale @ np.append(coefficients, -1))
            is_used = np.abs(coefficients) > thresholds.EXACT_RESIDUAL
            fraction = float((all_residuals < thresholds.EXACT_RESIDUAL).mean())
            return LinearRelation(np.array(indices)[is_used].tolist(), fraction)
        # A row of high leverage has a small residual, so rank by the leave-one-out residual.
        leverages = np.einsum("rc,cr->r", design, pseudoinverse)
        fitted = fitted[(residuals / np.maximum(1 - leverages, 1e-12)).argsort()[:-edited_count]]
    return None
