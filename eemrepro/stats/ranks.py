"""Compare models across data sets by their ranks, with Friedman's and Wilcoxon's tests."""

from itertools import combinations

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..tasks.metrics import ERROR, Metric
from ..utils.arrays import Array, round_for_storage
from ..utils.statistics import compute_mid_ranks
from .comparisons import adjust_p_values
from .intervals import ROUNDING_TOLERANCE, SIGNIFICANCE_LEVEL

# With fewer data sets, Wilcoxon's test cannot be significant even for two models.
MIN_DATASET_COUNT = 6


def rank_models(errors: pd.DataFrame, metric: Metric = ERROR) -> pd.DataFrame:
    """Return a row per model, best first. `errors` has shape (data sets, models)."""
    from scipy.stats import friedmanchisquare

    mean_errors, errors = metric.average_errors(errors), metric.to_comparable_scale(errors)
    ranks = errors.apply(_compute_ranks, axis=1, result_type="broadcast")
    table = pd.DataFrame(
        {
            "mean_rank": ranks.mean(),
            "mean_error": round_for_storage(mean_errors),
            "wins": ranks.eq(ranks.min(axis=1), axis=0).sum(),
        }
    ).sort_values(["mean_rank", "mean_error"])

    # Friedman's test needs three models, and a data set on which they do not all tie.
    is_testable = errors.shape[1] > 2 and (ranks.nunique(axis=1) > 1).any()
    table["friedman_p"] = friedmanchisquare(*ranks.to_numpy().T).pvalue if is_testable else np.nan
    pairs = list(combinations(table.index, 2))
    p_values = np.array(
        [compute_wilcoxon_p(errors[model] - errors[other]) for model, other in pairs]
    )
    pairwise_p = pd.DataFrame(np.nan, table.index, table.index)
    for (model, other), adjusted_p in zip(pairs, adjust_p_values(p_values), strict=True):
        pairwise_p.loc[model, other] = pairwise_p.loc[other, model] = adjusted_p
    return table.join(pairwise_p.add_prefix("p_holm_")).rename_axis("model").reset_index()


def _compute_ranks(values: ArrayLike) -> Array:
    """Return ranks from 1. Values that differ only by rounding tie, and get their mean rank."""
    unique_values, inverse = np.unique(values, return_inverse=True)
    starts_new_rank = np.diff(unique_values, prepend=unique_values[:1]) > ROUNDING_TOLERANCE
    return compute_mid_ranks(starts_new_rank.cumsum()[inverse]) + 0.5


def compute_signed_ranks(differences: ArrayLike) -> Array:
    """Return Wilcoxon's signed ranks of the absolute differences. Zeros are dropped."""
    nonzero = np.extract(np.abs(differences) > ROUNDING_TOLERANCE, differences)
    return np.asarray(np.sign(nonzero) * _compute_ranks(np.abs(nonzero)))


def compute_wilcoxon_p(differences: ArrayLike) -> float:
    """Return the two-sided p-value of the signed-rank test, which is exact with ties too."""
    # Doubling gives integers, since the mean rank of a tie can end in .5.
    ranks = (2 * compute_signed_ranks(differences)).astype(int)
    # The null distribution of the sum of positive ranks: each is positive with probability 1/2.
    probabilities = np.ones(1)
    for rank in np.abs(ranks):
        probabilities = (np.pad(probabilities, (0, rank)) + np.pad(probabilities, (rank, 0))) / 2
    statistic = min(ranks[ranks > 0].sum(), -ranks[ranks < 0].sum())
    return min(1.0, 2 * float(probabilities[: statistic + 1].sum()))


def find_significant_pairs(ranks: pd.DataFrame) -> pd.DataFrame:
    """Return a mask of shape (models, models), in the row order of `rank_models`' table."""
    p_values = ranks[[f"p_holm_{model}" for model in ranks["model"]]].to_numpy()
    return pd.DataFrame(p_values < SIGNIFICANCE_LEVEL, ranks["model"], ranks["model"])


def find_indistinguishable_ranges(ranks: pd.DataFrame) -> list[tuple[int, int]]:
    """Return the first and last index of each maximal range of models with no significant pair."""
    is_significant = find_significant_pairs(ranks).to_numpy()
    ranges: list[tuple[int, int]] = []
    for first in range(len(is_significant)):
        last = max(
            end
            for end in range(first, len(is_significant))
            if not is_significant[first : end + 1, first : end + 1].any()
        )
        if last > first and (not ranges or last > ranges[-1][1]):
            ranges.append((first, last))
    return ranges


def count_required_datasets(model_count: int) -> int:
    """Return the minimum number of data sets on which a pair of models can differ significantly.

    A model that wins on all n data sets has p = 2 / 2**n, which Holm multiplies by the pair count.
    """
    pair_count = model_count * (model_count - 1) // 2
    return int(np.log2(2 * pair_count / SIGNIFICANCE_LEVEL)) + 1
