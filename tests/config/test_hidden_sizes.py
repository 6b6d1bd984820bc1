"""The values of `hidden` are alternative sizes of one layer, so each may occur only once."""

import numpy as np
import pytest

from eemrepro import InputError
from eemrepro.config.protocols import make_settings


@pytest.mark.parametrize(
    "hidden",
    ["10,10,4", "4,10,010", "2-10,10-12", [10, 4, 10], (10, "8-12"), np.array([10, 10])],
)
def test_repeated_hidden_size_is_rejected(hidden):
    with pytest.raises(InputError, match=r"repeats 10\. .* alternatives for one hidden layer"):
        make_settings({"hidden": hidden})


def test_distinct_hidden_sizes_are_sorted():
    assert make_settings({"hidden": "9,2-3,4-5"}).hidden == (2, 3, 4, 5, 9)


@pytest.mark.parametrize("option", ["--hidden 100,100,10", "--set hidden=[100,100,10]"])
def test_command_rejects_repeated_hidden_size(option, cli):
    result = cli(f"run liver --repetitions 1 --set epochs=1 {option}")
    assert (result.exit_code, "alternatives for one hidden layer" in result.text) == (2, True)
