"""The temperature and biases of a classifier, and the offset of a regressor."""

import numpy as np
import pytest
from scipy import optimize, special, stats

from eemrepro.tasks.calibration import compute_logits, fit_mean_offset, fit_temperature
from eemrepro.tasks.classification import ClassificationTask
from eemrepro.tasks.huber import HUBER_DELTA, estimate_offset
from eemrepro.tasks.metrics import BALANCED_ERROR, ERROR, MAE, RMSE
from eemrepro.tasks.regression import RegressionTask


def sample_classes(logits, rng):
    """Draw each row's class from the softmax of `logits`, of shape (classes, rows)."""
    return (logits + rng.gumbel(size=logits.shape)).argmax(0)


def minimize_log_loss(logits, y, sample_weight, fit_biases):
    """Return SciPy's inverse temperature and biases, with the bias of class 0 fixed at 0."""
    class_count, row_count = logits.shape
    # Label smoothing is worth one more row, with a uniform label.
    targets = (row_count * np.eye(class_count)[:, y] + 1 / class_count) / (row_count + 1)

    def unpack_parameters(parameters):
        return parameters[0], np.append(0, parameters[1:] * fit_biases)

    def compute_log_loss(parameters):
        inverse_temperature, biases = unpack_parameters(parameters)
        log_probabilities = special.log_softmax(inverse_temperature * logits + biases[:, None], 0)
        return -np.average((targets * log_probabilities).sum(0), weights=sample_weight)

    return unpack_parameters(optimize.minimize(compute_log_loss, np.ones(class_count), tol=1e-8).x)


def minimize_huber_loss(residuals, sample_weight=None):
    def compute_loss(offset):
        return np.average(special.huber(HUBER_DELTA, residuals - offset), weights=sample_weight)

    return optimize.minimize_scalar(compute_loss).x


def make_quantile_sample(distribution, size=1000):
    """Return evenly spaced quantiles, which are a sample without sampling error."""
    return distribution.ppf((np.arange(size) + 0.5) / size)


def calibrate_constant(y, metric=RMSE, sample_weight=None):
    """Return the calibrated prediction for scores of 0, with a location of 0 and a scale of 1."""
    task, scores = RegressionTask(1, metric), np.zeros((1, len(y)))
    return task.calibrate(scores, y[None], sample_weight).decode(scores)[0, 0]


# Temperature and biases


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("fit_biases", [False, True])
@pytest.mark.parametrize("true_inverse_temperature", [0.4, 4])
@pytest.mark.parametrize("true_biases", [[0, -3], [0, 1, -1, -2]])
def test_the_temperature_and_biases_match_scipy(
    true_biases, true_inverse_temperature, fit_biases, is_weighted
):
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(len(true_biases), 1000))
    y = sample_classes(true_inverse_temperature * logits + np.array(true_biases)[:, None], rng)
    sample_weight = rng.exponential(size=1000) * (1 + y) if is_weighted else None
    expected_inverse_temperature, expected_biases = minimize_log_loss(
        logits, y, sample_weight, fit_biases
    )
    inverse_temperature, biases = fit_temperature(logits, y, sample_weight, fit_biases)
    assert inverse_temperature == pytest.approx(expected_inverse_temperature, rel=2e-3)
    # The softmax depends only on the differences between the biases.
    assert biases - biases[0] == pytest.approx(expected_biases, abs=5e-3)


def test_a_few_correct_rows_do_not_give_a_probability_of_one():
    y = np.array([0, 0, 1, 1])
    scores = np.array([2.0 * y - 1])
    probabilities = ClassificationTask(1).calibrate(scores, y, None).compute_probabilities(scores)
    assert probabilities[y, range(4)] == pytest.approx(4.5 / 5, abs=1e-3)


@pytest.mark.parametrize(("margin", "expected"), [(0.1, 10), (-1, 0.01)])
def test_the_inverse_temperature_is_bounded_for_separable_and_for_inverted_scores(margin, expected):
    y = np.arange(1000) % 2
    inverse_temperature, _ = fit_temperature(margin * np.eye(2)[:, y], y, None, fit_biases=False)
    assert inverse_temperature == pytest.approx(expected)


def test_a_class_without_rows_gets_a_finite_bias_and_a_negligible_probability():
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(3, 500))
    inverse_temperature, biases = fit_temperature(
        logits, sample_classes(logits[:2], rng), None, fit_biases=True
    )
    assert np.isfinite(biases).all()
    assert special.softmax(inverse_temperature * logits + biases[:, None], 0)[2].mean() < 0.002


def test_logits_are_finite_and_keep_the_order_of_scores_beyond_the_output_range():
    logits = compute_logits(np.array([[-1.5], [-1.2], [-1], [0], [1], [1.2]]))
    assert np.isfinite(logits).all()
    assert (np.diff(logits[:, 0]) > 0).all()


@pytest.mark.parametrize(("metric", "expected"), [(ERROR, 0.5), (BALANCED_ERROR, 0.1)])
def test_only_a_balanced_metric_fits_biases_which_recover_the_class_prior(metric, expected):
    y, scores = (np.arange(1000) < 100).astype(int), np.zeros((1, 1000))
    task = ClassificationTask(1, metric).fit_target(y, None).calibrate(scores, y, None)
    assert task.compute_probabilities(scores)[1] == pytest.approx(expected, abs=2e-3)


# Offsets


@pytest.mark.parametrize("is_weighted", [False, True])
def test_the_huber_offset_matches_scipy(is_weighted):
    residuals = make_quantile_sample(stats.lognorm(1))
    sample_weight = np.linspace(1, 3, len(residuals)) if is_weighted else None
    offset = estimate_offset(residuals, sample_weight, HUBER_DELTA)
    assert offset == pytest.approx([minimize_huber_loss(residuals, sample_weight)], abs=1e-5)


def test_an_infinite_huber_delta_gives_the_weighted_mean():
    residuals, sample_weight = np.array([0.0, 1.0, 1000.0]), np.array([2, 1, 1])
    assert estimate_offset(residuals, sample_weight, np.inf) == pytest.approx([1001 / 4])


@pytest.mark.parametrize("distribution", [stats.norm, stats.cauchy], ids=["normal", "Cauchy"])
def test_the_offset_of_symmetric_residuals_is_their_center_despite_an_outlier(distribution):
    residuals = np.append(make_quantile_sample(distribution(loc=0.7)), 1e5)
    assert calibrate_constant(residuals) == pytest.approx(0.7, abs=0.01)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_the_offset_of_skewed_residuals_is_their_mean(is_weighted):
    residuals = make_quantile_sample(stats.lognorm(1))
    sample_weight = np.linspace(1, 3, len(residuals)) if is_weighted else None
    mean = np.average(residuals, weights=sample_weight)
    assert mean - minimize_huber_loss(residuals, sample_weight) > 0.4
    assert calibrate_constant(residuals, RMSE, sample_weight) == pytest.approx(mean, abs=1e-5)


@pytest.mark.parametrize(("outlier_count", "is_significant"), [(3, False), (5, True)])
def test_equal_outliers_are_significant_from_two_standard_errors(outlier_count, is_significant):
    # The effect of n equal outliers on the mean is sqrt(n) standard errors.
    residuals = np.append(np.linspace(-0.5, 0.5, 200), np.full(outlier_count, 100))
    expected = residuals.mean() if is_significant else minimize_huber_loss(residuals)
    assert calibrate_constant(residuals) == pytest.approx(expected, abs=1e-5)


def test_force_mean_applies_to_each_output_separately():
    residuals = np.append(np.linspace(-0.5, 0.5, 200), 100)
    offsets = fit_mean_offset(np.array([residuals] * 2), None, np.array([[False], [True]]))
    expected = [[minimize_huber_loss(residuals)], [residuals.mean()]]
    assert offsets == pytest.approx(np.array(expected), abs=1e-5)


def test_a_target_that_is_mostly_zero_gets_its_mean_even_from_one_nonzero_value():
    y = np.append(np.zeros(199), 100)
    assert calibrate_constant(y) == pytest.approx(0.5, abs=1e-5)


@pytest.mark.parametrize(("sample_weight", "expected"), [(None, 30), ([1, 1, 1, 5, 1], 80)])
def test_the_offset_under_mae_is_the_weighted_median_residual(sample_weight, expected):
    residuals = np.array([10.0, 20, 30, 80, 5000])
    sample_weight = sample_weight and np.array(sample_weight)
    assert calibrate_constant(residuals, MAE, sample_weight) == expected


@pytest.mark.parametrize(("metric", "compute_center"), [(RMSE, np.mean), (MAE, np.median)])
def test_calibration_corrects_biased_scores_in_the_units_of_the_target(metric, compute_center):
    rng = np.random.default_rng(0)
    signal = 5000 + 100 * rng.normal(size=(1, 1001))
    noise = 100 * rng.lognormal(size=(1, 1001))
    y = signal + noise
    task = RegressionTask(1, metric).fit_target(y, None)
    scores = task.encode(signal) + 0.3
    y_pred = task.calibrate(scores, y, None).decode(scores)
    assert y_pred == pytest.approx(signal + compute_center(noise), abs=0.01)
