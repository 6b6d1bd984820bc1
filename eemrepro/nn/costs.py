"""`Cost`, and the registry of built-in costs. A cost is a mean over rows, summed over outputs.

A target t and an output y give the error e = t - y. G_s is the normal density with standard
deviation s, and h is the bandwidth. Cross-entropy and the KL divergence need t and y in [-1, 1].
The other costs take any real numbers.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from ..simd.kernel_sums import allocate_workspace
from ..simd.vector import pad_length
from ..utils.arrays import Array
from ..utils.errors import InputError
from . import cost_kernels

# Takes outputs and targets, both of shape (rows, outputs), and returns the value and its gradient
# by the outputs. It may also declare a parameter named `bandwidth`.
CostFunction = Callable[..., tuple[float, Array]]

# Cross-entropy is infinite at a wrong output of ±1, so outputs are clipped to this magnitude.
_MAX_ABS_OUTPUT = 1 - 2.0**-52
# The gradient is proportional to 1/h, so both h and 1/h must be representable in float64.
_MIN_BANDWIDTH = 1e-300
_MAX_BANDWIDTH = 1e300


@dataclass(frozen=True)
class Cost:
    name: str
    formula: int = cost_kernels.CUSTOM_FORMULA
    title: str = ""  # the label in tables; if empty, `name` is used
    description: str = ""  # the label in sentences
    # Whether adding a constant to all errors leaves the value unchanged.
    shift_invariant: bool = False
    # The kernel's standard deviation, or Huber's delta, in bandwidths. 0 if there is no bandwidth.
    kernel_width: float = 0.0
    # Whether it is one of the information-theoretic costs that the project evaluates.
    is_entropy_cost: bool = False
    # The function of a custom cost, called with the outputs, the targets and the bandwidth.
    function: Callable[[Array, Array, float], tuple[float, Array]] | None = None

    @property
    def takes_preactivations(self) -> bool:
        """Whether the compiled cost takes atanh(y), which stays exact where y has saturated."""
        return self.formula in (cost_kernels.CROSS_ENTROPY, cost_kernels.KL_DIVERGENCE)

    @property
    def is_robust(self) -> bool:
        """Whether the gradient grows sublinearly with the error."""
        return bool(self.kernel_width) or self.formula == cost_kernels.ABSOLUTE_ERROR

    @property
    def sums_over_pairs(self) -> bool:
        return self.formula in (cost_kernels.SHANNON_ENTROPY, cost_kernels.RENYI_ENTROPY)

    def __call__(
        self, outputs: ArrayLike, targets: ArrayLike, bandwidth: float = 2.0
    ) -> tuple[float, Array]:
        """Return the value and its gradient by `outputs`, for shape (rows,) or (rows, outputs)."""
        y, t = np.asarray(outputs, float), np.asarray(targets, float)
        input_shape = y.shape
        if y.shape != t.shape or y.ndim not in (1, 2) or not y.size:
            raise InputError(
                "Outputs and targets must have one shape, (rows,) or (rows, outputs), and at least "
                f"one row. They have {y.shape} and {t.shape}."
            )
        bandwidth = validate_bandwidth(bandwidth)
        y, t = y.reshape(len(y), -1), t.reshape(len(t), -1)
        if self.function:
            value, gradient = self.function(y, t.copy(), bandwidth)
        elif self.takes_preactivations:
            if np.abs([y, t]).max() > 1:
                raise InputError(f"The cost {self.name} needs outputs and targets from -1 to 1.")
            y = y.clip(-_MAX_ABS_OUTPUT, _MAX_ABS_OUTPUT)
            value, _ = self.evaluate_builtin(np.arctanh(y), t, bandwidth)
            gradient = (y - t) / ((1 - y) * (1 + y) * len(y))
        elif self.shift_invariant:
            # An offset common to all errors would cost precision. Subtracting the error of smallest
            # magnitude removes it exactly.
            with np.errstate(invalid="ignore"):
                errors = t - y
                offset = errors[np.abs(errors).argmin(0), np.arange(y.shape[1])]
            value, gradient = self.evaluate_builtin(offset[None], errors, bandwidth)
        else:
            value, gradient = self.evaluate_builtin(y, t, bandwidth)
        return value, gradient.reshape(input_shape)

    def evaluate_builtin(
        self, outputs: Array, targets: Array, bandwidth: float, sample_weight: Array | None = None
    ) -> tuple[float, Array]:
        """Return the value and the gradient in float64, without validating the arguments.

        `targets` and the gradient have shape (rows, outputs), and `outputs` broadcasts to it.
        """
        row_count, output_count = targets.shape
        padded_row_count = pad_length(row_count)
        y, t, gradient = np.zeros((3, output_count, padded_row_count))
        y[:, :row_count], t[:, :row_count] = outputs.T, targets.T
        weights = np.zeros((1, padded_row_count))
        weights[:, :row_count] = 1 if sample_weight is None else sample_weight
        workspace = allocate_workspace(padded_row_count, math.inf, np.float64)
        width = self.kernel_width * bandwidth
        value = cost_kernels.sum_output_costs(
            self.formula, width, y, t, weights, weights.sum(), workspace, gradient
        )
        return value, gradient[:, :row_count].T


def validate_bandwidth(bandwidth: float) -> float:
    if not isinstance(bandwidth, Real) or not _MIN_BANDWIDTH <= float(bandwidth) <= _MAX_BANDWIDTH:
        raise InputError(f"The bandwidth must be a number from 1e-300 to 1e300, not {bandwidth!r}.")
    return float(bandwidth)


COSTS = {
    cost.name: cost
    for cost in (
        # -mean_i log mean_j G_h(e_i - e_j)
        Cost(
            "se",
            cost_kernels.SHANNON_ENTROPY,
            "SE",
            "error entropy",
            shift_invariant=True,
            kernel_width=1.0,
            is_entropy_cost=True,
        ),
        # mean e²
        Cost("mse", cost_kernels.SQUARED_ERROR, "MSE", "squared error"),
        # -mean q log p + (1 - q) log(1 - p), with p = (1 + y)/2 and q = (1 + t)/2
        Cost("ce", cost_kernels.CROSS_ENTROPY, "CE", "cross-entropy"),
        # -log mean_ij G_{h√2}(e_i - e_j)
        Cost(
            "renyi",
            cost_kernels.RENYI_ENTROPY,
            description="Rényi's entropy",
            shift_invariant=True,
            kernel_width=math.sqrt(2),
            is_entropy_cost=True,
        ),
        # -mean G_h(e)
        Cost("correntropy", cost_kernels.CORRENTROPY, kernel_width=1.0, is_entropy_cost=True),
        # Var(e)
        Cost("variance", cost_kernels.VARIANCE, shift_invariant=True),
        # mean q log(q/p) + (1 - q) log((1 - q)/(1 - p))
        Cost("kl", cost_kernels.KL_DIVERGENCE, "KL"),
        # mean e²/2 where |e| < h, and h|e| - h²/2 elsewhere
        Cost("huber", cost_kernels.HUBER_LOSS, "Huber", kernel_width=1.0),
        # mean |e|
        Cost("mae", cost_kernels.ABSOLUTE_ERROR, "MAE", "absolute error"),
    )
}
