"""The distance of a sample from a Gaussian, measured by entropy."""

import numpy as np
from scipy.special import ndtri

from ..utils.arrays import Array

# In standard deviations. Tied values have no density, so their spacing is raised to this.
_MIN_SPACING = 1e-6


def estimate_negentropy(values: Array) -> float:
    """Return the entropy of a Gaussian with the variance of `values`, minus theirs, in nats.

    It is 0 for a Gaussian, and positive for every other distribution. Both entropies use Vasicek's
    estimator at the same sample size, so that most of its bias cancels.
    """
    gaussian_quantiles = ndtri((np.arange(len(values)) + 0.5) / len(values))
    return _compute_mean_log_spacing(gaussian_quantiles) - _compute_mean_log_spacing(values)


def _compute_mean_log_spacing(values: Array) -> float:
    window = round(len(values) ** 0.5 / 2)
    padded = np.pad(np.sort(values / values.std()), window, mode="edge")
    spacings = padded[2 * window :] - padded[: -2 * window]
    return float(np.log(np.maximum(spacings, _MIN_SPACING)).mean())
