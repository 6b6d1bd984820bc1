"""The `paper` protocol's training in JAX: jit, vmap over the splits, scan over epochs, float32.

`cost` is "mse", "ce", or one of three implementations of SE: "autodiff", "dense" and "expanded".
"""

import time
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from numpy.polynomial import chebyshev

from eemrepro.datasets.catalogue import CATALOGUE, load_builtin
from eemrepro.io.openml_cache import SourceSettings

# The settings of the `paper` protocol.
EPOCH_COUNT = 150
SPLIT_COUNT = 40
HIDDEN_SIZES = range(2, 13)
BANDWIDTHS = (1, 1.5, 2, 3, 4)
INIT_RANGE = 0.3
INITIAL_LEARNING_RATE = 0.1
RATE_UP = 1.2
RATE_DOWN = 0.2

# The kernel is interpolated at this many Chebyshev nodes per axis.
NODE_COUNT = 40
# The series ends at its last coefficient above this fraction of the largest, which is about the
# precision of float32.
TRUNCATION_TOLERANCE = 2e-7


def compute_dense_entropy(errors, bandwidth):
    """Return the entropy and its gradient, by equations 2 and 5 as written.

    `errors` has shape (rows,). The gradient is explicit, so no rows × rows matrix is stored for a
    backward pass.
    """
    differences = errors[:, None] - errors
    kernel = jnp.exp(differences * differences * (-0.5 / bandwidth**2))
    density = kernel.sum(1)
    pair_sums = (kernel * differences * (1 / density[:, None] + 1 / density)).sum(1)
    return -jnp.log(density).mean(), pair_sums / (len(errors) * bandwidth**2)


def compute_expanded_entropy(errors, bandwidth):
    """Return the entropy and its gradient, by the package's Chebyshev expansion of the kernel.

    It has as many terms as the package uses for `errors` in [-2, 2].
    """
    nodes = chebyshev.chebpts1(NODE_COUNT)
    transform = np.linalg.inv(chebyshev.chebvander(nodes, NODE_COUNT - 1))
    series = transform @ np.expm1(-2 * (nodes[:, None] - nodes) ** 2 / bandwidth**2) @ transform.T
    is_significant = np.abs(series).max(0) > TRUNCATION_TOLERANCE * np.abs(series).max()
    term_count = np.flatnonzero(is_significant)[-1] + 1
    derivative_series = chebyshev.chebder(series)[:term_count, :term_count] / 2
    basis = [jnp.ones_like(errors), errors / 2]
    while len(basis) < term_count:
        basis.append(errors * basis[-1] - basis[-2])
    basis = jnp.stack(basis)
    moments = basis.mean(1)
    density_minus_one = series[:term_count, :term_count] @ moments @ basis
    inverse_density = 1 / (1 + density_minus_one)
    gradient = (
        inverse_density * (derivative_series @ moments @ basis)
        + derivative_series @ (basis @ inverse_density / len(errors)) @ basis
    )
    return -jnp.log1p(density_minus_one).mean(), -gradient / len(errors)


def compute_raw_prediction(weights, x, cost):
    """Map `x` of shape (rows, inputs) to the output unit's pre-activation, of shape (rows,)."""
    hidden_weights, hidden_bias, output_weights, output_bias = weights
    activation = jax.nn.sigmoid if cost == "ce" else jnp.tanh
    return activation(x @ hidden_weights + hidden_bias) @ output_weights + output_bias


def compute_cost(weights, x, targets, cost, bandwidth):
    """`targets` has shape (rows,), with the values -1 and 1."""
    raw_prediction = compute_raw_prediction(weights, x, cost)
    if cost == "ce":
        return jax.nn.softplus(-targets * raw_prediction).mean()
    errors = targets - jnp.tanh(raw_prediction)
    if cost == "mse":
        return (errors * errors).mean()
    if cost == "autodiff":
        kernel = jnp.exp((errors[:, None] - errors) ** 2 * (-0.5 / bandwidth**2))
        return -jnp.log(kernel.sum(1)).mean()
    compute_entropy = compute_dense_entropy if cost == "dense" else compute_expanded_entropy
    value, gradient = compute_entropy(jax.lax.stop_gradient(errors), bandwidth)
    # The second term is 0, and makes JAX backpropagate the explicit gradient.
    return value + gradient @ (errors - jax.lax.stop_gradient(errors))


def train_network(initial_weights, x, targets, cost, bandwidth):
    """Return the weights after full-batch gradient descent with the paper's adaptive rate."""
    evaluate = jax.value_and_grad(
        partial(compute_cost, x=x, targets=targets, cost=cost, bandwidth=bandwidth)
    )

    def run_epoch(state, _):
        accepted, rate = state
        weights, value, gradient = accepted
        trial_weights = jax.tree.map(lambda w, g: w - rate * g, weights, gradient)
        trial_value, trial_gradient = evaluate(trial_weights)
        is_accepted = trial_value <= value
        trial = trial_weights, trial_value, trial_gradient
        accepted = jax.tree.map(partial(jnp.where, is_accepted), trial, accepted)
        return (accepted, rate * jnp.where(is_accepted, RATE_UP, RATE_DOWN)), None

    state = (initial_weights, *evaluate(initial_weights)), jnp.float32(INITIAL_LEARNING_RATE)
    ((weights, _, _), _), _ = jax.lax.scan(run_epoch, state, length=EPOCH_COUNT)
    return weights


def time_column(cost, hidden_sizes=HIDDEN_SIZES, bandwidth=2):
    """Train one cost's column of Table 2.

    Return the seconds of training without compilation, and the mean test error in percent.
    """
    seconds, test_errors = 0.0, []
    rng = np.random.default_rng(0)
    for name in CATALOGUE:
        dataset = load_builtin(name, SourceSettings())
        train, test = slice(len(dataset.y) // 2), slice(len(dataset.y) // 2, None)
        order = np.array([rng.permutation(len(dataset.y)) for _ in range(SPLIT_COUNT)])
        x, targets = dataset.features.numbers.T[order], 2.0 * dataset.y[order] - 1
        mean, std = x[:, train].mean(1, keepdims=True), x[:, train].std(1, keepdims=True)
        x, targets = jnp.float32((x - mean) / np.where(std > 0, std, 1)), jnp.float32(targets)
        for size in hidden_sizes:
            initial_weights = tuple(
                jnp.float32(rng.uniform(-INIT_RANGE, INIT_RANGE, (SPLIT_COUNT, *shape)))
                for shape in [(x.shape[2], size), (size,), (size,), ()]
            )
            arguments = jax.block_until_ready((initial_weights, x[:, train], targets[:, train]))
            train_splits = jax.vmap(partial(train_network, cost=cost, bandwidth=bandwidth))
            compiled = jax.jit(train_splits).lower(*arguments).compile()
            start_time = time.perf_counter()
            weights = jax.block_until_ready(compiled(*arguments))
            seconds += time.perf_counter() - start_time
            scores = jax.vmap(partial(compute_raw_prediction, cost=cost))(weights, x[:, test])
            test_errors.append(100 * float((scores * targets[:, test] < 0).mean()))
    return seconds, np.mean(test_errors)
