import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from eemrepro import run_experiment
from eemrepro.storage.journal import Journal
from tests.conftest import FORMAT1, PROGNOSIS_COMMAND, ROOT, read_directory

pytestmark = pytest.mark.slow


def test_adaptive_learning_rate_converges_faster_than_the_low_fixed_rate(cli):
    assert "h = 2, 7 hidden units" in cli("curves --out out").text
    curves = pd.read_csv("out/curves.csv", index_col="epoch")
    assert curves.shape == (150, 3)
    assert curves.loc[1, "adaptive"] == curves.loc[1, "fixed 0.1"]
    assert curves.loc[150, "adaptive"] < 1 < 5 < curves.loc[150, "fixed 0.1"]
    assert curves.loc[10, "fixed 2"] < curves.loc[10, "adaptive"]


def test_sensitivity_row_matches_a_standalone_run(cli):
    Path("config.toml").write_text(
        'datasets = "sonar"\nvariants = [{epochs = 15}, {per_cost.mse.epochs = 5}]'
    )
    assert cli("sensitivity --config config.toml --repetitions 3 --seed 5 --out out").exit_code == 0
    table = pd.read_csv("out/sensitivity.csv", index_col="setting")
    assert table.index.tolist() == ["unchanged", "epochs=15", "mse.epochs=5"]
    standalone = run_experiment("sonar", epochs=15, repetitions=3, seed=5)
    expected = [
        standalone.agreement["difference"].abs().mean(),
        *standalone.comparisons.loc[0, ["difference", "corrected_low", "corrected_high"]],
    ]
    row = table.loc["epochs=15"]
    actual = row[["distance", "gap_se", "low_se", "high_se"]].tolist()
    assert actual == pytest.approx(expected, abs=1e-4)
    assert row.filter(like="claim_").tolist() == standalone.claims["verdict"].tolist()
    assert table.loc["mse.epochs=5", "high_se"] < 0
    assert np.isclose(*table.loc[["unchanged", "mse.epochs=5"], "error_se"])


def test_default_variants_cover_every_choice_that_the_paper_omits(cli):
    result = cli("sensitivity --repetitions 1 --set hidden=2 --set datasets=liver --out out")
    assert result.exit_code == 0
    keys = {setting.partition("=")[0] for setting in pd.read_csv("out/sensitivity.csv")["setting"]}
    assert keys >= {
        "scaling",
        "stratify",
        "init",
        "ce.units",
        "bandwidth_pick",
        "bandwidth",
        "rate_rule",
        "epochs",
    }


@pytest.mark.parametrize("arguments", ["own.csv", "liver --cost mse --cost log_cosh.py:log_cosh"])
def test_sensitivity_uses_the_fair_protocol_for_custom_data_and_costs(arguments, cli):
    shutil.copy(FORMAT1 / "own.csv", ".")
    shutil.copy(ROOT / "docs" / "log_cosh.py", ".")
    result = cli(f"sensitivity {arguments} --repetitions 1 --hidden 2 --set epochs=3 --out out")
    assert result.exit_code == 0
    variants = json.loads(Path("out/run.json").read_text())["settings"]["variants"]
    assert len(variants) > 5
    assert {settings["protocol"] for settings in variants.values()} == {"fair"}
    assert ("log_cosh" in variants["unchanged"]["costs"]) == ("liver" in arguments)


@pytest.mark.parametrize(
    "study", ["curves", "sensitivity --config variants.toml", PROGNOSIS_COMMAND]
)
def test_every_study_resumes_describes_its_data_and_accepts_seed_and_jobs(study, cli, monkeypatch):
    def append_two_then_fail(journal, result, append_result=Journal.append_result):
        if len(appended) == 2:
            raise MemoryError
        appended.append(result)
        return append_result(journal, result)

    appended, command_line = [], f"{study} --repetitions 3"
    shutil.copytree(FORMAT1, ".", dirs_exist_ok=True)
    with monkeypatch.context() as patch:
        patch.setattr(Journal, "append_result", append_two_then_fail)
        assert cli(f"{command_line} --out resumed").exit_code == 2
    assert "Resuming: 2 splits" in cli(f"{command_line} --out resumed").text
    assert " rows, " in cli(f"{command_line} --jobs 1 --out serial").stderr
    assert read_directory("resumed") == read_directory("serial")
    cli(f"{command_line} --seed 1 --out reseeded")
    file_name = f"{study.split()[0]}.csv"
    assert read_directory("resumed")[file_name] != read_directory("reseeded")[file_name]


def test_invalid_variant_is_rejected_before_training(cli):
    Path("config.toml").write_text("variants = [{epochs = 9}, {scalling = 'none'}]")
    assert "Did you mean 'scaling'" in cli("sensitivity --config config.toml").text
    assert not Path("results").exists()


def test_variant_may_have_a_single_cost(cli):
    Path("config.toml").write_text('datasets = "liver"\nhidden = 2\nvariants = [{costs = ["se"]}]')
    assert cli("sensitivity --config config.toml --repetitions 2 --out out").exit_code == 0
    assert set(pd.read_csv("out/comparisons.csv")["setting"]) == {"unchanged"}


def test_renamed_cost_inherits_from_its_base_and_keeps_its_overrides():
    Path("config.toml").write_text('per_cost.early = { cost = "ce", epochs = 3 }')
    settings = run_experiment(
        "liver", config="config.toml", costs=["ce", "early"], epochs=9, hidden=2, repetitions=1
    ).settings
    early, ce = settings.get_training_settings("early"), settings.get_training_settings("ce")
    assert (early.activation, early.epochs, ce.epochs) == ("logistic", 3, 9)
