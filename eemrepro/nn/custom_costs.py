"""Validate a user's cost function before any network trains on it."""

import inspect
import math
from annotationlib import Format
from collections.abc import Callable
from functools import partial

import numpy as np

from ..utils.arrays import Array
from ..utils.errors import InputError, make_unknown_choice_error
from .costs import COSTS, Cost, CostFunction

# The gradient check runs on random data with this many rows.
_PROBE_ROW_COUNT = 24
# Not 1, at which a gradient with a wrong power of the bandwidth would pass.
_PROBE_BANDWIDTH = 0.7
# With the shift and the finite difference step, the outputs stay inside (-1, 1).
_MAX_PROBE_OUTPUT = 0.8
_MAX_PROBE_SHIFT = 0.15
# Tried in order. The second is for a cost that computes in float32.
_FINITE_DIFFERENCE_STEPS = 1e-6, 1e-2
# The largest accepted error of the gradient, as a fraction of its largest element.
_GRADIENT_TOLERANCE = 1e-3
# A cost is shift invariant if a shift changes it by less than this fraction of that element.
_SHIFT_TOLERANCE = 1e-4
# A saturated output is exactly ±1. Multiplying by this keeps log(1 ± y) finite.
_OUTPUT_SHRINK_FACTOR = 1 - 2.0**-50


def resolve_cost(name: str, cost: object, output_count: int, has_linear_output: bool) -> Cost:
    """Return the `Cost` for `cost`, which is a function or the name of a built-in cost."""
    if callable(cost):
        return validate_custom_cost(name, cost, output_count)
    # A cost of the pre-activations is defined only for outputs in [-1, 1].
    choices = [
        key
        for key, builtin in COSTS.items()
        if not (has_linear_output and builtin.takes_preactivations)
    ]
    if cost not in choices:
        raise make_unknown_choice_error("cost", str(cost), choices, "a custom cost function")
    return COSTS[str(cost)]


def validate_custom_cost(name: str, function: CostFunction, output_count: int) -> Cost:
    """Check the gradient against finite differences, and detect shift invariance."""
    if isinstance(function, Cost):
        return function
    has_bandwidth = _has_bandwidth_parameter(function)
    checked_function = _wrap_with_checks(name, function, has_bandwidth)
    rng = np.random.default_rng(0)
    outputs = rng.uniform(-_MAX_PROBE_OUTPUT, _MAX_PROBE_OUTPUT, (_PROBE_ROW_COUNT, output_count))
    # Two thirds of the targets are 1. With equally many errors of each sign, the absolute error
    # would appear to be shift invariant.
    targets = rng.permuted(np.where(np.indices(outputs.shape)[0] % 3, 1.0, -1.0), axis=0)

    _, gradient = checked_function(outputs, targets.copy(), _PROBE_BANDWIDTH)
    if not gradient.any():
        raise InputError(f"The cost {name} must give a non-zero gradient.")

    def compute_value(perturbed_outputs: Array) -> float:
        return checked_function(perturbed_outputs, targets.copy(), _PROBE_BANDWIDTH)[0]

    for step in _FINITE_DIFFERENCE_STEPS:
        numerical_gradient = _estimate_gradient(compute_value, outputs, step)
        gradient_error = np.abs(gradient - numerical_gradient)
        gradient_scale = np.abs(numerical_gradient).max()
        if gradient_error.max() <= _GRADIENT_TOLERANCE * gradient_scale:
            break
    else:
        row, column = np.unravel_index(gradient_error.argmax(), outputs.shape)
        raise InputError(
            f"The gradient of the cost {name} is wrong: at outputs[{row}, {column}] it returns "
            f"{gradient[row, column]:.6g}, and finite differences give "
            f"{numerical_gradient[row, column]:.6g}. "
            "It must be the derivative of the value by the outputs, with its sign and any 1/rows."
        )

    # A pinball loss is flat where its quantile equals the fraction of positive errors, so the
    # shifts are tried with both signs of the targets.
    shifts = [0, *rng.uniform(-_MAX_PROBE_SHIFT, _MAX_PROBE_SHIFT, (3, output_count))]
    max_change = max(
        np.ptp(
            [
                checked_function(outputs + shift, sign * targets, _PROBE_BANDWIDTH)[0]
                for shift in shifts
            ]
        )
        for sign in (1, -1)
    )
    return Cost(
        name,
        shift_invariant=bool(max_change < _SHIFT_TOLERANCE * gradient_scale),
        kernel_width=float(has_bandwidth),
        function=checked_function,
    )


def _estimate_gradient(function: Callable[[Array], float], point: Array, step: float) -> Array:
    """Return the central differences of `function` by each element of `point`."""
    gradient = np.empty(point.shape)
    for index in np.ndindex(point.shape):
        perturbation = np.zeros(point.shape)
        perturbation[index] = step
        difference = function(point + perturbation) - function(point - perturbation)
        gradient[index] = difference / (2 * step)
    return gradient


def _has_bandwidth_parameter(function: CostFunction) -> bool:
    """Return True if `function` declares `bandwidth`, and `partial` has not bound it."""
    if isinstance(function, partial) and "bandwidth" in function.keywords:
        return False
    try:
        # Annotations stay unevaluated, since they may use names that only a type checker imports.
        signature = inspect.signature(function, annotation_format=Format.STRING)
        return "bandwidth" in signature.parameters
    except TypeError, ValueError:  # compiled functions may have no signature
        return False


def _wrap_with_checks(
    name: str, function: CostFunction, has_bandwidth: bool
) -> Callable[[Array, Array, float], tuple[float, Array]]:
    """Return a wrapper that raises InputError if `function` fails or returns an invalid result."""

    def call_with_checks(outputs: Array, targets: Array, bandwidth: float) -> tuple[float, Array]:
        keywords = {"bandwidth": bandwidth} if has_bandwidth else {}
        try:
            value, gradient = function(outputs * _OUTPUT_SHRINK_FACTOR, targets, **keywords)
            value, gradient = float(value), np.asarray(gradient, float)
        except (Exception, SystemExit) as error:
            raise InputError(
                f"The cost {name} failed with {type(error).__name__}: {error}. It takes outputs "
                "and targets of shape (rows, outputs), and returns (value, gradient)."
            ) from error
        if gradient.shape != outputs.shape:
            raise InputError(
                f"The cost {name} returns a gradient of shape {gradient.shape}, "
                f"and the outputs have shape {outputs.shape}."
            )
        # Non-finite outputs mean that the optimizer's step diverged, not that the cost is wrong.
        if not math.isfinite(value + np.vdot(gradient, gradient)) and np.isfinite(outputs).all():
            raise InputError(
                f"The cost {name} must give a finite value and gradient. It gave {value:.6g}, with "
                f"gradients up to {np.abs(gradient).max():.6g}, on {len(outputs)} rows "
                f"with outputs from {outputs.min():.6g} to {outputs.max():.6g}."
            )
        return value, gradient

    return call_with_checks
