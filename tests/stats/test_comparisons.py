import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from eemrepro import load_results, run_experiment
from eemrepro.stats.comparisons import adjust_p_values
from eemrepro.stats.intervals import (
    estimate_over_splits,
)
from eemrepro.tasks.classification import ClassificationTask
from tests.conftest import FORMAT1
from tests.helpers.synthetic_results import make_results


def make_paired_losses(first_only, second_only, both=200, row_count=1000):
    """Return two models' 0/1 losses, from the numbers of rows that one or both misclassify."""
    first, second = np.zeros((2, row_count))
    first[:first_only] = 1
    second[first_only : first_only + second_only] = 1
    first[row_count - both :] = second[row_count - both :] = 1
    return first, second


def test_identical_predictions_on_few_rows_are_not_equivalent():
    for class_sizes, verdict in ((25, 25), "inconclusive"), ((500, 500), "equivalent"):
        [pair] = make_results({"d": {"se": 20, "mse": 20}}, class_sizes).comparisons.itertuples()
        assert (pair.verdict, pair.corrected_p, pair.p) == (verdict, 1, 1)
        assert pair.corrected_high == pytest.approx(1.96 * 50 / sum(class_sizes), rel=1e-3)
    [imbalanced] = make_results({"d": {"se": 20, "mse": 20}}, (990, 10)).comparisons.itertuples()
    assert imbalanced.corrected_high == pytest.approx(1.96 * 50 * (1 / 990 + 1 / 10) / 4, rel=1e-3)


def test_holm_adjustment_on_a_worked_example():
    assert adjust_p_values(np.array([0.01, 0.04, 0.03, 0.005])) == pytest.approx(
        [0.03, 0.06, 0.06, 0.02]
    )
    assert adjust_p_values(np.array([0.9, 0.8])).tolist() == [1, 1]


def test_false_positive_rate_under_the_null_hypothesis():
    rng = np.random.default_rng(0)
    null_differences = rng.normal(size=(3000, 20, 2))
    p_values = np.array([estimate_over_splits(differences).p for differences in null_differences])
    assert 0.04 < np.mean(p_values < 0.05) < 0.06
    assert (
        np.mean([adjust_p_values(family).min() < 0.05 for family in p_values.reshape(-1, 5)]) < 0.07
    )


@pytest.mark.parametrize(
    ("se_only", "mse_only", "both", "margin", "verdict"),
    [
        (10, 60, 200, 1, "better"),
        (60, 10, 200, 1, "worse"),
        (30, 34, 200, 1, "inconclusive"),
        (30, 34, 200, 3, "equivalent"),
        (10, 60, 200, 9, "equivalent"),
        (4, 4, 200, 1, "equivalent"),
        (4, 4, 20, 1, "inconclusive"),  # at an error of 2.4%, the margin is 0.48
        (7, 1, 200, 1, "inconclusive"),  # only one confidence limit is within the margin
        (1, 7, 200, 1, "inconclusive"),
    ],
)
def test_verdict_depends_on_the_interval_and_the_margin(se_only, mse_only, both, margin, verdict):
    se, mse = make_paired_losses(se_only, mse_only, both)
    [pair] = make_results({"d": {"se": se, "mse": mse}}, margin=margin).comparisons.itertuples()
    assert (pair.cost, pair.other, pair.verdict) == ("se", "mse", verdict)
    assert pair.difference == pytest.approx((se_only - mse_only) / 10)
    assert pair.corrected_low < pair.difference < pair.corrected_high


def test_two_models_with_zero_error_on_many_rows_are_equivalent():
    results = make_results({"d": {"se": 0, "mse": 0}}, (1000, 1000))
    assert results.comparisons[["verdict", "margin"]].to_numpy().tolist() == [["equivalent", 0.1]]


def test_p_values_are_adjusted_over_the_cost_pairs_of_one_dataset():
    se, mse = make_paired_losses(20, 42)
    two_costs, three_costs = {"se": se, "mse": mse}, {"se": se, "mse": mse, "ce": mse}
    single_pair = make_results({"d": two_costs}).comparisons.iloc[0]
    assert (single_pair["verdict"], single_pair["corrected_p_holm"]) == (
        "better",
        single_pair["corrected_p"],
    )
    assert (
        make_results({"d": two_costs, "e": {"se": 9, "mse": 9}})
        .comparisons.iloc[0]
        .equals(single_pair)
    )

    one_of_three = make_results({"d": three_costs}).comparisons.iloc[0]
    assert one_of_three["corrected_p_holm"] == pytest.approx(3 * single_pair["corrected_p"])
    assert one_of_three["p_holm"] == min(1, 3 * single_pair["p"])
    assert one_of_three["verdict"] == "inconclusive"
    assert single_pair["detectable"] < abs(one_of_three["difference"]) < one_of_three["detectable"]


def test_p_values_against_a_baseline_are_adjusted_over_the_costs():
    se, logistic = make_paired_losses(20, 42)
    for other_costs, verdict in ({}, "better"), ({"mse": logistic, "ce": logistic}, "inconclusive"):
        comparisons = make_results({"d": {"se": se, "logistic": logistic} | other_costs}).baselines
        assert comparisons.set_index(["cost", "other"])["verdict"]["se", "logistic"] == verdict
        se_row = comparisons.query("cost == 'se' and other == 'logistic'").iloc[0]
        assert se_row["corrected_p_holm"] == pytest.approx(
            (1 + len(other_costs)) * se_row["corrected_p"]
        )
        assert len(comparisons) == 2 * (1 + len(other_costs))


def test_additional_baseline_does_not_change_the_adjustment():
    se, logistic = make_paired_losses(20, 42)
    errors = {"se": se, "logistic": logistic, "forest": se}
    comparisons = make_results({"d": errors}, costs=["se"]).baselines.set_index("other")
    assert (
        comparisons["corrected_p_holm"]["logistic"] == comparisons["corrected_p"]["logistic"] < 0.05
    )


def test_imbalanced_classes_default_to_balanced_error():
    # SE misclassifies 90 rows of the majority class, and MSE all 50 rows of the minority class.
    row_indices = np.arange(1000)
    errors = {"d": {"se": 1.0 * (row_indices < 90), "mse": 1.0 * (row_indices >= 950)}}
    [auto] = make_results(errors, (950, 50)).comparisons.itertuples()
    [unbalanced] = make_results(errors, (950, 50), metric="error").comparisons.itertuples()
    assert (auto.metric, auto.verdict) == ("balanced_error", "better")
    assert auto.difference == pytest.approx(50 * 90 / 950 - 50)
    assert (unbalanced.metric, unbalanced.verdict) == ("error", "worse")


@pytest.mark.parametrize(
    ("class_sizes", "is_imbalanced"),
    [
        ([88, 12], True),
        ([87, 13], False),
        ([50] * 26, False),
        ([99, 99, 9], True),
        ([99, 4], False),
    ],
)
def test_auto_metric_depends_on_the_class_sizes(class_sizes, is_imbalanced):
    metric = ClassificationTask.select_primary_metric("auto", class_sizes)
    assert metric.name == ("balanced_error" if is_imbalanced else "error")


def test_differences_match_the_errors_in_the_models_table():
    results = run_experiment("liver", bandwidth=[1, 2], hidden=[2, 5], repetitions=2)
    errors = results.models.set_index("model")["error"]
    # Bandwidth 2 has the lower test error. The costs without a kernel have none.
    selected_errors = results.folds[results.folds["bandwidth"] != 1].groupby("cost")["error"].mean()
    assert errors[selected_errors.index].tolist() == pytest.approx(
        selected_errors.tolist(), abs=1e-5
    )
    for pair in pd.concat([results.comparisons, results.baselines]).itertuples():
        assert pair.difference == pytest.approx(errors[pair.cost] - errors[pair.other], abs=1e-5)


def test_format_1_keeps_its_comparisons_and_their_models():
    directory = FORMAT1 / "paper"
    results, stored = load_results(directory), pd.read_csv(directory / "comparisons.csv")
    # Loading adds the columns that format 1 did not store.
    expected = stored.assign(metric="error", margin=np.nan, detectable=np.nan)
    pd.testing.assert_frame_equal(results.comparisons, expected)
    errors = results.errors
    for pair in stored.itertuples():
        difference = errors.loc[pair.dataset, pair.cost] - errors.loc[pair.dataset, pair.other]
        assert difference == pytest.approx(pair.difference, abs=1e-5)
    assert errors["majority"].iloc[0] == pytest.approx(results.cells["baseline"].iloc[0])


def test_stats_imports_neither_papers_nor_slow_libraries():
    modules = "comparisons, intervals, ranks, summaries"
    code = f"import sys; from eemrepro.stats import {modules}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numba", "scipy.stats", "eemrepro.papers"} & set(loaded)
