"""Table 2 of Silva, Marques de Sá and Alexandre, and a run's differences from it."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from ..stats.summaries import CELL_KEY

PUBLISHED_REPETITIONS = 20
PUBLISHED_COSTS = ("se", "mse", "ce")
# Three costs, each with 2 to 12 hidden units.
CELLS_PER_DATASET = 33
# The half-width of a 95% normal interval, in standard errors.
_NORMAL_QUANTILE = 1.96


@cache
def load_published_cells() -> pd.DataFrame:
    """Return a row per cell, with the mean and the std of its test error in percent."""
    return pd.read_csv(Path(__file__).with_name("table2.csv"))


def join_published(cells: pd.DataFrame, repetitions: Mapping[str, int]) -> pd.DataFrame:
    """Return the `cells` that are in Table 2, with their differences from it in points.

    `repetitions` has the run's repetition count for each data set.
    """
    published = load_published_cells().rename(
        columns={"mean": "published_mean", "std": "published_std"}
    )
    joined = cells.merge(published, on=CELL_KEY)
    joined["difference"] = joined["mean"] - joined["published_mean"]
    joined["within_std"] = joined["difference"].abs() <= joined["published_std"]
    # Use each data set's median std, since one cell's can be an outlier, as in 4.36(4.45).
    published_medians = published.groupby("dataset")["published_std"].median()
    published_std = joined["dataset"].map(published_medians).astype(float)
    run_std = joined.groupby("dataset")["std"].transform("median").fillna(published_std)
    run_variance = run_std**2 / joined["dataset"].map(repetitions).astype(float)
    published_variance = published_std**2 / PUBLISHED_REPETITIONS
    joined["margin"] = _NORMAL_QUANTILE * np.sqrt(published_variance + run_variance)
    joined["beyond_chance"] = joined["difference"].abs() > joined["margin"]
    return joined
