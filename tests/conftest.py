import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import settings

from eemrepro import run_experiment
from eemrepro.cli import invoke

ROOT = Path(__file__).parents[1]
REFERENCE = ROOT / "results" / "reference"
FIXTURES = ROOT / "tests" / "fixtures"
FORMAT1 = FIXTURES / "results" / "format1"
PROGNOSIS_COMMAND = (
    "prognosis --cohort cohort.csv --time months --time-unit months --event died --stage stage "
    "--horizon 5"
)
COMMAND = [sys.executable, "-m", "eemrepro"]

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals, limits or pipes")

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=40)
settings.load_profile("seeded")


class CommandResult(NamedTuple):
    exit_code: int
    stdout: str
    stderr: str

    @property
    def text(self):
        """stdout and stderr with whitespace collapsed, since wrapping depends on the terminal."""
        return " ".join((self.stdout + self.stderr).split())


@pytest.fixture(autouse=True, scope="session")
def _isolate_environment(tmp_path_factory):
    """Hide the user's data cache, OpenML settings and proxy from all tests."""
    with pytest.MonkeyPatch.context() as patch:
        for name in "XDG_CACHE_HOME", "XDG_CONFIG_HOME":
            patch.setenv(name, str(tmp_path_factory.mktemp("home")))
        patch.setenv("no_proxy", "*")
        yield


@pytest.fixture(autouse=True)
def _use_temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cli(capsys):
    """A function that runs a command in this process. Its first argument is split at spaces."""

    def run_command(command_line, *arguments):
        exit_code = invoke([*command_line.split(), *map(str, arguments)])
        return CommandResult(exit_code, *capsys.readouterr())

    return run_command


@pytest.fixture(scope="session")
def table2(tmp_path_factory):
    """The results of running configs/table2.toml, computed once per test session."""
    output_directory = tmp_path_factory.mktemp("table2")
    return run_experiment(config=ROOT / "configs" / "table2.toml", out=output_directory)


def run_in_subprocess(command_line, **options):
    """Run an eemrepro command. `options` are passed to `subprocess.run`."""
    command = [*COMMAND, *command_line.split()]
    process = subprocess.run(command, capture_output=True, text=True, **options)
    return CommandResult(process.returncode, process.stdout, process.stderr)


def read_directory(directory):
    """Return each file's content by name, without lock files and subdirectories."""
    files = (path for path in Path(directory).iterdir() if path.is_file())
    return {path.name: path.read_bytes() for path in files if path.suffix != ".lock"}


def read_folds(directory):
    return Path(directory, "folds.csv").read_bytes()
