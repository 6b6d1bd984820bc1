"""Huber's loss, and the offset that minimizes it, in NumPy."""

import math

import numpy as np

from ..utils.arrays import Array
from ..utils.statistics import compute_weighted_mean

# In target scales. A residual as large as the target's own scale is treated as an outlier.
HUBER_DELTA = 1.0
# In target scales. With so small a delta, Huber's loss is proportional to the absolute error.
ABSOLUTE_ERROR_DELTA = 1e-4

# The iteration starts at the median, and usually converges within a few steps.
_MAX_OFFSET_ITERATIONS = 30
# In target scales, and near the resolution of the networks' float32 outputs.
_OFFSET_TOLERANCE = 1e-6


def compute_huber_loss(residuals: Array, delta: float) -> Array:
    """Return e² where |e| < delta, and 2 delta |e| - delta² beyond, for each residual e."""
    clipped = residuals.clip(-delta, delta)
    return np.asarray(clipped * (2 * residuals - clipped))


def estimate_offset(residuals: Array, sample_weight: Array | None, delta: float) -> Array:
    """Return the constant that minimizes Huber's loss over the last axis, which is kept.

    For an infinite `delta` that is the mean.
    """
    if math.isinf(delta):
        return compute_weighted_mean(residuals, sample_weight)
    offset = np.median(residuals, -1, keepdims=True).astype(float)
    for _ in range(_MAX_OFFSET_ITERATIONS):
        step = compute_weighted_mean((residuals - offset).clip(-delta, delta), sample_weight)
        offset += step
        if np.abs(step).max() < _OFFSET_TOLERANCE:
            break
    return np.asarray(offset)
