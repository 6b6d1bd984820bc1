"""Model selection, on out-of-fold scores whose best average is known."""

import numpy as np
import pytest

from eemrepro.tasks.classification import ClassificationTask
from eemrepro.tasks.metrics import BALANCED_ERROR, MAE, RMSE
from eemrepro.tasks.regression import RegressionTask
from eemrepro.tasks.selection import (
    OutOfFoldScores,
    select_best_indices,
    select_forward,
    select_preferring_linear,
)


def make_ensembles(*scores, linear_indices=()):
    """Each of `scores` has shape (rows,) or (outputs, rows)."""
    return [
        OutOfFoldScores(np.atleast_2d(values).astype(float), index in linear_indices)
        for index, values in enumerate(scores)
    ]


def compute_mean_square(scores):
    """Return the mean squared error for targets of 0."""
    return float(np.square(scores).mean())


# Forward selection


def test_forward_selection_adds_the_ensemble_that_complements_the_best_one():
    # Alone, ensemble 2 is the worst. Averaged with ensemble 1 it gives [0.5, -0.5].
    ensembles = make_ensembles([3, 0], [2, 2], [-1, -3])
    assert select_forward(ensembles, compute_mean_square) == ([1, 2], 0.25)


def test_forward_selection_averages_with_equal_weights_while_the_loss_falls():
    ensembles = make_ensembles([0, 0, 3.3], [3, 0, 0], [0, 3.15, 0])
    selection = select_forward(ensembles, compute_mean_square)
    assert selection.indices == [1, 2, 0]
    assert selection.loss == pytest.approx((1 + 1.05**2 + 1.1**2) / 3)


def test_forward_selection_does_not_add_an_ensemble_that_leaves_the_loss_unchanged():
    assert select_forward(make_ensembles([1], [1], [2]), compute_mean_square) == ([0], 1)


def test_forward_selection_considers_only_the_requested_indices():
    ensembles = make_ensembles([0], [3], [2])
    assert select_forward(ensembles, compute_mean_square, [1, 2]) == ([2], 4)


def test_forward_selection_selects_nan_scores_only_if_there_is_no_alternative():
    assert select_forward(make_ensembles([np.nan], [5]), compute_mean_square) == ([1], 25)
    all_diverged = make_ensembles([np.nan], [np.nan])
    assert select_forward(all_diverged, compute_mean_square) == ([0], np.inf)


# The preference for a linear model


@pytest.mark.parametrize(
    ("row_count", "network_loss", "linear_loss", "selects_linear"),
    [
        # On a large table, the linear model's loss may be 1% higher.
        (10_000, 1, 1.009, True),
        (10_000, 1, 1.011, False),
        # On 40 rows it may be higher by the loss of 4 rows, which is 10%.
        (40, 1, 1.09, True),
        (40, 1, 1.11, False),
        # A loss at the level of float32 rounding is exact, whatever the ratio.
        (10_000, 1e-12, 1e-8, True),
        (10_000, 1e-12, 1e-6, False),
    ],
)
def test_a_linear_model_is_preferred_within_a_tolerance(
    row_count, network_loss, linear_loss, selects_linear
):
    losses = network_loss, linear_loss
    scores = [np.full(row_count, np.sqrt(loss)) for loss in losses]
    ensembles = make_ensembles(*scores, linear_indices=[1])
    selection = select_preferring_linear(ensembles, compute_mean_square)
    expected_index = 1 if selects_linear else 0
    assert selection.indices == [expected_index]
    assert selection.loss == pytest.approx(losses[expected_index], rel=1e-9, abs=0)


@pytest.mark.parametrize("linear_indices", [[], [0]])
def test_an_average_with_a_clearly_lower_loss_may_include_a_linear_model(linear_indices):
    ensembles = make_ensembles(np.full(100, 1), np.full(100, -2), linear_indices=linear_indices)
    assert select_preferring_linear(ensembles, compute_mean_square) == ([0, 1], 0.25)


# Selection among candidates


def test_the_lowest_loss_of_each_group_is_selected_in_the_order_of_the_group_ids():
    losses, bandwidths = np.array([0.3, 0.2, 0.5, 0.6]), np.array([2, 4, 1, 2])
    assert select_best_indices(losses, bandwidths, np.array([64, 64, 16, 16])).tolist() == [2, 1]


@pytest.mark.parametrize(
    ("bandwidths", "expected_index"),
    [
        pytest.param([1, 1.5, 2, 3, 4], 2, id="equal to 2"),
        pytest.param([4, 1.5, 3], 1, id="nearest to 2"),
        pytest.param([1, 3], 1, id="the wider one, last"),
        pytest.param([3, 1], 0, id="the wider one, first"),
        pytest.param([1, 2, 2], 1, id="the first of equal bandwidths"),
        pytest.param([np.nan, np.nan], 0, id="the first without a kernel"),
    ],
)
def test_the_bandwidth_breaks_a_tie_between_candidates(bandwidths, expected_index):
    zeros = np.zeros(len(bandwidths))
    assert select_best_indices(zeros, np.array(bandwidths), zeros).tolist() == [expected_index]


# Classification


@pytest.mark.parametrize(
    ("class_count", "y", "scores", "expected_loss"),
    [
        (2, [0, 0, 1, 1], [-1, 0.5, 0.5, 1], 1 / 4 + (1.5**2 + 0.5**2) / 4),
        (3, [0, 2], [[1, -1], [-1, 0.5], [-1, 0]], 1 / 2 + (1.5**2 + 1) / 2),
    ],
)
def test_the_classification_loss_is_the_error_rate_plus_the_squared_error(
    class_count, y, scores, expected_loss
):
    task = ClassificationTask.from_class_count(class_count)
    selection = task.select_ensembles(make_ensembles(scores), np.array(y), None)
    assert selection.loss == pytest.approx(expected_loss)


def test_classification_selects_the_lower_squared_error_at_equal_error_rates():
    y = np.array([0, 0, 1, 1])
    ensembles = make_ensembles(0.2 * (2 * y - 1), 0.9 * (2 * y - 1), linear_indices=[0])
    assert ClassificationTask(1).select_ensembles(ensembles, y, None).indices == [1]


@pytest.mark.parametrize(("sample_weight", "expected_index"), [([9, 1], 0), ([1, 9], 1)])
def test_classification_selects_by_the_weighted_loss(sample_weight, expected_index):
    ensembles = make_ensembles([-1, -1], [1, 1])  # each predicts one class for both rows
    task = ClassificationTask(1)
    selection = task.select_ensembles(ensembles, np.array([0, 1]), np.array(sample_weight))
    assert selection.indices == [expected_index]


def test_a_balanced_metric_selects_the_scores_that_rank_a_rare_class_highest():
    # Both ensembles predict class 0 for every row. Only the second separates the classes, though
    # with a higher squared error.
    y = (np.arange(200) < 10).astype(int)
    ensembles = make_ensembles(np.full(200, -0.9), np.where(y, -0.1, -0.5))
    assert ClassificationTask(1).select_ensembles(ensembles, y, None).indices[0] == 0
    balanced_task = ClassificationTask(1, BALANCED_ERROR).fit_target(y, None)
    selection = balanced_task.select_ensembles(ensembles, y, None)
    assert selection.indices == [1]
    assert selection.loss < 0.2  # constant scores have a balanced error rate of 0.5


# Regression


@pytest.mark.parametrize(("metric", "expected_index"), [(RMSE, 0), (MAE, 1)])
def test_regression_selects_by_its_metric(metric, expected_index):
    # The target is 3 in a tenth of the rows. Ensemble 0 predicts those, with an error of about
    # 0.5 in every row. Ensemble 1 ignores them, and is exact in all other rows.
    rng = np.random.default_rng(0)
    noise = 0.3 * rng.normal(size=1000)
    y = 3.0 * (np.arange(1000) < 100)
    ensembles = make_ensembles(y + noise + rng.choice([-0.5, 0.5], 1000), np.zeros(1000))
    selection = RegressionTask(1, metric).select_ensembles(ensembles, y[None], None)
    assert selection.indices[0] == expected_index


@pytest.mark.parametrize("metric", [RMSE, MAE], ids=["rmse", "mae"])
def test_regression_ignores_a_constant_bias_which_the_offset_removes(metric):
    signal, noise, error = np.random.default_rng(0).normal(size=(3, 1000))
    ensembles = make_ensembles(signal + 0.5 * error, signal + 5)
    y = (signal + 0.1 * noise)[None]
    assert RegressionTask(1, metric).select_ensembles(ensembles, y, None).indices == [1]
