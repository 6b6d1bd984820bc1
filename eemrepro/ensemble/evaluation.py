"""The training rows on which ensembles are scored, and the metrics of a fit on them."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ..nn.validation import ValidationFolds
from ..utils.arrays import Array
from .training_set import TrainingSet

# Selection uses a sample of a large table, with about this many scores over all outputs,
_MAX_SAMPLED_SCORES = 200_000
# and at least this many rows, which estimate an error rate to about half a point.
_MIN_SAMPLED_ROWS = 10_000
# A fit has collapsed if its scores' standard deviation is below this fraction of the targets'.
_COLLAPSE_FRACTION = 0.02


@dataclass(frozen=True)
class EvaluationRows:
    """Some rows of a training set, with their values."""

    indices: Array | slice  # into the rows that these were taken from
    y: Array
    targets: Array
    sample_weight: Array | None
    folds: ValidationFolds | None

    @classmethod
    def from_training_set(
        cls, training_set: TrainingSet[Any], folds: ValidationFolds | None
    ) -> EvaluationRows:
        """Return all rows, or a fixed sample of a large table that has validation folds."""
        rows = cls(
            slice(None), training_set.y, training_set.targets, training_set.sample_weight, folds
        )
        sample_size = max(_MAX_SAMPLED_SCORES // training_set.task.output_count, _MIN_SAMPLED_ROWS)
        if folds is None or len(training_set) <= sample_size:
            return rows
        sample = np.random.default_rng(0).choice(len(training_set), sample_size, replace=False)
        return rows.take_rows(np.sort(sample))

    def take_rows(self, indices: Array) -> Self:
        return type(self)(
            indices,
            self.y[..., indices],
            self.targets[:, indices],
            None if self.sample_weight is None else self.sample_weight[indices],
            self.folds and ValidationFolds(*(values[indices] for values in self.folds)),
        )

    def take_validation_rows(self) -> Self:
        """Return the rows that have out-of-fold scores, or all rows without validation."""
        if self.folds is None:
            return self
        return self.take_rows(np.flatnonzero(self.folds.validation_fold_index >= 0))


def detect_collapse(scores: Array, targets: Array, sample_weight: Array | None = None) -> Array:
    """Return, per candidate, whether its scores are constant or fall as the targets rise.

    `scores` has shape (candidates, outputs, rows).
    """
    weights = np.ones(targets.shape[1]) if sample_weight is None else sample_weight
    weights = (weights / weights.sum()).astype(scores.dtype)
    # Clip to ±1 target scale, so that one outlier cannot make all scores seem constant.
    clipped = targets.clip(-1.0, 1.0)
    scores, targets, clipped = (x - (x @ weights)[..., None] for x in (scores, targets, clipped))
    target_variance = (np.square(clipped) @ weights).sum()
    is_constant = (np.square(scores) @ weights).sum(1) < _COLLAPSE_FRACTION**2 * target_variance
    # A robust cost follows the bulk of the targets, and the squared error their outliers too.
    covariances = [np.einsum("nkr,kr->n", scores, x * weights) for x in (clipped, targets)]
    return np.asarray(is_constant | (np.maximum(*covariances) < 0))
