"""Class labels and numeric values answer the detectors through one interface."""

import numpy as np
import pytest
from scipy.stats import spearmanr
from sklearn.metrics import cohen_kappa_score

from eemrepro.schema.columns import Column
from eemrepro.schema.table_schema import Feature
from eemrepro.schema.target_column import ClassTarget, NumericTarget
from eemrepro.schema.target_inference import infer_target_from_dtype

ROWS = np.arange(120)
LABELS = ROWS // 40
VALUES = np.random.default_rng(0).normal(size=120).cumsum()


def make_numeric_column(values):
    return Column(Feature(0, "numbers"), values.astype(float))


def test_the_dtype_of_an_array_selects_the_task():
    assert infer_target_from_dtype(LABELS).task == "classification"
    assert infer_target_from_dtype(LABELS.astype(float)).task == "regression"


def test_missing_targets_are_masked_and_rows_come_last():
    labels, values = ClassTarget(np.array([1, -1, 0])), NumericTarget(np.array([1, np.nan, -1]))
    assert labels.take_rows(labels.known_mask).y_true.tolist() == [1, 0]
    assert values.take_rows(values.known_mask).y_true.tolist() == [[1, -1]]


def test_only_classes_restrict_how_groups_are_split():
    assert not ClassTarget(LABELS).can_split_groups(ROWS // 40)
    assert ClassTarget(LABELS).can_split_groups(ROWS // 20)
    assert NumericTarget(LABELS.astype(float)).can_split_groups(ROWS // 40)


def test_serial_dependence_is_cohens_kappa_or_spearmans_correlation():
    next_rows = np.roll(ROWS, -1)
    kappa = ClassTarget(LABELS).compute_serial_dependence(ROWS, next_rows)
    assert kappa == pytest.approx(cohen_kappa_score(LABELS, LABELS[next_rows]))
    correlation = NumericTarget(VALUES).compute_serial_dependence(ROWS, next_rows)
    assert correlation == pytest.approx(spearmanr(VALUES, VALUES[next_rows]).statistic)


def test_a_subtype_determines_the_class_and_a_separating_measurement_does_not():
    target = ClassTarget(LABELS)
    assert target.is_determined_by(make_numeric_column(ROWS // 20))
    assert not target.is_determined_by(make_numeric_column(ROWS / 7))


def test_a_monotonic_function_determines_a_value_and_a_noisy_copy_does_not():
    target = NumericTarget(VALUES)
    assert target.is_determined_by(make_numeric_column(np.exp(-VALUES)))
    assert not target.is_determined_by(make_numeric_column(VALUES + 0.1 * (ROWS % 2)))
