from itertools import product

import numpy as np
import pandas as pd
import pytest

from eemrepro.stats.summaries import group_errors_by_model, summarize_cells, summarize_models


def make_folds(errors, cost="se", bandwidth=np.nan):
    """Return one candidate's rows of folds.csv, from `errors` of shape (repetitions, 2)."""
    splits = pd.DataFrame(product(range(len(errors)), (1, 2)), columns=["repetition", "fold"])
    values = dict.fromkeys(["error", "balanced_error", "train_error"], np.ravel(errors))
    return splits.assign(
        dataset="d", cost=cost, hidden=2, bandwidth=bandwidth, baseline=50, collapsed=0, **values
    )


def test_cell_has_the_mean_and_std_of_the_repetition_means():
    folds = pd.concat(
        [
            make_folds([[10, 20], [20, 30]], bandwidth=1),
            make_folds([[5, 5], [40, 40]], bandwidth=2),
        ],
        ignore_index=True,
    )
    cells = {rule: summarize_cells(folds, rule).iloc[0] for rule in ("test", "fixed", "train")}
    assert [cell["mean"] for cell in cells.values()] == [20, 22.5, 15]
    assert cells["test"]["std"] == pytest.approx(np.std([15, 25], ddof=1))
    assert cells["test"]["bandwidth"] == 1


def test_validation_selects_the_bandwidth_per_split_regardless_of_test_errors():
    narrow = make_folds([[10, 10], [10, 10]], bandwidth=1).assign(validation_score=[1, 5, 5, 5])
    wide = make_folds([[30, 30], [30, 30]], bandwidth=2).assign(validation_score=3)
    folds = pd.concat([narrow, wide], ignore_index=True)
    assert summarize_cells(folds, "validation")["mean"].item() == 25


def test_model_has_its_mean_over_splits_and_its_most_frequent_hyperparameters():
    splits = pd.DataFrame(
        {"model": ["se"] * 4 + ["logistic"], "error": [1, 2, 3, 10, 7]}
        | {"hidden": [16, 64, 64, 4, np.nan], "bandwidth": [1, 2, 2, 1, np.nan]}
    ).assign(dataset="d", balanced_error=1, auc=0.5, f1=0.25)
    models = summarize_models(splits).fillna(0).to_numpy().tolist()
    assert models == [["d", "se", 4, 1, 0.5, 0.25, 64, 2], ["d", "logistic", 7, 1, 0.5, 0.25, 0, 0]]


def test_errors_are_arranged_by_their_split_keys_in_any_row_order():
    keys = product(["se", "mse"], (1, 2), (1, 2, 3))
    splits = pd.DataFrame(keys, columns=["model", "repetition", "fold"]).assign(error=range(12))
    errors = group_errors_by_model(splits.sample(frac=1, random_state=0), "error")
    assert errors["se"].tolist() == [[0, 1, 2], [3, 4, 5]]
    assert errors["mse"].tolist() == [[6, 7, 8], [9, 10, 11]]
