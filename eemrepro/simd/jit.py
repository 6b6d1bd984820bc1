"""Compile and cache Numba functions.

A kernel is a compiled function that Python calls. A helper is one that only compiled code calls.
Every use of Numba's private API is optional: if a part is missing, only speed is lost.
"""

import hashlib
import logging
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache, wraps
from pathlib import Path
from typing import Any, cast

from llvmlite import binding
from numba import config, njit
from numba.core import caching, compiler, cpu
from numba.extending import overload


def _get_cpu_features() -> str:
    if config.CPU_FEATURES is not None:
        return str(config.CPU_FEATURES)
    with suppress(RuntimeError):  # LLVM cannot list the features of every processor
        return str(binding.get_host_cpu_features().flatten())
    return ""


CPU_FEATURES = _get_cpu_features()

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
_SOURCE_FILES = sorted([*_PACKAGE_DIRECTORY.glob("simd/*.py"), *_PACKAGE_DIRECTORY.glob("nn/*.py")])
_SOURCE_BYTES = b"".join(path.read_bytes() for path in _SOURCE_FILES)
ENGINE_DIGEST = hashlib.sha256(_SOURCE_BYTES).hexdigest()[:12]
# Numba invalidates its cache only when the file that defines a kernel changes, and machines that
# share a home directory would race to write one index file. The cached name therefore includes a
# digest of all the source files and of the CPU.
_CPU_DESCRIPTION = f"{config.CPU_NAME or binding.get_host_cpu_name()} {CPU_FEATURES}"
_CACHE_TAG = hashlib.sha256(f"{ENGINE_DIGEST} {_CPU_DESCRIPTION}".encode()).hexdigest()[:12]


class _Compiler(compiler.Compiler):
    def compile_extra(self, function: Any) -> Any:
        _log_compilation_once()
        with suppress(ImportError, AttributeError, TypeError):
            from .linking import create_code_library

            self.state.library = create_code_library(self.state, function.__qualname__)
        return super().compile_extra(function)


@cache
def _log_compilation_once() -> None:
    # Python prints a warning even if the program has not configured logging.
    logging.getLogger(__name__).log(
        logging.WARNING if sys.stderr and sys.stderr.isatty() else logging.INFO,
        "Compiling the kernels for this CPU. Later runs reuse them if Numba's cache is writable.",
    )


def _filter_supported_options(**options: bool) -> dict[str, bool]:
    target_options = getattr(cpu, "CPUTargetOptions", None)
    return {name: value for name, value in options.items() if hasattr(target_options, name)}


_KERNEL_OPTIONS: dict[str, Any] = {
    # Only fused multiply-add. Full fastmath assumes no NaN, but a NaN must propagate to the cost
    # so that the optimizer rejects the step.
    "fastmath": {"contract"},
    "error_model": "numpy",
    "pipeline_class": _Compiler,
    # Kernels allocate nothing, so they need no reference counting (NRT), and array views are free.
    **_filter_supported_options(no_cfunc_wrapper=True, _nrt=False),
}
_HELPER_OPTIONS = _KERNEL_OPTIONS | _filter_supported_options(no_cpython_wrapper=True)


def compile_helper[Function: Callable[..., object]](function: Function) -> Function:
    """Compile a function that only compiled code calls."""
    return cast(Function, njit(**_HELPER_OPTIONS)(function))


def dispatch_by_type[Function: Callable[..., object]](
    implementations: Mapping[type, Any],
) -> Callable[[Function], Function]:
    """Declare a helper that dispatches on the named tuple class of its first argument."""

    def register_overload(function: Function) -> Function:
        @wraps(function)
        def select_implementation(first_type: Any, *_other_types: Any) -> Any:
            return implementations[first_type.instance_class]

        overload(function, jit_options=_HELPER_OPTIONS, strict=False)(select_implementation)
        return function

    return register_overload


def compile_kernel[Function: Callable[..., object]](function: Function) -> Function:
    """Compile a function that Python calls. It releases the GIL and is cached on disk."""
    function.__qualname__ += f"_{_CACHE_TAG}"
    dispatcher = njit(nogil=True, **_KERNEL_OPTIONS)(function)
    # RuntimeError: no cache directory is writable. TypeError: this Numba has no FunctionCache.
    with suppress(RuntimeError, TypeError):
        dispatcher._cache = _FaultTolerantCache(function)
    return cast(Function, dispatcher)


class _FaultTolerantCache(getattr(caching, "FunctionCache", object)):  # type: ignore[misc]
    """A disk cache that treats any failure to read as a miss, and ignores any failure to write."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        load = super().load_overload
        if "_nrt" in _KERNEL_OPTIONS:
            # The public method first imports the whole compiler, which is not needed without NRT.
            load = getattr(self, "_load_overload", load)
        try:
            result = load(signature, context)
        except Exception:
            with suppress(Exception):
                self.flush()
            return None
        # Two processes that save different signatures concurrently can map both to the same file.
        return result if result and result.signature.args == tuple(signature) else None

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(Exception):
            super().save_overload(signature, result)
