"""Test that inputs are read once and never overwritten, and outputs keep modes, links and pipes."""

import errno
import importlib.util
import logging
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import filelock
import pytest

from eemrepro import InputError, load_model, run_experiment
from eemrepro.utils import files, limits
from tests.conftest import COMMAND, posix_only
from tests.helpers.tables import as_arff, as_csv, as_parquet, as_xlsx, load_dataset, make_frame

FIT_COMMAND = "fit t.csv --cost mse --hidden 2 --model"


@pytest.fixture
def fitted_model(cli):
    """Write the table t.csv, and the model m.eem that is fitted on it."""
    make_frame().to_csv("t.csv", index=False)
    assert cli(FIT_COMMAND, "m.eem").exit_code == 0


def create_pipe(content):
    """Return the path of a named pipe, to which a background thread writes `content`."""

    def write_content():
        with open("pipe", "wb", buffering=0) as pipe, suppress(BrokenPipeError):
            pipe.write(content)

    os.mkfifo("pipe")
    threading.Thread(target=write_content, daemon=True).start()
    return Path("pipe")


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        (f"{FIT_COMMAND} nodir/../t.csv", "an input"),
        (f"{FIT_COMMAND} nodir/../t.csv --force", "an input"),
        (f"{FIT_COMMAND} nodir/../m.eem", "--force"),
        (f"{FIT_COMMAND} newdir/", "is a directory"),
        ("predict m.eem t.csv --out nodir/../t.csv", "an input"),
        ("predict m.eem t.csv --out nodir/../m.eem --force", "an input"),
        ("predict m.eem t.csv --out newdir/", "is a directory"),
        ("run t.csv --out nodir/../t.csv", "is a file"),
        ("inspect t.csv --target a --target b --target kind", "--target takes one value"),
        ("run t.csv --hidden 2 --hidden 3", "--hidden takes one value"),
    ],
)
def test_rejected_command_changes_no_files(command_line, message, fitted_model, cli):
    original_files = {path: path.read_bytes() for path in Path().iterdir()}
    result = cli(command_line)
    assert (result.exit_code, message in result.text) == (2, True)
    assert {path: path.read_bytes() for path in Path().iterdir()} == original_files


def test_tilde_expands_to_home_directory(fitted_model, cli, monkeypatch):
    for name in "HOME", "USERPROFILE":
        monkeypatch.setenv(name, str(Path("home").absolute()))
    assert cli(f"{FIT_COMMAND}=~/m.eem").exit_code == 0
    assert cli("predict ~/m.eem t.csv --out=~/x.csv").exit_code == 0
    assert cli("run t.csv --repetitions 1 --out=~/run").exit_code == 0
    assert cli("report ~/run").exit_code == 0
    assert (sorted(os.listdir("home")), Path("~").exists()) == (["m.eem", "run", "x.csv"], False)


@posix_only
def test_overwriting_preserves_mode_and_symlink(fitted_model, cli):
    Path("private.csv").touch(0o600)
    Path("link.csv").symlink_to("private.csv")
    assert cli("predict m.eem t.csv --out link.csv --force").exit_code == 0
    assert Path("link.csv").is_symlink()
    assert Path("private.csv").stat().st_mode & 0o777 == 0o600
    assert len(Path("private.csv").read_text().splitlines()) == 61


@pytest.fixture(params=[errno.EPERM, errno.EOPNOTSUPP], ids=errno.errorcode.get)
def failing_chmod(request, monkeypatch):
    def raise_chmod_error(*_arguments, **_options):
        raise OSError(request.param, os.strerror(request.param))

    for name in "chmod", "fchmod":
        monkeypatch.setattr(os, name, raise_chmod_error)


def test_run_finishes_if_chmod_fails(failing_chmod, cli):
    for command_line in "run liver --hidden 2 --repetitions 1 --out out", "report out":
        result = cli(command_line)
        assert (result.exit_code, "chmod" in result.text) == (0, False), result.text


@posix_only
@pytest.mark.parametrize("mode", [0o600, 0o400])
def test_overwriting_preserves_private_mode_if_chmod_fails(mode, failing_chmod):
    path = Path("private.csv")
    path.touch(mode)
    Path(f".private.csv.{os.getpid()}.eemrepro-draft").touch(0o644)  # from a killed process
    files.write_file_atomically(path, b"new")
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"new", mode)


@posix_only
def test_overwriting_preserves_mode_that_umask_excludes():
    path = Path("shared.csv")
    path.touch()
    path.chmod(0o666)
    files.write_file_atomically(path, b"new")
    assert path.stat().st_mode & 0o777 == 0o666


@posix_only
def test_overwriting_warns_if_file_system_widens_mode(failing_chmod, caplog, monkeypatch):
    path = Path("private.csv")
    path.touch(0o600)
    open_descriptor = os.open
    monkeypatch.setattr(os, "open", lambda name, flags, _mode: open_descriptor(name, flags, 0o700))
    monkeypatch.setattr(logging.getLogger("eemrepro"), "handlers", [caplog.handler])
    files.write_file_atomically(path, b"new")
    assert "private.csv changes from 600 to 700" in caplog.text


@posix_only
def test_lock_falls_back_if_flock_fails_with_enotsup(monkeypatch):
    def raise_flock_error(*_arguments):
        raise OSError(errno.ENOTSUP, "Operation not supported")

    # This is the value on macOS. On Linux, ENOTSUP equals EOPNOTSUPP.
    monkeypatch.setattr(errno, "ENOTSUP", 45)
    monkeypatch.setattr("fcntl.flock", raise_flock_error)
    module = importlib.util.module_from_spec(files.__spec__)
    files.__spec__.loader.exec_module(module)
    path = Path("a.lock")
    with (
        module.acquire_file_lock(path),
        pytest.raises(filelock.Timeout),
        module.acquire_file_lock(path),
    ):
        pass


@posix_only
def test_predict_writes_to_named_pipe(fitted_model, cli):
    os.mkfifo("pipe")
    reader = os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)
    assert cli("predict m.eem t.csv --out pipe --force").exit_code == 0
    assert (os.read(reader, 1 << 16).count(b"\n"), Path("pipe").is_fifo()) == (61, True)
    os.close(reader)


@posix_only
def test_predict_appends_to_redirected_stdout(fitted_model):
    Path("log").write_text("earlier\n")
    command = [*COMMAND, "predict", "m.eem", "t.csv", "--out", "/dev/stdout"]
    with Path("log").open("a") as log:
        subprocess.run(command, stdout=log, check=True)
    lines = Path("log").read_text().splitlines()
    assert (lines[0], len(lines)) == ("earlier", 62)


@posix_only
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_interrupted_predict_leaves_no_file_and_no_resume_hint(signal_number, fitted_model):
    code = (
        "import os, pathlib; from eemrepro.cli import main;"
        f"pathlib.Path.replace = lambda *_: os.kill(os.getpid(), {signal_number:d}); main()"
    )
    command = [sys.executable, "-c", code, "predict", "m.eem", "t.csv", "--out", "p.csv"]
    process = subprocess.run(command, capture_output=True, text=True)
    assert (process.returncode, process.stderr.strip()) == (128 + signal_number, "Interrupted.")
    assert sorted(os.listdir()) == ["m.eem", "t.csv"]


@posix_only
@pytest.mark.parametrize("serialize", [as_csv, as_arff, as_parquet, as_xlsx])
def test_pipe_and_file_give_same_dataset(serialize):
    content = serialize(make_frame(3000))
    content = content.read_bytes() if isinstance(content, Path) else content
    content = content.encode() if isinstance(content, str) else content
    actual, expected = load_dataset(create_pipe(content)), load_dataset(content)
    assert actual.summary.fingerprint == expected.summary.fingerprint


@posix_only
@pytest.mark.parametrize("load", [load_dataset, load_model])
def test_size_limit_applies_to_pipe(load, monkeypatch):
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 100)
    with pytest.raises(InputError, match="Too many bytes"):
        load(create_pipe(as_csv(make_frame()).encode()))


@pytest.mark.skipif(sys.platform != "linux", reason="needs file names of any bytes")
def test_non_utf8_file_name_is_supported(cli):
    name = os.fsdecode(b"caf\xe9.csv")
    Path(name).write_text(as_csv(make_frame()))
    for command_line in (
        "inspect --json",
        "run --repetitions 1 --out out",
        f"fit --model {name}.eem",
    ):
        assert cli(command_line, name).exit_code == 0
    assert cli("report out").exit_code == 0


@pytest.mark.parametrize("arguments", [{"jobs": "2"}, {"jobs": 1.5}, {"out": 5}, {"force": "no"}])
def test_argument_of_wrong_type_is_named_in_error(arguments):
    with pytest.raises(InputError, match=f"{next(iter(arguments))} cannot be"):
        run_experiment("liver", **arguments)
