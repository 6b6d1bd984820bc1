"""Choose and lock the output directory of a study."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path
from typing import NamedTuple

import msgspec

from ..utils.errors import InputError
from ..utils.files import expand_path, is_same_file_as_any, write_file_atomically
from .directory import (
    JOURNAL,
    MANIFEST,
    BusyError,
    ResultDirectory,
    describe_conflicts,
    lock_directory,
)
from .manifest import Manifest
from .manifest_migrations import find_replacement_obstacle

# A run on many data sets is named after all of them, and a path must stay usable.
_MAX_NAME_LENGTH = 60


class _OccupiedError(InputError):
    """The directory holds something that the study may not replace."""


class Destination(NamedTuple):
    """An explicit directory, or the first usable one of `results/<name>`, `<name>-2`, ..."""

    directory: Path | None = None
    force: bool = False

    @contextmanager
    def lock_output_directory(
        self, name: str, manifest: Manifest, files: Sequence[str], inputs: Sequence[Path] = ()
    ) -> Iterator[ResultDirectory]:
        """`files` are the names that the study will write, and `inputs` the paths it has read."""
        # --force applies only to a directory that the user named.
        force = self.force and self.directory is not None
        with ExitStack() as stack:
            for path in self._iter_paths(name):
                try:
                    # Check before locking too, so that no lock file stays in a user's directory.
                    if not ((old := _try_open(path)) and old.pending):
                        _check_replaceable(path, manifest, files, inputs, force)
                    path.mkdir(parents=True, exist_ok=True)
                    stack.enter_context(lock_directory(path))
                    old = _check_replaceable(path, manifest, files, inputs, force)
                    break
                except _OccupiedError, BusyError:
                    stack.close()
                    if self.directory:
                        raise
            if old is None or not old.manifest.finished:
                # An unfinished run's files belong to the results that it was going to replace.
                old_files = old.manifest.files if old else {}
                unfinished = msgspec.structs.replace(manifest, files=old_files)
                write_file_atomically(path / MANIFEST, unfinished.to_bytes())
            yield ResultDirectory(path, manifest)

    def _iter_paths(self, name: str) -> Iterator[Path]:
        if self.directory:
            yield expand_path(self.directory)
            return
        slug = re.sub(r"[^\w.+]+", "-", name).strip(".-")[:_MAX_NAME_LENGTH] or "data"
        yield Path("results", slug)
        yield from (Path("results", f"{slug}-{number}") for number in count(2))


def _try_open(path: Path) -> ResultDirectory | None:
    try:
        return ResultDirectory.open(path)
    except InputError:
        return None


def _check_replaceable(
    path: Path, manifest: Manifest, files: Sequence[str], inputs: Sequence[Path], force: bool
) -> ResultDirectory | None:
    """Return the results at `path`, if any. Raise unless the study may write there."""
    if os.path.lexists(path) and not path.is_dir():
        raise _OccupiedError(f"{path} is a file. Give a directory to --out.")
    old = _try_open(path)
    if old and (obstacle := find_replacement_obstacle(old.manifest)):
        raise _OccupiedError(f"{path} holds {obstacle}. Use another --out, or delete it.")
    required = files if old else [*files, MANIFEST, JOURNAL]
    if conflicts := (old or ResultDirectory(path, manifest)).find_conflicting_files(required):
        raise _OccupiedError(
            f"{describe_conflicts(path, conflicts)} Move them, or use another --out."
        )
    if old is None:
        return None
    for name in old.manifest.files:
        if is_same_file_as_any(path / name, inputs):
            raise _OccupiedError(f"{path / name} is an input of this command. Use another --out.")
    if manifest.compute_identity() != old.manifest.compute_identity() and not force:
        raise _OccupiedError(
            f"{path} holds results of other settings or data. Use another --out, "
            "or --force to replace them."
        )
    return old
