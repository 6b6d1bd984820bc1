import pytest

from eemrepro.papers.claims import evaluate_claims
from eemrepro.papers.published import load_published_cells

TABLE2 = load_published_cells()
REPETITIONS = dict.fromkeys(TABLE2["dataset"], 20)


def test_every_claim_holds_on_the_published_cells():
    claims = evaluate_claims(TABLE2, REPETITIONS)
    assert claims["reproduced"].str.startswith("holds").all()
    assert claims["published"].tolist()[-2:] == ["holds: 38 of 55 cells", "holds: 34 of 55 cells"]


def test_every_claim_can_be_reproduced_and_contradicted():
    stds = TABLE2["cost"].map({"se": 0.001, "mse": 0.002, "ce": 0.002})
    assert set(evaluate_claims(TABLE2.assign(std=stds), REPETITIONS)["verdict"]) == {"reproduced"}
    inverted = TABLE2.assign(mean=50 - TABLE2["mean"], std=0.003 - stds)
    inverted.loc[inverted["cost"] == "se", "mean"] += 3
    assert evaluate_claims(inverted, REPETITIONS)["verdict"].tolist() == ["not reproduced"] * 10


@pytest.mark.parametrize(
    ("se_error", "expected"),
    [
        (3.44, "too close to call"),
        (3.30, "too close to call"),
        (3.28, "reproduced"),
        (3.46, "too close to call"),
        (3.62, "not reproduced"),
    ],
)
def test_margin_below_one_standard_error_is_too_close_to_call(se_error, expected):
    # The margin's standard error is 0.5 × √(2/20) = 0.158.
    means = TABLE2["cost"].map({"se": se_error, "mse": 3.45, "ce": 4})
    claims = evaluate_claims(TABLE2.assign(mean=means, std=0.5), REPETITIONS).set_index("claim")
    assert claims["verdict"]["On WDBC, SE has the lowest best error"] == expected


def test_cell_count_has_the_standard_error_of_five_datasets():
    assert set(evaluate_claims(TABLE2, REPETITIONS)["verdict"][-2:]) == {"too close to call"}


def test_claim_with_a_missing_cell_is_not_evaluated():
    cells = TABLE2.query("dataset == 'sonar' or (dataset == 'pima' and hidden < 12)")
    claims = evaluate_claims(cells, REPETITIONS)
    assert ((claims["verdict"] != "not evaluated") == claims["claim"].str.contains("SONAR")).all()
