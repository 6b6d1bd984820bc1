"""The entropy of the errors: equations 2 to 5 of Silva et al., and Rényi's quadratic entropy.

Row n has the error e_n = t_n - y_n, its target minus its output. With the Gaussian kernel
k(d) = exp(-d²/2h²) of bandwidth h, and `mean` the weighted mean over the N rows:

    (3, 4)  f(e_n) = mean_l k(e_n - e_l) / (h √2π)      the Parzen estimate of the errors' density
            f'(e_n) is the same mean of k'(d) = -k(d) d/h²
    (2)     H = -mean_n log f(e_n)                      Shannon's entropy
    (5)     ∂H/∂y_n = [f'(e_n) / f(e_n) + mean_l k'(e_n - e_l) / (h √2π f(e_l))] / N

The paper writes equation 5 for a weight w, as ∂H/∂w = Σ_n ∂H/∂y_n ∂y_n/∂w. This module computes
∂H/∂y_n, and backpropagation (`propagation.py`) supplies ∂y_n/∂w. The constant h √2π cancels in
the gradient, so the density in the code is mean_l k.

In both functions, `errors` and `weights` have shape (1, padded rows), `weight_sum` is N, and a row
of weight w counts as w rows. `errors` is overwritten with the gradient by the outputs. If
`kernel_sums` cannot sum these errors accurately, the result is NaN and `errors` is unchanged.
"""

import math

import numpy as np

from ..simd.elementary import sum_weighted_log1p
from ..simd.jit import compile_helper
from ..simd.kernel_sums import KernelSums, compute_kernel_means, prepare_kernel_sums
from ..simd.vector import LANE_COUNT, broadcast_scalar, load_vector, reduce_sum, store_vector
from ..utils.arrays import Array

_LOG_SQRT_2PI = math.log(2 * math.pi) / 2


@compile_helper
def compute_shannon_entropy(
    errors: Array, weights: Array, weight_sum: float, bandwidth: float, kernel_sums: KernelSums
) -> float:
    """Return H (equation 2), and overwrite `errors` with ∂H/∂y (equation 5)."""
    scratch = kernel_sums.scratch
    density_minus_one, density_derivative = scratch[0], scratch[1]
    direct_term, cross_term = scratch[2], scratch[3]
    weight_over_density, unused_means = scratch[4], scratch[5]
    vector_starts = range(0, errors.shape[1], LANE_COUNT)

    # Equations 3 and 4: the density at each error, and its derivative by error / length_scale.
    length_scale = prepare_kernel_sums(kernel_sums, errors, weights, bandwidth)
    if not compute_kernel_means(
        kernel_sums, weights, weight_sum, density_minus_one, density_derivative
    ):
        return math.nan

    # Equation 5, first term: changing e_n changes the density at e_n, which gives f'(e_n) / f(e_n).
    for n in vector_starts:
        inverse_density = 1 / (1 + load_vector(density_minus_one, 0, n))
        store_vector(direct_term, 0, n, inverse_density * load_vector(density_derivative, 0, n))
        store_vector(weight_over_density, 0, n, inverse_density * load_vector(weights, 0, n))

    # Equation 5, second term: it also changes the density at every other error e_l, which gives
    # mean_l k'(e_n - e_l) / f(e_l). That is the sum for f' again, with each weight over f(e_l).
    compute_kernel_means(kernel_sums, weight_over_density, weight_sum, unused_means, cross_term)

    # Equation 5: the sum of both terms, over N.
    for n in vector_starts:
        both_terms = load_vector(direct_term, 0, n) + load_vector(cross_term, 0, n)
        gradient = both_terms * (1 / (weight_sum * length_scale))
        store_vector(errors, 0, n, gradient * load_vector(weights, 0, n))

    # Equation 2, with the constant h √2π restored.
    log_normalization = math.log(bandwidth) + _LOG_SQRT_2PI
    return -sum_weighted_log1p(density_minus_one, weights) / weight_sum + log_normalization


@compile_helper
def compute_renyi_entropy(
    errors: Array, weights: Array, weight_sum: float, bandwidth: float, kernel_sums: KernelSums
) -> float:
    """Return -log V, and overwrite `errors` with its gradient by y_n, 2 f'(e_n) / (N V).

    V = mean_n f(e_n) is the information potential.
    """
    density_minus_one, density_derivative = kernel_sums.scratch[0], kernel_sums.scratch[1]
    vector_starts = range(0, errors.shape[1], LANE_COUNT)

    length_scale = prepare_kernel_sums(kernel_sums, errors, weights, bandwidth)
    if not compute_kernel_means(
        kernel_sums, weights, weight_sum, density_minus_one, density_derivative
    ):
        return math.nan

    sums = broadcast_scalar(0, np.float64)
    for n in vector_starts:
        sums += load_vector(density_minus_one, 0, n) * load_vector(weights, 0, n)
    potential = 1 + reduce_sum(sums) / weight_sum
    for n in vector_starts:
        derivative = load_vector(density_derivative, 0, n)
        gradient = derivative * (2 / (weight_sum * potential * length_scale))
        store_vector(errors, 0, n, gradient * load_vector(weights, 0, n))
    return -math.log(potential) + (math.log(bandwidth) + _LOG_SQRT_2PI)
