"""Kernel sums for errors in a narrow range, as one Chebyshev series.

With the errors mapped to x in [-1, 1], the Gaussian kernel is a short series,
exp(-r²(x - x')²/2) = 1 + Σ_ab C_ab T_a(x) T_b(x'), where r is the errors' half range in bandwidths.
A sum over all x' then needs only the moments Σ T_b(x').

C is tabulated for a geometric sequence of r, whose index is the level. `kernel_sums.py` documents
the two public functions.
"""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from ..utils.arrays import Array
from .jit import compile_helper
from .matrix import add_weighted_rows
from .memory import allocate_aligned, allocate_record
from .vector import (
    LANE_COUNT,
    broadcast_scalar,
    cast_vector,
    load_vector,
    pad_length,
    reduce_max,
    reduce_min,
    reduce_sum,
    select_where_positive,
    store_vector,
)

# The level of r = 1. Level i holds the series for r = 2^((i - _UNIT_LEVEL) / 2).
_UNIT_LEVEL = 32
# r is clipped to this range, so that its logarithm is finite.
_MIN_HALF_RANGE = 1e-30
_MAX_HALF_RANGE = 1e30
# A series is truncated where its coefficients fall below this fraction of the largest.
_FLOAT32_TOLERANCE = 2e-7
_FLOAT64_TOLERANCE = 1e-13
# float32 is too imprecise for an isolated error whose density, the mean of k, is below this.
_MIN_FLOAT32_DENSITY = 0.03
# The lower bound on the mean of k - 1, so that rounding cannot make a density 0 or negative.
MIN_KERNEL_MEAN = _FLOAT64_TOLERANCE - 1
# Rows that are summed in the series' dtype before the partial sum is added to a float64.
_SUM_CHUNK_SIZE = 1024

# Indices of the two series, in `coefficients` and `mean_coefficients`.
_VALUE, _DERIVATIVE = range(2)

_STATE_DTYPE = np.dtype([("level", np.int64), ("padded_row_count", np.int64)], align=True)


class ChebyshevSeries(NamedTuple):
    coefficients: Array  # (levels, 2, b, a): C, and the coefficients of its derivative by x
    term_counts: Array  # (levels,)
    min_density: float  # the sums are inaccurate if any mean of k is below this
    state: Any  # a record of `_STATE_DTYPE`, which describes the stored errors
    points: Array  # (1, padded rows): x
    moments: Array  # (padded terms,): the weighted mean of each T_b(x)
    partial_moments: Array  # one vector per term: its sums over one chunk of rows
    mean_coefficients: Array  # (2, padded terms): the series in x of the mean and its derivative
    scratch: Array  # (6, 1, padded rows), for the caller

    @classmethod
    def allocate(cls, padded_row_count: int, max_half_range: float, dtype: type) -> ChebyshevSeries:
        """Allocate for errors within `max_half_range` bandwidths of their midrange."""
        max_level = _UNIT_LEVEL + max(0, math.ceil(2 * math.log2(max_half_range)))
        is_float32 = dtype is np.float32
        tolerance = _FLOAT32_TOLERANCE if is_float32 else _FLOAT64_TOLERANCE
        coefficients, term_counts = _build_coefficient_table(max_level, tolerance)
        padded_term_count = coefficients.shape[-1]
        row_buffers = allocate_aligned(7, 1, padded_row_count, dtype=dtype)
        term_buffers = allocate_aligned(2 + padded_term_count, padded_term_count, dtype=dtype)
        return cls(
            coefficients,
            term_counts,
            min_density=_MIN_FLOAT32_DENSITY if is_float32 else 0.0,
            state=allocate_record(_STATE_DTYPE),
            points=row_buffers[0],
            moments=np.zeros(padded_term_count),
            partial_moments=term_buffers[2:],
            mean_coefficients=term_buffers[:2],
            scratch=row_buffers[1:],
        )


@cache
def _build_coefficient_table(max_level: int, tolerance: float) -> tuple[Array, Array]:
    """Return `ChebyshevSeries.coefficients` and `term_counts`, for levels 0 to `max_level`."""
    expansions = [_expand_kernel(level) for level in range(max_level + 1)]
    term_counts = np.array([_count_terms(series, tolerance) for series, _ in expansions])
    padded_term_count = pad_length(term_counts.max())
    coefficients = np.zeros((max_level + 1, 2, padded_term_count, padded_term_count))
    for level, term_count in enumerate(term_counts):
        truncated = [series[:term_count, :term_count] for series in expansions[level]]
        coefficients[level, :, :term_count, :term_count] = truncated
    return coefficients, term_counts


def _count_terms(series: Array, tolerance: float) -> int:
    magnitudes = np.abs(series).max(axis=0)
    return int(np.flatnonzero(magnitudes > tolerance * magnitudes.max())[-1]) + 1


@cache
def _expand_kernel(level: int) -> tuple[Array, Array]:
    """Return C, interpolated at Chebyshev nodes, and the coefficients of its derivative by x."""
    half_range = 2 ** ((level - _UNIT_LEVEL) / 2)
    node_count = int(9 * half_range) + 20  # an upper bound on the number of terms
    nodes = chebyshev.chebpts1(node_count)
    transform = chebyshev.chebvander(nodes, node_count - 1) * 2 / node_count
    transform[:, 0] /= 2
    kernel_minus_one = np.expm1(-0.5 * (half_range * (nodes[:, None] - nodes)) ** 2)
    series = transform.T @ kernel_minus_one @ transform
    return series, chebyshev.chebder(series, axis=1)


def prepare_kernel_sums(
    series: ChebyshevSeries, errors: Array, weights: Array, bandwidth: float
) -> float:
    """Select the lowest level that covers the errors and 0, and map the errors to [-1, 1]."""
    columns = range(0, errors.shape[1], LANE_COUNT)
    minima = maxima = broadcast_scalar(0, errors)
    for i in columns:
        error = load_vector(errors, 0, i)
        minima, maxima = min(minima, error), max(maxima, error)
    max_error, min_error = reduce_max(maxima), reduce_min(minima)
    midrange = (max_error + min_error) / 2
    half_range = (max_error - min_error) / 2 / bandwidth
    half_range = min(max(half_range, _MIN_HALF_RANGE), _MAX_HALF_RANGE)
    level = max(0, math.ceil(2 * math.log2(half_range)) + _UNIT_LEVEL)
    series.state.level = level
    series.state.padded_row_count = errors.shape[1]
    if level >= len(series.term_counts):
        return math.nan

    length_scale = bandwidth * 2 ** ((level - _UNIT_LEVEL) / 2)
    for i in columns:
        error = cast_vector(load_vector(errors, 0, i), series.points)
        store_vector(series.points, 0, i, (error - midrange) * (1 / length_scale))
    return float(length_scale)


def compute_kernel_means(
    series: ChebyshevSeries, weights: Array, weight_sum: float, means: Array, derivatives: Array
) -> bool:
    """Evaluate the series of the mean at each point, by the recurrence of the T_a."""
    level, padded_row_count = series.state.level, series.state.padded_row_count
    if level >= len(series.term_counts):
        return False
    points, coefficients = series.points, series.mean_coefficients
    term_count = series.term_counts[level]
    _compute_mean_coefficients(series, weights, weight_sum)

    # Two vectors per iteration, x and y, hide the latency of the recurrence. If the number of
    # vectors is odd, the last one is evaluated twice.
    min_means = broadcast_scalar(0, points)
    for i in range(0, padded_row_count, 2 * LANE_COUNT):
        j = min(i + LANE_COUNT, padded_row_count - LANE_COUNT)
        x, y = load_vector(points, 0, i), load_vector(points, 0, j)
        previous_x, previous_y = x, y
        current_x = current_y = broadcast_scalar(1, x)
        mean_x = mean_y = derivative_x = derivative_y = broadcast_scalar(0, x)
        for term in range(term_count):
            mean_x += coefficients[_VALUE, term] * current_x
            mean_y += coefficients[_VALUE, term] * current_y
            derivative_x += coefficients[_DERIVATIVE, term] * current_x
            derivative_y += coefficients[_DERIVATIVE, term] * current_y
            previous_x, current_x = current_x, (x + x) * current_x - previous_x
            previous_y, current_y = current_y, (y + y) * current_y - previous_y
        for column, mean, derivative in (i, mean_x, derivative_x), (j, mean_y, derivative_y):
            weight = load_vector(weights, 0, column)
            masked_mean = select_where_positive(weight, max(mean, MIN_KERNEL_MEAN))
            min_means = min(min_means, masked_mean)
            store_vector(means, 0, column, masked_mean)
            store_vector(derivatives, 0, column, derivative)
    return bool(1 + reduce_min(min_means) >= series.min_density)


@compile_helper
def _compute_mean_coefficients(series: ChebyshevSeries, weights: Array, weight_sum: float) -> None:
    """Fill `series.mean_coefficients` with Σ_b C_ab moments[b], and likewise for the derivative."""
    level, padded_row_count = series.state.level, series.state.padded_row_count
    points, partial_moments = series.points, series.partial_moments
    term_count = series.term_counts[level]
    moments = series.moments[:term_count]
    for term in range(term_count):
        moments[term] = 0
    for start in range(0, padded_row_count, _SUM_CHUNK_SIZE):
        for term in range(term_count):
            store_vector(partial_moments, term, 0, 0)
        for i in range(start, min(start + _SUM_CHUNK_SIZE, padded_row_count), 2 * LANE_COUNT):
            j = min(i + LANE_COUNT, padded_row_count - LANE_COUNT)
            # The recurrence runs on weight × T_b. A repeated last vector gets a weight of 0.
            x = load_vector(points, 0, i)
            current_x = cast_vector(load_vector(weights, 0, i), points)
            y = load_vector(points, 0, j)
            current_y = cast_vector(load_vector(weights, 0, j), points) * int(j > i)
            previous_x, previous_y = current_x * x, current_y * y
            for term in range(term_count):
                sums = load_vector(partial_moments, term, 0)
                store_vector(partial_moments, term, 0, sums + current_x + current_y)
                previous_x, current_x = current_x, (x + x) * current_x - previous_x
                previous_y, current_y = current_y, (y + y) * current_y - previous_y
        for term in range(term_count):
            chunk_sums = cast_vector(load_vector(partial_moments, term, 0), np.float64)
            moments[term] += reduce_sum(chunk_sums) / weight_sum

    zeros = broadcast_scalar(0, np.float64)
    for order in _VALUE, _DERIVATIVE:
        for a in range(0, term_count, LANE_COUNT):
            coefficients = add_weighted_rows(moments, series.coefficients[level, order], a, zeros)
            store_vector(series.mean_coefficients, order, a, coefficients)
