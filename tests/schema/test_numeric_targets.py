"""Whole numbers that may be amounts, and features that determine a numeric target."""

import numpy as np
import pandas as pd
import pytest

from eemrepro.schema.dataset import QuestionError
from tests.helpers.tables import as_csv, load_dataset


def make_frame(y):
    a, b = np.random.default_rng(1).normal(size=(2, len(y))).round(3)
    return pd.DataFrame({"a": a, "b": b, "y": y})


AMOUNTS = {
    "counts": lambda rng: rng.poisson(2, 500),
    "rare counts": lambda rng: rng.poisson(0.4, 1000),
    "counts with many zeros": lambda rng: rng.poisson(1.5, 500) * (rng.random(500) < 0.5),
    "prices": lambda rng: rng.choice([199, 299, 499, 999], 500),
}
LABELS = {
    "three labels": lambda rng: rng.choice(3, 500, p=[0.9, 0.08, 0.02]),
    "digits": lambda rng: rng.integers(0, 10, 500),
    "two codes": lambda rng: rng.choice([2, 400], 500),
    "codes in no order": lambda rng: rng.choice(5, 500, p=[0.4, 0.02, 0.3, 0.03, 0.25]),
}


@pytest.mark.parametrize("name", AMOUNTS)
def test_whole_numbers_that_look_like_amounts_draw_a_question_that_task_resolves(name):
    content = as_csv(make_frame(AMOUNTS[name](np.random.default_rng(0))))
    with pytest.raises(QuestionError, match="--task regression or --task classification"):
        load_dataset(content, target="y")
    for task in "regression", "classification":
        assert load_dataset(content, target="y", task=task).summary.task == task


@pytest.mark.parametrize("name", LABELS)
def test_integer_labels_are_classes_without_a_question(name):
    content = as_csv(make_frame(LABELS[name](np.random.default_rng(0))))
    assert load_dataset(content, target="y").summary.task == "classification"


def test_declared_categories_are_classes_even_if_they_look_like_counts():
    frame = make_frame(pd.Categorical(AMOUNTS["counts"](np.random.default_rng(0))))
    assert load_dataset(frame, target="y").summary.task == "classification"


@pytest.mark.parametrize("edited_column", ["y", "copy"])
@pytest.mark.parametrize("row_count", [30, 400, 5000])
def test_one_edited_cell_does_not_hide_a_copy_of_the_target(edited_column, row_count):
    frame = make_frame(np.random.default_rng(0).normal(50, 10, row_count))
    frame["copy"] = np.log(frame["y"])
    frame.loc[0, edited_column] = 1e4
    with pytest.raises(QuestionError, match="determined by copy"):
        load_dataset(frame, target="y")


@pytest.mark.parametrize("edited_column", [None, "y", "members"])
def test_a_sum_of_features_is_named_in_a_note(edited_column):
    members, guests = np.random.default_rng(0).uniform(0, 500, (2, 400)).round(1)
    frame = make_frame(members + guests).assign(members=members, guests=guests)
    if edited_column:
        frame.loc[7, edited_column] = 99999
    [note] = load_dataset(frame, target="y").summary.notes
    assert note.startswith("A linear model is exact: members, guests determine the target")


def test_a_nearly_linear_target_gets_no_note():
    frame = make_frame(np.random.default_rng(0).normal(0, 0.01, 400))
    frame["y"] += frame["a"] + frame["b"]
    assert not load_dataset(frame, target="y").summary.notes
