"""Load a custom cost from a Python file."""

import ast
import runpy
import site
import sys
from collections.abc import Iterator
from importlib.machinery import PathFinder
from pathlib import Path

from ..utils.errors import InputError, make_unknown_choice_error
from .costs import CostFunction


def load_function(path: Path, name: str) -> tuple[CostFunction, tuple[Path, ...]]:
    """Return the function `name`, and its source files: `path` and the local modules it imports."""
    if not path.is_file():
        raise InputError(f"Could not load {path}: there is no such file.")
    directory = path.resolve().parent
    sys.path.insert(0, str(directory))
    original_dont_write_bytecode = sys.dont_write_bytecode
    sys.dont_write_bytecode = True
    try:
        source_files = _find_source_files(path)
        sibling_files = [file for file in source_files[1:] if file.is_relative_to(directory)]
        _remove_cached_modules([file.relative_to(directory) for file in sibling_files])
        namespace = runpy.run_path(str(path))
    except (Exception, SystemExit) as error:
        raise InputError(f"Could not load {path}: {type(error).__name__}: {error}") from error
    finally:
        # The function may import lazily, so the directory stays on sys.path. It moves to the end,
        # where it cannot shadow a library.
        sys.path[:] = [*(entry for entry in sys.path if entry != str(directory)), str(directory)]
        sys.dont_write_bytecode = original_dont_write_bytecode
    functions = {key: value for key, value in namespace.items() if callable(value)}
    if name not in functions:
        raise make_unknown_choice_error(f"function in {path},", name, functions)
    return functions[name], tuple(source_files)


def _remove_cached_modules(relative_paths: list[Path]) -> None:
    """Remove these files' packages from `sys.modules`.

    A cached module may predate an edit, or have the same name but come from another directory.
    """
    packages = {path.parts[0].removesuffix(".py") for path in relative_paths} - {"__main__"}
    for module_name in list(sys.modules):
        if module_name.partition(".")[0] in packages:
            del sys.modules[module_name]


def _find_source_files(path: Path) -> list[Path]:
    """Return `path`, followed by the local files that it imports directly or indirectly."""
    PathFinder.invalidate_caches()
    source_files = [path]
    for source_file in source_files:  # breadth-first: the list grows during the iteration
        for module_name in _iter_imported_names(source_file):
            module_files = _find_local_module_files(module_name)
            source_files += [file for file in module_files if file not in source_files]
    return source_files


def _iter_imported_names(path: Path) -> Iterator[str]:
    """Yield the top-level module name of each absolute import."""
    for node in ast.walk(ast.parse(path.read_bytes(), path)):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]


def _find_local_module_files(module_name: str) -> list[Path]:
    """Return the source files of a module or a whole package, or none for an installed library."""
    spec = PathFinder.find_spec(module_name)
    if spec is None or module_name in ("eemrepro", *sys.stdlib_module_names):
        return []
    roots = [Path(root) for root in spec.submodule_search_locations or [spec.origin or ""]]
    if any(map(roots[0].is_relative_to, [*site.getsitepackages(), site.getusersitepackages()])):
        return []
    paths = (path for root in roots for path in (root, *sorted(root.rglob("*.py"))))
    return [path for path in paths if path.suffix == ".py"]
