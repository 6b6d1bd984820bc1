"""The text and the plots of the prognosis study."""

from collections.abc import Sequence

import pandas as pd

from ..report import plots
from ..report.document import Block, ReportTable
from ..report.wording import format_count, format_interval
from ..storage.journal import SplitResult
from ..utils.arrays import Array
from ..utils.errors import format_list
from .cohort import Cohort
from .survival import ROC_GRID

# A higher AUC suggests target leakage, and adds a warning to the report.
_MAX_PLAUSIBLE_AUC = 0.97


def build_prognosis_report(
    cohort: Cohort, repetition_count: int, estimates: pd.DataFrame
) -> list[Block]:
    """`estimates` is the result of `prognosis.compute_estimates`."""
    rows = [
        [
            row["model"],
            f"{row['horizon']:g}",
            f"{row['auc']:.3f} ±{row['auc_high'] - row['auc']:.3f}",
            ""
            if row["model"] == "stage"
            else f"{row['gain']:+.3f} ({format_interval(row['gain_low'], row['gain_high'], 3)})",
            f"{row['brier']:.3f}",
        ]
        for row in estimates.to_dict("records")
    ]
    verdicts = [
        f"At {row['horizon']:g} years the network "
        f"{_describe_gain(row['gain_low'], row['gain_high'])} staging ({row['gain']:+.3f} AUC)."
        for row in estimates[estimates["model"] == "network"].to_dict("records")
    ]
    caveat = "The cost is a reconstruction. This is no clinical tool."
    if cohort.summary.name == "rotterdam":
        caveat = f"The cohort is a substitute for the text's. {caveat}"
    if estimates["auc"].max() > _MAX_PLAUSIBLE_AUC:
        verdicts.append("An AUC this high suggests an input that was not known at diagnosis.")
    return [
        f"Cohort: {cohort.summary.name}, {cohort.summary.rows:,} patients. "
        f"Inputs, which must all be known at diagnosis: {format_list(cohort.feature_titles, 40)}. "
        f"{format_count(repetition_count, 'repetition')} of a two-fold holdout, weighted for "
        "censoring, with 95% intervals for new patients.",
        ReportTable(["model", "years", "AUC", "AUC less staging's", "Brier"], rows),
        " ".join(verdicts),
        caveat,
    ]


def _describe_gain(low: float, high: float) -> str:
    return "beats" if low > 0 else "loses to" if high < 0 else "is not shown to differ from"


def render_prognosis_plots(
    models: Sequence[str], horizons: Array, total: SplitResult
) -> dict[str, str]:
    """Return SVGs by file name: the splits' mean ROC curves, and their pooled calibration."""
    roc_panels: dict[str, dict[str, tuple[Array, Array]]] = {}
    calibration_panels: dict[str, dict[str, tuple[Array, Array]]] = {}
    roc_curves, calibration_sums = total.metrics["roc"].mean(0), total.metrics["calibration"].sum(0)
    for horizon_index, years in enumerate(horizons):
        title = f"{years:g} years"
        roc_panels[title], calibration_panels[title] = {}, {}
        for model_index, model in enumerate(models):
            roc_panels[title][model] = ROC_GRID, roc_curves[model_index, horizon_index]
            sums = calibration_sums[model_index, horizon_index]
            weight, predicted, observed = sums[:, sums[0] > 0]  # without the empty bins
            calibration_panels[title][model] = predicted / weight, observed / weight
    return {
        "roc.svg": plots.plot_lines(
            roc_panels, ("survivors flagged", "deaths flagged"), diagonal=True
        ),
        "calibration.svg": plots.plot_lines(
            calibration_panels, ("predicted survival", "observed survival"), diagonal=True
        ),
    }
