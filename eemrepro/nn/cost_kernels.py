"""The compiled value and gradient of each built-in cost. `COSTS` in `costs.py` lists the formulas.

Unless a docstring says otherwise, arrays have shape (1, padded rows) and belong to one output. A
row of weight w counts as w rows, and padding has weight 0. Gradients are by the outputs. A function
that takes `errors` (targets minus outputs) overwrites them with that gradient.
"""

import math
from typing import Any

import numpy as np

from ..simd.elementary import clip_magnitude, compute_clipped_tanh, exp, log, sum_weighted_log1p
from ..simd.jit import compile_helper, compile_kernel
from ..simd.kernel_sums import KernelSumWorkspace
from ..simd.vector import (
    LANE_COUNT,
    broadcast_scalar,
    cast_vector,
    load_vector,
    reduce_sum,
    select_where_positive,
    store_vector,
)
from ..utils.arrays import Array
from .entropy import compute_renyi_entropy, compute_shannon_entropy

# The values of `Cost.formula`.
CUSTOM_FORMULA = -1  # a Python function, which compiled code skips
SHANNON_ENTROPY = 0
RENYI_ENTROPY = 1
SQUARED_ERROR = 2
VARIANCE = 3
CORRENTROPY = 4
CROSS_ENTROPY = 5
KL_DIVERGENCE = 6
HUBER_LOSS = 7
ABSOLUTE_ERROR = 8

# The absolute error is the limit of Huber's loss divided by delta, as delta tends to 0.
_ABSOLUTE_ERROR_DELTA = 1e-15
_ABSOLUTE_ERROR_FACTOR = 1e15  # 1 / delta
# In bandwidths. The Gaussian kernel underflows to 0 at this distance, so clipping changes nothing.
_MAX_KERNEL_DISTANCE = 40.0


@compile_kernel
def sum_output_costs(
    formula: int,
    width: float,
    outputs: Array,
    targets: Array,
    weights: Array,
    weight_sum: float,
    workspace: KernelSumWorkspace,
    gradient: Array,
) -> float:
    """Return the cost summed over the outputs, and fill `gradient`.

    `outputs`, `targets` and `gradient` have shape (outputs, padded rows).
    """
    value = 0.0
    for k in range(len(outputs)):
        y, t, out = outputs[k : k + 1], targets[k : k + 1], gradient[k : k + 1]
        value += compute_cost_and_gradient(
            formula, width, y, t, weights, weight_sum, workspace, out
        )
    return value


@compile_helper
def compute_cost_and_gradient(
    formula: int,
    width: float,
    outputs: Array,
    targets: Array,
    weights: Array,
    weight_sum: float,
    workspace: KernelSumWorkspace,
    gradient: Array,
) -> float:
    """Return a built-in cost of one output, and fill `gradient`.

    `width` is the standard deviation of the Gaussian kernel, or Huber's delta. For cross-entropy
    and the KL divergence, `outputs` holds the pre-activations atanh(y).
    """
    weight_sum = np.float64(weight_sum)
    if formula in (CROSS_ENTROPY, KL_DIVERGENCE):
        value = _compute_cross_entropy(outputs, targets, weights, weight_sum, gradient)
        if formula == KL_DIVERGENCE:
            value -= _compute_target_entropy(targets, weights, weight_sum)
        return value

    errors = gradient  # each function below overwrites the errors with the gradient
    nan_if_not_finite = broadcast_scalar(0, gradient)
    for i in range(0, errors.shape[1], LANE_COUNT):
        weight = load_vector(weights, 0, i)
        error = load_vector(targets, 0, i) - load_vector(outputs, 0, i)
        error = select_where_positive(weight, error)
        store_vector(errors, 0, i, error)
        nan_if_not_finite += error * 0
    if math.isnan(reduce_sum(nan_if_not_finite)):
        nans = broadcast_scalar(math.nan, gradient)
        for i in range(0, errors.shape[1], LANE_COUNT):
            store_vector(gradient, 0, i, select_where_positive(load_vector(weights, 0, i), nans))
        return math.nan

    if formula in (SQUARED_ERROR, VARIANCE):
        return _compute_mean_square(errors, weights, weight_sum, formula == VARIANCE)
    if formula == HUBER_LOSS:
        return _compute_mean_huber_loss(errors, weights, weight_sum, width, 1.0)
    if formula == ABSOLUTE_ERROR:
        return _compute_mean_huber_loss(
            errors, weights, weight_sum, _ABSOLUTE_ERROR_DELTA, _ABSOLUTE_ERROR_FACTOR
        )
    if formula == CORRENTROPY:
        return _compute_negative_correntropy(errors, weights, weight_sum, width)
    arguments = errors, weights, weight_sum, width
    if formula == RENYI_ENTROPY:
        value = compute_renyi_entropy(*arguments, workspace.primary)
        return compute_renyi_entropy(*arguments, workspace.fallback) if math.isnan(value) else value
    value = compute_shannon_entropy(*arguments, workspace.primary)
    return compute_shannon_entropy(*arguments, workspace.fallback) if math.isnan(value) else value


@compile_helper
def _compute_mean_square(
    errors: Array, weights: Array, weight_sum: float, subtract_mean: bool
) -> float:
    sums = square_sums = broadcast_scalar(0, np.float64)
    if subtract_mean:
        for i in range(0, errors.shape[1], LANE_COUNT):
            sums += load_vector(errors, 0, i) * load_vector(weights, 0, i)
    mean = reduce_sum(sums) / weight_sum
    for i in range(0, errors.shape[1], LANE_COUNT):
        error = load_vector(errors, 0, i) - mean
        weighted_error = error * load_vector(weights, 0, i)
        square_sums += weighted_error * error
        store_vector(errors, 0, i, weighted_error * (-2 / weight_sum))
    return float(reduce_sum(square_sums) / weight_sum)


@compile_helper
def compute_huber_loss(error: Any, delta: float) -> tuple[Any, Any]:
    """Return Huber's loss of a vector of errors e, and its derivative by e.

    The loss is e²/2 where |e| < delta, and delta |e| - delta²/2 elsewhere.
    """
    derivative = clip_magnitude(error, delta)
    return derivative * (error - 0.5 * derivative), derivative


@compile_helper
def _compute_mean_huber_loss(
    errors: Array, weights: Array, weight_sum: float, delta: float, factor: float
) -> float:
    """Return the mean of `factor` times Huber's loss."""
    sums = broadcast_scalar(0, np.float64)
    for i in range(0, errors.shape[1], LANE_COUNT):
        error = cast_vector(load_vector(errors, 0, i), np.float64)
        weight = load_vector(weights, 0, i)
        loss, derivative = compute_huber_loss(error, delta)
        sums += loss * factor * weight
        store_vector(errors, 0, i, derivative * factor * weight * (-1 / weight_sum))
    return float(reduce_sum(sums) / weight_sum)


@compile_helper
def _compute_negative_correntropy(
    errors: Array, weights: Array, weight_sum: float, bandwidth: float
) -> float:
    peak_density = 1 / (bandwidth * math.sqrt(2 * math.pi))
    sums = broadcast_scalar(0, np.float64)
    for i in range(0, errors.shape[1], LANE_COUNT):
        error = cast_vector(load_vector(errors, 0, i), np.float64)
        z = clip_magnitude(error * (1 / bandwidth), _MAX_KERNEL_DISTANCE)
        weighted_kernel = exp(-0.5 * z * z) * load_vector(weights, 0, i)
        sums += weighted_kernel
        gradient = weighted_kernel * z * (-peak_density / weight_sum) * (1 / bandwidth)
        store_vector(errors, 0, i, gradient)
    return float(-peak_density * (reduce_sum(sums) / weight_sum))


@compile_helper
def _compute_cross_entropy(
    preactivations: Array, targets: Array, weights: Array, weight_sum: float, gradient: Array
) -> float:
    """Return the mean cross-entropy, and fill `gradient` with its gradient by `preactivations`.

    With u = atanh(y), a row costs |u| - tu - log((1 + |y|)/2), whose derivative by u is y - t.
    """
    log1p_arguments = gradient  # (|y| - 1)/2, until the second loop overwrites it
    linear_sums = broadcast_scalar(0, np.float64)
    for i in range(0, gradient.shape[1], LANE_COUNT):
        weight = load_vector(weights, 0, i)
        u = select_where_positive(weight, load_vector(preactivations, 0, i))
        abs_u = max(u, 0 - u)
        linear_sums += (abs_u - load_vector(targets, 0, i) * u) * weight
        argument = (compute_clipped_tanh(abs_u) - 1) * 0.5
        store_vector(log1p_arguments, 0, i, select_where_positive(weight, argument))
    value = (reduce_sum(linear_sums) - sum_weighted_log1p(log1p_arguments, weights)) / weight_sum
    for i in range(0, gradient.shape[1], LANE_COUNT):
        y = compute_clipped_tanh(load_vector(preactivations, 0, i))
        derivative = y - load_vector(targets, 0, i)
        store_vector(gradient, 0, i, derivative * (load_vector(weights, 0, i) * (1 / weight_sum)))
    return float(value)


@compile_helper
def _compute_target_entropy(targets: Array, weights: Array, weight_sum: float) -> float:
    """Return the mean binary entropy of the probabilities q = (1 + t)/2."""
    sums = broadcast_scalar(0, np.float64)
    for i in range(0, targets.shape[1], LANE_COUNT):
        weight = load_vector(weights, 0, i)
        target = select_where_positive(weight, load_vector(targets, 0, i))
        q = (broadcast_scalar(1, np.float64) + target) * 0.5
        sums += (q * log(q) + (1 - q) * log(1 - q)) * weight
    return float(-reduce_sum(sums) / weight_sum)
