from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

from eemrepro import run_experiment
from eemrepro.config.options import merge_options
from eemrepro.experiment.config_file import merge_config_file
from eemrepro.experiment.request import Request
from eemrepro.papers.sensitivity import DEFAULT_CONFIGS, label_variants
from eemrepro.stats.intervals import average_estimates
from eemrepro.tasks.classification import ClassificationTask
from eemrepro.tasks.regression import RegressionTask
from tests.conftest import ROOT

SHIPPED_CONFIGS = sorted([*(ROOT / "configs").glob("*.toml"), *DEFAULT_CONFIGS.values()])


@pytest.mark.parametrize(
    "config", SHIPPED_CONFIGS, ids=lambda path: f"{path.parent.name}/{path.name}"
)
def test_every_variant_of_a_shipped_config_is_valid_and_changes_a_setting(config):
    base_options = merge_config_file(config, {"protocol": "fair"} if "fair" in config.name else {})
    variants = base_options.pop("variants", [])
    task_type = ClassificationTask
    if "regression" in config.name:
        task_type, base_options["protocol"] = RegressionTask, "fair"

    def resolve_settings(options):
        return replace(Request.from_options(options), task_type=task_type).settings

    variant_settings = [
        resolve_settings(merge_options(base_options, overrides))
        for overrides in label_variants(variants).values()
    ]
    assert len(variant_settings) == len(variants)
    assert resolve_settings(base_options) not in variant_settings


def test_gap_column_averages_the_datasets_differences_on_new_data(cli):
    Path("config.toml").write_text(
        'datasets = ["liver", "sonar"]\nbandwidth = 2\nepochs = 20\nrepetitions = 2\n'
        "variants = [{label_noise = 0.2}]"
    )
    result = cli("sensitivity --config config.toml --out out")
    unchanged, noisy = pd.read_csv("out/sensitivity.csv").to_dict("records")
    standalone = run_experiment(["liver", "sonar"], bandwidth=2, epochs=20, repetitions=2)
    difference = average_estimates(
        [scores.estimate_difference("se", "mse") for scores in standalone.get_paired_scores()]
    )
    assert difference.mean == pytest.approx(
        (standalone.errors["se"] - standalone.errors["mse"]).mean(), abs=1e-5
    )
    actual = [unchanged[f"{prefix}_se"] for prefix in ("gap", "low", "high")]
    assert actual == pytest.approx([difference.mean, difference.low, difference.high], abs=1e-4)

    held_numbers = (
        standalone.claims.index[standalone.claims["reproduced"].str.startswith("holds")] + 1
    )
    assert [
        float(number) for number in str(unchanged["claims_held"]).split()
    ] == held_numbers.tolist()
    for claim in standalone.claims.iloc[[4, 6]].itertuples():
        assert f"{claim.claim} {int(claim.Index + 1 in held_numbers)} of 1" in result.text
    assert (unchanged["cells"], noisy["cells"]) == (66, 0)


def test_ineffective_variant_is_skipped_by_default_and_rejected_in_a_config(cli):
    options = "liver --cost mse --repetitions 1 --set hidden=2 --set epochs=2 --set init=glorot"
    result = cli(f"sensitivity {options} --out out")
    assert "no effect here: init_range=0.1;" in result.text
    assert not pd.read_csv("out/sensitivity.csv")["setting"].str.contains("init_range").any()

    Path("config.toml").write_text("variants = [{init_range = 0.1}]")
    rejected = cli(f"sensitivity {options} --config config.toml")
    assert (rejected.exit_code, "no effect" in rejected.text) == (2, True)


def test_fair_protocol_has_separate_default_variants(cli):
    result = cli("sensitivity liver --set protocol=fair --repetitions 1 --set epochs=2 --out out")
    assert "committee=1" in result.text
    assert "no effect" not in result.text
