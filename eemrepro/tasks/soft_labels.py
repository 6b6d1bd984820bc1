"""Targets that are probabilities, as `fit_soft` and the prognosis study have them."""

from dataclasses import dataclass

import numpy as np

from ..utils.arrays import Array
from .base import Task
from .classification import decode_classes
from .metrics import BRIER, Metric
from .names import SOFT_LABELS

# Keeps the logarithm of a probability, and of its complement, finite.
_MIN_PROBABILITY = 1e-9


@dataclass(frozen=True)
class SoftLabelTask(Task):
    """`y` has shape (outputs, rows). A row's probabilities need not sum to 1."""

    name = SOFT_LABELS

    metric: Metric = BRIER

    def encode(self, y: Array) -> Array:
        return np.asarray(2 * y - 1)

    def decode(self, scores: Array) -> Array:
        return np.asarray((1 + scores.astype(float)) / 2)

    def get_strata(self, y: Array) -> Array:
        return decode_classes(self.encode(y))

    def predict_classes(self, scores: Array) -> Array:
        return decode_classes(scores)

    def compute_probabilities(self, scores: Array) -> Array:
        """A single output is the probability of class 1 against class 0."""
        probabilities = self.decode(scores).clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY)
        if self.output_count > 1:
            return probabilities
        return np.concatenate([1 - probabilities, probabilities], -2)
