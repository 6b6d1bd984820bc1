"""A model of a whole table, which parses new rows as that table was parsed."""

import math
import re
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..config.settings import Activation
from ..datasets.loading import prefix_errors, read_table
from ..datasets.specs import parse_dataset_specs
from ..ensemble.candidates import CandidateGrid
from ..ensemble.checks import check_grid_fits
from ..ensemble.pipeline import (
    CandidateFit,
    concatenate_metrics,
    fit_candidates,
    select_best_candidate,
)
from ..ensemble.predictor import Predictor
from ..ensemble.training_set import TrainingSet
from ..io.openml_cache import SourceSettings
from ..io.table import Table
from ..preprocessing.preprocessor import FeatureRows
from ..schema.dataset import Dataset
from ..schema.features import Features
from ..schema.table_schema import Feature, Schema
from ..tasks.base import TableTask
from ..tasks.validation import make_validation_splitter
from ..utils.arrays import Array
from ..utils.errors import InputError


class Choice(NamedTuple):
    """The candidate that validation selected. The fields have the estimators' names."""

    cost: str
    hidden_units: int
    bandwidth: float | None
    units: Activation


@dataclass(frozen=True, repr=False)
class TableModel:
    """`rows` is a data frame, or a path or name as `eemrepro run` takes it."""

    schema: Schema
    predictor: Predictor[TableTask]
    choice: Choice

    @property
    def classes_(self) -> Array:
        """The labels, as integers or booleans if they all are."""
        if not self.schema.classes:
            raise AttributeError("A regression has no classes_.")
        return _parse_labels(self.schema.classes)

    def predict(self, rows: Any) -> Array:
        task = self.predictor.task
        y_pred = task.decode(self._compute_scores(rows))
        return task.to_labels(y_pred, _parse_labels(self.schema.classes))

    def predict_proba(self, rows: Any) -> Array:
        """Return shape (rows, classes), in the order of `classes_`."""
        return self.predictor.task.compute_probabilities(self._compute_scores(rows)).T

    def _compute_scores(self, rows: Any) -> Array:
        table, features = self.read_rows(rows)
        for message in self.find_drift_warnings(table, features):
            warnings.warn(message, stacklevel=3)
        return self.predictor.compute_scores(features)

    def find_drift_warnings(self, table: Table, features: Features) -> list[str]:
        messages = self.predictor.find_drift_warnings(
            features, self.schema.feature_titles, table.row_numbers
        )
        if empty_count := features.empty_row_mask.sum():
            messages.append(f"Rows with no value to predict from: {empty_count:,}.")
        return messages

    def read_rows(
        self, rows: Any, sheet: str | None = None, sources: SourceSettings | None = None
    ) -> tuple[Table, Features]:
        spec, *other_specs = parse_dataset_specs({"datasets": rows, "sheet": sheet})
        if other_specs or spec.is_builtin:
            raise InputError("The rows to predict are one data frame, or one file.")
        table, _ = read_table(spec, sources or SourceSettings(), self.schema.names)
        with prefix_errors(spec.source):
            if not len(table):
                raise InputError("It has no rows of data.")
            return table, self.schema.read_features(table)

    def __repr__(self) -> str:
        return f"<Model of {self.schema.target_title}: {self.choice}>"


def _parse_labels(names: list[str]) -> Array:
    if sorted(name.lower() for name in names) == ["false", "true"]:
        return np.array([name.lower() == "true" for name in names])
    labels = np.array(names, object)
    are_integers = all(re.fullmatch("0|-?[1-9][0-9]{0,17}", name) for name in names)
    return labels.astype(np.int64) if are_integers else labels


def fit_table_model(
    dataset: Dataset, task: TableTask, grid: CandidateGrid, thread_count: int
) -> tuple[TableModel, list[CandidateFit]]:
    """Fit every candidate on all rows. Return the best model, and every candidate's fit."""
    check_grid_fits(grid, dataset.features, task)
    training_set = TrainingSet.from_rows(
        FeatureRows(dataset.features),
        dataset.y,
        task,
        grid.settings.scalings,
        make_validation_splitter(task.get_strata(dataset.y), dataset.groups, dataset.time_codes),
        seed=(grid.settings.seed, 1, 1),
    )
    with ThreadPoolExecutor(thread_count) as pool:
        fits = fit_candidates(grid, training_set, map_function=pool.map, rank_across_costs=True)
    metrics = concatenate_metrics(fits)
    best = select_best_candidate(grid, metrics)
    cost_name, hidden_size, bandwidth = grid.candidates[best]
    choice = Choice(
        cost_name,
        hidden_size,
        None if math.isnan(bandwidth) else bandwidth,
        grid.training_settings[cost_name].activation,
    )
    schema = dataset.schema or _make_positional_schema(dataset)
    return TableModel(schema, fits[best].predictor, choice), fits


def _make_positional_schema(dataset: Dataset) -> Schema:
    """Return the schema of a built-in data set, whose columns have no names."""
    feature_count = dataset.summary.features
    columns = [Feature(index, "numbers") for index in range(feature_count)]
    return Schema([""] * (feature_count + 1), columns, feature_count, list(dataset.summary.classes))
