"""The names of the tasks. The first two are the values of `--task`."""

CLASSIFICATION = "classification"
REGRESSION = "regression"
SOFT_LABELS = "soft_labels"
TASKS = CLASSIFICATION, REGRESSION
