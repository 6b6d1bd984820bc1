"""The built-in baselines, and scikit-learn estimators as baselines."""

import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer, load_digits, load_wine
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.preprocessing import scale
from sklearn.svm import SVC, SVR

from eemrepro import InputError, run_experiment
from eemrepro.models.baselines import BASELINES, fit_logistic, resolve_baselines
from eemrepro.tasks.classification import ClassificationTask
from eemrepro.tasks.metrics import STATISTICS
from tests.helpers.training_sets import get_inputs, make_training_set


def load_training_set(load_data, transform=scale):
    X, y = load_data(return_X_y=True)
    return make_training_set(transform(X).astype(np.float32), y, y.max() + 1)


def predict_training_rows(fit_baseline, training_set):
    return fit_baseline(training_set)(training_set.features)


def evaluate_baselines(load_data, **estimators):
    """Return the table of models.csv, indexed by model name."""
    frame = load_data(as_frame=True).frame
    results = run_experiment(
        frame, costs="mse", hidden=1, epochs=1, repetitions=1, baselines=estimators
    )
    return results.models.set_index("model")


@pytest.mark.parametrize("transform", [scale, np.asarray])
def test_logistic_regression_matches_scikit_learn_on_z_scores(transform):
    training_set = load_training_set(load_breast_cancer, transform)
    z_scores = scale(get_inputs(training_set).astype(float))
    reference = LogisticRegression(solver="newton-cholesky", tol=1e-10)
    expected = reference.fit(z_scores, training_set.y).predict_proba(z_scores)[:, 1]
    [[logits]] = predict_training_rows(fit_logistic, training_set).scores
    assert 1 / (1 + np.exp(-logits)) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("load_data", [load_breast_cancer, load_wine])
def test_every_baseline_fits_the_training_rows_and_is_deterministic(load_data):
    training_set = load_training_set(load_data)
    baselines = BASELINES | resolve_baselines(training_set.task, {"svm": SVC()})
    for name, fit_baseline in baselines.items():
        first, second = (predict_training_rows(fit_baseline, training_set) for _ in range(2))
        assert np.array_equal(first.scores, second.scores)
        accuracy = (first.values == training_set.y).mean()
        if name == "majority":
            assert accuracy == np.bincount(training_set.y).max() / len(training_set)
        else:
            assert accuracy > 0.97


def test_a_class_without_training_rows_does_not_shift_the_other_class_codes():
    X, y = load_wine(return_X_y=True)
    training_set = make_training_set(scale(X).astype(np.float32)[y > 0], y[y > 0], class_count=3)
    y_pred = predict_training_rows(fit_logistic, training_set).values
    assert (y_pred == training_set.y).mean() > 0.97


@pytest.mark.parametrize(
    ("requested", "message"),
    [
        (["forrest"], "'forest'"),
        ({"logistic": SVC()}, "another name"),
        ({"a": SVC}, "an instance of a scikit-learn classifier"),
        ({"a": SVR()}, "classifier"),
    ],
)
def test_an_invalid_baseline_is_rejected(requested, message):
    with pytest.raises(InputError, match=message):
        resolve_baselines(ClassificationTask(1), requested)


def test_a_custom_baseline_is_evaluated_through_its_predict_method():
    models = evaluate_baselines(load_wine, ovo=SVC(decision_function_shape="ovo"), ovr=SVC())
    assert models.loc["ovo"].equals(models.loc["ovr"])
    assert models.loc["ovo", "error"] < 5
    always_positive = FixedThresholdClassifier(GaussianNB(), threshold=0)
    models = evaluate_baselines(load_breast_cancer, positive=always_positive)
    assert models.loc["positive", "balanced_error"] == 50


def test_the_auc_distinguishes_tiny_probabilities():
    training_set = load_training_set(load_digits, np.asarray)
    X, y = get_inputs(training_set), training_set.y
    fit_baseline = resolve_baselines(training_set.task, {"bayes": GaussianNB()})["bayes"]
    [auc] = STATISTICS["auc"].compute(predict_training_rows(fit_baseline, training_set), y)
    probabilities = GaussianNB().fit(X, y).predict_proba(X)
    assert auc == pytest.approx(roc_auc_score(np.eye(10)[y], probabilities), abs=1e-9)
