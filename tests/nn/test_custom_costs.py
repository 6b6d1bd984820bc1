import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from eemrepro import COSTS, load_results, run_experiment
from eemrepro.nn.custom_costs import validate_custom_cost
from tests.conftest import ROOT

QUICK_RUN_COMMAND = "run --dataset liver --hidden 3 --repetitions 2"


def compute_mse(outputs, targets):
    errors = targets - outputs
    return (errors**2).mean(0).sum(), -2 * errors / len(errors)


def compute_variance(outputs, targets):
    errors = targets - outputs
    return errors.var(0).sum(), -2 * (errors - errors.mean(0)) / len(errors)


def test_the_documented_example_gets_tables_and_comparisons(cli):
    shutil.copy(ROOT / "docs" / "log_cosh.py", "custom.py")
    result = cli(f"{QUICK_RUN_COMMAND} --cost custom.py:log_cosh --cost mse --out out")
    assert "log_cosh against MSE" in result.text
    Path("custom.py").write_text("raise RuntimeError('never loaded again')")
    assert cli("report out").exit_code == 0
    assert load_results("out").cells["mean"].max() < 38


@pytest.mark.parametrize(
    ("function", "name"), [(compute_mse, "mse"), (compute_variance, "variance")]
)
def test_a_reimplemented_builtin_cost_gives_the_same_errors(function, name):
    folds = run_experiment(
        "sonar", costs=[function, name], hidden=4, repetitions=3, epochs=25
    ).folds
    errors = folds.groupby("cost")["error"].agg(list)
    assert errors[function.__name__] == errors[name]
    assert validate_custom_cost("custom", function, 3).shift_invariant == (name == "variance")


@pytest.mark.parametrize("output_count", [1, 3])
@pytest.mark.parametrize("name", COSTS)
def test_a_cost_may_compute_in_float32(name, output_count):
    def compute_float32_cost(y, t):
        return map(np.float32, COSTS[name](y.astype(np.float32), t, 1.0))

    cost = validate_custom_cost("custom", compute_float32_cost, output_count)
    assert cost.shift_invariant == COSTS[name].shift_invariant


def test_a_cost_may_mutate_its_arguments():
    def compute_mse_inplace(outputs, targets):
        targets -= outputs
        return np.mean(targets**2), -2 * targets / len(targets)

    cells = run_experiment(
        "sonar", costs=[compute_mse_inplace, compute_mse], hidden=2, repetitions=1
    ).cells
    assert cells["mean"].nunique() == 1


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return ((t - y) ** 2).mean(), 2 * (t - y) / y.size", "finite differences give"),
        ("return ((t - y) ** 2).mean(), 2 * (y - t)", "finite differences give"),
        ("return ((t - y) ** 2).mean(), (y - t).ravel()", "gradient of shape (24,)"),
        ("return ((t - y) ** 2).mean()", "returns (value, gradient)"),
        ("return float('nan'), y", "finite value"),
        ("raise SystemExit(0)", "SystemExit"),
        ("return 0, 0 * y", "non-zero gradient"),
        ("return 1 / 0", "ZeroDivisionError"),
        ("return (", "SyntaxError"),
    ],
)
def test_an_invalid_cost_is_rejected_before_training(body, message, cli):
    Path("custom.py").write_text(f"def f(y, t):\n    {body}\n")
    result = cli(f"{QUICK_RUN_COMMAND} --cost custom.py:f")
    assert result.exit_code == 2
    assert message in result.text
    assert not Path("results").exists()


@pytest.mark.parametrize(
    "statement", ["return float('nan'), y", "return 1, y * float('inf')", "raise SystemExit(0)"]
)
def test_a_cost_that_fails_only_on_real_data_is_named_and_gets_no_verdict(statement, cli):
    Path("custom.py").write_text(
        f"def compute_cost(y, t):\n    if len(y) > 30:\n        {statement}\n"
        "    return ((t - y) ** 2).mean(), 2 * (y - t) / y.size\n"
    )
    result = cli(f"{QUICK_RUN_COMMAND} --cost custom.py:compute_cost --cost mse")
    assert result.exit_code == 2
    assert "The cost compute_cost" in result.text
    assert "against" not in result.text


def test_a_naive_cross_entropy_handles_saturated_and_diverged_outputs():
    def compute_naive_cross_entropy(outputs, targets):
        return -np.log1p(outputs * targets).sum(), -targets / (1 + outputs * targets)

    cost = validate_custom_cost("naive", compute_naive_cross_entropy, 1)
    assert 30 < cost([1, -1], [1, 1])[0] < 40
    assert np.isnan(cost([np.nan, 0], [1, 1])[0])


@pytest.mark.parametrize(
    ("command", "config"),
    [
        ("run", 'costs = ["custom.py:f"]'),
        ("run", 'costs = "se,custom.py:f"'),
        ("fetch", 'costs = ["custom.py:f"]'),
        ("run", 'costs = ["x"]\nper_cost.x.cost = "custom.py:f"'),
        ("sensitivity", 'variants = [{costs = ["custom.py:f"]}]'),
    ],
)
def test_a_config_never_loads_code(command, config, cli):
    Path("custom.py").write_text("open('ran', 'w').close()")
    Path("c.toml").write_text(f'openml_server = "http://127.0.0.1:9"\n{config}')
    assert cli(f"{command} --config c.toml").exit_code == 2
    assert not Path("ran").exists()


def test_a_cost_that_declares_a_bandwidth_receives_it():
    def compute_scaled_mse(outputs, targets, factor=1, *, bandwidth=5):
        value, gradient = compute_mse(outputs, targets)
        return value * factor * bandwidth, gradient * factor * bandwidth

    def get_width_and_value(function):
        cost = validate_custom_cost("custom", function, 1)
        return cost.kernel_width, cost.function(np.zeros((1, 1)), np.ones((1, 1)), 3.0)[0]

    assert get_width_and_value(compute_scaled_mse) == (1, 3)
    assert get_width_and_value(partial(compute_scaled_mse, factor=2)) == (1, 6)
    assert get_width_and_value(partial(compute_scaled_mse, bandwidth=7)) == (0, 7)
    assert get_width_and_value(compute_mse) == (0, 1)


def test_annotations_that_only_a_type_checker_can_resolve_are_not_evaluated():
    Path("typed.py").write_text(
        "def compute_cost(y: Tensor, t: Tensor, bandwidth: Width):\n"
        "    return ((y - t) ** 2).sum() / bandwidth, 2 * (y - t) / bandwidth\n"
    )
    results = run_experiment(
        "liver", costs="typed.py:compute_cost", hidden=2, repetitions=1, epochs=2
    )
    assert set(results.folds["bandwidth"]) == {1, 2}
