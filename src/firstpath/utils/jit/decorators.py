"""How kernels are compiled. Every compiler flag is set here.

Set NUMBA_BOUNDSCHECK=1 to check every array index; such kernels have their own cache entries.
"""

import contextlib
import functools
import math
from collections.abc import Callable
from typing import Any, cast

import numba
from numba.core import cgutils, types
from numba.extending import intrinsic, register_jitable
from numba.np.arrayobj import make_array, populate_array

from firstpath.utils.jit.cache import KernelCache
from firstpath.utils.jit.pipeline import CompactCompiler, HelperCompiler, KernelCompiler

CACHE_LINE_BYTES = 64

_COMMON_OPTIONS = {
    # Never nnan or ninf: NaN marks missing values. Test a sum with `abs(x) < math.inf`, not `math.isfinite`,
    # which is x - x == 0, and which reassociation may cancel.
    "fastmath": {"reassoc", "contract", "arcp", "nsz"},
    "error_model": "numpy",  # a check for zero would stop divisions from vectorising
    "no_cfunc_wrapper": True,
    "_nrt": False,  # no reference counts, and so no heap allocation: see `allocate_stack_array`
}
_KERNEL_OPTIONS = _COMMON_OPTIONS | {"nogil": True, "pipeline_class": KernelCompiler}
_HELPER_OPTIONS = _COMMON_OPTIONS | {"no_cpython_wrapper": True, "pipeline_class": HelperCompiler}


def jit_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile an entry point that is cached on disk and releases the GIL."""
    dispatcher = _apply_options(numba.njit, function, _KERNEL_OPTIONS)
    with contextlib.suppress(RuntimeError):  # no writable directory: compile in each process
        dispatcher._cache = KernelCache(function)
    return cast(Function, dispatcher)


def jit_helper[Function: Callable[..., Any]](function: Function) -> Function:
    """Make a function callable from kernels. Called from Python, it is interpreted."""
    return cast(
        Function, _apply_options(register_jitable, function, _HELPER_OPTIONS | {"forceinline": False})
    )


def jit_inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Like `jit_helper`, but always inlined: a call in a hot loop would prevent vectorisation."""
    return cast(Function, _apply_options(register_jitable, function, _HELPER_OPTIONS | {"forceinline": True}))


def jit_compact[Function: Callable[..., Any]](function: Function) -> Function:
    """Like `jit_helper`, for scalar code: its loops are not vectorised or unrolled, so it compiles faster."""
    options = _HELPER_OPTIONS | {"pipeline_class": CompactCompiler, "forceinline": False}
    return cast(Function, _apply_options(register_jitable, function, options))


def bind_kernel(kernel: Any, *arguments: Any) -> Callable[[], Any]:
    """Bind `kernel` to arrays that are refilled in place. Type dispatch is most of a small call."""
    return functools.partial(kernel.compile(tuple(map(numba.typeof, arguments))), *arguments)


@intrinsic(prefer_literal=True)
def allocate_stack_array(typing_context: Any, dtype: Any, rows: Any, columns: Any = None) -> Any:
    """Return an uninitialized array on the caller's stack: `allocate_stack_array(np.float32, 4, 64)`.

    `rows` and `columns` must be constants, and the array must not outlive the function that allocates it.
    """
    sizes = [size for size in (rows, columns) if isinstance(size, types.Integer)]
    if not all(isinstance(size, types.IntegerLiteral) for size in sizes):
        return None
    shape = [size.literal_value for size in sizes]
    array_type = types.Array(dtype.dtype, len(shape), "C")

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        element_type = context.get_data_type(array_type.dtype)
        item_size = context.get_abi_sizeof(element_type)
        strides = [item_size * shape[1], item_size] if len(shape) == 2 else [item_size]
        data = cgutils.alloca_once(builder, element_type, size=math.prod(shape))
        data.align = CACHE_LINE_BYTES
        array = make_array(array_type)(context, builder)
        populate_array(
            array,
            data=data,
            shape=[context.get_constant(types.intp, size) for size in shape],
            strides=[context.get_constant(types.intp, stride) for stride in strides],
            itemsize=item_size,
            meminfo=None,
        )
        return array._getvalue()

    return array_type(dtype, rows, types.none if columns is None else columns), generate_code


def _apply_options(decorator: Any, function: Any, options: dict[str, Any]) -> Any:
    function.jit_options = options  # part of the cache key
    return decorator(**options)(function)
