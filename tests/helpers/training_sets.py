"""Build training sets from arrays, with `scaling=none` so that the inputs are unchanged."""

import numpy as np

from eemrepro.ensemble.training_set import TrainingSet
from eemrepro.preprocessing.preprocessor import FeatureRows
from eemrepro.schema.features import Features
from eemrepro.tasks.classification import ClassificationTask
from eemrepro.tasks.validation import make_validation_splitter


def make_feature_rows(X):
    """`X` has shape (rows, inputs)."""
    return FeatureRows(Features(np.asarray(X, float).T, np.empty((0, len(X)), np.int32)))


def make_training_set(X, y, class_count=2, groups=None):
    y = y.astype(int)
    return TrainingSet.from_rows(
        make_feature_rows(X),
        y,
        ClassificationTask.from_class_count(class_count),
        ["none"],
        make_validation_splitter(y, groups),
        seed=(0, 1, 1),
    )


def get_inputs(training_set):
    """Return the networks' inputs, as float32 of shape (rows, inputs)."""
    return training_set.features.transform(training_set.primary_preprocessor)
