"""An exponential that vectorises. Numba's own is a call into the C library, one number at a time.

2^x = 2^k * 2^f, with k the nearest integer: the first factor is written straight into the bits of an
exponent, and the second is a ratio of polynomials. Its one division runs beside the multiplications, so it
is quicker than a polynomial that is as good. The relative error is below 1e-13.
"""

import math

import numpy as np

from firstpath.utils.jit.decorators import jit_inline

LOG2_E = 1.0 / math.log(2.0)
MIN_EXPONENT, MAX_EXPONENT = -1000.0, 999.0  # headroom before subnormals and overflow
_MANTISSA_BITS = 52
_TO_EXPONENT = 2.0**_MANTISSA_BITS + 1023.0  # adding this leaves k's biased exponent in the lowest bits

# 2^f = (even + odd) / (even - odd): the minimax fit of degree 4 on [-1/2, 1/2].
_EVEN = (7285.72621967132, 375.0212995836908)
_ODD = (2525.0402937476997, 28.875543317130862)


@jit_inline
def approximate_exp2(x: float) -> float:
    """2^x for x up to MAX_EXPONENT, which the caller must ensure. Never zero; NaN stays NaN."""
    x = MIN_EXPONENT if x < MIN_EXPONENT else x
    k = np.rint(x)
    f = x - k
    square = f * f
    even, odd = _EVEN[0] + square * (_EVEN[1] + square), f * (_ODD[0] + square * _ODD[1])
    power = (even + odd) / (even - odd)
    return power * np.int64(np.float64(k + _TO_EXPONENT).view(np.int64) << _MANTISSA_BITS).view(np.float64)


@jit_inline
def approximate_exp(x: float) -> float:
    """e^x, clamped between 1e-301 and 5e300. NaN stays NaN."""
    x *= LOG2_E
    return approximate_exp2(MAX_EXPONENT if x > MAX_EXPONENT else x)
