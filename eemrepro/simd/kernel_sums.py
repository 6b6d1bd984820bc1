"""Sums of the Gaussian kernel k(d) = exp(-d²/2h²) over all pairs of errors, in linear time.

Two algorithms implement `prepare_kernel_sums` and `compute_kernel_means`: `ChebyshevSeries` for
errors in a narrow range, and `SparseGrid` for any range. Each also provides the caller with six
`scratch` arrays of its dtype. Every array argument has shape (1, padded rows).
"""

import math
from typing import NamedTuple

import numpy as np

from ..utils.arrays import Array
from . import chebyshev_series, sparse_grid
from .chebyshev_series import ChebyshevSeries
from .jit import dispatch_by_type
from .sparse_grid import SparseGrid

KernelSums = ChebyshevSeries | SparseGrid

# The largest half range of the errors that the primary series accepts, in bandwidths. A wider
# range needs more terms, and goes to the fallback.
_MAX_FLOAT32_HALF_RANGE = 2
_MAX_FLOAT64_HALF_RANGE = 4
# `low_accuracy` divides the smallest accepted density by this, which gives up two digits.
_LOW_ACCURACY_FACTOR = 100


class KernelSumWorkspace(NamedTuple):
    """Two algorithms for the same sums. Numba compiles only the types that a workspace holds."""

    primary: ChebyshevSeries
    fallback: KernelSums  # for errors that `primary` cannot sum accurately


def allocate_workspace(
    padded_row_count: int,
    max_half_range: float,
    dtype: type = np.float32,
    low_accuracy: bool = False,
) -> KernelSumWorkspace:
    """Allocate for errors within `max_half_range` bandwidths of their midrange. It may be infinite.

    `low_accuracy` gives up two digits of the sums, so that float32 covers all of `max_half_range`.
    """
    default_half_range = _MAX_FLOAT32_HALF_RANGE if dtype is np.float32 else _MAX_FLOAT64_HALF_RANGE
    primary_half_range = max_half_range if low_accuracy else default_half_range
    primary = ChebyshevSeries.allocate(padded_row_count, primary_half_range, dtype)
    if math.isinf(max_half_range):
        return KernelSumWorkspace(primary, SparseGrid.allocate(padded_row_count))
    if low_accuracy:
        primary = primary._replace(min_density=primary.min_density / _LOW_ACCURACY_FACTOR)
    fallback = ChebyshevSeries.allocate(padded_row_count, max_half_range, np.float64)
    return KernelSumWorkspace(primary, fallback)


@dispatch_by_type(
    {
        ChebyshevSeries: chebyshev_series.prepare_kernel_sums,
        SparseGrid: sparse_grid.prepare_kernel_sums,
    }
)
def prepare_kernel_sums(
    kernel_sums: KernelSums, errors: Array, weights: Array, bandwidth: float
) -> float:
    """Store `errors`, which must be finite, and 0 where the weight is 0.

    Return the length scale: `compute_kernel_means` differentiates by error / length scale.
    """
    raise NotImplementedError


@dispatch_by_type(
    {
        ChebyshevSeries: chebyshev_series.compute_kernel_means,
        SparseGrid: sparse_grid.compute_kernel_means,
    }
)
def compute_kernel_means(
    kernel_sums: KernelSums, weights: Array, weight_sum: float, means: Array, derivatives: Array
) -> bool:
    """At each stored error e_n, compute the weighted mean of k - 1 and its derivative:

        means[n] = Σ_l weights[l] (k(e_n - e_l) - 1) / weight_sum, or 0 where the weight is 0
        derivatives[n] = Σ_l weights[l] k'(e_n - e_l) / weight_sum × length scale

    Subtracting 1, as `expm1` does, preserves the digits when the kernel is wide and k is near 1.
    Return False if this algorithm cannot compute the sums accurately.
    """
    raise NotImplementedError
