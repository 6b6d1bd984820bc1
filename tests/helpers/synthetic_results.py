"""Results with specified errors, so that statistics and reports are tested without training."""

from itertools import product

import msgspec
import numpy as np
import pandas as pd

from eemrepro.config.protocols import make_settings
from eemrepro.schema.dataset import DatasetSummary
from eemrepro.stats.intervals import Influences
from eemrepro.storage.manifest import Manifest
from eemrepro.storage.results import Results
from eemrepro.tasks.metrics import BALANCED_ERROR, ERROR

DEFAULT_BASELINE_ERRORS = {"majority": 50, "logistic": 30}  # in percent
SPLIT_KEYS = list(product((1, 2), (1, 2)))  # (repetition, fold)


def make_results(errors, classes=(500, 500), guessed=False, **options):
    """Return the `Results` of a classification run in which all splits have the same errors.

    `errors[dataset][model]` is an error in percent, or 0/1 losses of shape (rows,). With an error
    of x, the model misclassifies the first x% of each class. `classes` has the class sizes,
    `guessed` marks the target column as inferred, and `options` are settings.
    """
    y_true = np.repeat(np.arange(len(classes)), classes)
    quantiles_in_class = np.concatenate([(np.arange(size) + 0.5) / size for size in classes])
    models = next(iter(errors.values()))
    costs = options.get("costs", [name for name in models if name not in DEFAULT_BASELINE_ERRORS])
    settings = make_settings(
        {"costs": costs, "hidden": [4], "repetitions": 2, "bandwidth": [2]} | options
    )
    split_rows, influences, summaries = [], {}, []
    for dataset, model_errors in errors.items():
        ordered_errors = dict.fromkeys(costs) | DEFAULT_BASELINE_ERRORS | model_errors
        losses_by_model = {
            model: 1.0 * (100 * quantiles_in_class < error) if np.isscalar(error) else error
            for model, error in ordered_errors.items()
        }
        all_losses = np.array(list(losses_by_model.values()))
        influences[dataset] = Influences.from_losses(
            list(losses_by_model), dict.fromkeys([ERROR, BALANCED_ERROR], all_losses), y_true
        )
        for (model, losses), key in product(losses_by_model.items(), SPLIT_KEYS):
            balanced_error = np.mean(np.bincount(y_true, losses) / classes)
            split_rows.append((dataset, model, *key, 100 * losses.mean(), 100 * balanced_error))
        summaries.append(
            DatasetSummary(
                name=dataset, source="synthetic", fingerprint="0", rows=len(y_true), features=1,
                target="outcome", target_guessed=guessed,
                classes={f"c{code}": size for code, size in enumerate(classes)},
            )
        )  # fmt: skip
    columns = ["dataset", "model", "repetition", "fold", "error", "balanced_error"]
    splits = pd.DataFrame(split_rows, columns=columns).assign(
        auc=0.75, f1=0.5, hidden=np.nan, bandwidth=np.nan
    )
    folds = splits[splits["model"].isin(costs)].rename(columns={"model": "cost"})
    folds = folds.assign(hidden=4, train_error=0.0, baseline=50.0, collapsed=0, validation_score=0)
    manifest = Manifest(study="table", settings=msgspec.to_builtins(settings), datasets=summaries)
    return Results(manifest, folds.reset_index(drop=True), splits, influences)
