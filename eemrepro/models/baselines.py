"""The baselines that networks are compared with."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from ..ensemble.predictor import PredictFunction
from ..ensemble.training_set import TrainingSet
from ..preprocessing.preprocessor import FeatureRows, Preprocessor
from ..tasks.base import TableTask
from ..tasks.classification import ClassificationTask
from ..tasks.metrics import Prediction
from ..tasks.soft_labels import SoftLabelTask
from ..utils.arrays import Array
from ..utils.errors import InputError, make_unknown_choice_error
from ..utils.random import RandomStream, create_rng
from .logistic import compute_input_scales, fit_logistic_weights

# Newton's method takes time in the square of the input count. Above this, L-BFGS is faster.
_MAX_NEWTON_INPUTS = 500

type Baseline = Callable[[TrainingSet[Any]], PredictFunction]


def fit_constant(training_set: TrainingSet[TableTask]) -> PredictFunction:
    offset_mask = training_set.validation_splitter.eligible_mask
    predict = training_set.task.fit_constant(training_set.y, offset_mask)
    return lambda features: predict(len(features))


def fit_ridge(training_set: TrainingSet[TableTask]) -> PredictFunction:
    """Fit ridge regression on z-scores, with the penalty selected by leave-one-out validation."""
    from sklearn.linear_model import RidgeCV

    # Saturated inputs would make the model nonlinear.
    features = training_set.features
    preprocessor = Preprocessor.fit(features.features, features.rows, "linear")
    return _fit_estimator(
        "linear",
        RidgeCV(np.logspace(-6, 4, 11)),
        training_set,
        lambda rows: rows.transform(preprocessor).astype(float),
    )


def fit_logistic(training_set: TrainingSet[ClassificationTask]) -> PredictFunction:
    """Fit scikit-learn's default logistic regression, on z-scores."""
    task, preprocessor = training_set.task, training_set.primary_preprocessor
    if task.output_count > 1 or preprocessor.input_count > _MAX_NEWTON_INPUTS:
        from sklearn.linear_model import LogisticRegression

        scales = compute_input_scales(training_set.features.transform(preprocessor))
        return _fit_estimator(
            "logistic",
            LogisticRegression(max_iter=1000),
            training_set,
            lambda rows: rows.transform(preprocessor) / scales,
        )
    compute_logits = _fit_logits(training_set)

    def predict(features: FeatureRows) -> Prediction:
        logits = compute_logits(features)
        scores = np.tanh(logits / 2)
        return Prediction(task.choose_classes(np.hstack([1 - scores, 1 + scores])), logits)

    return predict


def fit_soft_logistic(training_set: TrainingSet[SoftLabelTask]) -> PredictFunction:
    """Fit a logistic regression to each output's probabilities."""
    task, compute_logits = training_set.task, _fit_logits(training_set)

    def predict(features: FeatureRows) -> Prediction:
        logits = compute_logits(features)
        return Prediction(task.decode(np.tanh(logits / 2)), logits)

    return predict


def _fit_logits(training_set: TrainingSet[Any]) -> Callable[[FeatureRows], Array]:
    """Return a function that gives logits of shape (1, outputs, rows)."""
    preprocessor = training_set.primary_preprocessor
    weights = fit_logistic_weights(
        training_set.features.transform(preprocessor), training_set.targets
    )
    coefficients, intercepts = weights[:, :-1].astype(np.float32), weights[:, -1:]
    return lambda rows: (coefficients @ rows.transform(preprocessor).T + intercepts)[None]


def _fit_estimator(
    name: str,
    template: Any,
    training_set: TrainingSet[Any],
    transform: Callable[[FeatureRows], Array] | None = None,
    is_builtin: bool = True,
) -> PredictFunction:
    """Fit a clone of a scikit-learn estimator. If it has no seed, it gets the split's."""
    from sklearn.base import clone

    estimator = clone(template)
    random_state = int(create_rng(RandomStream.BASELINE, *training_set.seed).integers(2**31))
    for key, value in estimator.get_params().items():
        if key.endswith("random_state") and value is None:
            estimator.set_params(**{key: random_state})
        if key.endswith("decision_function_shape"):  # the AUC needs one score per class
            estimator.set_params(**{key: "ovr"})
    transform = transform or partial(
        FeatureRows.transform, preprocessor=training_set.primary_preprocessor
    )
    inputs = transform(training_set.features)
    offset_mask = training_set.validation_splitter.eligible_mask
    try:
        predict = training_set.task.fit_estimator(
            estimator, inputs, training_set.y, offset_mask, is_builtin
        )
    except (ValueError, TypeError) as error:
        raise InputError(f"The baseline {name} could not be fitted: {error}") from error
    return lambda features: predict(transform(features))


def _fit_tree_ensemble(prefix: str, training_set: TrainingSet[TableTask]) -> PredictFunction:
    class_name = prefix + training_set.task.estimator_type.title()
    template = getattr(import_module("sklearn.ensemble"), class_name)()
    return _fit_estimator(prefix, template, training_set)


_DEFAULT_BASELINES: dict[str, Baseline] = {
    "majority": fit_constant,
    "logistic": fit_logistic,
    "mean": fit_constant,
    "linear": fit_ridge,
}
BASELINES: dict[str, Baseline] = {
    "forest": partial(_fit_tree_ensemble, "RandomForest"),
    "boosting": partial(_fit_tree_ensemble, "HistGradientBoosting"),
}


def resolve_baselines(
    task: TableTask, requested: Iterable[str] | Mapping[str, Any]
) -> dict[str, Baseline]:
    """Return the task's default baselines, then the `requested` names or {name: estimator}."""
    baselines = {name: _DEFAULT_BASELINES[name] for name in task.baseline_names}
    builtin = baselines | BASELINES
    for name in requested:
        estimator = requested[name] if isinstance(requested, Mapping) else None
        if estimator is None:
            if name not in builtin:
                raise make_unknown_choice_error("baseline", name, builtin, is_repeatable=True)
            baselines[name] = builtin[name]
        elif name in task.baseline_names:
            raise InputError(f"The baseline {name} is built in. Give yours another name.")
        elif _get_estimator_type(estimator) != task.estimator_type:
            raise InputError(
                f"The baseline {name} must be an instance of a scikit-learn {task.estimator_type}."
            )
        else:
            baselines[name] = partial(_fit_estimator, name, estimator, is_builtin=False)
    return baselines


def _get_estimator_type(estimator: Any) -> str | None:
    has_tags = hasattr(estimator, "__sklearn_tags__") and not isinstance(estimator, type)
    return estimator.__sklearn_tags__().estimator_type if has_tags else None
