"""Model selection on out-of-fold scores. `ensemble/pipeline.py` applies its two levels.

1. Within a candidate, a task's `select_ensembles` chooses which ensembles to average.
2. Its `rank_candidates` gives each such average a loss, and `select_best_indices` takes the lowest.

Classification uses one loss at both levels. A regression of the mean has two, the squared error
and the entropy of the residuals, and the test in `is_biased` chooses between them at each level.
In regression, linear models are preferred where they fit about as well as the networks.

The `paper` protocol has no validation. Its cells pass their test errors to `select_best_indices`.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..utils.arrays import Array
from ..utils.statistics import compute_quantiles, compute_standardized_ranks, compute_weighted_mean
from .huber import compute_huber_loss

if TYPE_CHECKING:
    from ..nn.costs import Cost

# A tie between candidates goes to the bandwidth nearest to this, the middle of `paper`'s five.
_DEFAULT_BANDWIDTH = 2.0
# Networks must have a loss this fraction below a linear model's, which extrapolates better.
_MIN_RELATIVE_GAIN = 0.01
# On a small table they must instead gain the mean loss of this many rows.
_MIN_GAIN_IN_ROWS = 4
# In squared target scales. A lower loss is float32 rounding, so the fit is exact.
EXACT_LOSS = 1e-7
# In target scales. The selection loss is quadratic for all residuals but gross outliers.
SELECTION_HUBER_DELTA = 3.0
# Residuals are clipped to this many target scales, so that one outlier cannot dominate a loss.
_CLIP_LIMIT = 10.0
# The bandwidth of the residuals' entropy, as a fraction of their robust scale.
_BANDWIDTH_FRACTION = 0.2
# The entropy is estimated on at most this many rows, to bound its time.
_MAX_ENTROPY_ROWS = 5000
# In standard errors. At 2, a few outliers among the targets often reject an unbiased model.
_BIAS_TEST_THRESHOLD = 3
# A custom cost is evaluated on batches of this many rows, as in training, since its time may grow
# with the square of the row count.
_CUSTOM_COST_BATCH_SIZE = 256

# Maps scores of shape (outputs, rows) to a loss.
type ScoreLoss = Callable[[Array], float]


class OutOfFoldScores(NamedTuple):
    """An ensemble's scores, each from the member that did not train on the row."""

    scores: Array  # (outputs, rows)
    is_linear_model: bool = False


class Selection(NamedTuple):
    indices: list[int]  # of the ensembles to average, in the order of selection
    loss: float  # of their average


class Ranking(NamedTuple):
    losses: Array  # (candidates,)
    criterion: str  # the loss, in words


def average_scores(ensembles: Sequence[OutOfFoldScores], indices: Sequence[int]) -> Array:
    return np.asarray(np.mean([ensembles[index].scores for index in indices], 0))


def select_forward(
    ensembles: Sequence[OutOfFoldScores], loss: ScoreLoss, indices: Sequence[int] | None = None
) -> Selection:
    """Start from the best ensemble, and add the one that most lowers the average's loss.

    Stop when none lowers it. Only `indices` are considered, if they are given.
    """
    remaining = list(range(len(ensembles)) if indices is None else indices)
    selected, lowest_loss = list[int](), np.inf
    while remaining:
        trials = [loss(average_scores(ensembles, [*selected, index])) for index in remaining]
        losses = np.nan_to_num(trials, nan=np.inf)
        if selected and losses.min() >= lowest_loss:
            break
        selected.append(remaining.pop(losses.argmin()))
        lowest_loss = losses.min()
    return Selection(selected, float(lowest_loss))


def select_preferring_linear(ensembles: Sequence[OutOfFoldScores], loss: ScoreLoss) -> Selection:
    """Select forward, but among the linear models alone if they fit about as well."""
    selection = select_forward(ensembles, loss)
    linear_indices = [index for index, item in enumerate(ensembles) if item.is_linear_model]
    if not linear_indices:
        return selection
    linear_selection = select_forward(ensembles, loss, linear_indices)
    row_count = ensembles[0].scores.shape[1]
    min_gain = max(_MIN_RELATIVE_GAIN, _MIN_GAIN_IN_ROWS / row_count)
    fits_as_well = linear_selection.loss <= selection.loss + min_gain * abs(selection.loss)
    is_exact = abs(linear_selection.loss) <= EXACT_LOSS
    return linear_selection if fits_as_well or is_exact else selection


def select_for_mean(
    ensembles: Sequence[OutOfFoldScores], targets: Array, sample_weight: Array | None
) -> Selection:
    """Select the average that best predicts the mean of `targets`, of shape (outputs, rows).

    The squared error is consistent for the conditional mean under any noise. The entropy of the
    residuals is more efficient where the noise is independent of the inputs, and biased where it
    is not. So the selection by entropy is used unless a Hausman-type test finds it biased.
    """
    consistent = select_preferring_linear(
        ensembles, partial(_compute_residual_variance, targets, sample_weight)
    )
    reference = average_scores(ensembles, consistent.indices)
    efficient = select_preferring_linear(
        ensembles, _make_entropy_loss(targets, sample_weight, reference)
    )
    scores = average_scores(ensembles, efficient.indices)
    return consistent if is_biased(scores, reference, targets, sample_weight) else efficient


def rank_for_mean(
    candidate_scores: Sequence[Array], targets: Array, sample_weight: Array | None
) -> Ranking:
    """Rank candidates by the criterion that the test of `select_for_mean` chooses among them."""
    variance = partial(_compute_residual_variance, targets, sample_weight)
    by_variance = rank_by_loss(candidate_scores, variance, "squared error")
    reference = candidate_scores[int(by_variance.losses.argmin())]
    entropy_power = _make_entropy_loss(targets, sample_weight, reference)
    by_entropy = rank_by_loss(candidate_scores, entropy_power, "error entropy")
    scores = candidate_scores[int(by_entropy.losses.argmin())]
    return by_variance if is_biased(scores, reference, targets, sample_weight) else by_entropy


def rank_by_loss(candidate_scores: Sequence[Array], loss: ScoreLoss, criterion: str) -> Ranking:
    losses = np.array([loss(scores) for scores in candidate_scores])
    return Ranking(np.where(np.isnan(losses), np.inf, losses), criterion)


def is_biased(scores: Array, reference: Array, targets: Array, sample_weight: Array | None) -> bool:
    """Return True if the `reference` scores explain part of the residuals of `scores`.

    This is the forecast-encompassing test. If `scores` is the conditional mean, its centered
    residuals e are uncorrelated with g = reference - scores, and with any function of g. The test
    uses g, which detects a large bias on few rows, and its ranks, which keep their power where a
    few rows dominate e·g.
    """
    residuals = _center(targets - scores, sample_weight)
    differences = reference - scores
    for instrument in differences, np.array(list(map(compute_standardized_ranks, differences))):
        products = (residuals * _center(instrument, sample_weight)).sum(0)
        if sample_weight is not None:
            products = products * sample_weight
        if products.sum() > _BIAS_TEST_THRESHOLD * np.linalg.norm(products):
            return True
    return False


def compute_robust_loss(
    targets: Array, sample_weight: Array | None, delta: float, scores: Array
) -> float:
    """Return Huber's loss around the residuals' median, since the offset is fitted later."""
    residuals = targets - scores
    residuals = residuals - compute_quantiles(residuals, [0.5], sample_weight).T
    losses = compute_huber_loss(residuals.clip(-_CLIP_LIMIT, _CLIP_LIMIT), delta)
    return float(compute_weighted_mean(losses, sample_weight).sum())


def compute_custom_cost(cost: Cost, bandwidth: float, targets: Array, scores: Array) -> float:
    """Return the mean value of a custom cost over batches of the rows."""
    assert cost.function is not None
    row_count = targets.shape[1]
    batches = np.array_split(np.arange(row_count), math.ceil(row_count / _CUSTOM_COST_BATCH_SIZE))
    outputs = scores.T.astype(float)
    return float(
        np.mean([cost.function(outputs[rows], targets.T[rows], bandwidth)[0] for rows in batches])
    )


def _compute_residual_variance(targets: Array, sample_weight: Array | None, scores: Array) -> float:
    """Return the squared error around the residuals' mean, since the offset is fitted later."""
    squares = np.square(_center(targets - scores, sample_weight))
    return float(compute_weighted_mean(squares, sample_weight).sum())


def _make_entropy_loss(targets: Array, sample_weight: Array | None, reference: Array) -> ScoreLoss:
    """Return the entropy power, with a bandwidth that suits the residuals of `reference`."""
    variance = compute_robust_loss(targets, sample_weight, SELECTION_HUBER_DELTA, reference)
    bandwidth = max(_BANDWIDTH_FRACTION * variance**0.5, EXACT_LOSS)
    return partial(_compute_entropy_power, targets, sample_weight, bandwidth)


def _compute_entropy_power(
    targets: Array, sample_weight: Array | None, bandwidth: float, scores: Array
) -> float:
    """Return the variance of the Gaussian that has the residuals' entropy."""
    from ..nn.costs import COSTS  # it imports Numba, which stored results do not need

    rows = slice(None, None, 1 + targets.shape[1] // _MAX_ENTROPY_ROWS)
    weights = None if sample_weight is None else sample_weight[rows]
    entropy, _ = COSTS["se"].evaluate_builtin(scores.T[rows], targets.T[rows], bandwidth, weights)
    return float(np.exp(2 * entropy / len(targets) - 1) / (2 * np.pi))


def _center(values: Array, sample_weight: Array | None) -> Array:
    return np.asarray(values - compute_weighted_mean(values, sample_weight))


def select_best_indices(losses: Array, bandwidths: Array, group_ids: Array) -> Array:
    """Return the index of the lowest loss in each group, in the order of the group ids.

    All arrays have shape (candidates,). A tie goes to the bandwidth nearest to 2, where NaN counts
    as 0, and then to the first candidate. So losses of 0 select by the bandwidth alone.
    """
    # Of two bandwidths at equal distances, the 1e-9 prefers the wider.
    distances = np.abs(np.nan_to_num(bandwidths) - _DEFAULT_BANDWIDTH - 1e-9)
    order = np.lexsort([distances, losses, group_ids])
    return np.asarray(order[np.unique(group_ids[order], return_index=True)[1]])
