import json
import re
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

from eemrepro import run_experiment
from eemrepro.config.protocols import make_settings
from eemrepro.config.settings import SETTING_KEYS
from eemrepro.experiment.config_file import merge_config_file
from eemrepro.experiment.request import Request
from eemrepro.io.openml_cache import SourceSettings
from tests.conftest import ROOT

MINIMAL_RUN_FLAGS = "--repetitions 1 --hidden 2 --set epochs=3"
CSV_TEXT = "x,y,z\n0.5,a,p\n3,b,p\n2,a,q\n8,b,q\n"


def read_manifest(directory):
    return json.loads(Path(directory, "run.json").read_text())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--dataset sonr", "Did you mean 'sonar'"),
        ("--dataset missing.csv", "missing.csv"),
        ("--dataset openml:iris", "OpenML's number"),
        ("--cost msee", "Did you mean 'mse'"),
        ("--cost se,mse", "repeat the option"),
        ("--protocol papr", "Did you mean 'paper'"),
        ("--set epoch=3", "Did you mean 'epochs'"),
        ("--set scaling=minmx", "Did you mean 'minmax'"),
        ("--set per_cost.mse.epoch=3", "Did you mean 'epochs'"),
        ("--set per_cost.msee.epochs=3", "Did you mean 'mse'"),
        ("--set per_cost=3", "per_cost takes"),
        ("--set epochs", "KEY=VALUE"),
        ("--set epochs=0", "epochs cannot be 0"),
        ("--set epochs=many", "epochs cannot be 'many'"),
        ("--set bandwidth=0.01", ">= 0.1"),
        ("--set bandwidth=nan", "bandwidth cannot be"),
        ("--set rate=inf", "rate cannot be"),
        ("--hidden 12-2", "as in 2-12"),
        ("--hidden 0", ">= 1"),
        ("--hidden 2001", "<= 2000"),
        ("--hidden 1-99999999999", "Too many hidden sizes"),
        ("--repetitions 10001", "<= 10000"),
        ("--repetitions 10000 --hidden 1-100", "Too many fits"),
        ("sonar --protocol fair --hidden 1901-2000 --set committee=20", "over all networks"),
        ("--seed -1", "seed cannot be -1"),
        ("--jobs 0", "jobs cannot be 0"),
        ("--jobs 2 --scheduler 127.0.0.1:1", "Leave --jobs out"),
        ("--baseline forrest", "Did you mean 'forest'"),
        ("--dataset sonar --target 3", "apply to files"),
        ("--config missing.toml", "No such file"),
    ],
)
def test_an_invalid_option_is_rejected_before_training(options, message, cli):
    result = cli(f"run {options}")
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr
    assert result.stderr.count("\n") == 1
    assert not Path("results").exists()


def test_options_override_the_config_and_paths_are_relative_to_it(cli):
    Path("study").mkdir()
    Path("study/a.csv").write_text(CSV_TEXT)
    Path("study/c.toml").write_text(
        "seed = 3\nepochs = 9\nrate = 0.5\n"
        'datasets = [{path = "a.csv", target = "y", drop = [3]}, "liver"]'
    )
    assert cli(f"run --config study/c.toml --seed 4 {MINIMAL_RUN_FLAGS} --out out").exit_code == 0
    settings, [summary, _] = read_manifest("out")["settings"], read_manifest("out")["datasets"]
    assert [settings[key] for key in ("protocol", "seed", "epochs", "rate")] == ["fair", 4, 3, 0.5]
    assert (summary["target"], summary["features"]) == ("y", 1)


def test_a_global_setting_overrides_the_protocols_per_cost_setting():
    def get_activation(cost, **options):
        return (
            make_settings({"protocol": "paper", **options}).get_training_settings(cost).activation
        )

    assert get_activation("ce") == "logistic"
    assert get_activation("ce", units="tanh") == "tanh"
    assert get_activation("kl") == "tanh"


def logistic(outputs, targets, power=2):
    """A custom cost that deliberately has the name of a baseline."""
    errors = outputs - targets
    return (errors**power).mean(), power * errors ** (power - 1) / errors.size


@pytest.mark.parametrize(
    ("options", "protocol"),
    [
        ({}, "paper"),
        ({"datasets": "sonar", "costs": ["renyi", "MSE"], "baselines": ["forest"]}, "paper"),
        ({"datasets": ["sonar", "custom.csv"]}, "fair"),
        ({"datasets": "offline:pima"}, "fair"),
        ({"datasets": "sonar", "costs": ["se", logistic]}, "fair"),
        ({"costs": [logistic], "protocol": "paper"}, "paper"),
    ],
)
def test_paper_is_the_default_only_for_built_in_data_and_costs(options, protocol):
    assert Request.from_options(options).settings.protocol == protocol


def test_costs_can_be_a_mapping_from_names_to_costs():
    options = {"datasets": "liver", "hidden": 3, "repetitions": 1}
    quartic = partial(logistic, power=4)
    costs = {"mse": "mse", "mse_copy": "mse", "Square": logistic, "fourth": quartic, "se": quartic}
    errors = run_experiment(costs=costs, **options).folds.groupby("cost", sort=False)["error"]
    errors_by_cost = errors.agg(list)
    assert list(errors_by_cost.index) == ["mse", "mse_copy", "Square", "fourth", "my_se"]
    assert errors_by_cost["mse"] == errors_by_cost["mse_copy"]
    assert errors_by_cost["Square"] != errors_by_cost["fourth"] == errors_by_cost["my_se"]
    request = Request.from_options(
        {"costs": [logistic, quartic]}
    )  # two functions with a baseline's name
    assert request.settings.costs == ("my_logistic", "my_my_logistic")


@pytest.mark.parametrize("study", ["run", "sensitivity --config none.toml"])
def test_dataset_options_are_applied_to_the_data_set(study, cli):
    rows = (f"{i},{i // 2 % 13},{i * 37 % 11 / 7},{'ab'[i % 2]}\n" for i in range(52))
    Path("d.csv").write_text("id,ward,x,y\n" + "".join(rows))
    Path("none.toml").write_text("variants = []")
    command_line = (
        f"{study} d.csv --target y --keep id --baseline forest {MINIMAL_RUN_FLAGS} --out out"
    )
    assert cli(f"{command_line} --group ward").exit_code == 0
    [summary] = read_manifest("out")["datasets"]
    assert (summary["features"], "ward" in summary["grouped"]) == (2, True)
    assert read_manifest("out")["settings"]["baselines"] == ["forest"]
    assert "other settings or data" in cli(f"{command_line} --group none --drop ward").text
    assert cli(f"{command_line} --sheet two --force").exit_code == 2


def test_files_with_the_same_name_get_distinct_dataset_names(cli):
    for directory in "a", "b":
        Path(directory).mkdir()
        Path(directory, "data.csv").write_text(CSV_TEXT)
    Path("sonar.csv").write_text(CSV_TEXT)
    cli(
        f"run --dataset a/data.csv --dataset b/data.csv --dataset sonar.csv "
        f"--dataset SONAR {MINIMAL_RUN_FLAGS} --out out"
    )
    names = [summary["name"] for summary in read_manifest("out")["datasets"]]
    assert names == ["a/data.csv", "b/data.csv", "sonar.csv", "sonar"]


def test_a_hidden_size_below_the_class_count_prints_a_note(cli):
    Path("three.csv").write_text(
        "x,y\n" + "".join(f"{i * 0.7},{'abc'[i % 3]}\n" for i in range(12))
    )
    assert "Hidden sizes below 3" in cli(f"run --dataset three.csv {MINIMAL_RUN_FLAGS}").text


@pytest.mark.parametrize("config", sorted(ROOT.glob("configs/*.toml")), ids=lambda path: path.stem)
def test_every_shipped_config_is_valid(config):
    options = merge_config_file(config, {})
    options.pop("variants", None)
    assert Request.from_options(options).settings.protocol == options["protocol"]


def test_the_docs_list_every_setting():
    text = (ROOT / "docs" / "settings.md").read_text(encoding="utf-8")
    assert not [
        key for key in SETTING_KEYS + SourceSettings.__struct_fields__ if f"`{key}`" not in text
    ]


def test_training_starts_before_pandas_is_imported():
    code = """
import sys
from eemrepro.cli import invoke
from eemrepro.experiment.workers import Workers
Workers.run_splits = lambda *_: print({"pandas", "pyarrow", "sklearn"} & set(sys.modules)) or exit()
invoke(["run"])
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_importing_the_command_line_imports_no_numerical_library():
    heavy_modules = {"numpy", "pandas", "numba", "sklearn"}
    code = f"import sys, eemrepro.cli; print({heavy_modules} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize("command", ["", "run", "fit", "predict", "inspect", "fetch", "prognosis"])
def test_help_is_not_truncated_and_suggests_only_accepted_settings(command, cli):
    text = cli(f"{command} --help").stdout
    assert not re.search(r"[a-z]\.\.\.$", text, re.MULTILINE)
    assert ("epochs=15" in text) == (command in ("run", "fit"))


def test_a_config_entry_that_the_top_level_would_override_is_refused(cli):
    Path("c.toml").write_text('target = "y"\ndatasets = [{ path = "t.csv", target = "z" }]')
    result = cli("run --config c.toml")
    assert result.exit_code == 2
    assert "sets target both for all data sets and for t.csv" in result.text
