"""A result directory. It records its files with their checksums, and changes no other file.

New files are first written together into one pending file, and then each to its own path. Readers
prefer the pending file, so a kill at any moment leaves either the old results or the new ones.
"""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
from filelock import Timeout

from ..utils.errors import InputError, format_list
from ..utils.files import (
    TEMPORARY_FILE_PATTERN,
    acquire_file_lock,
    compute_checksum,
    write_file_atomically,
)
from .manifest import FORMAT, Manifest
from .manifest_migrations import migrate_manifest

MANIFEST = "run.json"
JOURNAL = "splits.journal"
_LOCK_FILE = ".eemrepro.lock"
_PENDING_FILE = ".eemrepro.pending"


class BusyError(InputError):
    """Another process is writing to the directory."""


@dataclass(frozen=True)
class ResultDirectory:
    path: Path
    manifest: Manifest
    pending: Mapping[str, bytes] = field(default_factory=dict)  # overrides the files on disk

    @classmethod
    def open(cls, path: Path) -> ResultDirectory:
        pending = _read_pending_files(path)
        return cls(path, _read_manifest(path, pending.get(MANIFEST)), pending)

    @property
    def journal_path(self) -> Path:
        return self.path / JOURNAL

    def read_file(self, name: str) -> bytes:
        return self.pending.get(name) or (self.path / name).read_bytes()

    def has_recorded_file(self, name: str) -> bool:
        """Return whether the file on disk has the checksum that the manifest records."""
        path, expected = self.path / name, self.manifest.files.get(name)
        return bool(expected) and path.is_file() and compute_checksum(path.read_bytes()) == expected

    def find_conflicting_files(self, names: Iterable[str]) -> list[str]:
        """Return those of `names` that exist, and are unrecorded or edited."""
        existing = (name for name in names if os.path.lexists(self.path / name))
        return [name for name in existing if not self.has_recorded_file(name)]

    def add_files(self, files: Mapping[str, str]) -> None:
        """Write `files` beside those that the manifest lists. The directory must be locked."""
        _raise_for_conflicts(
            self.path, ResultDirectory.open(self.path).find_conflicting_files(files)
        )
        contents = {name: text.encode() for name, text in files.items()}
        self.manifest.files |= {name: compute_checksum(data) for name, data in contents.items()}
        contents[MANIFEST] = self.manifest.to_bytes()
        write_file_atomically(self.path / _PENDING_FILE, msgspec.msgpack.encode(contents))
        _commit_pending_files(self.path)

    def finish(self, files: Mapping[str, str]) -> None:
        """Replace the directory's earlier results, if any, with `files`."""
        self.manifest.finished = True
        self.add_files(files)
        self.journal_path.unlink(missing_ok=True)


def describe_conflicts(path: Path, names: Iterable[str]) -> str:
    return (
        f"{path} holds files that eemrepro did not write, or that were edited since: "
        f"{format_list(names)}."
    )


def _raise_for_conflicts(path: Path, names: list[str]) -> None:
    if names:
        raise InputError(f"{describe_conflicts(path, names)} Move or delete them.")


@contextmanager
def lock_directory(path: Path) -> Iterator[None]:
    """Lock the directory, and complete what a killed command left pending."""
    try:
        with acquire_file_lock(path / _LOCK_FILE):
            for temporary_file in path.glob(TEMPORARY_FILE_PATTERN):
                temporary_file.unlink()
            _commit_pending_files(path)
            yield
    except Timeout as error:
        raise BusyError(
            f"{path} is busy: another command holds {error.lock_file}. Wait for it to end, "
            "or use another directory."
        ) from None


def _commit_pending_files(path: Path) -> None:
    """Write each pending file to its path. This can be interrupted and repeated at any point."""
    if not (pending := _read_pending_files(path)):
        return
    old, new = ResultDirectory(path, _read_manifest(path)), ResultDirectory.open(path)
    names = [name for name in pending if name != MANIFEST and name == Path(name).name]
    _raise_for_conflicts(path, new.find_conflicting_files(old.find_conflicting_files(names)))
    # The names come from the listing, so that a path in run.json cannot delete a file elsewhere.
    for name in set(os.listdir(path)) - new.manifest.files.keys():
        if old.has_recorded_file(name):
            (path / name).unlink()
    for name in *names, MANIFEST:
        write_file_atomically(path / name, pending[name])
    (path / _PENDING_FILE).unlink()


def _read_pending_files(path: Path) -> dict[str, bytes]:
    try:
        return msgspec.msgpack.decode((path / _PENDING_FILE).read_bytes(), type=dict[str, bytes])
    except FileNotFoundError, NotADirectoryError, msgspec.DecodeError:
        return {}


def _read_manifest(directory: Path, content: bytes | None = None) -> Manifest:
    path = directory / MANIFEST
    try:
        stored = msgspec.json.decode(content or path.read_bytes())
        format = stored.get("format") if isinstance(stored, dict) else None
        if isinstance(format, int) and format > FORMAT:
            raise InputError(f"{directory} was written by a newer eemrepro. Upgrade to open it.")
        manifest = msgspec.convert(stored, Manifest)
    except FileNotFoundError, NotADirectoryError:
        raise InputError(f"{directory} is not a result directory: it has no {MANIFEST}.") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is damaged, or not eemrepro's: {error}.") from None
    migrate_manifest(manifest, directory)
    return manifest
