"""Early stopping of an ensemble: the validation score, and the rule that stops training.

Each validation row is predicted by the one member that it validates. The score of an epoch is the
weighted sum of these rows' losses, and lower is better. It is accumulated batch by batch, from the
outputs that training computes anyway. With the fields of `EarlyStoppingMetric`, a row's loss is

    real values, soft labels:   L = Σ_outputs 2 huber(error), the squared error up to huber_delta
    classes:                    class_weights[true class] × misclassified + tie_break_weight × L
    uses_cost_value:            the value of the custom cost that the ensemble trains on

All members stop together, and keep the weights from the end of the epoch with the best score.
`finish_epoch` holds the stopping rule.
"""

from typing import Any, NamedTuple

import numpy as np

from ..simd.elementary import clip_magnitude, compute_clipped_tanh
from ..simd.jit import compile_helper
from ..simd.memory import allocate_record
from ..simd.vector import (
    LANE_COUNT,
    broadcast_scalar,
    load_vector,
    reduce_sum,
    select_where_positive,
)
from ..utils.arrays import Array
from .batches import BatchLoader
from .cost_kernels import compute_huber_loss
from .costs import Cost
from .network import NetworkStack, copy_weights
from .objective import Objective
from .optimizers import OptimizerConfig
from .propagation import ForwardBuffers
from .validation import EarlyStoppingMetric

# The lower bound in steps, which applies to small tables, where an epoch has few steps.
_MIN_STEPS_WITHOUT_IMPROVEMENT = 60
# The lower bound in epochs, which applies to large tables. There is only one score per epoch.
_MIN_EPOCHS_WITHOUT_IMPROVEMENT = 5
# In batches: the time constant of the offsets' moving average, unless an epoch is shorter.
_OFFSET_TIME_CONSTANT = 8
# Subtracted from a class score to exclude it from a maximum. It acts as infinity, without 0 × inf.
_MASKING_PENALTY = 1e9
# The steepness of the ramp that replaces the step function of the margin. A tie counts as 1/2.
_MARGIN_STEEPNESS = 1e4

_PROGRESS_DTYPE = np.dtype(
    [("epoch_score", np.float64), ("best_score", np.float64), ("best_step", np.int64)], align=True
)


class EarlyStoppingState(NamedTuple):
    metric: EarlyStoppingMetric
    best_weights: NetworkStack
    has_offset: bool  # if False, `offsets` stays 0
    offsets: Array  # (members, outputs): the location of the training errors, added to the outputs
    progress: Any  # a record of `_PROGRESS_DTYPE`

    @classmethod
    def from_initial_weights(
        cls, stack: NetworkStack, metric: EarlyStoppingMetric, has_offset: bool
    ) -> EarlyStoppingState:
        progress = allocate_record(_PROGRESS_DTYPE)
        progress["best_score"] = np.inf
        return cls(metric, stack.copy(), has_offset, np.zeros(stack.output.shape[:2]), progress)


@compile_helper
def finish_epoch(
    state: EarlyStoppingState, weights: NetworkStack, step: int, config: OptimizerConfig
) -> bool:
    """Save `weights` if the epoch's score is the best so far. Return True if training must stop.

    Training stops when the score has not improved for the longest of 60 steps, 5 epochs, and the
    number of steps that led to the best score. It counts from the end of any bandwidth decay.
    Without `config.early_stopping`, every epoch counts as an improvement, so the last one is saved.
    """
    progress = state.progress
    if progress.epoch_score < progress.best_score or not config.early_stopping:
        progress.best_score = progress.epoch_score
        progress.best_step = step
        for member in range(len(weights.gains)):
            copy_weights(member, weights, state.best_weights)
    progress.epoch_score = 0

    steps_without_improvement = step - max(progress.best_step, config.bandwidth_decay_steps)
    max_steps_without_improvement = max(
        _MIN_STEPS_WITHOUT_IMPROVEMENT,
        _MIN_EPOCHS_WITHOUT_IMPROVEMENT * config.batches_per_epoch,
        progress.best_step,
    )
    return bool(steps_without_improvement >= max_steps_without_improvement)


@compile_helper
def score_batch(
    state: EarlyStoppingState, buffers: ForwardBuffers, objective: Objective, loader: BatchLoader
) -> None:
    """Add the losses of the current batch's validation rows to the epoch's score."""
    outputs, targets = buffers.outputs, objective.targets
    validation_weights = loader.validation_weights
    metric, class_weights = state.metric, state.metric.class_weights
    ensemble_size, class_count = len(validation_weights), len(class_weights)
    has_preactivations = not (buffers.has_tanh_output[0] or state.best_weights.has_linear_output)
    if state.has_offset:
        update_rate = 1 / min(loader.batches_per_epoch, _OFFSET_TIME_CONSTANT)
        _update_offsets(state, outputs, objective, update_rate)
    if metric.uses_cost_value:
        return  # `score_custom_cost` has added the batch

    zeros = sums = broadcast_scalar(0, outputs)
    for i in range(0, targets.shape[1], LANE_COUNT):
        # A row has a positive validation weight for at most one member.
        row_weight = zeros
        for member in range(ensemble_size):
            row_weight += load_vector(validation_weights, member, i)

        # Targets are +1 for the true class and -1 for the others. A class's score is its weight
        # times 1 + prediction, which is twice its probability. The highest score is predicted.
        huber_sum = true_class_weight = true_score = zeros
        max_other_score = zeros - _MASKING_PENALTY
        for k in range(len(targets)):
            prediction, target = zeros, load_vector(targets, k, i)
            for member in range(ensemble_size):
                output = load_vector(outputs[member], k, i) + state.offsets[member, k]
                member_weight = load_vector(validation_weights, member, i)
                prediction += select_where_positive(member_weight, output)
            if has_preactivations:
                prediction = compute_clipped_tanh(prediction)
            huber_loss, _ = compute_huber_loss(target - prediction, metric.huber_delta)
            huber_sum += huber_loss
            if class_count > 2:
                class_score = (1 + prediction) * class_weights[k]
                true_score += select_where_positive(target, class_score)
                other_score = class_score - _MASKING_PENALTY * (1 + target)
                max_other_score = max(max_other_score, other_score)
                true_class_weight += select_where_positive(target, zeros + class_weights[k])
        if class_count == 2:
            # The single output is that of class 1. For class 0, the target of -1 flips the margin.
            true_score = target * (1 + prediction) * class_weights[1]
            max_other_score = target * (1 - prediction) * class_weights[0]
            true_class_weight = (
                (1 + target) * class_weights[1] + (1 - target) * class_weights[0]
            ) * 0.5

        loss = 2 * huber_sum
        if class_count:
            margin = true_score - max_other_score
            misclassified = min(max(0.5 - _MARGIN_STEEPNESS * margin, 0), 1)
            loss = true_class_weight * misclassified + metric.tie_break_weight * loss
        sums += row_weight * loss
    state.progress.epoch_score += reduce_sum(sums)


def score_custom_cost(
    state: EarlyStoppingState,
    cost: Cost,
    bandwidth: float,
    outputs: Array,
    objective: Objective,
    loader: BatchLoader,
) -> None:
    """Add a custom cost's value on the current batch's validation rows to the epoch's score.

    `bandwidth` must be the same in every epoch, so that their scores are comparable.
    """
    members, rows = loader.validation_weights.nonzero()
    if len(rows) and cost.function:
        predictions = outputs[members, :, rows].astype(float)
        if cost.shift_invariant:  # the members then differ by arbitrary constants
            predictions += state.offsets[members]
        value, _ = cost.function(predictions, objective.targets.T[rows].astype(float), bandwidth)
        state.progress["epoch_score"] += len(rows) * value


@compile_helper
def _update_offsets(
    state: EarlyStoppingState, outputs: Array, objective: Objective, update_rate: float
) -> None:
    """Move each offset toward Huber's M-estimate of the location of its training errors."""
    targets = objective.targets
    for member, weight_sum in enumerate(objective.weight_sums):
        if weight_sum > 0:
            for k in range(len(targets)):
                sums, offset = broadcast_scalar(0, outputs), state.offsets[member, k]
                for i in range(0, outputs.shape[2], LANE_COUNT):
                    error = load_vector(targets, k, i) - load_vector(outputs[member], k, i) - offset
                    clipped_error = clip_magnitude(error, state.metric.huber_delta)
                    sums += clipped_error * load_vector(objective.sample_weights, member, i)
                state.offsets[member, k] += update_rate * reduce_sum(sums) / weight_sum
