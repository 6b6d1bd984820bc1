"""The built-in costs against the oracle. y is an output, t a target, and h the bandwidth."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from eemrepro import COSTS, InputError
from eemrepro.nn.cost_kernels import sum_output_costs
from eemrepro.simd.kernel_sums import allocate_workspace
from tests.helpers import oracle

RNG = np.random.default_rng(0)
BOUNDED_ERRORS = {
    "uniform": RNG.uniform(-2, 2, 150),
    "two clusters": np.repeat([-1.0, 1.0], 75) + RNG.normal(0, 0.05, 150),
    "single outlier": np.append(RNG.normal(0, 0.03, 300), 2),
    "outlier at the maximum distance": np.append(RNG.uniform(-2, -1.9, 300), 2),
    "near zero": RNG.normal(0, 1e-3, 100),
}
UNBOUNDED_ERRORS = {
    "cauchy": RNG.standard_cauchy(700),
    "large offset": 1e12 + RNG.standard_cauchy(300),
    "small scale at an offset": 1e3 + RNG.normal(0, 1e-9, 100),
    "distant modes": np.repeat([-3e11, 0, 1e12], 100) + RNG.normal(size=300),
    "pairs over a million h": RNG.uniform(0, 1e6, 300).repeat(2) + RNG.normal(0, 0.5, 600),
    "many adjacent boxes": RNG.permutation(np.cumsum(RNG.exponential(1, 500))),
    "too large to resolve h": np.append(RNG.normal(size=50), [1e30, 1e30, -1e100, 3e19]),
}
REGRESSION_COST_NAMES = [name for name, cost in COSTS.items() if not cost.takes_preactivations]


def evaluate_in_training(name, outputs, targets, h, sample_weight=1, is_bounded=True):
    """Call the float32 kernel, with garbage in the padding and an oversized workspace."""
    cost, row_count = COSTS[name], len(outputs)
    y, t, weights, gradient = np.zeros((4, 1, row_count + 16 - row_count % 16), np.float32)
    y[:], t[:], gradient[:] = 3e38, -3e38, 7
    y[0, :row_count] = np.arctanh(outputs) if cost.takes_preactivations else outputs
    t[0, :row_count], weights[0, :row_count] = targets, sample_weight
    workspace = allocate_workspace(y.shape[1] + 32, 2.001 / h if is_bounded else np.inf)
    width, weight_sum = cost.kernel_width * h, weights.sum(dtype=float)
    value = sum_output_costs(cost.formula, width, y, t, weights, weight_sum, workspace, gradient)
    assert not gradient[weights == 0].any()
    return value, gradient[0, :row_count] / (1 - outputs**2 if cost.takes_preactivations else 1)


def evaluate_in_python(name, outputs, targets, h):
    return COSTS[name](outputs, targets, h)


evaluate_in_regression = partial(evaluate_in_training, is_bounded=False)
EVALUATORS = {
    "classifier": evaluate_in_training,
    "regressor": evaluate_in_regression,
    "COSTS": evaluate_in_python,
}
parametrize_evaluators = pytest.mark.parametrize("evaluate", EVALUATORS.values(), ids=EVALUATORS)


def compute_shannon(evaluate, errors, h):
    return evaluate("se", -errors / 2, errors / 2, h)


def compute_expected(name, y, t, h):
    """Return the oracle's value and numerical gradient, for shape (rows,) or (rows, outputs)."""

    def compute_value():
        return oracle.compute_cost(name, np.atleast_2d(y.T), np.atleast_2d(t.T), h)

    [gradient] = oracle.estimate_gradients(compute_value, [y])
    return compute_value(), gradient


def draw_outputs_and_targets(shape=(37, 3)):
    rng = np.random.default_rng(1)
    return rng.uniform(-0.8, 0.8, shape), rng.uniform(-1, 1, shape)


def assert_close(actual, expected, value_atol, gradient_rtol):
    """Compare two (value, gradient) pairs. `gradient_rtol` is relative to the largest element."""
    assert actual[0] == pytest.approx(expected[0], abs=value_atol)
    assert np.abs(actual[1] - expected[1]).max() < gradient_rtol * np.abs(expected[1]).max()


@pytest.mark.parametrize("h", [0.1, 0.25, 0.5, 0.8, 1, 1.5, 2, 4, 10])
@pytest.mark.parametrize("distribution", BOUNDED_ERRORS)
def test_shannon_matches_the_papers_double_loop(distribution, h):
    errors = BOUNDED_ERRORS[distribution]
    expected = oracle.compute_shannon_by_double_loop(errors, h)
    for evaluate in EVALUATORS.values():
        assert_close(compute_shannon(evaluate, errors, h), expected, 1e-5, 1e-4)
    assert_close(oracle.compute_shannon_by_matrix(errors, h), expected, 1e-12, 1e-10)


@given(st.integers(1, 70), st.floats(0.1, 100), st.floats(0.01, 2), st.integers(0, 999))
def test_shannon_matches_at_any_row_count_and_bandwidth(row_count, h, max_abs_error, seed):
    errors = np.random.default_rng(seed).uniform(-max_abs_error, max_abs_error, row_count)
    expected_value, expected_gradient = oracle.compute_shannon_by_double_loop(errors, h)
    tolerance = 1e-4 * np.abs(expected_gradient).max() + 1e-7 / h**2
    for evaluate in EVALUATORS.values():
        value, gradient = compute_shannon(evaluate, errors, h)
        assert value == pytest.approx(expected_value, abs=1e-5)
        assert np.abs(gradient - expected_gradient).max() <= tolerance


@parametrize_evaluators
@pytest.mark.parametrize("h", [0.3, 1, 2, 10])
def test_shannon_stays_accurate_at_a_million_rows(h, evaluate):
    """Repeated values make the exact result cheap to compute. One row is an outlier."""
    unique_errors = np.append(np.random.default_rng(0).uniform(-1.5, 0.3, 199), 2).round(3)
    repeat_counts = np.append(np.full(199, 5025), 1)
    expected_value, row_gradient = oracle.compute_shannon_by_matrix(unique_errors, h, repeat_counts)
    expected = expected_value, np.repeat(row_gradient, repeat_counts)

    errors = np.repeat(unique_errors, repeat_counts)
    value, gradient = compute_shannon(evaluate, errors, h)
    assert_close((value, gradient), expected, 1e-6, 1e-4)
    # Scaling the errors by 1 ± 1e-4 still changes the value in the correct direction.
    narrower_value, _ = compute_shannon(evaluate, errors * 0.9999, h)
    wider_value, _ = compute_shannon(evaluate, errors * 1.0001 - 0.0002, h)
    assert narrower_value < value < wider_value


@pytest.mark.parametrize("h", [0.07, 0.5, 31])
@pytest.mark.parametrize("distribution", UNBOUNDED_ERRORS)
def test_shannon_is_exact_on_unbounded_errors(distribution, h):
    errors = UNBOUNDED_ERRORS[distribution]
    expected = oracle.compute_shannon_by_matrix(errors, h)
    assert_close(compute_shannon(evaluate_in_python, errors, h), expected, 1e-10, 1e-8)


@pytest.mark.parametrize("distance", np.arange(3, 9.0))
def test_a_distant_cluster_contributes_to_the_density_of_an_outlier(distance):
    """At 5 h, a million errors add as much to the outlier's density as the outlier itself."""
    repeat_counts = np.array([1e6, 1, 1])
    for location in np.linspace(0, 6.4, 9):
        errors = np.float32([location, location + distance, -50]).astype(float)
        expected_value, row_gradient = oracle.compute_shannon_by_matrix(errors, 1.0, repeat_counts)
        value, gradient = evaluate_in_regression("se", -errors, 0 * errors, 1.0, repeat_counts)
        assert value == pytest.approx(expected_value, abs=1e-10)
        assert gradient[1] == pytest.approx(row_gradient[1], rel=1e-3)


@parametrize_evaluators
@pytest.mark.parametrize("name", COSTS)
def test_value_and_gradient_match_the_formula(name, evaluate):
    y, t = draw_outputs_and_targets(37)
    assert_close(evaluate(name, y, t, 0.7), compute_expected(name, y, t, 0.7), 1e-5, 1e-4)


@pytest.mark.parametrize("name", COSTS)
def test_a_cost_is_summed_over_outputs(name):
    y, t = draw_outputs_and_targets()
    assert_close(COSTS[name](y, t, 0.7), compute_expected(name, y, t, 0.7), 1e-5, 1e-4)


@pytest.mark.parametrize("evaluate", [evaluate_in_regression, evaluate_in_python])
@pytest.mark.parametrize("name", REGRESSION_COST_NAMES)
def test_heavy_tails_match_the_formula(name, evaluate):
    y = np.zeros(60)
    t = np.float32([*UNBOUNDED_ERRORS["cauchy"][:58], 300, -1e3]).astype(float)
    expected = compute_expected(name, y, t, 0.5)
    assert_close(evaluate(name, y, t, 0.5), expected, 1e-6 * abs(expected[0]), 1e-5)


@pytest.mark.parametrize("scale", [1e-300, 1e-30, 1e30, 1e290])
@pytest.mark.parametrize("name", ["se", "renyi"])
def test_scaling_errors_and_bandwidth_adds_the_logarithm(name, scale):
    errors = UNBOUNDED_ERRORS["cauchy"]
    value, gradient = COSTS[name](0 * errors, errors, 1)
    scaled = COSTS[name](0 * errors, errors * scale, scale)
    assert_close(scaled, (value + np.log(scale), gradient / scale), 1e-9, 1e-8)


@pytest.mark.parametrize(("h", "neighbor_count"), [(1e-300, 1), (1e300, 40)])
def test_an_extreme_bandwidth_covers_one_error_or_all(h, neighbor_count):
    errors = np.arange(40) * 1e10
    peak_density = 1 / (h * np.sqrt(2 * np.pi))
    value, gradient = COSTS["se"](0 * errors, errors, h)
    assert value == pytest.approx(-np.log(peak_density * neighbor_count / 40))
    assert np.abs(gradient * h).max() < 1e-10
    value, gradient = COSTS["correntropy"](0 * errors, errors, h)
    assert value / peak_density == pytest.approx(-neighbor_count / 40)
    assert not gradient.any()


@parametrize_evaluators
@pytest.mark.parametrize("non_finite", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("name", REGRESSION_COST_NAMES)
def test_a_non_finite_error_gives_nan(name, non_finite, evaluate):
    y, t = draw_outputs_and_targets(37)
    y[20] = non_finite
    value, gradient = evaluate(name, y, t, 0.2)
    assert np.isnan([value, *gradient]).all()


@pytest.mark.parametrize("is_bounded", [True, False])
@pytest.mark.parametrize("weight_scale", [1, 0.37])
@pytest.mark.parametrize("h", [0.15, 2])
@pytest.mark.parametrize("name", COSTS)
def test_a_sample_weight_equals_repeating_the_row(name, h, weight_scale, is_bounded):
    y, t = draw_outputs_and_targets(37)
    repeat_counts = np.random.default_rng(2).integers(0, 4, len(y))
    rows = np.repeat(np.arange(len(y)), repeat_counts)
    value, gradient = evaluate_in_training(name, y[rows], t[rows], h, is_bounded=is_bounded)
    expected = value, np.bincount(rows, gradient, len(y))
    weighted = evaluate_in_training(name, y, t, h, repeat_counts * weight_scale, is_bounded)
    assert_close(weighted, expected, 1e-6, 1e-5)


@pytest.mark.parametrize("is_bounded", [True, False])
def test_an_outlier_of_negligible_weight_changes_nothing(is_bounded):
    errors = np.append(np.linspace(-2, -1.8, 20), 2)
    with_outlier, without_outlier = (
        evaluate_in_training("se", -errors / 2, errors / 2, 0.1, [1] * 20 + [weight], is_bounded)
        for weight in (1e-30, 0)
    )
    assert_close(with_outlier, without_outlier, 1e-9, 1e-6)


@pytest.mark.parametrize("name", COSTS)
def test_the_shift_invariant_flag_matches_the_values(name):
    y, t = draw_outputs_and_targets(37)
    shifted_value, value = (evaluate_in_training(name, y + shift, t, 2)[0] for shift in (0.15, 0))
    assert (shifted_value == pytest.approx(value, abs=1e-6)) == COSTS[name].shift_invariant


def test_kl_is_zero_at_the_targets():
    y, _ = draw_outputs_and_targets()
    assert COSTS["kl"](y, y)[0] == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("name", ["ce", "kl"])
def test_cross_entropy_is_finite_at_saturated_outputs(name):
    value, gradient = COSTS[name]([1, -1], [1, -1])
    assert value == pytest.approx(0, abs=1e-6)
    assert gradient == pytest.approx([-0.25, 0.25])
    value, gradient = COSTS[name]([1], [-1])
    assert value == pytest.approx(53 * np.log(2))
    assert 1e15 < gradient[0] < np.inf


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("ce", ([0, 0], [0, 5]), "from -1 to 1"),
        ("se", ([[0], [1]], [0, 1]), r"\(2, 1\) and \(2,\)"),
        ("se", ([], []), "at least one row"),
        ("se", (0, 0), "one shape"),
        ("se", ([[[0]]], [[[0]]]), "one shape"),
        *(("se", ([0], [1], h), "bandwidth") for h in (0, -1, np.nan, np.inf, "2", None)),
    ],
)
def test_invalid_arguments_are_rejected(name, arguments, message):
    with pytest.raises(InputError, match=message):
        COSTS[name](*arguments)
