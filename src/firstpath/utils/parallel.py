"""Parallel execution of a batch on a thread pool.

Kernels are serial and release the GIL. Numba's own thread pool would abort under concurrent callers or
after a fork; threads that live for one call do neither.
"""

import contextlib
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

SLICES_PER_CORE = 4  # balances rounds of unequal cost

_IS_SINGLE_CORE = ContextVar("is_single_core", default=False)


def get_core_count() -> int:
    """The cores that this process may use, or FIRSTPATH_THREADS."""
    if threads := os.environ.get("FIRSTPATH_THREADS"):
        return max(1, int(threads))
    return os.process_cpu_count() or 1


@contextlib.contextmanager
def limit_to_one_core() -> Iterator[None]:
    """Disable threading in this context, for a job that already runs in parallel with others."""
    token = _IS_SINGLE_CORE.set(True)
    try:
        yield
    finally:
        _IS_SINGLE_CORE.reset(token)


def run_in_slices(function: Callable[[int, int], object], count: int, min_slice_size: int) -> None:
    """Call `function(start, stop)` on slices that cover range(count), each at least `min_slice_size`."""
    core_count = get_core_count() if count >= 2 * min_slice_size and not _IS_SINGLE_CORE.get() else 1
    if core_count == 1:
        function(0, count)
        return
    slice_count = min(count // min_slice_size, core_count * SLICES_PER_CORE)
    boundaries = [count * k // slice_count for k in range(slice_count + 1)]
    with ThreadPoolExecutor(core_count) as pool:
        list(pool.map(lambda interval: function(*interval), pairwise(boundaries)))


def fill_rows(
    kernel: Callable[..., object], inputs: tuple[object, ...], out: NDArray[np.float64], min_slice_size: int
) -> NDArray[np.float64]:
    """Call `kernel(*inputs, start, stop, out)` until every row of `out` is filled, and return it."""
    if len(out) < 2 * min_slice_size:  # one fix should not pay for a closure
        kernel(*inputs, 0, len(out), out)
    else:
        run_in_slices(lambda start, stop: kernel(*inputs, start, stop, out), len(out), min_slice_size)
    return out
