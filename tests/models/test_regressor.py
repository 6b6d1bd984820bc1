"""`EEMRegressor`, mostly under non-Gaussian noise."""

import warnings

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

from eemrepro import EEMRegressor, InputError

X_TRAIN, X_TEST = np.random.default_rng(0).uniform(-2, 2, (2, 1000, 2))

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")


def compute_signal(X):
    return np.sin(2 * X[:, 0]) + X[:, 1]


def compute_test_errors(noise, **parameters):
    """Fit on the signal plus `noise`. Return the test predictions minus the noise-free signal."""
    model = EEMRegressor(random_state=0, **parameters).fit(X_TRAIN, compute_signal(X_TRAIN) + noise)
    return model.predict(X_TEST) - compute_signal(X_TEST)


@pytest.mark.parametrize("cost", ["se", "renyi", "correntropy"])
def test_cauchy_noise_and_an_extreme_outlier_neither_distort_nor_bias_the_fit(cost):
    noise = 0.3 * np.random.default_rng(1).standard_cauchy(1000)
    noise[0] = 1e30
    errors = compute_test_errors(noise, cost=cost)
    assert errors.std() < 0.2
    assert abs(errors.mean()) < 0.08


def test_entropy_is_more_accurate_than_mse_under_bimodal_noise():
    rng = np.random.default_rng(1)
    noise = rng.choice([-1, 1], 1000) + 0.1 * rng.normal(size=1000)
    assert compute_test_errors(noise).std() < 0.7 * compute_test_errors(noise, cost="mse").std()


def test_validation_selects_the_narrow_kernel_under_bimodal_noise_as_large_as_the_signal():
    rng = np.random.default_rng(1)
    noise = 1.4 * rng.normal(rng.choice([-1, 1], 1000), 0.2)
    assert compute_test_errors(noise).std() < 0.5 * compute_test_errors(noise, cost="mse").std()


@pytest.mark.parametrize("cost", ["se", "correntropy", "mse", "huber", "mae"])
def test_the_metric_and_not_the_cost_determines_the_offset_under_skewed_noise(cost):
    noise = np.random.default_rng(1).lognormal(0, 1, 1000)  # mode 0.37, median 1, mean 1.65
    for metric, expected in ("rmse", noise.mean()), ("mae", np.median(noise)):
        errors = compute_test_errors(noise, cost=cost, metric=metric)
        assert errors.mean() == pytest.approx(expected, abs=0.1)


@pytest.mark.parametrize("noise_scale", [0.004, 0.2])
def test_the_huber_delta_adapts_to_the_scale_of_the_residuals(noise_scale):
    noise = noise_scale * np.random.default_rng(1).standard_cauchy(1000).clip(-200, 200)
    huber_errors, mse_errors = (compute_test_errors(noise, cost=cost) for cost in ("huber", "mse"))
    assert huber_errors.std() < 0.8 * mse_errors.std()


def test_the_bandwidth_of_a_custom_cost_adapts_to_the_scale_of_the_residuals():
    bandwidths = []

    def compute_pseudo_huber(outputs, targets, bandwidth):
        bandwidths.append(bandwidth)
        losses = np.hypot(targets - outputs, bandwidth)
        return losses.sum() / len(losses), (outputs - targets) / losses / len(losses)

    noise = 0.05 * np.random.default_rng(1).standard_cauchy(1000)
    parameters = {"cost": compute_pseudo_huber, "standardize": "linear", "max_iter": 100}
    assert compute_test_errors(noise, **parameters).std() < 0.1
    assert min(bandwidths) < 0.2 < 1 < max(bandwidths)


def test_predictions_are_equivariant_to_the_scale_and_location_of_the_target():
    y = compute_signal(X_TRAIN)
    original, scaled, shifted = (
        EEMRegressor(random_state=0).fit(X_TRAIN, y_train).predict(X_TEST)
        for y_train in (y, 1024 * y, y + 1e9)
    )
    assert np.array_equal(1024 * original, scaled)
    assert np.abs(shifted - 1e9 - compute_signal(X_TEST)).mean() < 0.05


def test_multiple_outputs_may_have_different_scales():
    y = np.column_stack([compute_signal(X_TRAIN), 100 * X_TRAIN[:, 0]])
    assert EEMRegressor(random_state=0).fit(X_TRAIN, y).score(X_TRAIN, y) > 0.99


def test_a_classification_cost_is_rejected():
    with pytest.raises(InputError, match="cost"):
        EEMRegressor(cost="ce").fit(X_TRAIN, compute_signal(X_TRAIN))


@pytest.mark.parametrize("cost", ["se", "renyi", "correntropy"])
def test_a_large_effect_on_few_rows_is_not_treated_as_outliers(cost):
    X = np.column_stack([X_TRAIN[:, 0] > 1.6, X_TRAIN[:, 1]])
    model = EEMRegressor(cost=cost, random_state=0).fit(X, X @ [50, 1])
    assert model.predict([[1, 0], [0, 0]]) == pytest.approx([50, 0], abs=0.5)


def test_predictable_extreme_targets_are_fitted_without_validation():
    y = 1000.0 * (X_TRAIN[:, 0] > 1.5) + X_TRAIN[:, 1]
    model = EEMRegressor(cost="huber", committee=1, early_stopping=False, random_state=0)
    assert model.fit(X_TRAIN, y).score(X_TRAIN, y) > 0.9


@pytest.mark.parametrize(
    ("cost", "expected_coefficient"),
    [("se", 1), ("renyi", 1), ("correntropy", 1), ("huber", 1), ("mae", 1), ("mse", -1)],
)
def test_outliers_determine_early_stopping_only_for_a_non_robust_cost(cost, expected_coefficient):
    # y = x except in 5% of the rows, which make the conditional mean -x. Progress toward either
    # function raises the other's validation loss, so the wrong loss would stop training at once.
    X = X_TRAIN[:, :1]
    y = X[:, 0] * np.where(np.arange(1000) < 50, -39, 1)
    # A fixed bandwidth and one scaling leave one ensemble, so that selection has no effect.
    model = EEMRegressor(16, cost=cost, bandwidth=0.5, standardize="linear", random_state=0)
    # The collapse check clips the outliers, so it warns about a fit of -x.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model.fit(X, y)
    coefficient, _ = np.polyfit(X[:, 0], model.predict(X), 1)
    assert coefficient == pytest.approx(expected_coefficient, abs=0.25)
