"""The estimators under scikit-learn's metadata routing."""

import numpy as np
import pytest
import sklearn
from sklearn.model_selection import GroupKFold, cross_val_score, cross_validate

from eemrepro import EEMClassifier, EEMRegressor

X = np.random.default_rng(0).normal(size=(60, 2))
Y = (X[:, 0] > 0).astype(int)
GROUPS = np.arange(60) // 3

pytestmark = [
    pytest.mark.parametrize("estimator_type", [EEMClassifier, EEMRegressor]),
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
]


@pytest.fixture(autouse=True)
def _enable_metadata_routing():
    with sklearn.config_context(enable_metadata_routing=True):
        yield


def test_groups_are_routed_to_fit_by_default(estimator_type):
    estimator = estimator_type(4, max_iter=5, random_state=0)
    scores = cross_validate(
        estimator, X, Y, cv=GroupKFold(2), params={"groups": GROUPS}, return_estimator=True
    )
    train_rows, _ = next(GroupKFold(2).split(X, Y, GROUPS))
    estimator.fit(X[train_rows], Y[train_rows], groups=GROUPS[train_rows])
    assert scores["estimator"][0].loss_curve_ == estimator.loss_curve_


def test_groups_are_optional(estimator_type):
    assert np.isfinite(cross_val_score(estimator_type(4, max_iter=5), X, Y, cv=2)).all()
