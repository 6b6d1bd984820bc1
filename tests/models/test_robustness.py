"""The default accuracy on steps, heavy tails, zero-inflated targets and rare classes."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import r2_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from eemrepro import EEMClassifier, EEMRegressor, load_model, run_experiment

ROW_COUNT = 2000

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings(
        "ignore:Mostly outside", "ignore:Rows far outside", "ignore:The fit collapsed"
    ),
]


class Problem(NamedTuple):
    X_train: np.ndarray
    y_train: np.ndarray
    X_test: np.ndarray
    y_test: np.ndarray  # without noise

    def fit_predict(self, model):
        return model.fit(self.X_train, self.y_train).predict(self.X_test)

    def compute_r2(self, model):
        return r2_score(self.y_test, self.fit_predict(model))


def make_problem(sample_inputs, compute_signal, add_noise=lambda _rng, y: y, row_count=ROW_COUNT):
    """`compute_signal` takes shape (columns, rows), so that `x[0]` is the first column."""
    rng = np.random.default_rng(0)
    X_train, X_test = sample_inputs(rng, row_count), sample_inputs(rng, 2 * ROW_COUNT)
    y_train = add_noise(rng, compute_signal(X_train.T))
    return Problem(X_train, y_train, X_test, compute_signal(X_test.T))


def sample_normal(rng, row_count):
    return rng.normal(size=(row_count, 4))


def sample_uniform(rng, row_count):
    return rng.uniform(-2, 2, (row_count, 4))


def make_sampler(sample_first_column):
    """Return a sampler of four columns, of which the last three are standard normal."""
    return lambda rng, row_count: np.column_stack(
        [sample_first_column(rng, row_count), rng.normal(size=(row_count, 3))]
    )


sample_lognormal = make_sampler(lambda rng, size: rng.lognormal(0, 2, size))
sample_rare_indicator = make_sampler(lambda rng, size: rng.random(size) < 0.007)


def make_gaussian_noise(scale):
    return lambda rng, y: y + scale * rng.normal(size=len(y))


def compute_smooth_signal(x):
    return np.sin(2 * x[0]) + 0.5 * x[1] * x[2] + 0.5 * x[3]


# The minimum test R², then the arguments of `make_problem`.
PROBLEMS_WITH_MIN_R2 = {
    "step": (0.94, sample_normal, lambda x: 100.0 * (x[0] > 1), make_gaussian_noise(1)),
    "zero-inflated": (
        0.85,
        sample_normal,
        lambda x: abs(x[2] * x[3] ** 2) * (x[0] > 0) * (x[1] > 0),
    ),
    "lognormal input": (0.995, sample_lognormal, lambda x: 2 * x[0], make_gaussian_noise(0.1)),
    "rare indicator": (
        0.995,
        sample_rare_indicator,
        lambda x: x[1] + 50 * x[0],
        make_gaussian_noise(0.1),
    ),
    "Cauchy noise": (
        0.985,
        sample_uniform,
        compute_smooth_signal,
        lambda rng, y: y + 0.2 * rng.standard_cauchy(len(y)),
    ),
    "skewed noise": (
        0.985,
        sample_uniform,
        compute_smooth_signal,
        lambda rng, y: y + (rng.exponential(size=len(y)) - 1) / 2,
    ),
    "bimodal noise": (
        0.985,
        sample_uniform,
        compute_smooth_signal,
        lambda rng, y: rng.normal(y + rng.choice([-0.5, 0.5], len(y)), 0.1),
    ),
}
# The arguments of `make_problem`, for comparisons with scikit-learn's models.
REGRESSION_PROBLEMS = {
    "staircase": (sample_uniform, lambda x: np.floor(2 * x[0]) ** 2, make_gaussian_noise(0.1)),
    "narrow peak": (sample_uniform, lambda x: 20.0 * (abs(x[0]) < 0.1), make_gaussian_noise(0.5)),
    "exponential": (sample_normal, lambda x: np.exp(1.5 * x[0]), make_gaussian_noise(0.1)),
    "logarithm": (sample_lognormal, lambda x: np.log(x[0]), make_gaussian_noise(0.3)),
    "counts": (sample_normal, lambda x: np.exp(x[0] - 2), lambda rng, y: rng.poisson(y)),
    "heteroscedastic": (sample_uniform, lambda x: 3 + x[0], lambda rng, y: rng.normal(y, y)),
    "censored": (sample_normal, lambda x: np.maximum(x[0] + x[1] - 2, 0)),
    "ratio": (sample_uniform, lambda x: x[0] / (2.2 + x[1]), make_gaussian_noise(0.1)),
    "large offset": (
        make_sampler(lambda rng, size: 1e9 + rng.random(size)),
        lambda x: x[0],
        make_gaussian_noise(0.1),
    ),
    "60 rows": (sample_normal, lambda x: x[0] - x[1], make_gaussian_noise(0.5), 60),
}
CLASSIFICATION_PROBLEMS = {
    "interval in the tail": (sample_lognormal, lambda x: (x[0] > 10) & (x[0] < 30)),
    "parity": (make_sampler(lambda rng, size: rng.integers(0, 12, size)), lambda x: x[0] % 2),
    "exactly zero": (
        make_sampler(lambda rng, size: rng.poisson(2, size) ** 4),
        lambda x: x[0] == 0,
    ),
}


@pytest.mark.parametrize("name", PROBLEMS_WITH_MIN_R2)
def test_the_regressor_recovers_the_signal(name):
    min_r2, *arguments = PROBLEMS_WITH_MIN_R2[name]
    assert make_problem(*arguments).compute_r2(EEMRegressor(random_state=0)) > min_r2


def test_a_zero_inflated_target_gets_its_mean_under_rmse_and_zero_under_mae():
    def sample_zero_inflated(rng, mean):
        return (rng.random(len(mean)) < 0.2) * rng.exponential(5 * mean)

    problem = make_problem(sample_normal, lambda x: np.exp(x[0] / 2), sample_zero_inflated)
    means, medians = (
        problem.fit_predict(EEMRegressor(metric=metric, random_state=0))
        for metric in ("rmse", "mae")
    )
    assert means.sum() / problem.y_test.sum() == pytest.approx(1, abs=0.1)
    assert r2_score(problem.y_test, means) > 0.5
    assert np.abs(medians).mean() < 0.05


@pytest.mark.parametrize("seed", range(4))
def test_predictions_preserve_the_sum_of_a_target_with_very_few_nonzero_values(seed):
    rng = np.random.default_rng(seed)
    X, y = sample_normal(rng, 400), (rng.random(400) < 0.01) * rng.lognormal(7, 1, 400)
    y_pred = EEMRegressor(16, random_state=0).fit(X, y).predict(X)
    assert y_pred.sum() == pytest.approx(y.sum(), rel=0.1)


@pytest.mark.parametrize(
    ("row_count", "outlier_count", "metric"), [(80, 1, "rmse"), (500, 25, "mae")]
)
def test_the_regressor_recovers_the_signal_despite_outliers(row_count, outlier_count, metric):
    def add_outliers(rng, y):
        is_outlier = np.arange(row_count) < outlier_count
        return np.where(is_outlier, 9999, make_gaussian_noise(0.1)(rng, y))

    problem = make_problem(sample_normal, lambda x: x[0] + x[1], add_outliers, row_count)
    assert problem.compute_r2(EEMRegressor(metric=metric, random_state=0)) > 0.98


@pytest.mark.parametrize("noise_scale", [0, 0.1])
def test_a_linear_signal_is_extrapolated(noise_scale):
    problem = make_problem(
        lambda rng, size: rng.random((size, 1)),
        lambda x: 2 * x[0],
        make_gaussian_noise(noise_scale),
    )
    model = EEMRegressor(random_state=0).fit(problem.X_train, problem.y_train)
    assert model.predict([[10], [-10]]) == pytest.approx([20, -20], rel=0.03)


def test_mse_predicts_the_mean_under_lognormal_noise():
    problem = make_problem(
        sample_normal, lambda x: 0.2 * x[0], lambda rng, y: y + rng.lognormal(0, 1.5, len(y)), 400
    )
    y_pred = problem.fit_predict(EEMRegressor(cost="mse", random_state=0))
    assert y_pred.mean() == pytest.approx(problem.y_train.mean(), rel=0.1)


def test_a_class_in_the_tail_of_a_column_is_detected():
    problem = make_problem(sample_lognormal, lambda x: x[0] > 100)
    y_pred = problem.fit_predict(EEMClassifier(random_state=0))
    assert y_pred[problem.y_test].mean() > 0.9
    assert y_pred[~problem.y_test].mean() < 0.002


@pytest.mark.parametrize("name", REGRESSION_PROBLEMS)
def test_the_regressor_is_competitive_with_a_random_forest_and_a_linear_model(name):
    problem = make_problem(*REGRESSION_PROBLEMS[name])
    references = RandomForestRegressor(30, random_state=0), LinearRegression()
    reference_scores = [problem.compute_r2(model) for model in references]
    score = problem.compute_r2(EEMRegressor(random_state=0))
    assert score > max(reference_scores) - 0.2
    assert score > min(reference_scores) - 0.01


@pytest.mark.parametrize("name", CLASSIFICATION_PROBLEMS)
def test_the_classifier_is_competitive_with_a_random_forest_and_a_linear_model(name):
    problem = make_problem(*CLASSIFICATION_PROBLEMS[name])
    models = (
        EEMClassifier(random_state=0),
        RandomForestClassifier(30, random_state=0),
        make_pipeline(StandardScaler(), LogisticRegression()),
    )
    error, *reference_errors = (
        (problem.fit_predict(model) != problem.y_test).mean() for model in models
    )
    assert error < min(reference_errors) + 0.015


def make_imbalanced_frame(row_count, seed):
    """Return rows of which 4% are positive. The Bayes-optimal balanced error is 24%."""
    rng = np.random.default_rng(seed)
    is_positive = rng.random(row_count) < 0.04
    X = rng.normal(size=(row_count, 2)) + is_positive[:, None]
    return pd.DataFrame(X).add_prefix("x").assign(sick=is_positive)


def test_the_thresholds_of_costs_and_builtin_baselines_follow_the_class_priors():
    frame = make_imbalanced_frame(3000, 0)
    options = {"repetitions": 2, "hidden": 16, "baselines": ["forest", "boosting"]}
    balanced, unbalanced = (
        run_experiment(frame, metric=metric, **options).models.set_index("model")
        for metric in ("auto", "error")
    )
    errors = balanced["balanced_error"]
    assert errors[["se", "mse", "ce", "logistic"]].max() < 28
    assert errors[["forest", "boosting"]].max() < 39 < unbalanced["balanced_error"].min()
    assert unbalanced["error"].max() < 6


@pytest.mark.parametrize("cost", ["se", "mse", "ce"])
def test_a_saved_model_detects_a_rare_class_and_has_calibrated_probabilities(cost, cli):
    train, test = make_imbalanced_frame(3000, 0), make_imbalanced_frame(5000, 1)
    train.to_csv("train.csv", index=False)
    test.to_csv("test.csv", index=False)
    assert "by balanced error, since" in cli("fit train.csv --model m.eem --cost", cost).text
    model = load_model("m.eem")
    y_pred, positive_count = model.predict(test), test["sick"].sum()
    true_positive_count = y_pred[test["sick"]].sum()
    recall, false_positive_rate = true_positive_count / positive_count, y_pred[~test["sick"]].mean()
    assert recall > 0.65 > 0.35 > false_positive_rate
    assert model.predict_proba(test)[:, 1].mean() == pytest.approx(train["sick"].mean(), rel=0.15)

    output = cli("predict m.eem test.csv --out scored.csv").text
    assert f"balanced error is {50 * (1 - recall + false_positive_rate):.1f}%" in output
    assert f"True {recall:.0%} ({true_positive_count} of {positive_count})" in output
    assert (
        "evaluated by error."
        in cli("fit train.csv --model n.eem --hidden 2 --set metric=error").text
    )
