"""Targets and scores for survival to a horizon, with right-censored follow-up.

The scores take three arrays of shape (patients,): `survival`, the predicted probability of being
alive at the horizon; `is_alive`, from `FollowUp.is_alive`; and `weights`, from
`FollowUp.compute_censoring_weights`.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.stats import CensoredData, ecdf

from ..tasks.metrics import BALANCED_ERROR, BRIER, Score
from ..utils.arrays import Array

# The false positive rates at which the splits' ROC curves are interpolated, to be averaged.
ROC_GRID = np.linspace(0, 1, 101)


@dataclass(frozen=True)
class FollowUp:
    """The time to death or to censoring of each patient.

    The methods take `horizons` in years, and return shape (horizons, patients).
    """

    years: Array
    died: Array  # False if the patient is censored

    def __getitem__(self, rows: Array) -> FollowUp:
        return FollowUp(self.years[rows], self.died[rows])

    @property
    def exit_times(self) -> Array:
        """`years`, with each censoring moved just after any death or horizon that it ties with."""
        return np.where(self.died, self.years, np.nextafter(self.years, np.inf))

    def is_alive(self, horizons: Array) -> Array:
        """Return a mask of the patients who are known to have survived."""
        return np.asarray(self.exit_times > horizons[:, None])

    def compute_soft_targets(self, horizons: Array) -> Array:
        """Return the probability of being alive: 0, 1, or S(horizon)/S(c) if censored at c.

        S is the Kaplan-Meier estimate of the survival function.
        """
        exit_times = self.exit_times
        survival = _evaluate_kaplan_meier(exit_times, self.died, np.append(horizons, exit_times))
        at_horizon, at_exit = survival[: len(horizons), None], survival[len(horizons) :]
        probability = at_horizon / np.where(self.died, 1, at_exit) * ~self.died
        return np.where(self.is_alive(horizons), 1, probability)

    def compute_censoring_weights(self, horizons: Array) -> Array:
        """Return inverse probability of censoring weights, which are 0 for an unknown outcome.

        A death at T is observed if follow-up would have lasted until T. That has probability
        G(T-), where G is the Kaplan-Meier estimate for the censoring times.
        """
        times = np.minimum(self.exit_times, horizons[:, None])
        uncensored_probability = _evaluate_kaplan_meier(self.exit_times, ~self.died, times)
        is_observed = self.died | self.is_alive(horizons)
        return np.divide(
            1, uncensored_probability, out=np.zeros(is_observed.shape), where=is_observed
        )


def _evaluate_kaplan_meier(exit_times: Array, has_event: Array, times: Array) -> Array:
    """Return the estimated probability of no event up to each of `times`."""
    sample = CensoredData.right_censored(exit_times, ~has_event)
    return np.asarray(ecdf(sample).sf.evaluate(times))


def compute_roc_curve(survival: Array, is_alive: Array, weights: Array) -> tuple[Array, Array]:
    """Return the false and true positive rates of detecting deaths by low predicted survival."""
    _, ranks = np.unique(survival, return_inverse=True)
    false_positives, true_positives = (
        np.append(0, np.bincount(ranks, weights * mask).cumsum()) for mask in (is_alive, ~is_alive)
    )
    return false_positives / false_positives[-1], true_positives / true_positives[-1]


def compute_auc(survival: Array, is_alive: Array, weights: Array) -> Score:
    """Return the AUC and the patients' influences, as in DeLong's test.

    The AUC is the class-balanced mean of each patient's fraction of concordant pairs.
    """
    _, ranks = np.unique(survival, return_inverse=True)
    # The weighted fraction of each class with a lower prediction. A tie counts half.
    survivors_below, deaths_below = (
        (rates[ranks] + rates[ranks + 1]) / 2
        for rates in compute_roc_curve(survival, is_alive, weights)
    )
    concordance = np.where(is_alive, deaths_below, 1 - survivors_below)
    balanced_mean = replace(BALANCED_ERROR, unit="")
    [value], [influence] = balanced_mean.compute_score(concordance[None], is_alive, weights)
    # A patient also changes the concordance of the other class, which doubles the influence.
    return Score(value, 2 * influence)


def compute_brier_score(survival: Array, is_alive: Array, weights: Array) -> Score:
    losses = BRIER.loss(survival[None, None], is_alive)
    [value], [influence] = BRIER.compute_score(losses, is_alive, weights)
    return Score(value, influence)


def compute_calibration_sums(
    survival: Array, is_alive: Array, weights: Array, *, bin_count: int = 10
) -> Array:
    """Return the weighted sums of 1, `survival` and `is_alive` by quantile, of shape (3, bins)."""
    edges = np.quantile(survival, np.linspace(0, 1, bin_count + 1)[1:-1])
    bins = np.searchsorted(edges, survival)
    return np.array(
        [np.bincount(bins, weights * values, bin_count) for values in (1, survival, is_alive)]
    )
