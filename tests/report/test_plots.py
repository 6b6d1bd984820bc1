"""The values that the plots draw."""

from functools import partial

import pytest
from matplotlib.figure import Figure

from eemrepro.papers.paper_report import build_report
from eemrepro.report import plots
from eemrepro.report.summary import select_main_comparisons
from eemrepro.tasks.metrics import ERROR
from tests.helpers.synthetic_results import make_results


@pytest.mark.parametrize("costs", [["se", "mse"], ["mse", "se"]])
def test_the_difference_plot_puts_the_better_cost_to_the_left(costs):
    errors = {"d": {"se": 20, "mse": 25}, "e": {"se": 22, "mse": 20}}
    pairs = select_main_comparisons(make_results(errors, costs=costs))
    figure = Figure()
    plots.plot_differences.__wrapped__(figure, pairs, ["d", "e"], ERROR)
    [axes] = figure.axes
    assert axes.get_xlabel() == "left of 0, SE is better"
    points = {line.get_marker(): line.get_xydata().ravel().tolist() for line in axes.lines[1:]}
    assert points == {"<": pytest.approx([-5, 0]), ">": pytest.approx([2, 1])}
    assert axes.get_yticklabels()[1].get_text() == "e"
    low, high = axes.collections[1].get_segments()[0][:, 0]
    assert (low, high) == pytest.approx((-6.79, -3.21), abs=0.01)


def test_the_size_and_agreement_plots_show_the_values_of_the_cells(table2, monkeypatch):
    cells, figure = table2.agreement.query("dataset == 'sonar' and cost == 'se'"), Figure()
    plots.plot_error_by_size.__wrapped__(figure, cells, cells, 20, ERROR)
    bar = figure.axes[0].collections[0].get_segments()[0]
    first_cell = cells.iloc[0]
    half_width = (
        2.093 * first_cell["std"] / 20**0.5
    )  # Student's t at 97.5%, with 19 degrees of freedom
    expected = [2, first_cell["mean"] - half_width, 2, first_cell["mean"] + half_width]
    assert bar.ravel() == pytest.approx(expected, abs=1e-3)

    figure = Figure()
    monkeypatch.setattr(plots, "plot_scatter", partial(plots.plot_scatter.__wrapped__, figure))
    list(build_report(table2).build_sections(is_html=True))
    assert figure.axes[0].get_xlabel().startswith("published")
    assert list(figure.axes[0].lines[1].get_xdata())[:11] == cells["published_mean"].tolist()
