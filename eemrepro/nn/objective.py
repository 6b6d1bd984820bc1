"""The costs of a stack of networks on one batch, and the adaptive bandwidth.

An adaptive bandwidth is a multiple of the errors' scale, which is tracked from batch to batch.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..simd.elementary import clip_magnitude
from ..simd.jit import compile_helper
from ..simd.kernel_sums import KernelSumWorkspace, allocate_workspace
from ..simd.matrix import clear_matrix
from ..simd.memory import allocate_aligned
from ..simd.vector import (
    LANE_COUNT,
    broadcast_scalar,
    load_vector,
    pad_length,
    reduce_sum,
    select_where_positive,
    store_vector,
)
from ..utils.arrays import Array
from .cost_kernels import CUSTOM_FORMULA, compute_cost_and_gradient
from .costs import Cost

# In scales. Errors are clipped to this before they update the location and the scale, so that
# outliers have a bounded influence.
_CLIP_LIMIT = 1.5
# The mean of min(|z|, _CLIP_LIMIT) for a standard normal z. Dividing by it makes the scale of
# normal errors their standard deviation.
_CLIPPED_NORMAL_MEAN = 0.739
# In steps: the time constant of the scale's exponential moving average.
_SCALE_TIME_CONSTANT = 8
# In target units. It keeps the bandwidth positive when the errors vanish.
_MIN_SCALE = 1e-4
# In scales. The kernel's gradient vanishes for larger errors, so an adaptive entropy omits them.
# The remaining errors fit one short Chebyshev series.
_TRIM_LIMIT = 4.5
# Outputs and targets in [-1, 1] give errors in [-2, 2]. The rest is a margin for rounding.
_MAX_ABS_BOUNDED_ERROR = 2.001

_ERROR_STATISTICS_DTYPE = np.dtype([("location", np.float64), ("scale", np.float64)], align=True)


class Objective(NamedTuple):
    """Each network's cost, the current batch's targets, and the latest values and gradients."""

    formulas: Array  # (networks,): `Cost.formula`
    widths: Array  # (networks,): `Cost.kernel_width` × bandwidth, in error scales
    # (networks, outputs): the errors' location and scale. They stay 0 and 1 for a fixed bandwidth.
    error_statistics: Array
    has_adaptive_bandwidth: bool
    targets: Array  # (outputs, padded rows)
    # (members, padded rows). Network n uses sample_weights[n % members].
    sample_weights: Array
    weight_sums: Array  # (members,)
    # (2, padded rows) for adaptive entropies, and otherwise empty: scratch for `_trim_outliers`.
    trim_buffer: Array
    workspace: KernelSumWorkspace
    values: Array  # (networks,)
    output_gradients: Array  # (networks, outputs, padded rows)

    @classmethod
    def allocate(
        cls,
        costs: Sequence[Cost],
        bandwidths: Sequence[float],
        output_count: int,
        batch_size: int,
        ensemble_size: int,
        has_linear_output: bool,
        has_adaptive_bandwidth: bool,
    ) -> Objective:
        padded_row_count = pad_length(batch_size)
        widths = np.array([cost.kernel_width for cost in costs]) * bandwidths
        is_pairwise = [cost.sums_over_pairs for cost in costs]
        trims_outliers = has_adaptive_bandwidth and all(is_pairwise)
        # The largest distance of an error from the errors' midrange, in kernel widths.
        max_abs_error = _TRIM_LIMIT if trims_outliers else _MAX_ABS_BOUNDED_ERROR
        max_half_range = max_abs_error / widths[is_pairwise].min(initial=1.0)
        if any(is_pairwise) and has_linear_output and not trims_outliers:
            max_half_range = np.inf
        error_statistics = np.zeros((len(costs), output_count), _ERROR_STATISTICS_DTYPE)
        error_statistics["scale"] = 1
        return cls(
            formulas=np.array([cost.formula for cost in costs]),
            widths=widths,
            error_statistics=error_statistics,
            has_adaptive_bandwidth=has_adaptive_bandwidth,
            targets=allocate_aligned(output_count, padded_row_count),
            sample_weights=allocate_aligned(ensemble_size, padded_row_count),
            weight_sums=np.zeros(ensemble_size),
            trim_buffer=allocate_aligned(2 if trims_outliers else 0, padded_row_count),
            workspace=allocate_workspace(
                padded_row_count, max_half_range, low_accuracy=trims_outliers
            ),
            values=np.zeros(len(costs)),
            output_gradients=allocate_aligned(len(costs), output_count, padded_row_count),
        )

    def evaluate_custom_costs(self, costs: Sequence[Cost], outputs: Array) -> None:
        """Evaluate the costs that are Python functions, which `evaluate_builtin_costs` skips."""
        for network, cost in enumerate(costs):
            if not cost.function:
                continue
            [rows] = self.sample_weights[network % len(self.sample_weights)].nonzero()
            if len(rows):
                y = outputs[network].take(rows, 1).T.astype(float)
                t = self.targets.take(rows, 1).T.astype(float)
                mean_scale = self.error_statistics["scale"][network].mean()
                bandwidth = float(self.widths[network] * mean_scale)
                self.values[network], gradient = cost.function(y, t, bandwidth)
                self.output_gradients[network][:, rows] = gradient.T


@compile_helper
def evaluate_builtin_costs(objective: Objective, outputs: Array) -> None:
    """Fill `values` and `output_gradients` from `outputs`, (networks, outputs, padded rows)."""
    trim_buffer = objective.trim_buffer
    for network, formula in enumerate(objective.formulas):
        member = network % len(objective.sample_weights)
        objective.values[network] = 0
        for k in range(len(objective.targets)):
            y, t = outputs[network, k : k + 1], objective.targets[k : k + 1]
            weights = objective.sample_weights[member : member + 1]
            weight_sum = objective.weight_sums[member]
            gradient = objective.output_gradients[network, k : k + 1]
            statistics = objective.error_statistics[network, k]
            if objective.has_adaptive_bandwidth and weight_sum > 0:
                _update_error_statistics(y, t, weights, weight_sum, statistics)
            if len(trim_buffer):
                centered_targets, trimmed_weights = trim_buffer[:1], trim_buffer[1:]
                weight_sum = _trim_outliers(
                    y, t, weights, statistics, centered_targets, trimmed_weights
                )
                t, weights = centered_targets, trimmed_weights
            if formula == CUSTOM_FORMULA or weight_sum == 0:
                clear_matrix(gradient)
            else:
                width = objective.widths[network] * statistics.scale
                objective.values[network] += compute_cost_and_gradient(
                    formula, width, y, t, weights, weight_sum, objective.workspace, gradient
                )


@compile_helper
def _trim_outliers(
    outputs: Array,
    targets: Array,
    weights: Array,
    statistics: Any,
    centered_targets: Array,
    trimmed_weights: Array,
) -> float:
    """Subtract the errors' location from the targets, and zero the weights beyond `_TRIM_LIMIT`.

    Arrays have shape (1, padded rows), and the last two receive the results. Return the weight sum.
    """
    sums = broadcast_scalar(0, outputs)
    for i in range(0, outputs.shape[1], LANE_COUNT):
        centered_target = load_vector(targets, 0, i) - statistics.location
        error = centered_target - load_vector(outputs, 0, i)
        weight = load_vector(weights, 0, i)
        # A NaN error keeps its weight, so that it propagates to the cost.
        excess = max(error, 0 - error) - _TRIM_LIMIT * statistics.scale
        weight = weight - select_where_positive(excess, weight)
        store_vector(centered_targets, 0, i, centered_target)
        store_vector(trimmed_weights, 0, i, weight)
        sums += weight
    return float(reduce_sum(sums))


@compile_helper
def _update_error_statistics(
    outputs: Array, targets: Array, weights: Array, weight_sum: float, statistics: Any
) -> None:
    """Take one step toward Huber's M-estimates of location and scale, which need no sorting."""
    location, scale = statistics.location, statistics.scale
    sums = abs_sums = broadcast_scalar(0, outputs)
    for i in range(0, outputs.shape[1], LANE_COUNT):
        error = load_vector(targets, 0, i) - load_vector(outputs, 0, i) - location
        weighted_error = clip_magnitude(error, _CLIP_LIMIT * scale) * load_vector(weights, 0, i)
        sums += weighted_error
        abs_sums += max(weighted_error, 0 - weighted_error)
    statistics.location += reduce_sum(sums) / weight_sum
    batch_scale = reduce_sum(abs_sums) / weight_sum / _CLIPPED_NORMAL_MEAN
    statistics.scale = max(scale + (batch_scale - scale) / _SCALE_TIME_CONSTANT, _MIN_SCALE)
