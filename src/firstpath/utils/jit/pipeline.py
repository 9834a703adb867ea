"""Numba's compiler pipeline without the work that kernels do not need, which shortens the first run."""

import contextlib
import functools
import gc
from collections.abc import Callable, Iterator
from typing import Any

from numba.core import compiler, types

from firstpath.utils.jit.linking import CompactLibrary, HelperLibrary, KernelLibrary
from firstpath.utils.jit.lowering import KernelLowering, get_extremum_comparison

# These serve array expressions, closures, `with` blocks and reference counts. Kernels have none of them.
_SKIPPED_PASSES = {"nopython_rewrites", "inline_closure_likes", "with_lifting", "ir_legalization"}


class KernelCompiler(compiler.Compiler):
    def compile_extra(self, function: Callable[..., Any]) -> Any:
        self.state.library = self.create_library(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        with _configure_process():
            return super().compile_extra(function)

    def create_library(self, codegen: Any, name: str) -> Any:
        return KernelLibrary(codegen, name)

    def define_pipelines(self) -> Any:
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [
            (KernelLowering if step.name() == "native_lowering" else step, description)
            for step, description in pipeline.passes
            if step.name() not in _SKIPPED_PASSES
        ]
        pipeline.finalize()
        return [pipeline]


class HelperCompiler(KernelCompiler):
    def create_library(self, codegen: Any, name: str) -> Any:
        return HelperLibrary(codegen, name)


class CompactCompiler(KernelCompiler):
    def create_library(self, codegen: Any, name: str) -> Any:
        return CompactLibrary(codegen, name)


def _get_call_type(function_type: Any, context: Any, arguments: Any, keywords: Any) -> Any:
    if get_extremum_comparison(function_type, arguments):
        number_types = [types.unliteral(type_) for type_ in arguments]
        return context.unify_types(*number_types)(*number_types)
    return _resolve_overload(function_type, context, tuple(arguments), tuple(dict(keywords).items()))


@functools.cache
def _resolve_overload(function_type: Any, context: Any, arguments: Any, keywords: Any) -> Any:
    """Memoized, since Numba tries every implementation of an operator at each of its uses."""
    return types.BaseFunction.get_call_type(function_type, context, arguments, dict(keywords))


@contextlib.contextmanager
def _configure_process() -> Iterator[None]:
    """Install `_get_call_type` and pause the garbage collector, under Numba's global compiler lock."""
    with contextlib.ExitStack() as stack:
        if "get_call_type" not in vars(types.Function):  # else this is a helper of the kernel being compiled
            types.Function.get_call_type = _get_call_type
            stack.callback(delattr, types.Function, "get_call_type")
        if gc.isenabled():  # the compiler allocates millions of small objects
            gc.disable()
            stack.callback(gc.enable)
        yield
