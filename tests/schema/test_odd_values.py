"""Cells without their unit, codes for a missing value, and summary rows."""

import numpy as np
import pandas as pd
import pytest

from eemrepro import InputError
from eemrepro.schema.dataset import QuestionError
from eemrepro.schema.summary_rows import find_summary_rows
from tests.helpers.tables import as_csv, load_dataset, make_frame


def make_amounts(row_count=200, seed=0):
    values = np.random.default_rng(seed).uniform(10, 90, (row_count, 3)).round(2)
    return pd.DataFrame(values, columns=["a", "b", "y"])


@pytest.mark.parametrize(("cell", "expected"), [("75", 75), ("null bhp", np.nan)])
def test_a_column_stays_numeric_if_one_cell_lacks_its_unit_or_number(cell, expected):
    power = [cell, *(f"{40.5 + index * 1.5} bhp" for index in range(59))]
    numbers = load_dataset(as_csv(make_frame(power=power))).features.numbers
    np.testing.assert_array_equal(numbers[2, :2], [expected, 40.5])


def test_a_cell_in_another_unit_is_refused_with_its_row():
    power = ["75 kW", *(f"{40.5 + index} bhp" for index in range(59))]
    with pytest.raises(InputError, match="Row 2, column 'power', holds '75 kW'"):
        load_dataset(as_csv(make_frame(power=power)))


@pytest.mark.parametrize("column", ["a", "y"])
@pytest.mark.parametrize("code", [-200, 999, 9998, 32767])
def test_a_repeated_isolated_extreme_draws_a_question(column, code):
    frame = make_amounts()
    frame.loc[:4, column] = code
    with pytest.raises(QuestionError, match=f"5 cells of {column}.* add --missing={code}"):
        load_dataset(as_csv(frame))
    summary = load_dataset(as_csv(frame), missing=str(code)).summary
    assert (summary.rows, summary.missing) == ((200, 5) if column == "a" else (195, 0))
    summary = load_dataset(as_csv(frame), keep=column, task="regression").summary
    assert (summary.rows, summary.missing) == (200, 0)


@pytest.mark.parametrize(("value", "count"), [(-200, 2), (99, 5), (250, 5), (0, 50)])
def test_outliers_caps_doses_and_zeros_are_measurements(value, count):
    frame = make_amounts()
    frame["a"] += 1000 * (value == 0)
    frame.loc[: count - 1, "a"] = value
    assert load_dataset(as_csv(frame)).summary.missing == 0


def test_a_missing_code_with_a_trailing_zero_matches_only_that_label():
    frame = make_frame(90).assign(kind=np.resize(["1.1", "1.10", "1.2"], 90))
    assert load_dataset(as_csv(frame), missing="1.10").summary.classes == {"1.1": 30, "1.2": 30}


@pytest.mark.parametrize("aggregate", ["sum", "mean"])
@pytest.mark.parametrize("is_shuffled", [False, True])
def test_subtotals_are_named_in_any_row_order(aggregate, is_shuffled):
    frame = make_amounts().assign(region=np.repeat(list("pqrs"), 50))
    summaries = frame.groupby("region", as_index=False).agg(aggregate).round(2)
    frame = pd.concat([frame, summaries], ignore_index=True)[["region", "a", "b", "y"]]
    frame = frame.sample(frac=1, random_state=0) if is_shuffled else frame
    expected = ", ".join(map(str, np.flatnonzero(frame.index >= 200) + 2))
    with pytest.raises(QuestionError, match=rf"totals or averages: {expected}\?"):
        load_dataset(as_csv(frame))
    assert load_dataset(as_csv(frame), keep="y", task="regression").summary.rows == 204


def test_subtotals_without_a_category_are_found_after_their_blocks():
    blocks = np.split(make_amounts().to_numpy(), 4)
    values = np.vstack([[*block, block.sum(0)] for block in blocks])
    assert find_summary_rows(list(values.T), []) == [50, 101, 152, 203]


def test_a_row_that_sums_only_the_target_is_data():
    frame = make_amounts(24).assign(y=2 ** np.arange(24))
    assert load_dataset(as_csv(frame), task="regression").summary.rows == 24


@pytest.mark.parametrize("column_count", [1, 2, 5])
def test_random_tables_and_grids_have_no_summary_rows(column_count):
    rng = np.random.default_rng(0)
    tables = [rng.poisson(3, (column_count, 200)).astype(float) for _ in range(20)]
    tables += [rng.normal(size=(column_count, 200)).round(2) for _ in range(20)]
    for columns in *tables, [np.arange(200) / 3]:
        assert find_summary_rows(list(columns), [rng.integers(0, 10, 200)]) == []


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_a_total_that_is_rounded_to_integers_is_found(is_shuffled):
    values = make_amounts().to_numpy()
    values = np.insert(values, 7 if is_shuffled else 200, values.sum(0).round(), 0)
    assert find_summary_rows(list(values.T), []) == [7 if is_shuffled else 200]


def test_a_total_per_year_is_found():
    frame = make_amounts(90).assign(year=np.resize(np.arange(2000, 2015), 90))
    frame = pd.concat([frame, frame.groupby("year", as_index=False).sum()])
    with pytest.raises(QuestionError, match=r"totals or averages: 92, 93, .*, 106\?"):
        load_dataset(as_csv(frame.round(2)), target="y")
