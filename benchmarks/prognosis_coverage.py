"""Measure the coverage of the intervals of `eemrepro prognosis`, on simulated cohorts.

    python benchmarks/prognosis_coverage.py [DRAWS]

The true score is a model's mean score on uncensored new patients, after training on half a cohort.
Every cohort is an independent draw.
"""

import sys
from typing import NamedTuple

import numpy as np
import pandas as pd

from eemrepro.config.protocols import make_settings
from eemrepro.experiment.loop import run_splits
from eemrepro.experiment.workers import Workers
from eemrepro.papers.cohort import Cohort
from eemrepro.papers.prognosis import (
    DEFAULT_OPTIONS,
    MODEL_NAMES,
    SCORE_FUNCTIONS,
    CohortExperiment,
    compute_estimates,
)
from eemrepro.schema.dataset import DatasetSummary
from eemrepro.schema.features import Features
from eemrepro.tasks.splitters import Split

HORIZON_YEARS = 5
NEW_PATIENT_COUNT = 10_000
DEFAULT_DRAW_COUNT = 150
# The half-width of a normal 95% interval, in standard deviations.
Z_95 = 1.96


class Case(NamedTuple):
    """A distribution of cohorts. Its fields, in this order, also seed the draws."""

    patient_count: int
    marker_effect: float = 0.7  # at 0, no model can beat staging
    max_follow_up_years: float = 20
    has_whole_years: bool = False
    rows_per_patient: int = 1  # they form a group


CASES = {
    "200 patients": Case(200),
    "600 patients": Case(600),
    "2,000 patients": Case(2000),
    "600, nothing beyond the stage": Case(600, marker_effect=0),
    "600, heavily censored, in whole years": Case(600, max_follow_up_years=7, has_whole_years=True),
    "300, each in three rows": Case(300, rows_per_patient=3),
}


def simulate_cohort(case, rng, uncensored_count=0):
    """Return a cohort of the case's patients, followed by `uncensored_count` uncensored ones."""
    total_count = case.patient_count + uncensored_count
    stages, markers = rng.integers(0, 3, total_count), rng.normal(size=(4, total_count))
    log_hazard = 0.5 * stages + case.marker_effect * (markers[0] + 0.5 * np.abs(markers[1]))
    death_times = rng.exponential(18 * np.exp(-log_hazard))
    censoring_times = rng.uniform(0, case.max_follow_up_years, total_count)
    censoring_times[case.patient_count :] = np.inf
    if case.has_whole_years:
        death_times, censoring_times = np.ceil(death_times), np.ceil(censoring_times)

    patient_of_row = np.append(
        np.arange(case.patient_count).repeat(case.rows_per_patient),
        np.arange(case.patient_count, total_count),
    )
    no_categories = np.empty((0, len(patient_of_row)), int)
    row_count = case.patient_count * case.rows_per_patient
    return Cohort(
        years=np.minimum(death_times, censoring_times)[patient_of_row],
        died=(death_times <= censoring_times)[patient_of_row],
        stages=stages[patient_of_row],
        stage_features=Features(stages[None, patient_of_row].astype(float), no_categories),
        features=Features(np.vstack([stages, markers])[:, patient_of_row], no_categories),
        feature_titles=[],
        summary=DatasetSummary(
            name="", source="", fingerprint="", rows=row_count, features=5, target="", classes={}
        ),
        groups=patient_of_row if case.rows_per_patient > 1 else None,
    )


def estimate_true_scores(case, rng, draw_count):
    """Return the mean scores on new patients, with a row per model and a column per score."""
    scores = {name: [] for name in SCORE_FUNCTIONS}
    for seed in range(draw_count):
        cohort = simulate_cohort(case, rng, NEW_PATIENT_COUNT)
        settings = make_settings(DEFAULT_OPTIONS | {"seed": seed})
        experiment = CohortExperiment.from_cohort(cohort, [HORIZON_YEARS], settings)
        row_count = cohort.summary.rows  # without the new patients
        train, test = np.arange(row_count // 2), np.arange(row_count, len(cohort.years))
        predictions = experiment.predict(Split(train, test, repetition=1, fold=1))[:, 0]
        is_alive, weights = cohort.years[test] > HORIZON_YEARS, np.ones(len(test))
        for name, compute_score in SCORE_FUNCTIONS.items():
            scores[name].append([compute_score(p, is_alive, weights).value for p in predictions])
    means = pd.DataFrame({name: np.mean(values, 0) for name, values in scores.items()}, MODEL_NAMES)
    return means.assign(gain=means["auc"] - means.loc["stage", "auc"])


def measure_coverage(case, draw_count, **options):
    """Return, per score and model, the coverage, the mean width, and an ideal interval's width."""
    rng = np.random.default_rng([int(10 * value) for value in case])
    true_scores, tables = estimate_true_scores(case, rng, 2 * draw_count), []
    for seed in range(draw_count):
        settings = make_settings(DEFAULT_OPTIONS | options | {"seed": seed})
        experiment = CohortExperiment.from_cohort(
            simulate_cohort(case, rng), [HORIZON_YEARS], settings
        )
        [total] = run_splits([experiment], Workers(), None)
        tables.append(compute_estimates(experiment, total))

    rows = []
    for model, estimates in pd.concat(tables).groupby("model", sort=False):
        for name in true_scores.columns.drop("gain") if model == "stage" else true_scores.columns:
            low, high = estimates[f"{name}_low"], estimates[f"{name}_high"]
            true_score = true_scores.loc[model, name]
            ideal_width = 2 * Z_95 * np.sqrt(((estimates[name] - true_score) ** 2).mean())
            covered_fraction = ((low <= true_score) & (true_score <= high)).mean()
            rows.append((name, model, covered_fraction, (high - low).mean(), ideal_width))
    return pd.DataFrame(rows, columns=["score", "model", "covered", "width", "ideal"])


def average_coverage(table, by):
    """Return the mean coverage, and the mean width over the mean ideal width, grouped by `by`.

    The means precede the division, since the ideal width is 0 for a model that never gains.
    """
    means = table.groupby(by, sort=False)[["covered", "width", "ideal"]].mean()
    return pd.DataFrame({"covered": means["covered"], "width": means["width"] / means["ideal"]})


def main(draw_count):
    by_case = {name: measure_coverage(case, draw_count) for name, case in CASES.items()}
    table = pd.concat(by_case, names=["case"])
    print(average_coverage(table, ["case", "score"]).unstack(sort=False).round(3).to_string())
    print(average_coverage(table, "score").round(3).to_string())
    print("The lowest coverage:", table.nsmallest(5, "covered").round(3).to_string(), sep="\n")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else DEFAULT_DRAW_COUNT)
