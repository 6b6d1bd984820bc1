"""A stored schema parses new rows in the same way as the training table."""

import re
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from eemrepro import InputError
from eemrepro.io.frame import read_frame
from eemrepro.io.readers import read_file
from eemrepro.schema.preparation import infer_frame_schema
from eemrepro.schema.table_schema import Schema
from tests.helpers.tables import as_arff, as_csv, as_parquet, as_xlsx, load_dataset, make_frame

RNG = np.random.default_rng(1)
FRAME = make_frame(
    town=RNG.choice(["Köln", "Lyon", "Évora"], 60),
    income=RNG.integers(500, 90_000, 60),
    area=RNG.uniform(100, 3000, 60).round(3),
)
FRAME.loc[4, "town"] = FRAME.loc[5, "a"] = None


def read_with_schema(schema, content):
    """Return the features and the target, after a JSON round trip as in a model file."""
    schema = msgspec.json.decode(msgspec.json.encode(schema), type=Schema)
    if not isinstance(content, Path):
        Path("new").write_bytes(content.encode() if isinstance(content, str) else content)
    table = read_file(
        content if isinstance(content, Path) else Path("new"), expected_names=schema.names
    )
    return schema.read_features(table), schema.read_target(table)


def assert_features_equal(features, dataset, rows=slice(None)):
    assert_array_equal(features.numbers, dataset.features.numbers[:, rows])
    assert_array_equal(features.categories, dataset.features.categories[:, rows])


WRITERS = {
    "the same": as_csv,
    "reordered, with another column": lambda frame: as_csv(frame.assign(note="x").iloc[:, ::-1]),
    "semicolons and decimal commas": lambda frame: as_csv(frame, sep=";", decimal=","),
    "thousands commas": lambda frame: as_csv(
        frame.assign(income=frame["income"].map("{:,}".format))
    ),
    "names and words in capitals": lambda frame: as_csv(frame).upper(),
    "a title and a closing blank line": lambda frame: f"New rows\n\n{as_csv(frame)}\n",
    "xlsx": as_xlsx,
    "ARFF": as_arff,
    "Parquet": as_parquet,
}


@pytest.mark.parametrize("writer", WRITERS)
def test_every_format_gives_the_same_features_for_any_subset_of_rows(writer):
    dataset = load_dataset(as_csv(FRAME))
    for rows in slice(None), slice(0, 1), slice(4, 5), slice(5, 6), slice(7, 9):
        features, labels = read_with_schema(dataset.schema, WRITERS[writer](FRAME[rows]))
        assert_features_equal(features, dataset, rows)
        assert_array_equal(labels, dataset.y[rows])


def test_the_training_files_number_format_holds_for_one_row():
    frame = make_frame(
        dose=np.resize(["1,125", "2,5", "3"], 60),
        pay=np.resize(["1.250", "980,5", "12.000"], 60),
        size=[f"{n * 5} cm" for n in range(60)],
    ).drop(columns=["a", "b"])
    schema = load_dataset(as_csv(frame, sep=";")).schema
    features, _ = read_with_schema(schema, "dose;pay;size\n1,125;1.250;7 cm\n")
    assert features.numbers.ravel().tolist() == [1.125, 1250, 7]


def test_a_separator_that_contradicts_the_rest_of_the_file_is_rejected():
    text = 'a,b,town,income,area\n0.5,0.5,Lyon,900,"1,250"\n'
    with pytest.raises(
        InputError, match="Row 2, column 'area', holds '1,250', which may have a thousands"
    ):
        read_with_schema(load_dataset(FRAME).schema, text)


def test_unseen_categories_and_classes_are_distinguished_from_missing_values():
    new_rows = FRAME[:4].assign(town=["Oslo", None, "?", "lyon"], kind=["maybe", None, "NO", "yes"])
    features, labels = read_with_schema(load_dataset(FRAME).schema, as_csv(new_rows))
    assert features.categories.tolist() == [[3, -1, -1, 1]]
    assert labels.tolist() == [2, -1, 0, 1]


def test_the_target_is_optional_and_the_features_are_required():
    schema = load_dataset(FRAME).schema
    assert (schema.target_title, schema.classes) == ("kind", ["no", "yes"])
    assert read_with_schema(schema, as_csv(FRAME.drop(columns="kind")))[1] is None
    with pytest.raises(InputError, match="lacks columns that the model uses: b, town"):
        read_with_schema(schema, as_csv(FRAME.drop(columns=["b", "town"])))
    with pytest.raises(InputError, match="more than one column named 'a'"):
        read_with_schema(schema, as_csv(FRAME[["a", *FRAME]]))
    with pytest.raises(InputError, match="Row 2, column 'a', holds 'high'"):
        read_with_schema(schema, as_csv(FRAME.assign(a="high")))
    with pytest.raises(InputError, match="no rows"):
        read_with_schema(schema, as_csv(FRAME[:0]))


@pytest.mark.parametrize("rows", [slice(0, 1), slice(None)])
@pytest.mark.parametrize("columns", [["kind", "a", "town"], ["a", "town"]])
@pytest.mark.parametrize("header", [False, True])
def test_without_a_header_columns_match_by_position(rows, columns, header):
    dataset = load_dataset(as_csv(FRAME[["kind", "a", "town"]], header=False), target=1)
    features, labels = read_with_schema(dataset.schema, as_csv(FRAME[columns][rows], header=header))
    assert_features_equal(features, dataset, rows)
    assert (labels is None) == ("kind" not in columns)
    with pytest.raises(InputError, match="same 3 in the same order"):
        read_with_schema(dataset.schema, "0.5\n")


def test_a_single_feature_needs_no_delimiter():
    schema = load_dataset(FRAME[["a", "kind"]]).schema
    assert read_with_schema(schema, "a\n1,5\n2,5\n")[0].numbers.tolist() == [[1.5, 2.5]]


def test_libsvm_rows_may_lack_the_first_and_last_features():
    schema = load_dataset("1 0:1 2:2\n0 1:1\n1 2:4\n0 0:3\n").schema
    assert read_with_schema(schema, "1 1:5\n")[0].numbers.ravel().tolist() == [0, 5, 0]


def test_the_schema_holds_no_value_of_a_row():
    dataset = load_dataset(FRAME.assign(id=range(70_001, 70_061)), target="kind")
    text = msgspec.json.encode(dataset.schema)
    assert not re.search(rb"\d\d", text)
    assert len(text) < 500


def test_a_schema_with_an_out_of_range_position_is_rejected():
    with pytest.raises(msgspec.ValidationError, match="do not fit"):
        msgspec.convert({"names": ["a"], "columns": [{"position": 1, "kind": "numbers"}]}, Schema)


def test_a_frame_schema_uses_every_numeric_column_and_encodes_text():
    frame = pd.DataFrame(
        {
            "id": range(30),
            "date": 45_000.0,
            "blank": np.nan,
            "flag": [True, False] * 15,
            "count": pd.array([1, None, 3] * 10, "Int64"),
            "town": ["b", "a", None] * 10,
            "band": pd.Categorical([10, 20] * 15),
            "remark": [f"said {n}" for n in range(30)],
        }
    )
    schema = infer_frame_schema(frame)
    features = schema.read_features(read_frame(frame[1:2].iloc[:, ::-1]))
    assert_array_equal(features.numbers.ravel(), [1, 45_000, np.nan, 0, np.nan])
    assert features.categories.ravel().tolist() == [0, 1]
    assert schema.read_target(read_frame(frame)) is None


def test_a_row_of_missing_values_keeps_its_index():
    features, _ = read_with_schema(
        load_dataset(FRAME[["a", "b", "kind"]]).schema, "a,b\n1,2\n,\n3,4\n\n"
    )
    assert_array_equal(features.numbers[0], [1, np.nan, 3])
