"""The one loop over splits. Every study gets its workers, progress and resuming from here."""

import logging
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from itertools import chain
from typing import Any

import numpy as np

from ..ensemble.checks import check_grid_fits
from ..report.wording import describe_dataset
from ..schema.dataset import DatasetSummary
from ..storage.directory import ResultDirectory
from ..storage.journal import Journal, SplitResult
from ..storage.manifest import get_build_id
from ..utils import limits
from .dataset_experiment import Experiment
from .workers import Workers

logger = logging.getLogger(__name__)


def check_experiments(experiments: Sequence[Experiment[Any]], workers: Workers) -> None:
    """Refuse what cannot run, before any directory is changed. Then log what was read."""
    fit_count = sum(len(item.splits) * len(item.grid.candidates) for item in experiments)
    limits.check_limit(
        fit_count, limits.MAX_FITS, "fits (data sets × costs × bandwidths × sizes × splits)"
    )
    for experiment in experiments:
        check_grid_fits(experiment.grid, experiment.dataset.features, experiment.task)
    workers.validate()
    summaries = {item.dataset.summary.name: item.dataset.summary for item in experiments}
    for summary in summaries.values():
        _log_summary(summary)


def run_splits(
    experiments: Sequence[Experiment[Any]],
    workers: Workers,
    directory: ResultDirectory | None,
    on_first_result: Callable[[], object] = lambda: None,
) -> list[SplitResult]:
    """Return each experiment's result, accumulated over its splits.

    Results are added in a fixed order, so neither the workers nor resuming change the total.
    """
    schedule = _interleave_splits(experiments)
    accumulators = [_SplitAccumulator(len(experiment.splits)) for experiment in experiments]
    with ExitStack() as stack:
        journal = None
        if directory:
            manifest = directory.manifest
            identity = manifest.compute_identity(), get_build_id(), manifest.versions
            journal = Journal(stack.enter_context(directory.journal_path.open("a+b")), identity)
        resumed_count = journal.count if journal else 0
        if resumed_count:
            logger.info(f"Resuming: {resumed_count:,} splits were already done.")

        pending = [(experiments[index], split) for index, split in schedule[resumed_count:]]
        results = stack.enter_context(workers.run_splits(pending))
        workers.progress(resumed_count, len(schedule))
        if journal:
            results = chain(journal.read_results(), map(journal.append_result, results))
        for done_count, ((index, _), result) in enumerate(zip(schedule, results, strict=True), 1):
            accumulators[index].add_result(result)
            if done_count == resumed_count + 1:
                # No earlier: Numba imports while it compiles, and two importers can deadlock.
                on_first_result()
            if done_count > resumed_count:
                workers.progress(done_count, len(schedule))
    return [accumulator.total for accumulator in accumulators]


def _interleave_splits(experiments: Sequence[Experiment[Any]]) -> list[tuple[int, int]]:
    """Return (experiment index, split index) pairs in which all experiments advance together.

    The fraction of finished splits then estimates the fraction of elapsed time.
    """
    entries = [
        (split_index / len(experiment.splits), index, split_index)
        for index, experiment in enumerate(experiments)
        for split_index in range(len(experiment.splits))
    ]
    return [(index, split_index) for _, index, split_index in sorted(entries)]


class _SplitAccumulator:
    """Stacks the splits' `metrics` on a new first axis, and sums their `row_totals`."""

    def __init__(self, split_count: int) -> None:
        self.total = SplitResult({}, {})
        self._split_count, self._added_count = split_count, 0

    def add_result(self, result: SplitResult) -> None:
        metrics, row_totals = self.total
        for name, values in result.metrics.items():
            if not self._added_count:
                metrics[name] = np.empty((self._split_count, *values.shape), values.dtype)
            metrics[name][self._added_count] = values
        for name, values in result.row_totals.items():
            if not self._added_count:
                row_totals[name] = np.zeros(values.shape, np.promote_types(values.dtype, np.uint32))
            row_totals[name] += values
        self._added_count += 1


def _log_summary(summary: DatasetSummary) -> None:
    # Python shows a warning even where the program has not configured logging.
    has_decisions = not summary.builtin and (summary.notes or summary.left_out or summary.grouped)
    logger.log(logging.WARNING if has_decisions else logging.INFO, describe_dataset(summary))
