"""Weighted means, quantiles and ranks."""

import numpy as np

from .arrays import Array

# The lower bound on a sum of weights, which makes 0 / 0 evaluate to 0.
_MIN_TOTAL_WEIGHT = 1e-300
# Subtracted from each probability, so that rounding error cannot select the next value when a
# cumulative weight equals the probability exactly.
_PROBABILITY_TOLERANCE = 1e-9


def compute_weighted_mean(values: Array, weights: Array | None) -> Array:
    """Average `values`, of shape (..., n_rows), over the last axis. The result has shape (..., 1).

    `weights` broadcasts against `values`, and None is uniform. A total weight of 0 gives 0.
    """
    weights = np.ones(values.shape[-1], bool) if weights is None else weights
    sums = (values * weights).sum(axis=-1, dtype=float, keepdims=True)
    return np.asarray(sums / np.maximum(weights.sum(axis=-1, keepdims=True), _MIN_TOTAL_WEIGHT))


def compute_robust_statistics(values: Array, weights: Array | None) -> tuple[Array, Array, Array]:
    """Return the median, scale and half-width of each column, each of shape (n_columns,).

    `values` has shape (n_columns, n_rows), and `weights` (n_rows,). The scale is the interquartile
    range. If that is 0 because most values are equal, it is the median of the nonzero absolute
    deviations from the median. The half-width is the larger distance from the median to the 10th
    or the 90th percentile.
    """
    lower_decile, lower_quartile, median, upper_quartile, upper_decile = compute_quantiles(
        values, [0.1, 0.25, 0.5, 0.75, 0.9], weights
    )
    scale = upper_quartile - lower_quartile
    if (has_zero_iqr := scale == 0).any():
        deviations = np.abs(values[has_zero_iqr] - median[has_zero_iqr, None])
        nonzero_deviations = np.where(deviations > 0, deviations, np.nan)
        scale[has_zero_iqr] = compute_quantiles(nonzero_deviations, [0.5], weights)[0]
    return median, scale, np.maximum(median - lower_decile, upper_decile - median)


def compute_mid_ranks(codes: Array) -> Array:
    """Return, for each code, the count of lower codes plus half the count of equal ones.

    `codes` holds non-negative integers. It and the result have shape (n_rows,).
    """
    counts = np.bincount(codes)
    return np.asarray((counts.cumsum() - counts / 2)[codes])


def compute_standardized_ranks(values: Array) -> Array:
    """Return the mid-ranks of `values`, of shape (n_rows,), scaled to mean 0 and variance 1.

    The scaling gives all columns equal weight. A constant column gives zeros.
    """
    ranks = compute_mid_ranks(np.unique(values, return_inverse=True)[1])
    return np.asarray((ranks - ranks.mean()) / (ranks.std() or 1))


def compute_quantiles(values: Array, probabilities: list[float], weights: Array | None) -> Array:
    """Return weighted quantiles, of shape (n_probabilities, n_columns).

    `values` has shape (n_columns, n_rows), and `weights` (n_rows,). A quantile is the smallest
    value whose cumulative weight fraction is at least the probability, as with NumPy's
    method="inverted_cdf". NaN is ignored, and a column of only NaN gives 0.
    """
    thresholds = np.array(probabilities)[:, None] - _PROBABILITY_TOLERANCE
    if weights is None:
        sorted_values = np.sort(values)  # NaN sorts last.
        indices = np.ceil(thresholds * (~np.isnan(values)).sum(axis=1)).astype(np.int64) - 1
    else:
        order = values.argsort()
        sorted_values = np.take_along_axis(values, order, axis=1)
        cumulative_weights = np.where(np.isnan(sorted_values), 0, weights[order]).cumsum(axis=1)
        total_weights = cumulative_weights[:, -1:]
        indices = (cumulative_weights < thresholds[..., None] * total_weights).sum(axis=2)
    quantiles = sorted_values[np.arange(len(values)), indices].astype(float)
    return np.where(np.isnan(quantiles), 0, quantiles)
