"""Test the real `openml` client against a mock server on the loopback interface."""

import gzip
import hashlib
import json
import os
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pandas as pd
import pytest

from eemrepro import InputError
from eemrepro.datasets import offline
from eemrepro.datasets.catalogue import CATALOGUE, load_builtin
from eemrepro.io import openml_download
from eemrepro.io.openml_cache import SourceSettings
from tests.conftest import read_folds, run_in_subprocess
from tests.helpers.tables import as_arff, make_frame

pytestmark = pytest.mark.slow

API_KEY = "0123456789abcdef0123456789abcdef"
OPENML_LABELS = {
    "sonar": ("Mine", "Rock"),
    "liver": ("1", "2"),
    "ionosphere": ("b", "g"),
    "wdbc": ("1", "2"),
    "pima": ("tested_negative", "tested_positive"),
}
LIVER_COLUMNS = ["mcv", "alkphos", "sgpt", "sgot", "gammagt", "drinks"]


def build_openml_arff(name):
    """Serialize a built-in data set with OpenML's labels, and with its rows reversed."""
    dataset = load_builtin(name, SourceSettings(cache_dir="unused"))
    numbers = dataset.features.numbers
    columns = LIVER_COLUMNS if name == "liver" else [f"V{i}" for i in range(len(numbers))]
    lines = [f"@relation {name}", *(f"@attribute '{column}' REAL" for column in columns)]
    lines += [f"@attribute {dataset.summary.target} {{{','.join(OPENML_LABELS[name])}}}", "@data"]
    rows = zip(numbers.T[::-1], dataset.y[::-1], strict=True)
    lines += [",".join([*map(str, row), OPENML_LABELS[name][label]]) for row, label in rows]
    return "\n".join(lines).encode()


class MockOpenMLHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.request_paths.append(self.path)
        openml_id = int(self.path.partition("?")[0].rpartition("/")[2])
        name = next(name for name, entry in CATALOGUE.items() if entry.openml_id == openml_id)
        body = build_openml_arff(name)
        if server.fault == "timeout":
            server.shutdown_event.wait(60)
            return
        if server.busy_responses:
            return self.send_failure(*server.busy_responses.pop())
        if server.fault == "not found" and "/download/" in self.path:
            return self.send_failure(404, b"gone")
        body = server.parquet if "/parquet/" in self.path else server.content or body
        if server.fault == "wrong values":
            body = body.replace(b"\n0.", b"\n1.", 1)
        if server.fault == "error page":
            body = f"<html><body>Bad gateway for {API_KEY}</body></html>".encode()
        elif "/api/" in self.path:
            checksum = hashlib.md5(body + b"x" * (server.fault == "checksum")).hexdigest()
            fields = {"id": openml_id, "name": name, "version": 1, "format": "ARFF"}
            fields |= {"url": f"{server.base_url}/download/{openml_id}", "md5_checksum": checksum}
            fields["default_target_attribute"] = "drinks" if name == "liver" else "class"
            fields |= {"ignore_attribute": "selector"} if name == "liver" else {}
            fields |= server.fields
            xml = "".join(f"<oml:{key}>{value}</oml:{key}>" for key, value in fields.items())
            tag = "oml:data_set_description"
            body = f'<{tag} xmlns:oml="http://openml.org/openml">{xml}</{tag}>'.encode()
        self.send_response(200)
        self.send_header("Content-Encoding", "gzip")
        self.end_headers()
        self.wfile.write(gzip.compress(body))

    def send_failure(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        """Disable logging, so that stderr has only the output of the command under test."""


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A mock server, which is also the default server in the `openml` package's config.

    A test can set `fault` to a failure to simulate, `busy_responses` to (status, body) pairs to
    send first, `fields` to additions to the description, and `content` or `parquet` to a file.
    """
    mock = ThreadingHTTPServer(("127.0.0.1", 0), MockOpenMLHandler)
    mock.base_url = f"http://127.0.0.1:{mock.server_port}"
    mock.fault, mock.request_paths, mock.shutdown_event = None, [], threading.Event()
    mock.busy_responses, mock.fields, mock.content = [], {}, None
    mock.options = f"--set cache_dir=cache --set openml_server={mock.base_url}/api/v1/xml"
    for directory in "config/openml", ".openml":
        (tmp_path / directory).mkdir(parents=True)
        (tmp_path / directory / "config").write_text(
            f"apikey = {API_KEY}\nserver = {mock.base_url}/api/v1/xml\n"
        )
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("HOME", str(tmp_path))
    threading.Thread(target=mock.serve_forever, args=[0.01], daemon=True).start()
    yield mock
    mock.shutdown_event.set()
    mock.shutdown()
    mock.server_close()


@pytest.mark.parametrize(
    ("name", "expected_shape", "expected_sum"),
    [
        ("sonar", (60, 208), 3510.8897),
        ("liver", (6, 345), 88602.0),
        ("ionosphere", (34, 351), 2956.01597),
        ("wdbc", (30, 569), 1056474.45964),
        ("pima", (8, 768), 276392.701),
    ],
)
def test_builtin_datasets_load_offline(name, expected_shape, expected_sum):
    numbers = load_builtin(name, SourceSettings()).features.numbers
    assert numbers.shape == expected_shape
    assert numbers.sum() == pytest.approx(expected_sum, abs=1e-5)


def test_fetched_and_bundled_datasets_give_same_folds(server, cli):
    assert cli(f"fetch {server.options}").exit_code == 0
    assert not any(API_KEY in path for path in server.request_paths)
    server.request_paths.clear()
    cli(f"run --hidden 2 --repetitions 1 --set source=openml {server.options} --out fetched")
    cli("run --hidden 2 --repetitions 1 --out bundled")
    assert read_folds("fetched") == read_folds("bundled")
    assert not server.request_paths
    manifest = json.loads(Path("fetched/run.json").read_text())
    assert {summary["source"] for summary in manifest["datasets"]} == {"openml"}
    assert load_builtin("pima", SourceSettings(cache_dir="cache")).summary.source == "openml"


def test_failed_download_reports_cause_and_preserves_cache(server, cli):
    cli(f"fetch sonar {server.options}")
    cached_content = Path("cache/openml-40.arff").read_bytes()
    causes = {"error page": "error page", "checksum": "checksum", "wrong values": "known values"}
    for server.fault, cause in causes.items():
        result = cli(f"fetch sonar {server.options}")
        assert result.exit_code == 2
        assert cause in result.text
        assert "bundled copy" in result.text
        assert API_KEY not in result.text
        assert "<html" not in result.text
        assert os.listdir("cache") == ["openml-40.arff"]
        assert Path("cache/openml-40.arff").read_bytes() == cached_content


def test_refused_connection_fails_before_training(server, cli):
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{bound_socket.getsockname()[1]}/api/v1/xml"
        result = cli(f"run --set source=openml {server.options} --set openml_server={address}")
    assert result.exit_code == 2
    assert "connection failed" in result.text
    assert not Path("results").exists()


def test_unresponsive_server_times_out_without_retry(server):
    server.fault = "timeout"
    result = run_in_subprocess(f"fetch {server.options}", timeout=55)
    assert result.exit_code == 2
    assert "timed out" in result.text
    assert len(server.request_paths) == 1


def test_truncated_cache_file_is_downloaded_again(server, cli):
    cli(f"fetch sonar {server.options}")
    path = Path("cache/openml-40.arff")
    complete_content = path.read_bytes()
    path.write_bytes(b"\n".join(complete_content.split(b"\n")[:-50]))
    result = cli(f"inspect openml:40 --json {server.options}")
    assert "damaged" in result.stderr
    assert json.loads(result.stdout)["rows"] == 208
    assert path.read_bytes() == complete_content


def test_liver_is_regression_by_default_and_classification_on_selector(server, cli):
    declared = json.loads(cli(f"inspect openml:8 --json {server.options}").stdout)
    assert (declared["target"], declared["task"]) == ("drinks", "regression")
    summary = json.loads(cli(f"inspect openml:8 --target selector --json {server.options}").stdout)
    assert (summary["features"], summary["classes"]) == (6, {"1": 145, "2": 200})


def test_pima_is_downloaded_without_offline_extra(server, monkeypatch):
    pima = build_openml_arff("pima")
    monkeypatch.setitem(globals(), "build_openml_arff", lambda _name: pima)
    monkeypatch.setattr(offline, "find_spec", lambda _name: None)
    server.fault = "checksum"
    with pytest.raises(InputError, match="offline extra"):
        load_builtin("pima", SourceSettings(cache_dir="cache"))
    server.fault = None
    assert load_builtin("pima", SourceSettings(cache_dir="cache")).summary.source == "openml"


def test_cache_file_from_another_server_is_not_reused(server, cli):
    server.fault = "wrong values"
    assert cli(f"inspect openml:40 {server.options}").exit_code == 0
    server.fault = None
    mirror_options = f"{server.options} --set openml_server={server.base_url}/mirror/api/v1/xml"
    assert "Downloading" in cli(f"inspect sonar --set source=openml {mirror_options}").stderr
    assert "Downloading" not in cli(f"inspect openml:40 {mirror_options}").stderr
    assert "Downloading" in cli(f"inspect openml:40 {server.options}").stderr


def test_deactivated_dataset_is_rejected_without_retry_hint(server, cli):
    server.fields = {"status": "deactivated"}
    result = cli(f"inspect openml:40 {server.options}")
    assert result.exit_code == 2
    assert "has deactivated data set 40" in result.text
    assert "again later" not in result.text


def test_download_handles_busy_server_latin1_and_multiple_targets(server, cli):
    frame = make_frame(other=["été", "hiver"] * 30)
    server.content = as_arff(frame).encode("latin-1")
    server.fields = {"default_target_attribute": "other,kind"}
    error = b'<oml:error xmlns:oml="x"><oml:code>107</oml:code></oml:error>'
    server.busy_responses = [(429, b"<html>Slow down"), (412, error)]
    result = cli(f"inspect openml:40 {server.options}")
    assert result.exit_code == 2
    assert "--target other, --target kind" in result.text
    summary = json.loads(cli(f"inspect openml:40 --target other --json {server.options}").stdout)
    assert summary["classes"] == {"hiver": 30, "été": 30}
    assert summary["left_out"] == {"kind": "another target"}


def test_parquet_is_fallback_for_missing_arff(server, cli):
    sonar = load_builtin("sonar", SourceSettings())
    frame = pd.DataFrame(sonar.features.numbers.T).add_prefix("V")
    frame["class"] = pd.Categorical.from_codes(sonar.y, ["Mine", "Rock"])
    server.fault, server.parquet = "not found", frame.to_parquet()
    server.fields = {"parquet_url": f"{server.base_url}/parquet/40"}
    assert cli(f"fetch sonar {server.options}").exit_code == 0
    assert json.loads(cli(f"inspect openml:40 --json {server.options}").stdout)["rows"] == 208


def test_download_creates_no_path_with_colon(server):
    url = f"{server.base_url}/api/v1/xml"
    command = [sys.executable, "-P", openml_download.__file__, "40", url]
    Path("scratch").mkdir()
    environment = os.environ | {"OPENML_CACHE_DIR": "scratch"}
    subprocess.run([*command, "scratch", "1000000"], env=environment, check=True)
    assert Path("scratch/data").read_bytes() == build_openml_arff("sonar")
    assert not list(Path("scratch").rglob("*:*"))
