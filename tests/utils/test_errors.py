"""The error for a comma-separated list advises repeating an option only if it is repeatable."""

import shutil
from pathlib import Path

import pytest

from eemrepro import EEMClassifier, InputError
from tests.conftest import FORMAT1, PROGNOSIS_COMMAND


@pytest.fixture(autouse=True)
def _write_tables(_use_temporary_working_directory):
    Path("t.csv").write_text("a,b,y\n0.5,1,p\n3,7,p\n2,4,q\n8,2,q\n")
    shutil.copy(FORMAT1 / "cohort.csv", ".")


@pytest.mark.parametrize(
    "command_line",
    [
        "run t.csv --drop a,b",
        "run t.csv --keep a,b",
        "run t.csv --cost se,mse",
        "fit t.csv --model m.eem --cost se,mse",
        "run t.csv --baseline forest,boosting",
        "run --dataset sonar,liver",
        "run --dataset offline:haberman,servo",
        "fetch sonar,liver",
        f"{PROGNOSIS_COMMAND} --stage stage,months",
    ],
)
def test_list_for_repeatable_option_advises_repeating_it(command_line, cli):
    result = cli(command_line)
    assert (result.exit_code, "repeat the option" in result.text) == (2, True), result.text


@pytest.mark.parametrize(
    "command_line",
    [
        "run t.csv --target a,b",
        "run t.csv --group a,b",
        "run t.csv --time a,b",
        "run t.csv --task classification,regression",
        "run t.csv --protocol paper,fair",
        "run t.csv --set scaling=minmax,none",
        "run t.csv --cost mine --set per_cost.mine.cost=se,mse",
        PROGNOSIS_COMMAND.replace("--event died", "--event died,stage"),
    ],
)
def test_list_for_single_value_option_advises_one_value(command_line, cli):
    result = cli(command_line)
    assert (result.exit_code, "Give one value" in result.text) == (2, True), result.text


def test_list_for_estimator_cost_advises_one_value():
    with pytest.raises(InputError, match="Give one value"):
        EEMClassifier(cost="se,mse").fit([[0], [1], [2], [3]], [0, 0, 1, 1])
