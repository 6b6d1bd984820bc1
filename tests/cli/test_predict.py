"""`predict` preserves the input's cells, and warns about rows unlike the training rows."""

import csv
import warnings
from datetime import timedelta
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

from eemrepro import EEMClassifier, load_model

RNG = np.random.default_rng(0)
PEOPLE = pd.DataFrame(
    {"height": RNG.normal(170, 10, 80).round(1), "town": RNG.choice(["Zug", "Lyon"], 80)}
).assign(kind=lambda rows: np.where(rows["height"] > 170, "+", "-"))


@pytest.fixture(autouse=True)
def _fit_model(_use_temporary_working_directory, cli):
    PEOPLE.to_csv("train.csv", index=False)
    result = cli(
        "fit train.csv --model model.eem --cost mse --hidden 2 --missing=-9 --missing n.d."
    )
    assert result.exit_code == 0


def predict_rows(cli, input_path):
    """Return the rows that `predict` writes, without the header."""
    assert cli("predict model.eem --out out.csv --force", input_path).exit_code == 0
    return list(csv.reader(Path("out.csv").read_text(encoding="utf-8").splitlines()))[1:]


def test_workbook_cells_are_preserved(cli):
    workbook = openpyxl.Workbook()
    workbook.active.append(["id", "height", "town", "dose", "wait"])
    workbook.active.append([100000000001, 190.5, "Zug", 1.125, timedelta(hours=30)])
    workbook.active.append([100000000002, "N/A", "Lyon", "2,5", timedelta(seconds=90.5)])
    workbook.save("new.xlsx")
    assert [row[:5] for row in predict_rows(cli, "new.xlsx")] == [
        ["100000000001", "190.5", "Zug", "1.125", "30:00:00"],
        ["100000000002", "N/A", "Lyon", "2,5", "0:01:30.5"],
    ]


def test_parquet_ids_and_durations_are_preserved(cli):
    frame = PEOPLE[:2].assign(id=[100000000001.0, np.nan], wait=pd.to_timedelta([30, None], "h"))
    frame.to_parquet("new.parquet")
    assert [row[3:5] for row in predict_rows(cli, "new.parquet")] == [
        ["100000000001", "30:00:00"],
        ["", ""],
    ]


def test_floats_of_any_width_are_written_without_an_exponent(cli):
    PEOPLE[:2].assign(id=[1e16, 2], half=np.float16(0.5)).to_parquet("new.parquet")
    assert predict_rows(cli, "new.parquet")[0][3:5] == ["10000000000000000", "0.5"]


def test_a_bare_sign_is_not_escaped_and_an_empty_row_has_no_prediction(cli, monkeypatch):
    monkeypatch.setattr("eemrepro.utils.arrays.MAX_CHUNK_CELLS", 10)
    Path("new.csv").write_text("height,town,note\n200,Zug,+\n,,\n-9,n.d.,+1+1\n140,Zug,-\n")
    rows = predict_rows(cli, "new.csv")
    assert [row[2:4] for row in rows] == [["+", "+"], ["", ""], ["'+1+1", ""], ["-", "-"]]
    assert (rows[1][4:], rows[2][:2]) == (["", ""], ["-9", "n.d."])


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"height": PEOPLE["height"] / 100}, "another unit: height"),
        ({"height": np.nan}, "Empty in every row: height"),
        ({"town": ["Bern", "Zug"] * 40}, "new to the model: town"),
    ],
)
def test_a_drift_warning_names_the_column(columns, message, cli):
    frame = PEOPLE.assign(**columns).drop(columns="kind")
    frame.to_csv("new.csv", index=False)
    assert message in cli("predict model.eem new.csv --out out.csv").text
    for model in load_model("model.eem"), EEMClassifier(2).fit(PEOPLE[list(frame)], PEOPLE["kind"]):
        with pytest.warns(UserWarning, match=message):
            model.predict(frame)
        with warnings.catch_warnings(action="error"):
            model.predict(PEOPLE[list(frame)])


@pytest.mark.filterwarnings("ignore:Empty in")
def test_a_saved_model_keeps_the_missing_value_codes():
    with_code, with_nan = (PEOPLE[:5].assign(height=height) for height in (-9, np.nan))
    model = load_model("model.eem")
    assert np.array_equal(model.predict_proba(with_code), model.predict_proba(with_nan))
