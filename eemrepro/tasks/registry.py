"""The task class for each value of `--task`."""

from .base import TableTask
from .classification import ClassificationState, ClassificationTask
from .regression import RegressionState, RegressionTask

TASK_TYPES: dict[str, type[TableTask]] = {
    task_type.name: task_type for task_type in (ClassificationTask, RegressionTask)
}
TaskState = ClassificationState | RegressionState
