"""What `eemrepro predict` prints if its input has the target column."""

from collections.abc import Sequence

import numpy as np

from ..tasks.metrics import Metric
from ..utils.arrays import Array
from .wording import append_unit, format_metric_value


def describe_prediction_error(
    y_true: Array, y_pred: Array, class_labels: Sequence[str], metric: Metric
) -> list[str]:
    """Return paragraphs with the value of `metric` and each class's recall.

    `y_true` and `y_pred` have shape (rows,), and hold class codes or real values. In `y_true`, a
    missing target is -1 or NaN, and a class unseen in training is `len(class_labels)`.
    """
    has_target = y_true >= 0 if class_labels else ~np.isnan(y_true)
    y_true, y_pred = y_true[has_target], y_pred[has_target]
    if not len(y_true):
        return []
    if not class_labels:
        return [_describe_metric(y_true, y_pred, metric, "target")]
    is_unseen = y_true == len(class_labels)
    if is_unseen.all():
        return ["No error can be given, since none of its labels is a class of the model."]
    text = _describe_metric(y_true, y_pred, metric, "label")
    if is_unseen.any():
        text += f" {is_unseen.sum():,} of them have a class that the model has never seen."
    return [text, _describe_recalls(y_true, y_pred, class_labels)]


def _describe_metric(y_true: Array, y_pred: Array, metric: Metric, target_noun: str) -> str:
    value = float(metric.evaluate(y_pred[None], y_true).item())
    formatted = append_unit(format_metric_value(value, metric, two_decimals_below=0), metric.unit)
    return (
        f"The {metric.title} is {formatted} on the {len(y_true):,} rows that have a {target_noun}. "
        f"It is a test {metric.title} only if the model was not fitted on them."
    )


def _describe_recalls(y_true: Array, y_pred: Array, class_labels: Sequence[str]) -> str:
    class_sizes, true_positives = np.bincount(y_true), np.bincount(y_true, y_pred == y_true)
    recalls = (
        f"{label} {correct_count / size:.0%} ({correct_count:,.0f} of {size:,})"
        # The counts end at the highest code in `y_true`, which may be that of the unseen classes.
        for label, size, correct_count in zip(
            class_labels, class_sizes, true_positives, strict=False
        )
        if size
    )
    return f"Recall: {', '.join(recalls)}."
