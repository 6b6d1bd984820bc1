"""Download one data set from OpenML: `python openml_download.py ID SERVER DIRECTORY MAX_BYTES`.

This script runs in a subprocess, because importing the `openml` package takes seconds and changes
the importer's logging configuration. It writes DIRECTORY/data, and prints a JSON object with the
keys "target" and "ignored", or "deactivated", or "failure". The package's error messages are never
forwarded, because they can contain an API key or a whole web page.
"""

import hashlib
import json
import sys
import time
from functools import partialmethod
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import requests

# For connecting, and between received bytes. The `openml` package sets no timeout.
REQUEST_TIMEOUT_SECONDS = 12
# The delay before each attempt. Only a busy server is retried.
ATTEMPT_DELAYS_SECONDS = (0, 1, 2)
# The size limit is checked after each chunk.
CHUNK_BYTES = 1 << 20


class ServerBusyError(Exception):
    """The server is temporarily overloaded, so the request can be retried."""


def download_dataset(
    openml_id: int, server: str, directory: Path, max_bytes: int
) -> dict[str, Any]:
    import openml

    session_class: Any = requests.Session
    session_class.request = partialmethod(
        session_class.request, timeout=REQUEST_TIMEOUT_SECONDS, hooks={"response": _raise_if_busy}
    )
    openml.config.server = server or openml.config.server
    # Public data needs no API key, and the user's must not reach any server that a config names.
    openml.config.apikey = ""
    openml.config.set_retry_policy("human", 1)
    # The default directory is named after host:port, and Windows allows no colon in a name.
    openml.config.get_cache_directory = lambda: str(directory)
    for delay in ATTEMPT_DELAYS_SECONDS:
        time.sleep(delay)
        try:
            return _download_file(openml.datasets.get_dataset(openml_id), directory, max_bytes)
        except ServerBusyError:
            continue
        except requests.Timeout:
            return {"failure": f"the request timed out after {REQUEST_TIMEOUT_SECONDS} s"}
        except requests.HTTPError as error:
            return {"failure": f"the file's URL returned HTTP {error.response.status_code}"}
        except requests.RequestException:
            return {"failure": "the connection failed"}
        except (
            openml.exceptions.OpenMLServerException,
            openml.exceptions.OpenMLPrivateDatasetError,
        ):
            return {"failure": "the server refused; check that the id is of a public data set"}
        except Exception:
            return {"failure": "the server sent an error page instead of data"}
    return {"failure": "the server is busy"}


def _raise_if_busy(response: requests.Response, **_: Any) -> None:
    """Detect HTTP 429 (Too Many Requests) and OpenML's error 107 (database connection error)."""
    if response.status_code == 429 or (not response.ok and "<oml:code>107<" in response.text):
        raise ServerBusyError


def _download_file(dataset: Any, directory: Path, max_bytes: int) -> dict[str, Any]:
    """Download the ARFF file of an `OpenMLDataset`, or else its Parquet file.

    This replaces the package's download, which fails on a file that is not UTF-8.
    """
    description = ElementTree.parse(next(directory.rglob("description.xml")))
    if description.findtext("{*}status") == "deactivated":
        return {"deactivated": dataset.name}
    response, expected_md5 = requests.get(dataset.url, stream=True), dataset.md5_checksum
    if not response.ok and (parquet_url := description.findtext("{*}parquet_url")):
        response, expected_md5 = requests.get(parquet_url, stream=True), None
    response.raise_for_status()
    digest = hashlib.md5(usedforsecurity=False)
    with (directory / "data").open("wb") as file:
        for chunk in response.iter_content(CHUNK_BYTES):
            file.write(chunk)
            digest.update(chunk)
            if file.tell() > max_bytes:
                return {"failure": f"the file is over the limit of {max_bytes:,} bytes"}
    if expected_md5 and digest.hexdigest() != expected_md5:
        return {"failure": "the file does not match its checksum"}
    ignored_names = [dataset.row_id_attribute, *(dataset.ignore_attribute or [])]
    return {
        "target": dataset.default_target_attribute,
        "ignored": [name for name in ignored_names if name],
    }


if __name__ == "__main__":
    openml_id, server, directory, max_bytes = sys.argv[1:]
    print(json.dumps(download_dataset(int(openml_id), server, Path(directory), int(max_bytes))))
