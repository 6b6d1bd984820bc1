"""A reference implementation in float64 NumPy, from the formulas. It shares no code with eemrepro.

As in the paper, y is an output, t a target, e = t - y an error, and h the bandwidth.
"""

import math

import numpy as np


def compute_normal_density(x, scale):
    return np.exp(-0.5 * (x / scale) ** 2) / (scale * math.sqrt(2 * math.pi))


def compute_shannon_by_double_loop(e, h):
    """Return equations 2 and 5, computed literally. The gradient is by y, with de/dy = -1."""
    row_count = len(e)

    def evaluate_kernel(x):
        return math.exp(-0.5 * x * x) / math.sqrt(2 * math.pi)

    density = [sum(evaluate_kernel((en - el) / h) for el in e) / (row_count * h) for en in e]
    gradient = np.zeros(row_count)
    for n in range(row_count):
        for m in range(row_count):
            difference = e[n] - e[m]
            kernel = evaluate_kernel(difference / h)
            term = kernel / h / density[n] * difference / (row_count * h) ** 2
            gradient[n] -= term
            gradient[m] += term
    return -sum(map(math.log, density)) / row_count, gradient


def compute_shannon_by_matrix(e, h, repeat_counts=None):
    """Return the same from a pairwise matrix, as if error n occurred `repeat_counts[n]` times.

    The gradient is by the output of one occurrence.
    """
    repeat_counts = np.ones(len(e)) if repeat_counts is None else repeat_counts
    row_count = repeat_counts.sum()
    frequencies, differences = repeat_counts / row_count, e[:, None] - e
    kernel = compute_normal_density(differences, h)
    density = kernel @ frequencies
    terms = kernel * differences * (1 / density[:, None] + 1 / density)
    return -frequencies @ np.log(density), -(terms @ frequencies) / (row_count * h * h)


def compute_cost(name, y, t, h=2.0):
    """Return a built-in cost, for `y` and `t` of shape (outputs, rows)."""
    e = t - y
    p, q = (1 + y) / 2, (1 + t) / 2
    if name == "se":
        kernel = compute_normal_density(e[:, :, None] - e[:, None], h)
        return -np.log(kernel.mean(2)).mean(1).sum()
    if name == "renyi":
        kernel = compute_normal_density(e[:, :, None] - e[:, None], h * math.sqrt(2))
        return -np.log(kernel.mean((1, 2))).sum()
    elementwise_costs = {
        "mse": lambda: e * e,
        "mae": lambda: np.abs(e),
        "huber": lambda: np.where(np.abs(e) < h, e * e / 2, h * np.abs(e) - h * h / 2),
        "variance": lambda: (e - e.mean(1, keepdims=True)) ** 2,
        "correntropy": lambda: -compute_normal_density(e, h),
        "ce": lambda: -q * np.log(p) - (1 - q) * np.log(1 - p),
        "kl": lambda: q * np.log((q + 1e-300) / p) + (1 - q) * np.log((1 - q + 1e-300) / (1 - p)),
    }
    return elementwise_costs[name]().mean(1).sum()


def compute_outputs(weights, x, activation="tanh", has_linear_output=False):
    """Return shape (outputs, rows), for `x` of shape (features, rows).

    The last column of each layer holds its biases.
    """
    hidden, output = weights
    activate = {
        "tanh": np.tanh,
        "logistic": lambda v: 1 / (1 + np.exp(-v)),
        "relu": lambda v: np.maximum(v, 0),
    }[activation]
    v = output[:, :-1] @ activate(hidden[:, :-1] @ x + hidden[:, -1:]) + output[:, -1:]
    if has_linear_output:
        return v
    return 2 * activate(v) - 1 if activation == "logistic" else np.tanh(v)


def estimate_gradients(function, arrays, step=1e-6):
    """Return the central differences of `function()` by every element of `arrays`."""
    gradients = [np.zeros(array.shape) for array in arrays]
    for array, gradient in zip(arrays, gradients, strict=True):
        for index in np.ndindex(array.shape):
            original = array[index]
            array[index] = original + step
            upper_value = function()
            array[index] = original - step
            gradient[index] = (upper_value - function()) / (2 * step)
            array[index] = original
    return gradients


def iter_adaptive_steps(name, initial_weights, x, t, epochs, activation="tanh"):
    """Train with the paper's adaptive learning rate.

    After each step, yield the accepted weights, their cost, and whether the step was accepted.
    """

    def evaluate_weights(layers):
        return compute_cost(name, compute_outputs(layers, x, activation), t)

    weights, learning_rate = [layer.copy() for layer in initial_weights], 0.1
    for _ in range(epochs):
        gradients = estimate_gradients(lambda layers=weights: evaluate_weights(layers), weights)
        trial_weights = [
            layer - learning_rate * gradient
            for layer, gradient in zip(weights, gradients, strict=True)
        ]
        is_accepted = evaluate_weights(trial_weights) <= evaluate_weights(weights)
        learning_rate *= 1.2 if is_accepted else 0.2
        if is_accepted:
            weights = trial_weights
        yield weights, evaluate_weights(weights), is_accepted
