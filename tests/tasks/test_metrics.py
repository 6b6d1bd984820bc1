"""Metrics against scikit-learn's, and each row's influence on a metric."""

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from sklearn import metrics

from eemrepro.stats.intervals import Influences
from eemrepro.tasks.classification import decode_classes
from eemrepro.tasks.metrics import BALANCED_ERROR, ERROR, METRICS, STATISTICS, Prediction

CLASS_CODES = st.integers(0, 3)


def compute_metrics(y_pred, scores, y_true):
    """Return the error, the balanced error, the AUC and F1, each of shape (candidates,)."""
    errors = [metric.evaluate(y_pred, y_true) for metric in (ERROR, BALANCED_ERROR)]
    prediction = Prediction(y_pred, scores)
    return errors + [STATISTICS[name].compute(prediction, y_true) for name in ("auc", "f1")]


@pytest.mark.parametrize("class_count", [2, 4])
@pytest.mark.parametrize("decimals", [0, 1, 6])
def test_metrics_match_scikit_learn_with_and_without_ties(class_count, decimals):
    rng = np.random.default_rng(0)
    y_true = np.sqrt(rng.integers(class_count**2, size=90)).astype(int)  # unequal class sizes
    one_hot = y_true == np.arange(class_count)[:, None]
    one_hot = one_hot[1:] if class_count == 2 else one_hot
    scores = (rng.normal(size=(3, *one_hot.shape)) + one_hot - 0.5).round(decimals).astype("f4")
    values = compute_metrics(decode_classes(scores), scores, y_true)
    for candidate_scores, *actual in zip(scores, *values, strict=True):
        y_pred = candidate_scores[0] > 0 if class_count == 2 else candidate_scores.argmax(0)
        assert actual == pytest.approx(
            [
                100 - 100 * metrics.accuracy_score(y_true, y_pred),
                100 - 100 * metrics.balanced_accuracy_score(y_true, y_pred),
                metrics.roc_auc_score(one_hot.T, candidate_scores.T),
                metrics.f1_score(y_true, y_pred, average="macro"),
            ]
        )


@given(st.lists(st.tuples(CLASS_CODES, CLASS_CODES, st.integers(-300, 0)), min_size=1, max_size=30))
@example([(0, 0, 0), (0, 2, -99), (1, 1, -200), (1, 1, -60)])
def test_f1_and_auc_match_scikit_learn_for_any_classes_and_tiny_scores(rows):
    y_true, y_pred, exponents = np.array(rows).T
    scores = np.array([np.roll(10.0**exponents, shift) for shift in range(4)])
    _, _, [auc], [f1] = compute_metrics(y_pred[None], scores[None], y_true)
    assert f1 == pytest.approx(metrics.f1_score(y_true, y_pred, average="macro"))
    if len(classes := set(y_true)) > 1:
        expected = [metrics.roc_auc_score(y_true == code, scores[code]) for code in classes]
        assert auc == pytest.approx(np.mean(expected))


def test_a_class_without_test_rows_is_excluded_from_the_means():
    scores = np.eye(3, dtype="f4")[None, :, [0, 1, 1, 1]]
    y_pred = decode_classes(scores)
    assert y_pred.tolist() == [[0, 1, 1, 1]]
    actual = compute_metrics(y_pred, scores, np.array([0, 0, 1, 1]))
    assert np.ravel(actual) == pytest.approx([25, 25, 0.75, (2 / 3 + 4 / 5) / 2])
    _, _, single_class_auc, _ = compute_metrics(y_pred, scores, np.zeros(4, int))
    assert np.isnan(single_class_auc).all()


@pytest.mark.parametrize("has_groups", [False, True])
def test_stored_influences_do_not_reveal_the_row_order(has_groups):
    rng = np.random.default_rng(0)
    losses, y_true = rng.integers(5, size=(2, 60)) / 4, rng.integers(3, size=60)
    groups = rng.integers(20, size=60) if has_groups else np.arange(60)
    order = rng.permutation(60)

    def compute_influences(rows, cluster_ids):
        losses_by_metric = dict.fromkeys([ERROR, BALANCED_ERROR], losses[:, rows])
        return Influences.from_losses("ab", losses_by_metric, y_true[rows], cluster_ids)

    original = compute_influences(np.arange(60), [groups] if has_groups else [])
    for shuffled_groups in groups[order], 99 - groups[order]:
        shuffled = compute_influences(order, [shuffled_groups])
        assert shuffled.values == pytest.approx(original.values, abs=1e-7)
    restored = Influences.from_bytes(original.to_bytes())
    assert (restored.models, restored.values.shape) == (["a", "b"], (2, 2, len(set(groups))))
    assert np.array_equal(restored.get_values(BALANCED_ERROR, "b"), original.values[1, 1])


@pytest.mark.parametrize("metric", METRICS.values(), ids=METRICS)
def test_influence_is_the_derivative_by_the_logarithm_of_the_row_weight(metric):
    rng = np.random.default_rng(0)
    losses, y_true, sample_weight = rng.random((2, 30)), rng.integers(3, size=30), rng.random(30)
    value, influence = metric.compute_score(losses, y_true, sample_weight)
    step = 1e-7
    perturbed_values = [
        metric.aggregate_losses(losses, y_true, sample_weight * (1 + step * direction))
        for direction in np.eye(30)
    ]
    assert influence == pytest.approx((np.array(perturbed_values) - value).T / step, abs=1e-5)
