import re
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats

from eemrepro.papers.paper_report import build_report
from eemrepro.report import plots, tables
from eemrepro.report.summary import build_summary
from eemrepro.stats.ranks import (
    compute_wilcoxon_p,
    count_required_datasets,
    find_indistinguishable_ranges,
    find_significant_pairs,
    rank_models,
)
from tests.helpers.synthetic_results import make_results

# SE or MSE is best on every data set. Logistic regression is worst on all but one, where CE is.
ERRORS = pd.DataFrame(
    {
        "ce": [14.0, 25.2, 9.4, 33.0, 18.8, 7.0, 22.6, 29.0, 12.2, 41.0],
        "se": [10.0, 22.0, 6.2, 30.0, 15.0, 4.0, 20.2, 24.0, 9.0, 36.4],
        "mse": [10.2, 21.6, 6.8, 29.2, 16.0, 5.2, 18.8, 25.6, 10.8, 36.4],
        "logistic": [19.0, 31.0, 9.2, 39.0, 25.0, 13.4, 29.2, 35.8, 19.2, 48.2],
    }
)


def compute_scipy_p(differences):
    """With ties, SciPy's exact test enumerates all signs, so `differences` must be short."""
    has_ties = len(set(np.abs(differences))) < np.count_nonzero(differences) or not np.all(
        differences
    )
    method = stats.PermutationMethod(n_resamples=np.inf) if has_ties else "exact"
    return stats.wilcoxon(differences, method=method).pvalue


def make_results_from_frame(errors, **options):
    return make_results(
        {f"d{index}": row for index, row in enumerate(errors.to_dict("records"))}, **options
    )


def test_ranks_and_their_tests_match_scipy():
    ranks = make_results_from_frame(ERRORS).ranks.set_index("model")
    assert ranks["mean_rank"].to_dict() == {"se": 1.35, "mse": 1.65, "ce": 3.1, "logistic": 3.9}
    assert ranks.index.tolist() == ["se", "mse", "ce", "logistic"]
    assert ranks["wins"].tolist() == [7, 4, 0, 0]
    assert ranks["mean_error"].to_dict() == pytest.approx(ERRORS.mean().to_dict())
    friedman_p = stats.friedmanchisquare(*ERRORS.to_numpy().T).pvalue
    assert ranks["friedman_p"].tolist() == pytest.approx([friedman_p] * 4)

    p_values = {
        (model, other): compute_scipy_p((ERRORS[model] - ERRORS[other]).round(1))
        for model, other in combinations(ERRORS, 2)
    }
    expected = 0
    for step, (model, other) in enumerate(sorted(p_values, key=p_values.get)):
        expected = max(expected, (len(p_values) - step) * p_values[model, other])  # Holm's method
        assert ranks.loc[model, f"p_holm_{other}"] == ranks.loc[other, f"p_holm_{model}"]
        assert ranks.loc[model, f"p_holm_{other}"] == pytest.approx(expected)


@pytest.mark.parametrize(("count", "decimals"), [(6, 0), (9, 0), (14, 0), (9, 6), (14, 6), (60, 6)])
def test_wilcoxon_matches_scipy_with_and_without_ties(count, decimals):
    differences = pd.Series(np.random.default_rng(count).normal(0.5, 2, count).round(decimals))
    assert compute_wilcoxon_p(differences) == pytest.approx(compute_scipy_p(differences))
    assert compute_wilcoxon_p(0 * differences) == 1


def test_ranks_require_six_datasets():
    assert "ranks.csv" not in build_report(make_results_from_frame(ERRORS[:5])).build_run_files()
    files = build_report(make_results_from_frame(ERRORS[:6])).build_run_files()
    assert files["ranks.csv"].startswith("model,mean_rank,mean_error,")


def test_models_that_tie_everywhere_do_not_differ():
    ranks = rank_models(pd.DataFrame(5.0, range(6), ["a", "b", "c"]))
    assert ranks["mean_rank"].tolist() == [2, 2, 2]
    assert find_indistinguishable_ranges(ranks) == [(0, 2)]


@pytest.mark.parametrize(
    ("significant_pairs", "expected"),
    [
        ([], [(0, 3)]),
        (["ad"], [(0, 2), (1, 3)]),
        (["bc"], [(0, 1), (2, 3)]),
        (["ab", "ac", "ad", "bd", "cd"], [(1, 2)]),
    ],
)
def test_indistinguishable_range_contains_no_significant_pair(significant_pairs, expected):
    ranks = pd.DataFrame({"model": list("abcd")})
    for other in "abcd":
        pairs = ["".join(sorted(model + other)) for model in "abcd"]
        ranks[f"p_holm_{other}"] = [0.04 if pair in significant_pairs else 0.06 for pair in pairs]
    assert find_indistinguishable_ranges(ranks) == expected


@pytest.mark.parametrize("model_count", [2, 4])
def test_required_dataset_count_is_the_minimum_for_significance(model_count):
    required_count = count_required_datasets(model_count)
    for count in required_count - 1, required_count:
        errors = pd.DataFrame(np.outer(1 + np.arange(count), 1 + np.arange(model_count)))
        is_significant = find_significant_pairs(rank_models(errors.add_prefix("m")))
        assert is_significant.any(axis=None) == (count == required_count)


def test_every_format_marks_the_best_model_and_has_the_rank_diagram():
    results = make_results_from_frame(ERRORS)
    report = build_report(results)
    files = report.build_run_files() | report.build_publication_files()
    assert re.search(r"\| d1 +\| +25.2 \| +22.0 \| +\*\*21.6\*\* \|", files["table.md"])
    assert r"d1 & 25.2 & 22.0 & \textbf{21.6} &" in files["table.tex"]
    assert "mean rank & 3.10 & 1.35 & 1.65 &  & 3.90" in files["table.tex"]
    assert '<td class="winner">21.6</td>' in files["report.html"]

    diagram_rows = re.findall(
        r"^    (\w+) +([\d.]+)  (-*)o-*( +\|)?$", files["table.md"], re.MULTILINE
    )
    assert [(name, len(left), bool(bar)) for name, _, left, bar in diagram_rows] == [
        ("SE", 4, True),
        ("MSE", 6, True),
        ("CE", 21, False),
        ("logistic", 29, False),
    ]
    p_values = results.ranks["p_holm_mse"]
    assert f"SE & 1.35 & 7 &  & {p_values[0]:.3f} &" in files["table.tex"]
    assert "logistic & 3.90 & 0 &" in files["table.tex"]
    assert all(label in files["plot-ranks.svg"] for label in ("SE 1.35", "logistic 3.90"))
    for name in "table.md", "table.tex", "report.html":
        assert "test finds some difference" in files[name]
    assert "0.38 points less error; no clear trend" in files["table.md"]
    assert "3.5 points less error; the trend favours SE" in files["table.md"]


def test_plotted_diagram_connects_each_label_to_its_rank():
    figure = Figure()
    plots.plot_ranks.__wrapped__(
        figure, tables.build_rank_diagram(make_results_from_frame(ERRORS))[0]
    )
    [axes] = figure.axes
    assert axes.get_xlim() == (1, 4)
    *leader_lines, bar = (list(line.get_xdata()) for line in axes.lines)
    assert leader_lines == [[1.35, 1.35, 1], [1.65, 1.65, 1], [3.1, 3.1, 4], [3.9, 3.9, 4]]
    assert bar == [1.35, 1.65]
    assert [text.get_position() for text in axes.texts] == [
        tuple(line.get_xydata()[-1]) for line in axes.lines[:4]
    ]


def test_one_large_difference_does_not_reverse_the_trend():
    errors = pd.DataFrame({"se": [20.2] * 19 + [5], "mse": 20})
    detail = build_summary(make_results_from_frame(errors))[2]
    assert detail.endswith("0.56 points less error; the trend favours MSE.")


def test_ranks_use_balanced_error_only_if_it_is_primary_for_every_dataset():
    majority_class_losses = 1.0 * (np.arange(1000) >= 950)
    errors = {f"d{index}": {"se": 20, "mse": majority_class_losses} for index in range(6)}
    balanced = make_results(errors, (950, 50))
    assert balanced.ranks["model"].tolist() == ["se", "logistic", "mse"]
    markdown = build_report(balanced).build_run_files()["table.md"]
    assert "Telling any two of so many models apart takes 7" in markdown

    mixed = make_results(errors, (950, 50))
    mixed.manifest.datasets[0].classes.update(c0=500, c1=500)
    assert mixed.ranks["model"].tolist() == ["mse", "se", "logistic"]


def test_wilcoxon_is_exact_for_many_tied_differences():
    differences = pd.Series([1.0] * 11 + [-1.0] * 3)
    assert compute_wilcoxon_p(differences) == pytest.approx(stats.binomtest(3, 14).pvalue)


@pytest.mark.parametrize("row_count", [128, 150])
def test_rounding_of_stored_errors_preserves_ties(row_count):
    se_error_counts = np.arange(10, 19)
    mse_error_counts = se_error_counts + np.array([1, 1, 1, 1, 1, 1, 2, -1, -1])
    errors = (
        100 * pd.DataFrame({"se": se_error_counts, "mse": mse_error_counts}) / row_count
    ).round(6)
    assert rank_models(errors)["p_holm_mse"][0] == pytest.approx(
        compute_scipy_p(mse_error_counts - se_error_counts)
    )
