import math

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from firstpath.utils.jit import simd
from firstpath.utils.jit.decorators import jit_kernel


@jit_kernel
def apply_operations(inputs, outputs):
    x, y = simd.load_lanes(inputs, 0, 1), simd.load_lanes(inputs, 1, 1)
    total = simd.broadcast(1.5)
    total += x * y
    simd.store_lanes(outputs, 0, 0, (2 - total) / math.sqrt(abs(y) + 1))
    simd.store_lanes(outputs, 1, 0, simd.select((x < y) & ~(x >= 3) | (y == 0), min(x, 1), max(-y, x)))
    simd.store_lanes(outputs, 2, 0, simd.floor_lanes(x) + simd.get_lane_indices())
    simd.store_lanes(outputs, 3, 0, simd.convert_bits_to_float(x))
    simd.store_lanes(outputs, 4, 0, simd.convert_float_to_bits(simd.broadcast(0x3FC00000)))
    return simd.sum_lanes(x), simd.find_max_lane(x), simd.find_first_lane(x > y), simd.get_lane(x, 5)


@given(arrays(np.float32, (2, 9), elements=st.integers(-40, 40).map(lambda quarters: quarters / 4)))
def test_operations_match_numpy(inputs):
    outputs, (x, y) = np.empty((5, 8), np.float32), inputs[:, 1:]
    reductions = apply_operations(inputs, outputs)
    expected = [
        (0.5 - x * y) / np.sqrt(abs(y) + 1),
        np.where((x < y) & (x < 3) | (y == 0), np.minimum(x, 1), np.maximum(-y, x)),
        np.floor(x) + np.arange(8),
        x.view(np.int32),
        np.full(8, 1.5),
    ]
    np.testing.assert_allclose(outputs, expected, rtol=1e-6)
    assert reductions == (x.sum(), x.max(), np.append(x > y, True).argmax(), x[5])


@jit_kernel
def apply_double_operations(inputs, outputs):
    x = simd.load_lanes(inputs, 0, 0)
    simd.store_lanes(outputs, 0, 0, simd.select(x > 1.5, math.log(x), simd.broadcast_double(0.1) / x))
    return simd.count_true_lanes(x > 1.5), simd.is_any_lane(x > 9.0), simd.get_lane(x, 2)


def test_double_precision_operations_match_numpy():
    x, outputs = np.arange(1, 9) / 3, np.empty((1, 8))
    assert apply_double_operations(x[None], outputs) == (4, False, x[2])
    np.testing.assert_allclose(outputs[0], np.where(x > 1.5, np.log(x), 0.1 / x), rtol=1e-15)
