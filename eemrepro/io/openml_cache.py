"""Download OpenML data sets into a cache, and verify a checksum on every load.

A cache file starts with two ARFF comment lines: the SHA-256 of the rest of the file, and the
data set's metadata as JSON. The downloaded content follows.
"""

import hashlib
import json
import logging
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import msgspec
from platformdirs import user_cache_path

from ..utils import limits
from ..utils.errors import InputError
from ..utils.files import expand_path, write_file_atomically

if TYPE_CHECKING:
    from .table import Table

log = logging.getLogger(__name__)

# Bounds the whole download, which the timeout per request does not if the server sends slowly.
_DOWNLOAD_TIMEOUT_SECONDS = 1800


class SourceSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Where data comes from. These settings never change a result's meaning."""

    source: Literal["auto", "openml"] = "auto"
    cache_dir: str = ""
    openml_server: str = ""

    def get_cache_path(self, openml_id: int) -> Path:
        directory = expand_path(self.cache_dir) if self.cache_dir else user_cache_path("eemrepro")
        return directory / f"openml-{openml_id}.arff"


@dataclass(frozen=True)
class OpenMLFile:
    """The content of an ARFF or Parquet file, and its metadata.

    The fields after `content` are named as the JSON keys in the cache file.
    """

    content: bytes
    server: str
    target: str | None  # a column name, or several joined by commas
    ignored: list[str]

    @classmethod
    def from_bytes(cls, payload: bytes) -> OpenMLFile:
        """Parse a cache file without its checksum line."""
        metadata_line, _, content = payload.partition(b"\n")
        return cls(content, **json.loads(metadata_line.removeprefix(b"% ")))

    def read_table(self) -> Table:
        from .readers import read_bytes  # Arrow is slow to import.

        table = read_bytes(self.content)
        if self.target:
            table.targets = [self.target] if self.target in table.names else self.target.split(",")
        # A comma may separate names, or be part of one.
        ignored_names = [name for entry in self.ignored for name in (entry, *entry.split(","))]
        table.ignored_columns |= dict.fromkeys(ignored_names, "ignored by OpenML")
        return table


class _DeactivatedError(InputError):
    """OpenML has deactivated the data set, so the message must not suggest a retry."""


def read_cached_file(
    openml_id: int, sources: SourceSettings, any_server: bool = False
) -> OpenMLFile | None:
    """Return None if the file is absent, corrupt or, unless `any_server`, from another server."""
    path = sources.get_cache_path(openml_id)
    try:
        content = path.read_bytes()
    except OSError:
        return None
    checksum_line, _, payload = content.partition(b"\n")
    if checksum_line != _make_checksum_line(payload):
        log.warning(f"The cached copy {path} is damaged, and is not used.")
        return None
    file = OpenMLFile.from_bytes(payload)
    return file if any_server or file.server == sources.openml_server else None


def download_dataset[Parsed](
    openml_id: int,
    sources: SourceSettings,
    parse_file: Callable[[OpenMLFile], Parsed],
    hint: str,
    must_cache: bool = False,
) -> Parsed:
    """Download a file and return `parse_file(file)`. Only a file that parses is cached.

    `hint` ends the error message if the download or the parsing fails. A failure to write the
    cache is an error if `must_cache`, and a warning otherwise.
    """
    log.info(f"Downloading data set {openml_id} from OpenML.")
    try:
        payload = _download_in_subprocess(openml_id, sources.openml_server)
        parsed = parse_file(OpenMLFile.from_bytes(payload))
    except _DeactivatedError:
        raise
    except InputError as error:
        raise InputError(
            f"Could not get data set {openml_id} from OpenML: {str(error).rstrip('.')}. {hint}"
        ) from None
    try:
        content = _make_checksum_line(payload) + b"\n" + payload
        write_file_atomically(sources.get_cache_path(openml_id), content)
    except OSError as error:
        message = (
            f"The download is not cached ({error}). Choose a directory with --set cache_dir=DIR."
        )
        if must_cache:
            raise InputError(message) from None
        log.warning(message)
    return parsed


def _make_checksum_line(payload: bytes) -> bytes:
    return b"% sha256 " + hashlib.sha256(payload).hexdigest().encode()


def _download_in_subprocess(openml_id: int, server: str) -> bytes:
    """Run openml_download.py, and return the metadata line followed by the file's content."""
    script = Path(__file__).with_name("openml_download.py")
    with tempfile.TemporaryDirectory() as directory:
        environment = os.environ | {"OPENML_CACHE_DIR": directory}
        if not os.access(os.path.expanduser("~"), os.W_OK):
            environment.setdefault("XDG_CONFIG_HOME", directory)
        arguments = [script, openml_id, server, directory, limits.MAX_FILE_BYTES]
        command = [sys.executable, "-P", *map(str, arguments)]
        try:
            process = subprocess.run(
                command, env=environment, capture_output=True, timeout=_DOWNLOAD_TIMEOUT_SECONDS
            )
        except subprocess.TimeoutExpired:
            minutes = _DOWNLOAD_TIMEOUT_SECONDS // 60
            raise InputError(f"the download took over {minutes} minutes") from None
        if process.returncode:
            raise InputError("the openml package failed to start; check its config file")
        result = json.loads(process.stdout.splitlines()[-1])
        if "failure" in result:
            raise InputError(result["failure"])
        if "deactivated" in result:
            raise _DeactivatedError(
                f"OpenML has deactivated data set {openml_id}, as it does when errors are found "
                f"in a version. Look there for an active version of {result['deactivated']!r:.80}."
            )
        content = Path(directory, "data").read_bytes()
    metadata = json.dumps(result | {"server": server}).encode()
    return b"% " + metadata + b"\n" + content
