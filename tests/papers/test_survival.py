import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from eemrepro.papers import survival
from eemrepro.papers.survival import FollowUp

HORIZONS = np.array([5.0])  # in years


def test_targets_and_weights_on_a_worked_example():
    # The survival function S falls to 5/6 at year 1 and to 5/8 at year 3.
    # The probability G of being uncensored falls to 4/5 at year 2.
    follow_up = FollowUp(np.array([1.0, 2, 3, 6, 7, 8]), np.array([1, 0, 1, 1, 0, 0], bool))
    assert follow_up.compute_soft_targets(HORIZONS)[0] == pytest.approx([0, 0.75, 0, 1, 1, 1])
    assert follow_up.compute_censoring_weights(HORIZONS)[0] == pytest.approx(
        [1, 0, 1.25, 1.25, 1.25, 1.25]
    )


def test_targets_and_weights_correct_for_censoring():
    rng = np.random.default_rng(0)
    death_times = rng.exponential(8, 20_000).round(1)
    censoring_times = rng.uniform(0, 12, 20_000).round(1)
    follow_up = FollowUp(np.minimum(death_times, censoring_times), death_times <= censoring_times)
    true_survival = (death_times > 5).mean()
    assert follow_up.compute_soft_targets(HORIZONS)[0].mean() == pytest.approx(
        true_survival, abs=0.01
    )
    [is_alive] = follow_up.is_alive(HORIZONS)
    [weights] = follow_up.compute_censoring_weights(HORIZONS)
    assert np.average(is_alive, weights=weights) == pytest.approx(true_survival, abs=0.01)


def test_scores_match_an_uncensored_cohort_with_follow_up_in_whole_years():
    rng = np.random.default_rng(0)
    risk = rng.normal(size=200_000)
    death_times = np.ceil(rng.exponential(6 * np.exp(-risk)))
    censoring_times = rng.integers(1, 10, len(risk))
    predicted, is_alive = np.exp(-5 / 6 * np.exp(risk)), death_times > 5
    follow_up = FollowUp(np.minimum(death_times, censoring_times), death_times <= censoring_times)
    [is_known_alive] = follow_up.is_alive(HORIZONS)
    [weights] = follow_up.compute_censoring_weights(HORIZONS)
    arguments = predicted, is_known_alive, weights
    assert weights.mean() == pytest.approx(1)
    assert np.average(is_known_alive, weights=weights) == pytest.approx(is_alive.mean(), abs=0.004)
    brier, auc = np.mean((is_alive - predicted) ** 2), roc_auc_score(is_alive, predicted)
    assert survival.compute_brier_score(*arguments).value == pytest.approx(brier, abs=0.002)
    assert survival.compute_auc(*arguments).value == pytest.approx(auc, abs=0.003)
    bin_weights, predicted_sums, observed_sums = survival.compute_calibration_sums(*arguments)
    assert predicted_sums / bin_weights == pytest.approx(observed_sums / bin_weights, abs=0.02)


@pytest.mark.parametrize("compute_score", [survival.compute_auc, survival.compute_brier_score])
def test_influence_is_the_derivative_by_the_log_of_a_patients_weight(compute_score):
    predicted, uniform, weights = np.random.default_rng(0).random((3, 40))
    predicted, is_alive = predicted.round(1), uniform < predicted
    value, influence = compute_score(predicted, is_alive, weights)
    step = 1e-6
    perturbed = [
        compute_score(predicted, is_alive, weights * (1 + step * one_hot)).value
        for one_hot in np.eye(40)
    ]
    assert (np.array(perturbed) - value) / step == pytest.approx(influence, abs=1e-6)


def test_weighted_auc_with_ties_matches_scikit_learn():
    predicted, uniform, weights = np.random.default_rng(0).random((3, 200))
    predicted, is_alive = predicted.round(1), uniform < predicted
    expected = roc_auc_score(is_alive, predicted, sample_weight=weights)
    assert survival.compute_auc(predicted, is_alive, weights).value == pytest.approx(expected)
