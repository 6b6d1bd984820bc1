"""Paths, size-limited reads, atomic writes, checksums and file locks."""

import errno
import hashlib
import io
import logging
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from . import limits
from .errors import InputError

# The suffix must not change, because it also identifies files that a killed process left behind.
TEMPORARY_FILE_PATTERN = ".*.eemrepro-draft"
# The signal handler deletes these files.
OPEN_TEMPORARY_FILES: set[Path] = set()

# Truncating the name to this many characters keeps a temporary name within 255 bytes of UTF-8.
_MAX_TEMPORARY_PREFIX_LENGTH = 50
# The size limit is checked after each chunk.
_READ_CHUNK_BYTES = 1 << 24
# ENOTSUP and EOPNOTSUPP are equal on Linux, and differ on macOS.
_FLOCK_UNSUPPORTED_ERRNOS = errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP, errno.EOPNOTSUPP


def expand_path(user_path: str | os.PathLike[str]) -> Path:
    """Expand `~` and resolve `..`, so that `new/../old` is `old` even if `new` does not exist."""
    path = Path(os.path.expanduser(user_path))
    return path.resolve() if ".." in path.parts else path


def read_limited_bytes(path: Path) -> bytes:
    """Read a file or a pipe, and raise InputError if it exceeds `limits.MAX_FILE_BYTES`."""
    content = io.BytesIO()
    # A pipe cannot be opened twice and reports no size, so check the size while reading too.
    with path.open("rb") as file:
        limits.check_limit(os.fstat(file.fileno()).st_size, limits.MAX_FILE_BYTES, "bytes")
        while chunk := file.read(_READ_CHUNK_BYTES):
            content.write(chunk)
            limits.check_limit(content.tell(), limits.MAX_FILE_BYTES, "bytes")
    return content.getvalue()


def is_same_file_as_any(path: Path, other_paths: Iterable[Path]) -> bool:
    return path.is_file() and any(other.is_file() and other.samefile(path) for other in other_paths)


def find_standard_stream(path: Path) -> int | None:
    """Return the file descriptor of stdout or stderr if it is redirected to `path`, or None."""
    for descriptor in 1, 2:
        with suppress(OSError):
            if os.path.samestat(path.stat(), os.fstat(descriptor)):
                return descriptor
    return None


def validate_output_path(user_path: str, force: bool, input_paths: Iterable[Path]) -> Path:
    """Expand `user_path`, and reject a directory, an input, or an existing file unless `force`."""
    path = expand_path(user_path)
    if path.is_dir() or os.path.basename(user_path) in ("", ".", ".."):
        raise InputError(f"{user_path} is a directory. Give a file name.")
    if is_same_file_as_any(path, input_paths):
        raise InputError(f"{user_path} is an input of this command. Write to another file.")
    if (path.is_file() or path.is_block_device()) and not force and not find_standard_stream(path):
        raise InputError(f"{user_path} exists. Give another name, or --force to replace it.")
    return path


@contextmanager
def open_atomically(path: Path) -> Iterator[BinaryIO]:
    """Open a temporary file that replaces `path` if the block succeeds.

    An existing file keeps its mode, and a symbolic link is followed. Pipes, devices and the
    standard streams cannot be replaced, so they are written directly.
    """
    descriptor = find_standard_stream(path)
    if descriptor or (path.exists() and not path.is_file()):
        with open(descriptor or path, "wb", closefd=not descriptor) as stream:
            yield stream
        return
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    unique_name = f"{path.name[:_MAX_TEMPORARY_PREFIX_LENGTH]}.{os.getpid()}"
    temporary_path = path.with_name(TEMPORARY_FILE_PATTERN.replace("*", unique_name))
    OPEN_TEMPORARY_FILES.add(temporary_path)
    try:
        with _create_replacement_file(path, temporary_path) as file:
            yield file
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
        OPEN_TEMPORARY_FILES.discard(temporary_path)


@contextmanager
def _create_replacement_file(path: Path, temporary_path: Path) -> Iterator[BinaryIO]:
    """Create `temporary_path` with the mode of `path`, or the default mode if `path` is new."""
    temporary_path.unlink(missing_ok=True)  # A leftover file would keep its own mode.
    if not path.exists():
        with temporary_path.open("wb") as file:
            yield file
        return
    mode = stat.S_IMODE(path.stat().st_mode)
    # Passing the mode at creation keeps a file private where chmod fails, as on CIFS mounts.
    with open(temporary_path, "wb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        with suppress(OSError):
            temporary_path.chmod(mode)  # restores the bits that the umask cleared
        new_mode = stat.S_IMODE(temporary_path.stat().st_mode)
        if new_mode & ~mode:
            logging.getLogger(__name__).warning(
                f"The mode of {path} changes from {mode:o} to {new_mode:o}, "
                "because its file system does not support chmod."
            )
        yield file


def write_file_atomically(path: Path, content: bytes) -> None:
    with open_atomically(path) as file:
        file.write(content)


def compute_checksum(content: bytes) -> str:
    """Hash `content` with CRLF read as LF, because a git checkout may convert line endings."""
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()[:16]


@contextmanager
def acquire_file_lock(path: Path) -> Iterator[None]:
    """Hold an exclusive lock on `path`, or raise `filelock.Timeout` if another process holds it."""
    from filelock import FileLock, SoftFileLock  # imported lazily to keep `--help` fast

    with ExitStack() as stack:
        try:
            # filelock's built-in fallback would treat a leftover file at `path` as a held lock.
            stack.enter_context(FileLock(path, blocking=False, fallback_to_soft=False))
        except OSError as error:
            if error.errno not in _FLOCK_UNSUPPORTED_ERRNOS:
                raise
            # Some network file systems lack flock. There, the lock is the existence of a file.
            stack.enter_context(SoftFileLock(path.with_suffix(".soft.lock"), blocking=False))
        yield
