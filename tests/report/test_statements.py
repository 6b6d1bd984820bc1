"""Every sentence of a regression's summary agrees with the stored numbers."""

import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from eemrepro import load_results, run_experiment
from eemrepro.report.summary import build_summary, orient_comparisons
from eemrepro.stats.negentropy import estimate_negentropy

OPTIONS = {"target": "y", "task": "regression", "hidden": 8, "repetitions": 2, "epochs": 120}
MODEL_NAMES = {"SE": "se", "MSE": "mse", "Huber": "huber", "MAE": "mae"}
MODEL_NAMES["linear regression"] = "linear"
VERDICTS = {
    "beats": "better",
    "loses to": "worse",
    "is practically equal to": "equivalent",
    "against": "inconclusive",
}


def make_table(seed, row_count=300, noise=0.3, signal=1.0, curvature=0.0, outlier=0.0, step=0.0):
    """`outlier` is added to one target, and targets are rounded to multiples of `step`."""
    rng = np.random.default_rng(seed)
    a, b = rng.normal(size=(2, row_count))
    y = signal * (a + b + curvature * a * b) + noise * rng.normal(size=row_count)
    y = step * np.round(y / step) if step else y
    y[0] += outlier
    return pd.DataFrame({"a": a, "b": b, "y": y})


def check_learning_statement(text, results):
    constant = results.against_constant.set_index("cost")
    errors = results.models.set_index("model")["rmse"]
    has_learned = (constant["corrected_p_holm"] < 0.05) & (constant["difference"] < 0)
    assert text.startswith("No model learned") == (not has_learned.any())
    assert text.startswith("Every model learned") == has_learned.all()
    if match := re.match("Every model but (.*) learned", text):
        assert all(errors[MODEL_NAMES[name]] >= errors["mean"] for name in match[1].split(", "))
    if errors.min() < errors["mean"] / 3:
        assert has_learned.any()


def check_comparison(text, other, verdict, results):
    errors = results.models.set_index("model")["rmse"]
    frames = pd.concat([results.comparisons, results.baselines])
    row = orient_comparisons(frames, "se", other).iloc[0]
    assert row["verdict"] == VERDICTS[verdict]
    is_exact = errors[["se", other]] < 1e-4 * errors["mean"]
    if "both are exact" in text:
        assert is_exact.all()
    elif "is exact" in text:
        assert is_exact.any()
    else:
        match = re.search(r": (?:the same|([\d.]+)% (less|more)) RMSE", text)
        stated = float(match[1] or 0) * (-1 if match[2] == "less" else 1)
        assert stated == pytest.approx(100 * (errors["se"] / errors[other] - 1), abs=0.06, rel=1e-3)
        excludes_zero = row["corrected_low"] > 0 or row["corrected_high"] < 0
        assert ("Holm's adjustment" in text) == (excludes_zero and verdict == "against")
        assert excludes_zero or verdict not in ("beats", "loses to")


def check_trained_counts(text, results):
    fractions = results.models.set_index("model")["trained_fraction"]
    counts = re.findall(r"(\w+)-trained networks in (\d+) of (\d+) splits", text)
    stated = {name: int(count) / int(total) for name, count, total in counts}
    assert stated == {"entropy": fractions["se"], "Huber": fractions["huber"]}
    assert ("In the other splits" in text) == (min(stated.values()) < 1)


@pytest.mark.slow
@settings(max_examples=25)
@given(
    seed=st.integers(0, 1000),
    noise=st.sampled_from([0, 0.05, 1]),
    signal=st.sampled_from([1e-3, 0.3, 1]),
    curvature=st.sampled_from([0, 1]),
    outlier=st.sampled_from([0, 10, 1000]),
    step=st.sampled_from([0, 1e-3, 1]),
)
def test_each_sentence_agrees_with_the_stored_numbers(
    tmp_path_factory, seed, noise, signal, curvature, outlier, step
):
    table = make_table(seed, 200, noise * signal**0.1, signal, curvature, outlier, step * signal)
    directory = tmp_path_factory.mktemp("run")
    run_experiment(table, out=directory, group="none", **OPTIONS)
    results = load_results(directory)
    learning, errors, *sentences = build_summary(results)

    check_learning_statement(learning, results)
    stated_errors = [float(x) for x in re.findall(r" (\d[\d.e+-]*\d|\d)(?=[,;]|\.$)", errors)]
    expected = results.models.set_index("model")["rmse"][[*MODEL_NAMES.values(), "mean"]]
    assert stated_errors == pytest.approx(expected.tolist(), rel=1e-3)
    compared = []
    for text in sentences:
        if match := re.match(rf"SE ({'|'.join(VERDICTS)}) ({'|'.join(MODEL_NAMES)})\b", text):
            compared.append(MODEL_NAMES[match[2]])
            check_comparison(text, compared[-1], match[1], results)
    assert compared == ["mse", "huber", "mae", "linear"]
    check_trained_counts(next(text for text in sentences if "Validation chose" in text), results)
    beats_mse = results.comparisons["verdict"].iloc[0] == "better"
    false_claims = ["no clear gain", "MSE is already the best"] if beats_mse else ["Entropy gains"]
    assert not any(claim in text for claim in false_claims for text in sentences)


def test_one_mistyped_target_does_not_hide_that_every_model_learned():
    results = run_experiment(make_table(0, 1000, noise=0.05, outlier=7), **OPTIONS)
    assert build_summary(results)[0].startswith("Every model learned")
    assert set(results.baselines.query("other == 'mean'")["verdict"]) == {"better"}


def test_exact_fits_are_called_exact_and_the_columns_are_named():
    results = run_experiment(make_table(0, noise=0).assign(c=np.sin(np.arange(300))), **OPTIONS)
    assert "a, b determine the target" in results.manifest.datasets[0].notes[0]
    linear = next(text for text in build_summary(results) if "linear regression:" in text)
    assert linear.endswith("exact, up to rounding.")


@pytest.mark.parametrize(
    ("distribution", "expected"),
    [
        ("normal", 0),
        ("uniform", np.log(np.pi * np.e / 6) / 2),
        ("exponential", np.log(2 * np.pi / np.e) / 2),
    ],
)
def test_negentropy_matches_its_closed_form(distribution, expected):
    sample = getattr(np.random.default_rng(0), distribution)(size=20_000)
    assert estimate_negentropy(5 * sample + 3) == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("unit", [1e-3, 1e5])
def test_a_regression_is_checked_against_another_run_by_the_ratio_of_errors(unit, cli):
    table = make_table(0, curvature=1, noise=0.1)
    table["y"] *= unit
    for name, epochs in ("reference", 120), ("same", 120), ("undertrained", 2):
        run_experiment(table, out=name, costs="mse", **OPTIONS | {"epochs": epochs})
    assert cli("check same --against reference").exit_code == 0
    failed = cli("check undertrained --against reference")
    assert failed.exit_code == 1
    assert re.search(r"largest difference is \d+\.\d+%", failed.text)


def test_predict_counts_and_names_the_rows_far_outside_the_training_range(cli):
    table = make_table(0)
    table.to_csv("train.csv", index=False)
    cli("fit train.csv --target y --model m.eem --cost mse --hidden 4")
    assert "far outside" not in cli("predict m.eem train.csv --out a.csv").text
    table.loc[[3, 10], "b"] = 99999
    table.to_csv("new.csv", index=False)
    text = cli("predict m.eem new.csv --out b.csv").text
    assert "unreliable: 2. They are row 5 (b is 99999" in text
    assert "row 12 (b is 99999" in text
