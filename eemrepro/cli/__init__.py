"""The command line: process setup, and the mapping of exceptions to messages and exit codes."""

import errno
import gc
import io
import logging
import os
import signal
import sys
import traceback
from types import FrameType

from ..report.terminal import NoteHandler, get_cursor_reset_code, print_note
from ..utils.errors import InputError
from ..utils.files import OPEN_TEMPORARY_FILES
from .commands import DisagreementError, app

_EXIT_DISAGREEMENT = 1
_EXIT_ERROR = 2
_RESUMABLE_COMMANDS = {"run", "sensitivity", "curves", "prognosis"}
# In allocations. Imports create many permanent objects, which every garbage collection would visit.
_GC_THRESHOLD = 1_000_000


def main() -> None:
    gc.set_threshold(_GC_THRESHOLD)
    for variable in "OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS":
        os.environ.setdefault(variable, "1")  # the workers already use every core
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    for signal_number in signal.SIGINT, signal.SIGTERM:
        signal.signal(signal_number, _exit_on_signal)
    exit_code = invoke(sys.argv[1:])
    gc.freeze()  # skips the garbage collection at exit
    sys.exit(exit_code)


def invoke(arguments: list[str]) -> int:
    """Run one command, and return its exit code."""
    logger = logging.getLogger("eemrepro")
    logger.handlers, logger.propagate = [NoteHandler()], False
    logger.setLevel(logging.INFO)
    try:
        app(arguments, prog_name="eemrepro")
    except DisagreementError:
        return _EXIT_DISAGREEMENT
    except SystemExit as exit_request:  # Typer exits with 1 after "Aborted!" and on a broken pipe
        exit_code = int(exit_request.code or 0)
        return _EXIT_ERROR if exit_code == _EXIT_DISAGREEMENT else exit_code
    except InputError as error:
        print_note(f"Error: {error}", "red")
    except MemoryError:
        print_note(
            "Error: Out of memory. Use less data, fewer hidden units or fewer --jobs.", "red"
        )
    except OSError as error:
        path = error.filename2 or error.filename  # filename2 is the destination of a rename
        location = f": {path}" if path else ""
        print_note(f"Error: {error.strerror or error}{location}. {_get_hint(error)}.", "red")
    except Exception:
        traceback.print_exc()
    return _EXIT_ERROR


def _get_hint(error: OSError) -> str:
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return "Free some space, and repeat the command"
    if isinstance(error, PermissionError):
        return (
            "If a program such as Excel has the file open, close it; otherwise check its "
            "permissions. Then repeat the command"
        )
    return "Check the path"


def _exit_on_signal(signal_number: int, _frame: FrameType | None) -> None:
    """Exit without unwinding, since a compiled kernel cannot be interrupted.

    Result files stay consistent if the process is killed at any point.
    """
    for temporary_file in list(OPEN_TEMPORARY_FILES):
        temporary_file.unlink(missing_ok=True)
    is_resumable = bool(_RESUMABLE_COMMANDS.intersection(sys.argv[1:2]))
    hint = " The same command resumes from the finished splits." if is_resumable else ""
    os.write(2, f"{get_cursor_reset_code()}\nInterrupted.{hint}\n".encode())
    os._exit(128 + signal_number)  # the shell's convention for a signal
