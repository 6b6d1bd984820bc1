"""Convert the manifest of an older result directory, as it is opened."""

import re
import zlib
from pathlib import Path

from ..config.protocols import SINGLE_NETWORK
from ..tasks.classification import ClassificationTask
from ..tasks.metrics import ERROR
from ..utils.files import compute_checksum
from .manifest import Manifest

_FORMAT_1_REPORTS = r"table\.tex|report\.html|plot-(agreement|differences|sizes-\d+)\.svg"


def migrate_manifest(manifest: Manifest, directory: Path) -> None:
    """Update `manifest` in place. Its `format` stays, since the other files are not rewritten.

    Format 1 trained one network, always used plain error, and recorded no checksums.
    """
    if manifest.format != 1:
        return
    manifest.settings = SINGLE_NETWORK | manifest.settings
    for summary in manifest.datasets:
        class_sizes = list(summary.classes.values())
        if ClassificationTask.select_primary_metric("auto", class_sizes) != ERROR:
            manifest.settings["metric"] = ERROR.name
    reports = (path for path in directory.iterdir() if re.fullmatch(_FORMAT_1_REPORTS, path.name))
    unedited = filter(_has_valid_trailer, reports)
    manifest.files = {p.name: compute_checksum(p.read_bytes()) for p in unedited} | manifest.files


def _has_valid_trailer(path: Path) -> bool:
    """A report of format 1 ends with a comment that holds the CRC of the rest."""
    text = path.read_text("utf-8", "replace") if path.is_file() else ""
    body, _, last_line = text[:-1].rpartition("\n")
    trailer = f"eemrepro {zlib.crc32(body.encode()):08x}"
    return last_line in (f"% {trailer}", f"<!-- {trailer} -->")


def find_replacement_obstacle(manifest: Manifest) -> str | None:
    """Return the reason why no run may replace these results, if their format gives one."""
    if manifest.format == 1:
        return "results of version 0.1.0, which kept no record of its files"
    return None
