"""The paper's claims about Table 2, evaluated on the published cells and on a run's."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from operator import attrgetter
from typing import NamedTuple

import pandas as pd

from ..stats.summaries import CELL_KEY
from .published import PUBLISHED_COSTS, PUBLISHED_REPETITIONS, load_published_cells

REPRODUCED, NOT_REPRODUCED = "reproduced", "not reproduced"
TOO_CLOSE, NOT_EVALUATED = "too close to call", "not evaluated"

_get_mean = attrgetter("mean")


class Cell(NamedTuple):
    """The test error in percent of one cost at one hidden size, over the repetitions."""

    dataset: str
    cost: str
    hidden_size: int
    mean: float
    std: float
    standard_error: float


class ClaimResult(NamedTuple):
    margin: float  # the claim holds if it is positive
    standard_error: float  # of `margin`
    evidence: str

    def __str__(self) -> str:
        return f"{'holds' if self.margin > 0 else 'fails'}: {self.evidence}"

    @property
    def verdict(self) -> str:
        if abs(self.margin) > self.standard_error:
            return REPRODUCED if self.margin > 0 else NOT_REPRODUCED
        return TOO_CLOSE


class Claim(NamedTuple):
    """A statement about the cells of `dataset` and `costs`, which `evaluate` receives."""

    text: str
    dataset: str | None  # None for all five
    costs: tuple[str, ...]
    evaluate: Callable[[list[Cell]], ClaimResult]


def _compare_worst_se_with_best_mse(cells: list[Cell]) -> ClaimResult:
    worst_se = max((cell for cell in cells if cell.cost == "se"), key=_get_mean)
    best_mse = _find_best_cell(cells, "mse")
    evidence = f"worst SE {worst_se.mean:.2f}, best MSE {best_mse.mean:.2f}"
    return _compare_means(worst_se, best_mse, evidence)


def _compare_best_cells(cells: list[Cell], cost: str, expect_lowest: bool) -> ClaimResult:
    """Test whether the best cell of `cost` is the lowest, or the highest, of all costs' best."""
    best_cells = {name: _find_best_cell(cells, name) for name in PUBLISHED_COSTS}
    evidence = ", ".join(f"{name.upper()} {cell.mean:.2f}" for name, cell in best_cells.items())
    claimed_cell = best_cells.pop(cost)
    if expect_lowest:
        return _compare_means(claimed_cell, min(best_cells.values(), key=_get_mean), evidence)
    return _compare_means(max(best_cells.values(), key=_get_mean), claimed_cell, evidence)


def _compare_stds(cells: list[Cell], reference_cost: str) -> ClaimResult:
    """Test whether SE has a lower std than `reference_cost` in more than half of the cells."""
    reference_stds = {
        (cell.dataset, cell.hidden_size): cell.std for cell in cells if cell.cost == reference_cost
    }
    cell_count = len(reference_stds)
    lower_count = sum(
        cell.std < reference_stds[cell.dataset, cell.hidden_size]
        for cell in cells
        if cell.cost == "se"
    )
    # A data set's cells share their splits, so each data set counts as one Bernoulli trial.
    standard_error = cell_count / 2 / math.sqrt(len({cell.dataset for cell in cells}))
    evidence = f"{lower_count} of {cell_count} cells"
    return ClaimResult(lower_count - cell_count / 2, standard_error, evidence)


def _find_best_cell(cells: list[Cell], cost: str) -> Cell:
    return min((cell for cell in cells if cell.cost == cost), key=_get_mean)


def _compare_means(lower: Cell, higher: Cell, evidence: str) -> ClaimResult:
    """Test whether the mean of `lower` is below that of `higher`."""
    standard_error = math.hypot(lower.standard_error, higher.standard_error)
    return ClaimResult(higher.mean - lower.mean, standard_error, evidence)


def _make_se_beats_mse_claim(dataset: str) -> Claim:
    text = f"On {dataset.upper()}, every SE result beats the best MSE result"
    return Claim(text, dataset, ("se", "mse"), _compare_worst_se_with_best_mse)


def _make_best_error_claim(dataset: str, cost: str, extreme: str) -> Claim:
    text = f"On {dataset.upper()}, {cost.upper()} has the {extreme} best error"
    evaluate = partial(_compare_best_cells, cost=cost, expect_lowest=extreme == "lowest")
    return Claim(text, dataset, PUBLISHED_COSTS, evaluate)


def _make_lower_std_claim(reference_cost: str) -> Claim:
    text = f"SE's deviation is below {reference_cost.upper()}'s in most cells"
    evaluate = partial(_compare_stds, reference_cost=reference_cost)
    return Claim(text, None, ("se", reference_cost), evaluate)


# Reports number the claims in this order, from 1.
CLAIMS = [
    *(_make_se_beats_mse_claim(dataset) for dataset in ("ionosphere", "pima")),
    *(_make_best_error_claim(dataset, "ce", "lowest") for dataset in ("ionosphere", "pima")),
    *(_make_best_error_claim(dataset, "se", "lowest") for dataset in ("sonar", "wdbc")),
    *(_make_best_error_claim(dataset, "ce", "highest") for dataset in ("sonar", "wdbc")),
    *(_make_lower_std_claim(reference_cost) for reference_cost in ("mse", "ce")),
]


def evaluate_claims(cells: pd.DataFrame, repetitions: Mapping[str, int]) -> pd.DataFrame:
    """Evaluate each claim on Table 2, and on `cells` if they include all that it needs.

    `repetitions` has the run's repetition count for each data set.
    """
    table2 = load_published_cells()
    published_by_key = _index_cells(table2, dict.fromkeys(table2["dataset"], PUBLISHED_REPETITIONS))
    run_by_key = _index_cells(cells, repetitions)
    rows = []
    for claim in CLAIMS:
        keys = [
            key
            for key, cell in published_by_key.items()
            if cell.cost in claim.costs and claim.dataset in (None, cell.dataset)
        ]
        published_result = claim.evaluate([published_by_key[key] for key in keys])
        run_cells = [run_by_key[key] for key in keys if key in run_by_key]
        # The claims on all data sets compare stds, which are NaN with one repetition.
        is_missing_std = claim.dataset is None and any(math.isnan(cell.std) for cell in run_cells)
        if len(run_cells) < len(keys) or is_missing_std:
            rows.append((claim.text, str(published_result), "", NOT_EVALUATED))
        else:
            result = claim.evaluate(run_cells)
            rows.append((claim.text, str(published_result), str(result), result.verdict))
    return pd.DataFrame(rows, columns=["claim", "published", "reproduced", "verdict"])


def _index_cells(
    cells: pd.DataFrame, repetitions: Mapping[str, int]
) -> dict[tuple[str, str, int], Cell]:
    rows = cells[[*CELL_KEY, "mean", "std"]].to_numpy().tolist()
    return {
        (dataset, cost, hidden_size): Cell(
            dataset, cost, hidden_size, mean, std, std / math.sqrt(repetitions[dataset])
        )
        for dataset, cost, hidden_size, mean, std in rows
    }
