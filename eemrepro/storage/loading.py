"""Open a finished run. Every kind of damage gets one form of message."""

from pathlib import Path

import msgspec

from ..utils.errors import InputError
from .directory import ResultDirectory
from .result_files import verify_cells
from .result_migrations import read_any_format
from .results import Results


def open_finished_directory(path: Path) -> ResultDirectory:
    directory = ResultDirectory.open(path)
    if not directory.manifest.finished:
        raise InputError(f"The run in {path} is unfinished. Repeat its command to resume it.")
    return directory


def read_results(directory: ResultDirectory) -> Results:
    path, study = directory.path, directory.manifest.study
    if study != "table":
        raise InputError(f"{path} holds the {study} study, not the result of a run.")
    try:
        results = read_any_format(directory)
        verify_cells(directory, results)
    except FileNotFoundError as error:
        cause = f"{Path(error.filename).name} is missing"
    except (LookupError, ValueError, msgspec.MsgspecError) as error:
        cause = str(error).rstrip(".")
    else:
        return results
    raise InputError(
        f"The run in {path} is damaged: {cause}. Restore the file, or delete it and run again."
    )
