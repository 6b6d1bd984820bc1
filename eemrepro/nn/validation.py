"""The validation folds and the early stopping metric, as the training loop takes them.

This module must not import Numba, because commands that train nothing import it.
"""

from typing import NamedTuple

import numpy as np

from ..utils.arrays import Array


class ValidationFolds(NamedTuple):
    """Which ensemble members train or validate on each row. Both fields have shape (rows,)."""

    validation_fold_index: Array  # the member that the row validates, or -1 for none
    excluded_member_mask: Array  # bit m is set if member m does not train on the row

    def get_training_mask(self, ensemble_size: int) -> Array:
        """Return a mask of shape (ensemble_size, rows), True where the member trains on the row."""
        is_excluded = self.excluded_member_mask >> np.arange(ensemble_size)[:, None] & 1
        return np.asarray(is_excluded == 0)


class EarlyStoppingMetric(NamedTuple):
    """The parameters of the validation loss, which `early_stopping.py` defines."""

    # (classes,): inversely proportional to the class priors under a balanced metric, and otherwise
    # 1. Empty if the targets are real values or soft labels.
    class_weights: Array
    huber_delta: float  # the loss is quadratic in errors up to this size, and linear beyond it
    tie_break_weight: float  # the weight of that loss, relative to one misclassification
    uses_cost_value: bool = False  # whether the value of a custom cost replaces the loss above
