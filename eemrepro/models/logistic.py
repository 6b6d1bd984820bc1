"""Binary logistic regression by Newton's method, with scikit-learn's default penalty.

It accepts probabilities as targets, and takes less time than importing scikit-learn does.
"""

import numpy as np

from ..utils.arrays import Array

# The penalty makes the problem strictly convex, so far fewer steps usually suffice.
_MAX_NEWTON_STEPS = 50
# For the decrease of the summed loss. The next step would gain about the square of this.
_NEWTON_TOLERANCE = 1e-3
# Bounds the memory of the float64 copies.
_CHUNK_ROWS = 8192
# Keeps the Hessian invertible when all targets are equal.
_INTERCEPT_PENALTY = 1e-9


def compute_input_scales(inputs: Array) -> Array:
    """Return each input's standard deviation, from shape (rows, inputs).

    A two-valued input gets 1, or a rare category would be almost unpenalized.
    """
    is_indicator = ((inputs == inputs.min(0)) | (inputs == inputs.max(0))).all(0)
    return np.where(is_indicator, 1, inputs.std(0, float) + 1e-30).astype(np.float32)


def fit_logistic_weights(inputs: Array, targets: Array) -> Array:
    """Minimize the summed log loss plus |coefficients × input scales|² / 2, for each output.

    `targets` have shape (outputs, rows), in [-1, 1]. Returns shape (outputs, inputs + 1), with the
    intercepts last.
    """
    penalty = np.append(compute_input_scales(inputs).astype(float) ** 2, _INTERCEPT_PENALTY)
    return np.array([_run_newton(inputs, output_targets, penalty) for output_targets in targets])


def _run_newton(inputs: Array, targets: Array, penalty: Array) -> Array:
    weights = np.zeros(len(penalty))
    for _ in range(_MAX_NEWTON_STEPS):
        gradient, hessian = penalty * weights, np.diag(penalty)
        for start in range(0, len(inputs), _CHUNK_ROWS):
            rows = slice(start, start + _CHUNK_ROWS)
            design = np.column_stack([inputs[rows], np.ones(len(targets[rows]))])
            outputs = np.tanh(design @ weights / 2)
            gradient += (outputs - targets[rows]) @ design / 2
            hessian += (design.T * ((1 - outputs * outputs) / 4)) @ design
        step = np.linalg.solve(hessian, gradient)
        weights -= step
        if step @ gradient < _NEWTON_TOLERANCE:
            break
    return weights
