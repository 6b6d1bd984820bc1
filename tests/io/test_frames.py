"""Test that polars, pyarrow and sparse inputs give the same results as pandas and dense ones."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from eemrepro import EEMClassifier, EEMRegressor, InputError, load_model, run_experiment
from tests.helpers.tables import load_dataset, make_frame

FRAME = make_frame(
    town=["Zug", "Lyon", None] * 20,
    ward=pd.Categorical(["1", "20", "3", "3"] * 15),
    seen=pd.date_range("2024-01-01", periods=60),
    paid=[True, False] * 30,
)
X, Y = FRAME.drop(columns="kind"), FRAME["kind"] == "yes"

pytestmark = pytest.mark.filterwarnings("ignore:Left out", "ignore:The fit collapsed")
parametrize_libraries = pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas])


@parametrize_libraries
@pytest.mark.parametrize("estimator_class", [EEMClassifier, EEMRegressor])
@pytest.mark.parametrize("columns", [list(X), ["a", "ward", "seen"], ["a", "b"]])
def test_estimators_accept_any_frame_library(convert, estimator_class, columns):
    def compute_scores(x):
        model = estimator_class(4, random_state=0).fit(x, Y)
        assert list(model.feature_names_in_) == columns
        return getattr(model, "decision_function", model.predict)(x)

    assert np.array_equal(compute_scores(convert(X[columns])), compute_scores(X[columns]))


@parametrize_libraries
def test_experiment_and_saved_model_accept_any_frame_library(convert, cli):
    actual = run_experiment(convert(FRAME), hidden=2, repetitions=1)
    expected = run_experiment(FRAME, hidden=2, repetitions=1)
    assert actual.manifest.datasets == expected.manifest.datasets
    FRAME.to_parquet("t.parquet")
    assert cli("fit t.parquet --model m.eem --hidden 2").exit_code == 0
    model = load_model("m.eem")
    assert np.array_equal(model.predict_proba(convert(X)), model.predict_proba(X))


def test_sparse_input_matches_dense_and_respects_limits():
    from_sparse, from_dense = (
        make_pipeline(OneHotEncoder(sparse_output=is_sparse), EEMClassifier(random_state=0))
        .fit(X[["town", "ward"]], Y)
        .predict_proba(X[["town", "ward"]])
        for is_sparse in (True, False)
    )
    assert np.array_equal(from_sparse, from_dense)
    with pytest.raises(InputError, match="Too many cells"):
        EEMClassifier().fit(sparse.eye_array(20_000), np.arange(20_000) % 2)


def test_large_integer_labels_with_null_remain_distinct():
    labels = [5, 2**60, 2**60 + 1]
    frame = pl.DataFrame({"x": np.arange(31) / 7, "y": [None, *labels * 10]})
    assert list(load_dataset(frame).summary.classes) == list(map(str, labels))
