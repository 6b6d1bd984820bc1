"""Fixtures that several of the report's test modules share."""

import numpy as np
import pandas as pd
import pytest

from eemrepro import run_experiment
from eemrepro.cli import invoke
from eemrepro.report import terminal
from tests.report.helpers import MARKUP_NAMES


@pytest.fixture(scope="package")
def markup_results(tmp_path_factory):
    """A reported run whose data set names and labels hold markup, formulas and escape codes."""
    labels = ["[/bold]\x1b[31m", "<b>*x*"] * 15
    frame = pd.DataFrame({"x": np.random.default_rng(0).normal(size=30), "<i>y": labels})
    results = run_experiment(
        dict.fromkeys(MARKUP_NAMES, frame),
        hidden=[2, 3],
        repetitions=2,
        out=tmp_path_factory.mktemp("names"),
    )
    assert invoke(["report", str(results.directory)]) == 0
    return results


@pytest.fixture
def render_lines(capsys, monkeypatch):
    """A function that prints blocks to an 80-column terminal, and returns the lines."""
    monkeypatch.setattr(terminal._stdout_console, "_width", 80)

    def render_blocks(blocks):
        terminal.print_blocks(blocks)
        lines = capsys.readouterr().out.splitlines()
        assert max(map(len, lines)) <= 80
        return lines

    return render_blocks
