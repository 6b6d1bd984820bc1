"""Link-time optimization of a kernel together with its helpers.

By default, Numba optimizes each helper and generates its machine code, then repeats both inside
every caller. That doubles the compilation time. These hooks are private to Numba, and optional.
"""

from typing import Any

from llvmlite.binding import Linkage
from numba.core.codegen import JITCodeLibrary


class HelperLibrary(JITCodeLibrary):
    """Skips optimization and code generation, and keeps the LLVM IR for callers to link."""

    original_linkages: tuple[tuple[Any, Linkage], ...] = ()

    def _optimize_final_module(self) -> None:
        self.original_linkages = tuple(
            (function, function.linkage)
            for function in self._final_module.functions
            if not function.is_declaration
        )
        for function, _ in self.original_linkages:
            function.linkage = Linkage.available_externally

    def finalize(self) -> None:
        super().finalize()
        for function, linkage in self.original_linkages:
            function.linkage = linkage


class KernelLibrary(JITCodeLibrary):
    """Gives the helpers internal linkage, so LLVM can inline them and drop unused arguments."""

    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if function.linkage == Linkage.linkonce_odr:
                function.linkage = Linkage.internal
        super()._optimize_final_module()


def create_code_library(state: Any, name: str) -> Any:
    """Return the library for the function being compiled, or None to use Numba's default."""
    library_class = HelperLibrary if state.flags.no_cpython_wrapper else KernelLibrary
    library = library_class(state.targetctx.codegen(), name)
    library.enable_object_caching()
    return library if hasattr(library, "_final_module") else None
