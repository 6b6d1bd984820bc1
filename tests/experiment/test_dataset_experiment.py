"""The splits of a data set, what is fitted on each, and how their results are combined."""

import threading
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_iris, load_wine
from sklearn.dummy import DummyClassifier
from sklearn.metrics import f1_score
from sklearn.tree import DecisionTreeClassifier

from eemrepro import InputError, load_results, run_experiment
from eemrepro.config.settings import Settings
from eemrepro.ensemble.pipeline import (
    concatenate_metrics,
    fit_candidates,
    select_reported_candidates,
)
from eemrepro.experiment.dataset_experiment import DatasetExperiment
from eemrepro.experiment.request import Request
from eemrepro.preprocessing.preprocessor import FeatureRows
from eemrepro.stats.intervals import Influences
from eemrepro.tasks.classification import ClassificationTask
from eemrepro.tasks.metrics import BALANCED_ERROR, ERROR
from eemrepro.tasks.splitters import make_splitter
from tests.conftest import read_directory

pytestmark = pytest.mark.slow


@pytest.fixture
def wine_options():
    frame = load_wine(as_frame=True).frame.iloc[:, [0, 1, 2, -1]]
    return {"datasets": frame, "hidden": [2, 4], "repetitions": 2, "label_noise": 0.2}


def make_splits(y, groups=None, **settings):
    """Return the two splits of one repetition."""
    no_numbers = np.empty((0, len(y)))
    return list(make_splitter(Settings(repetitions=1, **settings), y, no_numbers, groups))


def create_experiment(options):
    request, [dataset] = Request.from_options(options).load()
    return request.create_experiment(dataset)


@given(st.lists(st.integers(0, 3), min_size=2, max_size=60), st.booleans(), st.integers(0, 99))
def test_two_folds_partition_the_rows_and_swap(labels, stratify, seed):
    y = np.array(labels)
    first, second = make_splits(y, seed=seed, stratify=stratify)
    assert sorted([*first.train, *first.test]) == list(range(len(y)))
    assert len(first.train) - len(first.test) in (0, 1)
    assert np.array_equal(second.train, first.test)
    if stratify:
        train_counts = np.bincount(y[first.train], minlength=4)
        test_counts = np.bincount(y[first.test], minlength=4)
        assert np.abs(train_counts - test_counts).max() <= 1


@given(
    st.lists(st.tuples(st.integers(0, 3), st.integers(0, 9)), max_size=60),
    st.booleans(),
    st.integers(0, 99),
)
def test_no_group_is_in_both_folds(rows, stratify, seed):
    y, groups = np.array([(0, 0), (1, 1), *rows]).T
    first, second = make_splits(y, groups, seed=seed, stratify=stratify)
    assert sorted([*first.train, *first.test]) == list(range(len(y)))
    assert len(first.train) > 0 < len(first.test)
    assert not set(groups[first.train]) & set(groups[first.test])
    assert np.array_equal(second.train, first.test)

    subsampled, _ = make_splits(y, groups, seed=seed, stratify=stratify, train_rows=3)
    assert len(subsampled.train) == min(3, len(first.train))
    assert set(subsampled.train) <= set(first.train)
    assert np.array_equal(subsampled.test, first.test)


def test_groups_apply_to_both_splitters_and_label_noise_only_to_training_rows(wine_options):
    request, [dataset] = Request.from_options(wine_options).load()
    groups = np.arange(len(dataset.y)) // 4
    experiment = request.create_experiment(replace(dataset, groups=groups))
    split = experiment.splits[0]
    assert not set(groups[split.train]) & set(groups[split.test])
    original_y = dataset.y.copy()
    training_set = experiment.make_training_set(split)
    assert np.array_equal(training_set.validation_splitter.groups, groups[split.train])
    assert (training_set.y != original_y[split.train]).sum() == round(0.2 * len(split.train))
    assert np.array_equal(dataset.y, original_y)


def test_train_rows_keeps_the_class_priors():
    y = np.repeat([0, 1], [300, 100])
    split, _ = make_splits(y, train_rows=20)
    assert np.bincount(y[split.train]).tolist() == [15, 5]
    assert len(split.test) == 200


def test_label_noise_changes_exactly_its_fraction_of_the_labels():
    y, rng = np.arange(200) % 3, np.random.default_rng(0)
    noisy_y = ClassificationTask.from_class_count(3).add_noise(y, Settings(label_noise=0.2), rng)
    assert (noisy_y != y).sum() == 40


@pytest.mark.parametrize("scaling", ["auto", "robust", "zscore", "minmax"])
def test_test_rows_affect_neither_fitting_nor_model_selection(scaling):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"a": rng.normal(size=80), "b": rng.choice([*"pq?"], 80), "y": np.arange(80) % 2}
    )
    frame.loc[::7, "a"] = np.nan
    options = {"stratify": False, "scaling": scaling, "hidden": [3, 5], "label_noise": 0.1}
    experiment = create_experiment({"datasets": frame} | options)
    dataset, split = experiment.dataset, experiment.splits[0]
    original_features = FeatureRows(deepcopy(dataset.features))

    def compute_fitted_arrays():
        """Return the inputs, the targets, the selected candidates and every model's scores."""
        training_set = experiment.make_training_set(experiment.splits[0])
        fits = fit_candidates(experiment.grid, training_set)
        predictors = [fit.predictor for fit in fits]
        predictors += [fit_baseline(training_set) for fit_baseline in experiment.baselines.values()]
        return [
            *map(training_set.features.transform, training_set.preprocessors.values()),
            training_set.targets,
            *select_reported_candidates(experiment.grid, concatenate_metrics(fits)),
            *(predict(original_features).scores for predict in predictors),
        ]

    original_errors, expected = experiment.run_split(0).metrics["error"], compute_fitted_arrays()
    dataset.features.numbers[:, split.test] = 1e6
    dataset.features.categories[:, split.test] = 7
    dataset.y[split.test] = 1
    assert all(map(np.array_equal, compute_fitted_arrays(), expected, strict=True))
    assert not np.array_equal(experiment.run_split(0).metrics["error"], original_errors)


@pytest.mark.parametrize("protocol", ["paper", "fair"])
def test_split_metrics_and_influences_follow_from_the_predictions(protocol, wine_options):
    experiment = create_experiment(wine_options | {"protocol": protocol})
    dataset, grid = experiment.dataset, experiment.grid
    results = run_experiment(protocol=protocol, **wine_options)
    stored_splits = results.splits.set_index(["model", "repetition", "fold"])
    row_errors = {name: np.zeros(len(dataset.y)) for name in results.splits["model"].unique()}
    for split in experiment.splits:
        training_set = experiment.make_training_set(split)
        features, y_true = FeatureRows(dataset.features, split.test), dataset.y[split.test]
        fits = fit_candidates(grid, training_set)
        by_candidate = np.concatenate([fit.predictor(features).scores for fit in fits]).argmax(1)
        reported_indices = select_reported_candidates(grid, concatenate_metrics(fits))
        reported = dict(zip(grid.costs, reported_indices, strict=True))
        predictions = {name: by_candidate[indices] for name, indices in reported.items()}
        for name, fit_baseline in experiment.baselines.items():
            predictions[name] = fit_baseline(training_set)(features).scores.argmax(1)

        for name, y_pred in predictions.items():  # y_pred has shape (candidates, rows)
            # Every row is tested once per repetition.
            row_errors[name][split.test] += (y_pred != y_true).mean(0) / wine_options["repetitions"]
            f1 = np.mean([f1_score(y_true, labels, average="macro") for labels in y_pred])
            stored = stored_splits.loc[name, split.repetition, split.fold]
            assert stored["error"] == pytest.approx(100 * (y_pred != y_true).mean())
            assert stored["f1"] == pytest.approx(f1, abs=1e-6)
            is_selected = results.settings.has_validation and name in reported
            hidden_size = grid.candidates[reported[name][0]].hidden_size if is_selected else np.nan
            assert stored["hidden"] == pytest.approx(hidden_size, nan_ok=True)

    losses = dict.fromkeys([ERROR, BALANCED_ERROR], np.array(list(row_errors.values())))
    cluster_ids = [] if dataset.groups is None else [dataset.groups]
    expected = Influences.from_losses(list(row_errors), losses, dataset.y, cluster_ids)
    assert results.influences["data"].to_bytes() == expected.to_bytes()


def test_results_do_not_depend_on_the_chunk_size(wine_options, monkeypatch):
    expected = run_experiment(**wine_options)
    monkeypatch.setattr("eemrepro.utils.arrays.MAX_CHUNK_CELLS", 300)
    chunked = run_experiment(**wine_options)
    pd.testing.assert_frame_equal(chunked.folds, expected.folds)
    pd.testing.assert_frame_equal(chunked.splits, expected.splits, atol=1e-3)


def test_results_do_not_depend_on_the_order_in_which_splits_finish(cli, monkeypatch):
    last_split_finished, run_split = threading.Event(), DatasetExperiment.run_split

    def delay_first_split(experiment, index, callback):
        if index == 0:
            assert last_split_finished.wait(timeout=60)
        result = run_split(experiment, index, callback)
        if index == len(experiment.splits) - 1:
            last_split_finished.set()
        return result

    cli("run liver --hidden 2 --repetitions 3 --jobs 1 --out in-order")
    monkeypatch.setattr(DatasetExperiment, "run_split", delay_first_split)
    cli("run liver --hidden 2 --repetitions 3 --jobs 2 --out delayed")
    assert read_directory("delayed") == read_directory("in-order")


def test_the_default_repetition_count_is_per_data_set():
    rng = np.random.default_rng(0)
    frames = {
        str(size): pd.DataFrame({"x": rng.normal(size=size), "y": rng.choice([*"ab"], size)})
        for size in (5_000, 20_000)
    }
    results = run_experiment(frames, repetitions=None, costs="mse", hidden=1, epochs=1, out="out")
    for frame in results.folds, results.splits, load_results("out").splits:
        assert frame.groupby("dataset")["repetition"].max().to_dict() == {"5000": 4, "20000": 3}


def test_any_classifier_is_a_baseline_on_the_same_splits(wine_options):
    baselines = {"=prior": DummyClassifier(), "tree": DecisionTreeClassifier(max_depth=3)}
    run_experiment(**wine_options, baselines=baselines, out="out")
    errors = load_results("out").splits.groupby("model", sort=False)["error"].agg(list)
    assert list(errors.index) == ["se", "mse", "ce", "majority", "logistic", "=prior", "tree"]
    assert errors["=prior"] == errors["majority"]
    assert max(errors["tree"]) < min(errors["majority"])
    with pytest.raises(InputError, match="both a cost and a baseline"):
        run_experiment(**wine_options, baselines={"se": DummyClassifier()})


def test_results_do_not_depend_on_the_number_of_jobs(cli):
    command = "run --dataset sonar --dataset liver --repetitions 3"
    for job_count in 1, 2:
        assert cli(command, "--jobs", job_count, "--out", job_count).exit_code == 0
    assert read_directory("1") == read_directory("2")


def test_a_subset_of_the_grid_gives_the_same_folds_as_table_2(table2):
    subset = run_experiment("wdbc", costs="se", hidden=[3, 9], bandwidth=1.5, repetitions=2).folds
    assert len(subset.merge(table2.folds)) == len(subset) == 8


def test_sum_reduction_multiplies_the_learning_rate_by_the_row_count():
    options = {"costs": "mse", "hidden": 3, "repetitions": 1, "rate_rule": "fixed"}
    rate, training_row_count = 2**-8, 104
    summed = run_experiment("sonar", reduction="sum", rate=rate, **options)
    averaged = run_experiment("sonar", rate=training_row_count * rate, **options)
    assert summed.folds.equals(averaged.folds)


def test_a_rare_well_separated_class_is_learned():
    y = np.arange(2000) < 20
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(2000, 5)) + 4 * y[:, None])
    cells = run_experiment(frame.assign(y=y), repetitions=5).cells
    balanced_errors = cells.pivot(index="hidden", columns="cost", values="balanced_mean")
    assert (balanced_errors["se"] - balanced_errors["mse"]).abs().max() < 5
    assert balanced_errors["se"].max() < 5
    assert cells["baseline"].tolist() == pytest.approx([1] * len(cells))


def test_random_labels_give_a_balanced_error_of_50_percent():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(600, 8))).assign(y=rng.permutation(600) < 180)
    standard_error = 50 * np.sqrt(0.25 / 180 + 0.25 / 420)
    balanced_errors = run_experiment(frame, repetitions=5).cells["balanced_mean"]
    assert (balanced_errors - 50).abs().max() < 2 * standard_error


def test_every_iris_cell_is_under_8_percent():
    results = run_experiment(load_iris(as_frame=True).frame)
    assert results.settings.protocol == "fair"
    assert results.cells["mean"].max() < 8


@pytest.mark.parametrize(
    ("options", "criterion"),
    [({}, "validation_score"), ({"bandwidth_pick": "train"}, "train_error")],
)
def test_fair_never_selects_a_bandwidth_on_test_rows(options, criterion):
    results = run_experiment(
        "liver", protocol="fair", costs="se", hidden=4, bandwidth=[1, 3], repetitions=4, **options
    )
    ranked = results.folds.sort_values([criterion, "bandwidth"], ascending=[True, False])
    selected = ranked.drop_duplicates(["repetition", "fold"])
    assert results.cells["mean"].item() == pytest.approx(selected["error"].mean())
    assert results.models["error"][0] == pytest.approx(selected["error"].mean())
