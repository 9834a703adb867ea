"""How kernels are linked: a kernel and all the helpers that it reaches are optimised once, as one module.

Numba would optimise and generate machine code for every helper, and again within each of its callers, which
takes a quarter of the compile time. A kernel would then call whichever copy the process compiled first, so
the last digits of a result would depend on what had run before.
"""

from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from llvmlite.binding import Linkage
from numba.core import codegen


class _Library(codegen.JITCodeLibrary):
    def _optimize_functions(self, module: Any) -> None:
        """Defer optimisation to the linked module."""
        module.data_layout = self._codegen._data_layout


class HelperLibrary(_Library):
    """Holds a helper's unoptimised IR for kernels to link. It has no machine code."""

    @property
    def codegen(self) -> Any:
        """Numba uses this only to store a pointer in the machine code."""
        return SimpleNamespace(set_env=lambda name, environment: None)

    def finalize(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        return 0

    def _get_module_for_linking(self) -> Any:
        """Numba changes the linkage in a copy, but this module has no other use."""
        for function in self._final_module.functions:
            if not function.is_declaration and function.linkage == Linkage.external:
                function.linkage = Linkage.linkonce_odr
        return self._final_module


class CompactLibrary(HelperLibrary):
    """A helper that is optimised for size, and not inlined: LLVM's time grows faster than a function does."""

    def add_ir_module(self, ir_module: Any) -> None:
        for function in ir_module.functions:
            if not function.is_declaration:
                function.attributes.add("optsize")
                function.attributes.add("noinline")
        super().add_ir_module(ir_module)


class KernelLibrary(_Library):
    """Links private copies of all direct and indirect callees."""

    def finalize(self) -> None:
        # Callers come first, since the linker drops a definition that nothing references yet.
        self._linking_libraries = list(_iter_callees(self, set()))[::-1]
        super().finalize()

    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if function.linkage == Linkage.linkonce_odr:
                function.linkage = Linkage.internal
        pass_manager, pass_builder = self._codegen._module_pass_manager()
        pass_manager.run(self._final_module, pass_builder)


def _iter_callees(library: Any, visited: set[Any]) -> Iterator[Any]:
    """Yield the libraries that `library` reaches, in depth-first postorder."""
    for callee in library._linking_libraries:
        if callee not in visited:
            visited.add(callee)
            yield from _iter_callees(callee, visited)
            yield callee
