import re
import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from eemrepro.config.protocols import make_settings
from eemrepro.experiment.loop import run_splits
from eemrepro.experiment.workers import Workers
from eemrepro.papers.cohort import load_rotterdam
from eemrepro.papers.prognosis import (
    DEFAULT_OPTIONS,
    MODEL_NAMES,
    CohortExperiment,
    compute_estimates,
)
from eemrepro.report import plots
from tests.conftest import ROOT

pytestmark = pytest.mark.slow

COHORT_COMMAND = (
    "prognosis --cohort cohort.csv --time months --event status --stage stage --time-unit months"
)


@pytest.fixture
def cohort():
    rng = np.random.default_rng(0)
    stage, marker = rng.integers(0, 3, 500), rng.normal(size=500)
    death_times = rng.exponential(200 * np.exp(-0.6 * stage - marker))
    censoring_times = rng.uniform(0, 300, 500)
    frame = pd.DataFrame(
        {"patient id": range(500), "stage": np.array(["I", "II", "III"])[stage], "marker": marker}
    )
    frame = frame.assign(
        months=np.minimum(death_times, censoring_times).round(),
        status=np.where(death_times < censoring_times, "Dead", "Alive"),
    )
    frame.to_csv("cohort.csv", index=False)
    return frame


@pytest.mark.usefixtures("cohort")
def test_network_beats_staging_on_a_cohort_file(cli):
    result = cli(f"{COHORT_COMMAND} --out out")
    assert "no clinical tool" in result.text
    table = pd.read_csv("out/prognosis.csv")
    assert list(table)[:3] == ["model", "horizon", "auc"]
    auc = table.pivot(index="horizon", columns="model", values="auc")
    assert (auc.index.tolist(), set(auc)) == ([5, 10], set(MODEL_NAMES))
    assert (auc["network"] > auc["stage"] + 0.05).all()
    assert auc["network-stage-inputs"].tolist() == pytest.approx(auc["stage"].tolist(), abs=0.02)
    assert "the network beats staging" in result.text
    assert all(
        Path("out", name).exists() for name in ("prognosis.md", "roc.svg", "calibration.svg")
    )


@pytest.mark.parametrize(
    ("modify", "options", "message"),
    [
        (
            lambda frame: frame.assign(
                cause=frame["status"].map({"Dead": "cancer", "Alive": "none"})
            ),
            "",
            "leak the outcome: cause",
        ),
        (lambda frame: frame.assign(days=frame["months"] * 30), "", "leak the outcome: days"),
        (
            lambda frame: pd.concat([frame.round(1).assign(days=frame["months"] * 30)] * 10),
            "",
            "leak the outcome: days",
        ),
        (lambda frame: frame.assign(status=(frame["status"] == "Dead") + 1), "", "holds '2'"),
        (
            lambda frame: frame.assign(alive=frame.pop("status") == "Alive"),
            "--event alive",
            "alive or dead",
        ),
        (lambda frame: frame.assign(months=frame["months"] - 5), "", "0 or more"),
        (lambda frame: frame, "--time-unit days", "check --time-unit"),
        (lambda frame: frame, "--time-unit moths", "Did you mean 'months'"),
        (lambda frame: frame, "--stage marker", "groups"),
        (lambda frame: frame, "--horizon -1", "0 deaths"),
    ],
)
def test_invalid_cohort_is_rejected(cohort, modify, options, message, cli):
    modify(cohort).to_csv("cohort.csv", index=False)
    flag = options.partition(" ")[0]
    command = COHORT_COMMAND
    if flag in ("--event", "--time-unit"):  # `options` replaces the command's value
        command = re.sub(rf"{flag} \S+", "", command)
    result = cli(f"{command} {options}")
    assert result.exit_code == 2
    assert message in result.text


def test_duplicate_rows_do_not_inflate_the_auc(cohort, cli):
    noise = np.random.default_rng(1).normal(size=(200, 15))
    unique_rows = cohort[:200].drop(columns="patient id").join(pd.DataFrame(noise).add_prefix("x"))
    aucs = {}
    for repeats in 1, 4:
        pd.concat([unique_rows] * repeats).to_csv("cohort.csv", index=False)
        assert cli(f"{COHORT_COMMAND} --horizon 5 --repetitions 3 --out {repeats}").exit_code == 0
        aucs[repeats] = pd.read_csv(f"{repeats}/prognosis.csv", index_col="model")["auc"]["network"]
    assert aucs[4] < aucs[1] + 0.03


def test_deaths_in_a_single_group_are_rejected(cohort, cli):
    died_early = (cohort["status"] == "Dead") & (cohort["months"] <= 60)
    cohort.assign(ward=np.where(died_early, 0, 1 + cohort.index % 40)).to_csv(
        "cohort.csv", index=False
    )
    result = cli(f"{COHORT_COMMAND} --group ward")
    assert (result.exit_code, "too few groups" in result.text) == (2, True)


@pytest.fixture(scope="module")
def benchmark():
    return runpy.run_path(str(ROOT / "benchmarks" / "prognosis_coverage.py"))


def test_intervals_treat_groups_as_clusters(benchmark):
    cohort = benchmark["simulate_cohort"](
        benchmark["Case"](300, rows_per_patient=9), np.random.default_rng(0)
    )
    experiment = CohortExperiment.from_cohort(
        cohort, [5], make_settings(DEFAULT_OPTIONS | {"repetitions": 4})
    )
    [total] = run_splits([experiment], Workers(), None)
    ungrouped = replace(experiment, dataset=replace(experiment.dataset, groups=None))
    grouped_widths, ungrouped_widths = (
        compute_estimates(variant, total).eval("auc_high - auc")
        for variant in (experiment, ungrouped)
    )
    assert (grouped_widths > 1.8 * ungrouped_widths).all()


@pytest.mark.usefixtures("cohort")
def test_plots_show_calibration_and_the_reported_auc(cli, monkeypatch):
    curves = {}

    def record_lines(panels, axis_labels, **_):
        curves[axis_labels] = panels["5 years"]["logistic"]
        return ""

    monkeypatch.setattr(plots, "plot_lines", record_lines)
    cli(f"{COHORT_COMMAND} --repetitions 3 --out out")
    predicted, observed = curves["predicted survival", "observed survival"]
    assert np.ptp(predicted) > 0.6
    assert observed == pytest.approx(predicted, abs=0.15)
    false_positive_rate, true_positive_rate = curves["survivors flagged", "deaths flagged"]
    auc = pd.read_csv("out/prognosis.csv", index_col=["model", "horizon"]).loc["logistic", 5]["auc"]
    assert np.trapezoid(true_positive_rate, false_positive_rate) == pytest.approx(auc, abs=0.01)


def test_intervals_cover_the_true_scores_with_near_ideal_width(benchmark):
    coverage = benchmark["measure_coverage"](benchmark["Case"](300), draw_count=30, repetitions=2)
    by_score = benchmark["average_coverage"](coverage, "score")
    assert (by_score["covered"] >= 0.88).all()
    assert by_score["width"].between(0.8, 1.4).all()


def test_patient_censored_at_the_horizon_counts_as_a_survivor(cohort, cli):
    scores = []
    for last_month in 60, 61:
        is_alive = (cohort["months"] > 60) | (
            (cohort["months"] == 60) & (cohort["status"] == "Alive")
        )
        truncated = cohort.copy()
        truncated.loc[is_alive, ["months", "status"]] = last_month, "Alive"
        truncated.to_csv("cohort.csv", index=False)
        assert cli(f"{COHORT_COMMAND} --horizon 5 --out {last_month}").exit_code == 0
        scores.append(pd.read_csv(f"{last_month}/prognosis.csv"))
    pd.testing.assert_frame_equal(*scores)


@pytest.mark.ci
def test_weighted_auc_and_brier_match_scikit_survival_on_rotterdam():
    from sksurv.metrics import brier_score, cumulative_dynamic_auc
    from sksurv.util import Surv

    cohort = load_rotterdam([])
    assert (cohort.summary.rows, len(cohort.feature_titles)) == (2982, 9)
    # scikit-survival weights a death by 1/G(T), so no death may tie with a censoring.
    cohort = replace(cohort, years=cohort.years + 1e-6 * ~cohort.died)
    experiment = CohortExperiment.from_cohort(cohort, [5, 10], make_settings(DEFAULT_OPTIONS))
    split = experiment.splits[0]
    test = split.test
    outcomes = Surv.from_arrays(cohort.died[test], cohort.years[test])
    predictions, metrics = experiment.predict(split), experiment.run_split(0).metrics
    for index in np.ndindex(len(MODEL_NAMES), 2):
        predicted, horizon = predictions[index], experiment.horizons[index[1]]
        [auc], _ = cumulative_dynamic_auc(outcomes, outcomes, -predicted, horizon, tied_tol=0)
        _, [brier] = brier_score(outcomes, outcomes, predicted, horizon)
        assert metrics["auc"][index] == pytest.approx(auc, abs=1e-9)
        assert metrics["brier"][index] == pytest.approx(brier, abs=1e-9)
