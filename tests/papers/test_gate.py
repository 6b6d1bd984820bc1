"""`eemrepro check`, against the paper and against another run."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from eemrepro import api, load_results
from tests.conftest import COMMAND, REFERENCE, posix_only

pytestmark = pytest.mark.slow


@pytest.fixture
def table2_copy(table2):
    return Path(shutil.copytree(table2.directory, "copy"))


def test_new_run_agrees_with_the_paper(table2, cli):
    assert len(table2.agreement) == 165
    assert table2.agreement["difference"].abs().mean() <= 0.70
    assert table2.agreement["within_std"].sum() >= 155
    result = cli("check", table2.directory)
    assert result.exit_code == 0
    assert (
        f"{table2.agreement['beyond_chance'].sum()} of 165 cells differ beyond chance"
        in result.text
    )


def test_new_run_agrees_with_the_reference(table2, cli):
    assert cli("check", table2.directory, "--against", REFERENCE).exit_code == 0


def test_stored_reference_loads_completely():
    reference = load_results(REFERENCE)
    assert len(reference.folds) == 15_400
    pd.testing.assert_frame_equal(
        reference.cells, pd.read_csv(REFERENCE / "cells.csv"), check_dtype=False
    )


@pytest.mark.parametrize("assignment", ["scaling=minmax", "rate_rule=fixed", "epochs=15"])
def test_broken_method_fails_both_checks(assignment, cli):
    assert cli(f"run --set {assignment} --out broken").exit_code == 0
    result = cli("check broken")
    assert result.exit_code == 1
    assert "FAIL: the run does not agree" in result.text
    assert cli("check broken --against", REFERENCE).exit_code == 1


def test_only_the_reference_detects_mse_substituted_for_se(cli):
    assert cli("run --set per_cost.se.cost=mse --out swapped").exit_code == 0
    errors = load_results("swapped").cells.groupby("cost")["mean"].agg(list)
    assert errors["se"] == errors["mse"]
    assert cli("check swapped").exit_code == 0
    assert cli("check swapped --against", REFERENCE).exit_code == 1


@posix_only
def test_closed_stdout_does_not_change_the_exit_code():
    read_end, write_end = os.pipe()
    os.close(read_end)
    process = subprocess.run(
        [*COMMAND, "check", REFERENCE], stdout=write_end, stderr=subprocess.PIPE
    )
    os.close(write_end)
    assert (process.returncode, process.stderr) == (0, b"")


@pytest.mark.parametrize("error", [ZeroDivisionError, EOFError, BrokenPipeError(32, "Broken pipe")])
def test_exception_exits_with_2_unlike_disagreement(error, cli, monkeypatch):
    def raise_error(_directory):
        raise error

    monkeypatch.setattr(api, "load_results", raise_error)
    for stream in "sys.stdout", "sys.stderr":  # Typer replaces them after a broken pipe
        monkeypatch.setattr(stream, getattr(sys, stream.removeprefix("sys.")))
    assert cli("check results").exit_code == 2


def test_single_dataset_is_checked_against_its_limits(cli):
    cli("run --dataset sonar --out correct")
    cli("run --dataset sonar --set epochs=15 --out undertrained")
    assert [cli("check correct").exit_code, cli("check undertrained").exit_code] == [0, 1]
    subset = cli("check correct --against", REFERENCE)
    assert (subset.exit_code, "Not compared: 132 more cells" in subset.text) == (0, True)
    assert "differ in their settings: epochs." in cli("check undertrained --against correct").text
    assert "no run on the same data" in cli("check", REFERENCE, "--against", "correct").text


@pytest.mark.parametrize(("assignment", "exit_code"), [("init_range=0.30000003", 0), ("seed=1", 1)])
def test_against_tolerates_rounding_but_not_another_seed(assignment, exit_code, cli):
    cli(f"run --dataset wdbc --set {assignment} --out changed")
    assert cli("check changed --against", REFERENCE).exit_code == exit_code


@pytest.mark.parametrize("file_name", ["folds.csv", "cells.csv"])
def test_missing_cell_is_rejected(file_name, table2_copy, cli):
    lines = (table2_copy / file_name).read_text().splitlines(keepends=True)
    (table2_copy / file_name).write_text(
        "".join(line for line in lines if not line.startswith("pima,ce,7,"))
    )
    result = cli("check copy")
    assert result.exit_code == 2
    assert "pima, ce, 7 hidden units" in result.text


@pytest.mark.parametrize(
    ("modify", "message"),
    [
        (lambda manifest: manifest.update(finished=False), "unfinished"),
        (lambda manifest: manifest.update(format=99), "newer eemrepro"),
        (lambda manifest: manifest.pop("settings"), "damaged"),
        (lambda manifest: manifest["datasets"][0].update(fingerprint="0"), "other data"),
    ],
)
def test_invalid_manifest_is_rejected(modify, message, table2_copy, cli):
    manifest = json.loads((table2_copy / "run.json").read_text())
    modify(manifest)
    (table2_copy / "run.json").write_text(json.dumps(manifest))
    result = cli("check copy")
    assert result.exit_code == 2
    assert message in result.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--dataset liver --repetitions 2", "fewer than 20"),
        ("--dataset liver --hidden 2-3", "6 of its 33 cells"),
        ("--dataset liver.csv --protocol paper --set epochs=2", "other data"),
    ],
)
def test_run_that_departs_from_the_paper_is_rejected(options, message, cli):
    pd.DataFrame({"x": [0.5, 3, 2, 8], "y": [*"abab"]}).to_csv("liver.csv", index=False)
    assert cli(f"run {options} --out other").exit_code == 0
    result = cli("check other")
    assert result.exit_code == 2
    assert message in result.text


def test_missing_directory_is_rejected(cli):
    assert cli("check missing")[:2] == (2, "")
