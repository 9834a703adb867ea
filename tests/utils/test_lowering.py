"""The operations that have their own code generation, against the same functions interpreted."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from firstpath.utils.jit.decorators import jit_kernel


@jit_kernel
def fill_range(start, stop, step, values):
    count = 0
    for value in range(start, stop, step):
        values[count], count = value, count + 1
    return count


@jit_kernel
def swap_elements(cube, row, flags, i, j, k):
    cube[i, j, k], row[k] = row[k], cube[i, j, k]
    flags[j] = not flags[j]
    return cube[-1, 0, -1]


@jit_kernel
def compute_extrema(a, b, count):
    return min(a, b), max(a, b), min(count, a, 2), max(np.float32(1.5), b), max(count, 3)


@given(st.integers(-20, 20), st.integers(-20, 20), st.integers(-9, 9).filter(bool))
def test_range(start, stop, step):
    values = np.zeros(40, np.int64)
    assert values[: fill_range(start, stop, step, values)].tolist() == list(range(start, stop, step))


@given(st.integers(-2, 1), st.integers(-3, 2), st.integers(-4, 3))
def test_indexing(i, j, k):
    results = []
    for function in (swap_elements, swap_elements.py_func):
        arrays = np.arange(24.0).reshape(2, 3, 4), np.arange(50, 54, dtype=np.float32), np.arange(3) > 0
        results.append((function(*arrays, i, j, k), *(array.tolist() for array in arrays)))
    assert results[0] == results[1]


@given(st.floats(width=32), st.floats(width=32), st.integers(-5, 5))
def test_min_and_max(a, b, count):
    np.testing.assert_array_equal(compute_extrema(a, b, count), compute_extrema.py_func(a, b, count))
