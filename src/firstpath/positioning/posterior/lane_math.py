"""Logarithms and powers on SIMD lanes."""

from firstpath.utils.jit.decorators import jit_inline
from firstpath.utils.jit.simd import Lanes, convert_bits_to_float, convert_float_to_bits, floor_lanes

# The bits of a float32, read as an integer, are 2^23 (127 + exponent + mantissa fraction).
_MANTISSA_SCALE, _EXPONENT_BIAS = 2.0**23, 127.0
_MIN_EXPONENT = -100.0


@jit_inline
def approximate_log2(x: Lanes) -> Lanes:
    """Return log2(x) to within 0.002, for positive x."""
    linear = convert_bits_to_float(x) * (1.0 / _MANTISSA_SCALE) - _EXPONENT_BIAS
    fraction = linear - floor_lanes(linear)
    return linear + fraction * (1.0 - fraction) * (0.42286 - 0.15639 * fraction)


@jit_inline
def approximate_power_of_two(x: Lanes) -> Lanes:
    """Return 2^x to within 0.02%, for x < 127. Lower values than _MIN_EXPONENT, and NaN, give its power."""
    x = max(x, _MIN_EXPONENT)
    fraction = x - floor_lanes(x)
    linear = x - fraction * (1.0 - fraction) * (0.30411 + 0.07903 * fraction)
    return convert_float_to_bits((linear + _EXPONENT_BIAS) * _MANTISSA_SCALE)
