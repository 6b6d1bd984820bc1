"""Gradient descent with the paper's adaptive learning rate or a fixed one, and Adam."""

import math
from typing import NamedTuple

import numpy as np

from ..config.settings import TrainingSettings
from ..simd.jit import compile_helper
from ..simd.vector import LANE_COUNT, load_vector, sqrt, store_vector
from ..utils.arrays import Array
from .network import NetworkStack, copy_weights

# The values of `OptimizerConfig.rule`.
ADAPTIVE, FIXED, ADAM = range(3)
_RULES = {"adaptive": ADAPTIVE, "fixed": FIXED, "adam": ADAM}

# The adaptive rule grows the learning rate geometrically. This bound keeps it finite in float32.
_MAX_LEARNING_RATE = 1e30
# In steps. The decay takes half of the training if that is less.
_MAX_BANDWIDTH_DECAY_STEPS = 150

# The defaults under Adam. docs/method.md says on which tables they were chosen.
_ADAM_BATCH_SIZE = 256  # in rows
_ADAM_LEARNING_RATE = 0.02  # for outputs in [-1, 1]
_ADAM_LINEAR_OUTPUT_LEARNING_RATE = 0.05
# The step budget is this factor times √(batches per epoch), so larger tables get fewer epochs.
_ADAM_STEP_COUNT_FACTOR = 400
# The step budget of small tables.
_ADAM_MIN_STEP_COUNT = 1000
# Adam changes every weight by about the learning rate, so the pre-activation of a hidden unit with
# more features changes faster. The hidden layer's rate is multiplied by √(this / features).
_REFERENCE_FEATURE_COUNT = 10
# The bounds of that factor.
_MIN_HIDDEN_RATE_FACTOR = 0.25
_MAX_HIDDEN_RATE_FACTOR = 3.0
# See `OptimizerConfig.min_derivative`. With 0, SE and MSE misclassify whole patterns of XOR.
_ADAM_MIN_DERIVATIVE = 0.05

# The learning rate rises linearly over this many steps, while the moment estimates are noisy.
_WARMUP_STEPS = 20
# The decay rates of the first and second moment estimates, per step.
_BETA1 = 0.9
_BETA2 = 0.95
# Added to both moments in every step. Those of a dead unit would otherwise decay to subnormal
# numbers, on which arithmetic is slow.
_MOMENT_EPSILON = 1e-26


class OptimizerConfig(NamedTuple):
    """The optimizer and its schedule. The defaults are the paper's."""

    rule: int = ADAPTIVE
    epochs: int = 150
    learning_rate: float = 0.1
    rate_increase: float = 1.2  # the adaptive rule's factor after an accepted step
    rate_decrease: float = 0.2  # and after a rejected step
    batches_per_epoch: int = 1
    early_stopping: bool = False
    hidden_rate_factor: float = 1.0  # multiplies the hidden layer's learning rate under Adam
    # The lower bound on tanh' for an output that is saturated on the wrong side. Without it, the
    # gradient vanishes and the output cannot recover.
    min_derivative: float = 0.0
    # The bandwidth starts larger, and is multiplied by `bandwidth_decay` in each of the first
    # `bandwidth_decay_steps` steps, after which it has its configured value.
    bandwidth_decay: float = 1.0
    bandwidth_decay_steps: int = 0


def make_optimizer_config(
    settings: TrainingSettings,
    row_count: int,
    feature_count: int,
    early_stopping: bool,
    has_linear_output: bool,
) -> OptimizerConfig:
    """Resolve the settings that are None from the optimizer and the size of the training set."""
    rule = _RULES[settings.rate_rule]
    batch_size = settings.batch_size or (_ADAM_BATCH_SIZE if rule == ADAM else "all")
    batches_per_epoch = 1 if batch_size == "all" else math.ceil(row_count / batch_size)
    if rule == ADAM:
        defaults = _make_adam_defaults(batches_per_epoch, feature_count, has_linear_output)
    else:
        defaults = OptimizerConfig(rule)
    learning_rate = settings.learning_rate or defaults.learning_rate
    if settings.reduction == "sum" and rule != ADAM:
        # The gradient of a sum is that of the mean times the batch size. Adam ignores that factor.
        learning_rate *= row_count / batches_per_epoch
    return defaults._replace(
        epochs=settings.epochs or defaults.epochs,
        learning_rate=learning_rate,
        rate_increase=settings.rate_up,
        rate_decrease=settings.rate_down,
        batches_per_epoch=batches_per_epoch,
        early_stopping=early_stopping,
    )


def _make_adam_defaults(
    batches_per_epoch: int, feature_count: int, has_linear_output: bool
) -> OptimizerConfig:
    step_count = max(_ADAM_MIN_STEP_COUNT, _ADAM_STEP_COUNT_FACTOR * math.sqrt(batches_per_epoch))
    learning_rate = _ADAM_LINEAR_OUTPUT_LEARNING_RATE if has_linear_output else _ADAM_LEARNING_RATE
    rate_factor = math.sqrt(_REFERENCE_FEATURE_COUNT / feature_count)
    return OptimizerConfig(
        ADAM,
        epochs=math.ceil(step_count / batches_per_epoch),
        learning_rate=learning_rate,
        hidden_rate_factor=min(max(rate_factor, _MIN_HIDDEN_RATE_FACTOR), _MAX_HIDDEN_RATE_FACTOR),
        min_derivative=_ADAM_MIN_DERIVATIVE,
    )


def with_bandwidth_decay(
    config: OptimizerConfig, bandwidth: float, max_abs_target: float
) -> OptimizerConfig:
    """Return a config whose kernel width decays from `max_abs_target` to `bandwidth`.

    The gradient vanishes for errors of many bandwidths, so a kernel that starts narrow would never
    fit the largest targets. The adaptive rule gets no decay, since it compares costs across steps.
    """
    if config.rule == ADAPTIVE or not max_abs_target > bandwidth > 0:
        return config
    step_count = config.epochs * config.batches_per_epoch
    decay_steps = min(_MAX_BANDWIDTH_DECAY_STEPS, math.ceil(step_count / 2))
    return config._replace(
        bandwidth_decay=(bandwidth / max_abs_target) ** (1 / decay_steps),
        bandwidth_decay_steps=decay_steps,
    )


class OptimizerState(NamedTuple):
    trial_weights: NetworkStack  # those that produced the latest outputs
    accepted_weights: NetworkStack  # those of the latest accepted step
    gradient: NetworkStack
    first_moment: NetworkStack  # Adam's moving average of the gradient
    second_moment: NetworkStack  # and of its square
    learning_rates: Array  # (networks,)
    accepted_costs: Array  # (networks,): the cost at `accepted_weights`
    is_accepted: Array  # (networks,): whether the latest step was accepted

    @classmethod
    def from_initial_weights(cls, stack: NetworkStack, config: OptimizerConfig) -> OptimizerState:
        network_count, is_adam = len(stack.gains), config.rule == ADAM
        trial_weights, gradient = stack.copy(), stack.make_zeros()
        # Adam never reverts a step, and the other rules have no moments. Unused stacks are aliases.
        return cls(
            trial_weights,
            accepted_weights=trial_weights if is_adam else stack.copy(),
            gradient=gradient,
            first_moment=stack.make_zeros() if is_adam else gradient,
            second_moment=stack.make_zeros() if is_adam else gradient,
            learning_rates=np.full(network_count, config.learning_rate, float),
            accepted_costs=np.full(network_count, np.inf),
            is_accepted=np.ones(network_count, bool),
        )


@compile_helper
def accept_or_reject_step(
    network: int, cost: float, step: int, config: OptimizerConfig, state: OptimizerState
) -> None:
    """Accept the network's trial weights unless their `cost` is not finite.

    The paper's adaptive rule also rejects them if the cost rose. It raises the learning rate after
    an accepted step, and lowers it after a rejected one. Step 0 accepts the initial weights.
    """
    if step > 0:
        is_accepted = np.isfinite(cost)
        if config.rule == ADAPTIVE:
            is_accepted = is_accepted and cost <= state.accepted_costs[network]
            factor = config.rate_increase if is_accepted else config.rate_decrease
            learning_rate = state.learning_rates[network] * factor
            state.learning_rates[network] = min(learning_rate, _MAX_LEARNING_RATE)
        state.is_accepted[network] = is_accepted
    if state.is_accepted[network]:
        state.accepted_costs[network] = cost
        if config.rule != ADAM:
            copy_weights(network, state.trial_weights, state.accepted_weights)


@compile_helper
def update_weights(network: int, step: int, config: OptimizerConfig, state: OptimizerState) -> None:
    """Set the network's trial weights to its accepted weights plus one optimizer step."""
    trial, accepted, gradient = state.trial_weights, state.accepted_weights, state.gradient
    unit_slice = slice(trial.unit_offsets[network], trial.unit_offsets[network + 1])
    hidden, hidden_gradient = trial.hidden[unit_slice], gradient.hidden[unit_slice]
    output, output_gradient = trial.output[network], gradient.output[network]
    if config.rule != ADAM:
        learning_rate = state.learning_rates[network]
        _apply_descent_step(hidden, accepted.hidden[unit_slice], hidden_gradient, learning_rate)
        _apply_descent_step(output, accepted.output[network], output_gradient, learning_rate)
    elif state.is_accepted[network]:
        first, second = state.first_moment, state.second_moment
        step_size = _compute_adam_step_size(step + 1, config)
        _apply_adam_step(
            output, output_gradient, first.output[network], second.output[network], step_size
        )
        step_size *= config.hidden_rate_factor
        _apply_adam_step(
            hidden, hidden_gradient, first.hidden[unit_slice], second.hidden[unit_slice], step_size
        )


@compile_helper
def _apply_descent_step(
    trial_weights: Array, accepted_weights: Array, gradient: Array, learning_rate: float
) -> None:
    for row in range(len(trial_weights)):
        for i in range(0, trial_weights.shape[1], LANE_COUNT):
            weight = load_vector(accepted_weights, row, i)
            update = learning_rate * load_vector(gradient, row, i)
            store_vector(trial_weights, row, i, weight - update)


@compile_helper
def _compute_adam_step_size(step: int, config: OptimizerConfig) -> float:
    """Return the learning rate with linear warmup, cosine decay to 0, and Adam's bias correction.

    `step` counts from 1.
    """
    step_count = config.epochs * config.batches_per_epoch
    factor = min(1.0, step / _WARMUP_STEPS)
    factor *= (1 + math.cos(math.pi * (step - 1) / step_count)) / 2
    return config.learning_rate * factor * math.sqrt(1 - _BETA2**step) / (1 - _BETA1**step)


@compile_helper
def _apply_adam_step(
    weights: Array, gradient: Array, first_moment: Array, second_moment: Array, step_size: float
) -> None:
    """Update one layer's weights and moments in place. g, m and v are Kingma and Ba's symbols."""
    for row in range(len(weights)):
        for i in range(0, weights.shape[1], LANE_COUNT):
            g = load_vector(gradient, row, i)
            m = _BETA1 * load_vector(first_moment, row, i) + ((1 - _BETA1) * g + _MOMENT_EPSILON)
            v = _BETA2 * load_vector(second_moment, row, i) + (
                (1 - _BETA2) * g * g + _MOMENT_EPSILON
            )
            store_vector(first_moment, row, i, m)
            store_vector(second_moment, row, i, v)
            store_vector(weights, row, i, load_vector(weights, row, i) - step_size * m / sqrt(v))
