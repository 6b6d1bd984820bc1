import numpy as np
import pytest
from scipy import stats

from eemrepro.stats.intervals import (
    Estimate,
    Influences,
    average_estimates,
    estimate_on_new_data,
    estimate_over_splits,
)
from eemrepro.tasks.metrics import BALANCED_ERROR, ERROR
from tests.conftest import ROOT

pytestmark = pytest.mark.slow


def test_estimate_over_splits_matches_scipys_paired_t_test():
    errors, other_errors = np.random.default_rng(0).normal(size=(2, 20, 2))
    expected = stats.ttest_rel(errors.mean(1), other_errors.mean(1))
    actual = estimate_over_splits(errors - other_errors)
    assert [actual.low, actual.high, actual.p] == pytest.approx(
        [*expected.confidence_interval(), expected.pvalue]
    )


@pytest.mark.parametrize(("scale", "training_variance"), [(1, 0), (6, 30 - 16 / 3)])
def test_interval_for_new_data_on_a_worked_example(scale, training_variance):
    # The sampling variance is 4 × 4/3. The variance between splits is scale² × (10/3)/4, of which
    # only the excess counts. Each has 3 degrees of freedom.
    split_values = 3 + scale * np.array([[-2.0, -1], [1, 2]])
    estimate = estimate_on_new_data(
        split_values, np.array([1.0, 1, -1, -1]), standard_error_floor=1
    )
    sampling_variance = 1.75 * 16 / 3
    variance = sampling_variance + training_variance + 1
    degrees_of_freedom = variance**2 / (sampling_variance**2 / 3 + training_variance**2 / 3)
    expected = stats.t(degrees_of_freedom, 3, variance**0.5)
    assert [estimate.low, estimate.high] == pytest.approx(expected.interval(0.95))
    assert estimate.p == pytest.approx(2 * expected.cdf(0))


@pytest.mark.parametrize("case_name", ["40 groups of 10 rows", "40 training rows of 1,000"])
def test_interval_covers_the_true_difference_of_trained_networks(case_name, monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    from benchmarks import verdict_coverage as coverage

    case = coverage.CASES[case_name]._replace(repetitions=3)
    draws = [coverage.run_draw(case, 0, draw, hidden=8, bandwidth=2) for draw in range(20)]
    pairs = coverage.summarize_coverage(draws)
    assert pairs["covered"].mean() >= 0.88
    assert 0.8 < pairs["width"].mean() < 1.7


def test_average_of_estimates_has_a_lower_standard_error():
    actual = average_estimates([Estimate(1, 3, 10), Estimate(3, 4, 10)])
    assert actual[:3] == pytest.approx((2, 2.5, 10 * 25**2 / (9**2 + 16**2)))


def make_influences(losses, y_true, *cluster_ids):
    return Influences.from_losses(
        ["m"], dict.fromkeys([ERROR, BALANCED_ERROR], losses), y_true, cluster_ids
    )


def test_influences_give_the_textbook_variances():
    rng = np.random.default_rng(0)
    y_true = np.repeat([0, 1], [90, 10])
    losses = rng.random((1, 100)) + y_true
    influences = make_influences(losses / 100, y_true)
    assert np.square(influences.get_values(ERROR, "m")).sum() == pytest.approx(losses.var() / 100)
    balanced_variance = (losses[0, :90].var() / 90 + losses[0, 90:].var() / 10) / 4
    assert np.square(influences.get_values(BALANCED_ERROR, "m")).sum() == pytest.approx(
        balanced_variance, rel=1e-5
    )


@pytest.mark.parametrize("metric", [ERROR, BALANCED_ERROR], ids=lambda metric: metric.name)
def test_duplicates_within_a_cluster_do_not_change_its_influence(metric):
    rng = np.random.default_rng(0)
    losses, y_true = rng.random((1, 50)), rng.integers(2, size=50)
    original = make_influences(losses, y_true)
    duplicated = make_influences(np.tile(losses, 4), np.tile(y_true, 4), np.tile(np.arange(50), 4))
    assert duplicated.get_values(metric, "m") == pytest.approx(
        original.get_values(metric, "m"), abs=1e-5
    )
