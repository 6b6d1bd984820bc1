"""Figure 1: training error by epoch, under two fixed learning rates and the adaptive one."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from ..config.options import Options
from ..ensemble.pipeline import fit_candidates
from ..ensemble.predictor import PredictFunction
from ..ensemble.training import TrainingCallback
from ..experiment.dataset_experiment import DatasetExperiment
from ..experiment.loop import check_experiments, run_splits
from ..experiment.request import Request
from ..experiment.workers import Workers
from ..report import plots
from ..report.document import Block, ReportTable
from ..report.formats import to_markdown
from ..report.wording import format_count
from ..storage.destination import Destination
from ..storage.journal import SplitResult
from ..tasks.splitters import Split
from ..utils.csv_output import to_csv

# The paper does not give the figure's hidden size. This is the middle of its sizes, 2 to 12.
_HIDDEN_SIZE = 7
# Nor does it give the bandwidth. This is the middle of those that the `paper` protocol tries.
_BANDWIDTH = 2
_REPETITION_COUNT = 25
_RATE_RULES = {
    "fixed 0.1": {"cost": "se", "rate_rule": "fixed", "rate": 0.1},
    "fixed 2": {"cost": "se", "rate_rule": "fixed", "rate": 2},
    "adaptive": {"cost": "se"},
}
_REPORTED_EPOCHS = 10, 25, 50, 100, 150
_OUTPUT_FILES = ["curves.csv", "curves.md", "curves.svg"]


class _CurveExperiment(DatasetExperiment):
    """Records the training error after each epoch, and does not use the test rows."""

    def evaluate_split(self, split: Split, callback: TrainingCallback | None) -> SplitResult:
        """Return errors in percent, of shape (rate rules, epochs).

        An epoch whose step is rejected repeats the previous error.
        """
        training_set, errors = self.make_training_set(split), []

        def record_error(get_predictor: Callable[[], PredictFunction]) -> None:
            y_pred = get_predictor()(training_set.features).values
            errors.append(100 * (y_pred != training_set.y).mean())

        # The rules have different optimizer settings, so they train one after another, and each
        # rule's errors are consecutive. The first one is that of the initial weights.
        fit_candidates(self.grid, training_set, TrainingCallback(record_error, every_epoch=True))
        return SplitResult({"errors": np.reshape(errors, (len(_RATE_RULES), -1))[:, 1:]}, {})


def run_curves(
    options: Options, workers: Workers, destination: Destination
) -> tuple[Path, list[Block]]:
    """Run the study, and return its output directory and its report."""
    defaults = {
        "datasets": "sonar",
        "costs": list(_RATE_RULES),
        "per_cost": _RATE_RULES,
        "hidden": _HIDDEN_SIZE,
        "bandwidth": _BANDWIDTH,
        "repetitions": _REPETITION_COUNT,
    }
    request, [sonar] = Request.from_options(defaults | options).load()
    template = request.create_experiment(sonar)
    first_folds = [split for split in template.splits if split.fold == 1]
    experiment = replace(_CurveExperiment(**vars(template)), splits=first_folds)
    check_experiments([experiment], workers)

    manifest = request.create_manifest("curves", [sonar])
    with destination.lock_output_directory("curves", manifest, _OUTPUT_FILES) as directory:
        [total] = run_splits([experiment], workers, directory)
        mean_errors = total.metrics["errors"].mean(0)
        epochs = np.arange(1, mean_errors.shape[1] + 1)
        curves = dict(zip(_RATE_RULES, mean_errors, strict=True))
        title = (
            f"SONAR, SE, h = {_BANDWIDTH}, {_HIDDEN_SIZE} hidden units, "
            f"mean of {format_count(len(experiment.splits), 'repetition')}"
        )
        rows = [
            [rule, *(f"{curve[epoch - 1]:.1f}" for epoch in _REPORTED_EPOCHS)]
            for rule, curve in curves.items()
        ]
        report: list[Block] = [
            f"Training error in percent: {title}. Protocol: paper.",
            ReportTable(["rate", *(f"epoch {epoch}" for epoch in _REPORTED_EPOCHS)], rows),
        ]
        panel = {rule: (epochs, curve) for rule, curve in curves.items()}
        directory.finish(
            {
                "curves.csv": to_csv(pd.DataFrame({"epoch": epochs, **curves}).round(4)),
                "curves.md": to_markdown("Training curves", report),
                "curves.svg": plots.plot_lines({title: panel}, ("epoch", "training error (%)")),
            }
        )
    return directory.path, report
