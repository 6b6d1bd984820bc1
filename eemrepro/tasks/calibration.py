"""Calibrators, which are fitted on out-of-fold scores after model selection."""

import numpy as np

from ..utils.arrays import Array
from .huber import HUBER_DELTA, estimate_offset

# Added to each probability before the logarithm, so that a saturated output has a finite logit.
_MIN_PROBABILITY = 1e-3
# An offset can push several scores below -1. This multiple of the score keeps their order.
_ORDER_PRESERVING_WEIGHT = 1e-3
# Scores that predict nothing get nearly uniform probabilities, and still decide the class.
_MIN_INVERSE_TEMPERATURE = 0.01
# Separable classes would raise the inverse temperature without bound.
_MAX_INVERSE_TEMPERATURE = 10.0
# A step at most doubles or halves the inverse temperature, so this covers its whole range.
_MAX_NEWTON_STEPS = 20
# For the relative step of the inverse temperature, and the absolute step of the biases.
_NEWTON_TOLERANCE = 0.01
# In standard errors. Within it, the mean residual does not differ from Huber's offset.
_MEAN_TEST_THRESHOLD = 2
# Rows. Without a bound, half of the targets would lie beyond their predictions, so this many
# predictions beyond every target have a probability of about 3%.
_MIN_BOUND_VIOLATION_COUNT = 5
# In target scales. A smaller violation can be the rounding error of an exact fit.
_MIN_BOUND_VIOLATION = 0.01


def compute_logits(scores: Array) -> Array:
    """Convert scores in [-1, 1], of shape (..., outputs, rows), to (..., classes, rows)."""
    by_class = scores.astype(float)
    if scores.shape[-2] == 1:
        by_class = np.concatenate([-by_class, by_class], -2)
    probabilities = np.maximum(1 + by_class, 0) / 2 + _MIN_PROBABILITY
    return np.asarray(np.log(probabilities) + _ORDER_PRESERVING_WEIGHT * by_class)


def softmax(logits: Array) -> Array:
    """Normalize over the classes, in shape (..., classes, rows)."""
    exponentials = np.exp(logits - logits.max(-2, keepdims=True))
    return np.asarray(exponentials / exponentials.sum(-2, keepdims=True))


def fit_temperature(
    logits: Array, y: Array, sample_weight: Array | None, fit_biases: bool
) -> tuple[float, Array]:
    """Return the inverse temperature and class biases of the lowest log loss, by Newton's method.

    `logits` has shape (classes, rows). The labels are smoothed, and the temperature is bounded.
    Without `fit_biases`, the biases are 0.
    """
    class_count = len(logits)
    weights = np.ones(len(y)) if sample_weight is None else sample_weight
    weights = weights / weights.sum()
    # As if one more row had a uniform label, so that a few correct rows do not prove certainty.
    label_smoothing = 1 / (len(y) + 1)
    one_hot = np.arange(class_count)[:, None] == y
    targets = (1 - label_smoothing) * one_hot + label_smoothing / class_count

    inverse_temperature, biases = 1.0, np.zeros(class_count)
    for _ in range(_MAX_NEWTON_STEPS):
        probabilities = softmax(inverse_temperature * logits + biases[:, None])
        centered_logits = logits - (probabilities * logits).sum(0)
        gradient = ((targets - probabilities) * logits).sum(0) @ weights
        curvature = (probabilities * centered_logits**2).sum(0) @ weights
        # Block elimination: `bias_step` is the biases' Newton step at this temperature, and
        # `bias_coupling` is its derivative by the temperature's step.
        bias_step = bias_coupling = np.zeros(class_count)
        if fit_biases:
            # A common shift of the biases has no effect, so the diagonal needs a damping term.
            hessian = np.diag(probabilities @ weights + label_smoothing)
            hessian -= (probabilities * weights) @ probabilities.T
            terms = np.array([targets - probabilities, probabilities * centered_logits]) @ weights
            bias_step, bias_coupling = np.linalg.solve(hessian, terms.T).T
            gradient -= terms[1] @ bias_step
            curvature -= terms[1] @ bias_coupling
        min_step = max(inverse_temperature / 2, _MIN_INVERSE_TEMPERATURE) - inverse_temperature
        max_step = min(2 * inverse_temperature, _MAX_INVERSE_TEMPERATURE) - inverse_temperature
        step = min(max(gradient / (curvature + 1e-12), min_step), max_step)
        inverse_temperature += step
        biases = biases + bias_step.clip(-1, 1) - bias_coupling * step
        if max(abs(step) / inverse_temperature, np.abs(bias_step).max()) < _NEWTON_TOLERANCE:
            break
    return float(inverse_temperature), biases


def fit_mean_offset(residuals: Array, sample_weight: Array | None, force_mean: Array) -> Array:
    """Return the offset, of shape (outputs, 1), that makes a model predict the mean.

    `residuals` has shape (outputs, rows), in target scales. With heavy tails their mean is
    unstable, so Huber's offset replaces it unless the two differ significantly, or `force_mean`
    is set for the output.
    """
    offset = estimate_offset(residuals, sample_weight, HUBER_DELTA)
    centered = residuals - offset
    tails = centered - centered.clip(-HUBER_DELTA, HUBER_DELTA)
    weights = np.ones(residuals.shape[1]) if sample_weight is None else sample_weight
    contributions = tails * weights / weights.sum()
    difference = contributions.sum(1, keepdims=True)
    variance = np.square(contributions).sum(1, keepdims=True)
    is_significant = difference**2 > _MEAN_TEST_THRESHOLD**2 * variance
    return np.asarray(offset + difference * (is_significant | force_mean))


def is_bound_supported(violations: Array) -> Array:
    """Return whether an extreme of the training targets is a bound, in shape (outputs, 1).

    `violations`, of shape (outputs, rows), are the distances by which out-of-fold predictions pass
    that extreme. A straight line has almost none, and so still extrapolates.
    """
    counts = (violations > _MIN_BOUND_VIOLATION).sum(1, keepdims=True)
    return np.asarray(counts >= _MIN_BOUND_VIOLATION_COUNT)
