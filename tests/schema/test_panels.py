"""Panels, series and subjects are found in any row order and under any column name."""

import numpy as np
import pandas as pd
import pytest

from eemrepro.schema.dataset import QuestionError
from tests.helpers.tables import as_csv, load_dataset


def make_panel(entity_count=20, time_count=30, walk_scale=0.0, entity_scale=0.0):
    """Return shuffled rows, whose target has a random walk and a constant for each `v1`."""
    rng = np.random.default_rng(0)
    shape = entity_count, time_count
    y = rng.normal(size=shape) + walk_scale * rng.normal(size=shape).cumsum(1)
    y += entity_scale * rng.normal(size=(entity_count, 1))
    entities, times = np.indices(shape).reshape(2, -1)
    x = rng.normal(size=y.size)
    frame = pd.DataFrame({"v1": entities + 101, "v2": times, "x": x, "y": y.ravel()})
    return frame.round(3).sample(frac=1, random_state=0)


def get_questions(frame, **options):
    try:
        load_dataset(as_csv(frame), target="y", **options)
    except QuestionError as error:
        return str(error)
    return ""


@pytest.mark.parametrize(
    "to_time",
    [
        lambda steps: pd.Timestamp("2020-01-01") + pd.to_timedelta(steps, "D"),
        lambda steps: 1_600_000_000 + 86_400 * steps,
        lambda steps: 1980 + steps,
    ],
)
def test_a_panel_of_random_walks_draws_the_question_about_time(to_time):
    frame = make_panel(walk_scale=2)
    frame["v2"] = to_time(frame["v2"])
    assert "add --time v2" in get_questions(frame)
    assert not get_questions(frame, time="v2", group="none")


def test_a_series_by_year_draws_the_question_about_time_and_is_no_id():
    frame = make_panel(1, 100, walk_scale=2).drop(columns="v1").rename(columns={"v2": "year"})
    frame["year"] += 1900
    questions = get_questions(frame)
    assert "add --time year" in questions
    assert "an id" not in questions


def test_a_panel_of_independent_rows_draws_no_question():
    frame = make_panel()
    frame["v2"] += 1980
    assert not get_questions(frame)


@pytest.mark.parametrize("answer", [{"group": "v1"}, {"group": "none"}, {"keep": "v1"}])
def test_a_numbered_entity_draws_a_question_that_each_option_answers(answer):
    frame = make_panel(12, 10, entity_scale=3)
    assert "add --group v1" in get_questions(frame)
    assert not get_questions(frame, **answer)


def test_the_doses_of_a_factorial_design_are_no_subjects():
    frame = make_panel(12, 10)
    frame["y"] += frame["v1"]
    assert "--group" not in get_questions(frame)


def make_subjects(sizes):
    rng = np.random.default_rng(0)
    subjects = np.repeat(np.arange(len(sizes)), sizes)
    values = rng.normal(size=(len(sizes), 5))[subjects] + rng.normal(0, 0.3, (len(subjects), 5))
    frame = pd.DataFrame(values.round(3), columns=[*"abcd", "y"])
    return frame.assign(v=subjects + 101)


def test_one_large_subject_does_not_hide_the_others():
    dataset = load_dataset(as_csv(make_subjects([80, *[6] * 59])), target="y")
    assert len(np.unique(dataset.groups)) == 60


@pytest.mark.parametrize("name", ["v", "userid"])
def test_fifteen_numbered_subjects_draw_a_question(name):
    frame = make_subjects(np.arange(15) + 15).rename(columns={"v": name})
    assert f"add --group {name}" in get_questions(frame)
