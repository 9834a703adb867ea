"""The features of a channel impulse response, on the magnitudes r(t) of a window around its first path.

Times are in taps, from the leading edge. The radio's `fp_index` only says where to look for that edge, so
the features mean the same with it and without it.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from firstpath.core.arrays import Array, Floats
from firstpath.utils.jit.decorators import allocate_stack_array, jit_helper, jit_inline

WAVEFORM_FEATURES = ("energy", "peak", "rise_time", "mean_delay", "delay_spread", "kurtosis")

WINDOW_TAPS = 128  # taps: indoors, multipath is below the noise after that
LEAD_TAPS = 8  # of which this many come before the first path
TIMES = np.arange(WINDOW_TAPS, dtype=np.float32)
BLOCK_TAPS = 32  # taps whose power is summed, to measure the noise and to find the signal
SEARCH_TAPS = 64  # the first path is at most this many taps before the strongest block
NOISE_MULTIPLE = 6.0  # the leading edge crosses this many standard deviations of the noise...
MIN_EDGE_FRACTION, MAX_EDGE_FRACTION = (
    0.02,
    0.3,
)  # ...kept between these fractions of the peak, whatever the noise
MIN_NOISE_FRACTION = 1e-4  # of the peak: a padded or simulated waveform may have none
RISE_END_FRACTION = 0.6  # the rise ends at this fraction of the peak
MIN_DURATION_TAPS = 0.1  # an ideal impulse has no duration, and zero has no log
TAPS_PER_CACHE_LINE = 8


@intrinsic
def _prefetch_element(typing_context: Any, array: Any, index: Any) -> Any:
    """Ask for `array[index]` to be cached. It is only a hint, so the index may lie beyond the array."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(array)(context, builder, arguments[0]).data
        address, flag = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t), cgutils.int32_t
        function_type = ir.FunctionType(ir.VoidType(), [address.type, flag, flag, flag])
        hint = builder.module.declare_intrinsic("llvm.prefetch", [address.type], function_type)
        builder.call(hint, [address, flag(0), flag(3), flag(1)])  # to read, in every cache, data
        return context.get_dummy_value()

    return types.void(array, types.intp), generate_code


@jit_inline
def _compute_power(tap: complex) -> float:
    return tap.real * tap.real + tap.imag * tap.imag


@jit_helper
def _compute_energy(taps: Array) -> float:
    total = np.float32(0.0)
    for k in range(len(taps)):
        total += _compute_power(taps[k])
    return np.float64(total)


@jit_helper
def _estimate_noise_threshold(taps: Array, start: int) -> float:
    """Return the detection threshold, from the taps before `start`, or the last taps if those are too few."""
    noise_taps = min(BLOCK_TAPS, (len(taps) + 3) // 4)
    end = start if start >= noise_taps else len(taps)
    return NOISE_MULTIPLE * math.sqrt(_compute_energy(taps[end - noise_taps : end]) / (2.0 * noise_taps))


@jit_inline
def _find_first_path(taps: Array) -> int:
    """Return the first tap above the noise threshold, near the strongest block; -1 if there is none."""
    strongest_block, max_energy, total = 0, 0.0, 0.0
    for block in range(0, len(taps), BLOCK_TAPS):
        energy = _compute_energy(taps[block : block + BLOCK_TAPS])
        total += energy
        if energy > max_energy:
            strongest_block, max_energy = block, energy
    if 0.0 < total < math.inf:
        start = max(strongest_block - SEARCH_TAPS, 0)
        threshold = max(
            _estimate_noise_threshold(taps, start) ** 2, MIN_EDGE_FRACTION * MIN_EDGE_FRACTION * max_energy
        )
        threshold = min(
            threshold, 0.5 * max_energy / BLOCK_TAPS
        )  # which some tap of that block is sure to reach
        for k in range(start, len(taps)):
            if _compute_power(taps[k]) >= threshold:
                return k
    return -1


@jit_helper
def _find_crossing(magnitudes: Array, threshold: float) -> float:
    """Return the interpolated tap at which `magnitudes`, zero before the window, first reach `threshold`."""
    previous = 0.0
    for k in range(len(magnitudes)):
        if magnitudes[k] >= threshold:
            return k - (magnitudes[k] - threshold) / (magnitudes[k] - previous)
        previous = magnitudes[k]
    return math.nan


@jit_helper
def write_waveform_features(taps: Array, fp_index: float, symbol_count: float, out: Floats) -> float:
    """Write the log of each of WAVEFORM_FEATURES; NaN if the taps that count are all zero, or not finite.

    taps: float32 magnitudes or complex64. fp_index: NaN, or beyond the taps, when the first path is to be
    found. symbol_count: the preamble count, which divides amplitudes. Returns the noise amplitude.
    """
    for k in range(len(WAVEFORM_FEATURES)):
        out[k] = math.nan
    first_path = int(fp_index) if 0.0 <= fp_index < len(taps) else _find_first_path(taps)
    if first_path < 0:
        return math.nan
    start = max(first_path - LEAD_TAPS, 0)
    # The next waveform follows this one in memory, with its first path near the same tap.
    for k in range(start - BLOCK_TAPS, start + WINDOW_TAPS + LEAD_TAPS, TAPS_PER_CACHE_LINE):
        _prefetch_element(taps, len(taps) + k)
    noise_threshold = _estimate_noise_threshold(taps, start)
    window = taps[start : start + WINDOW_TAPS]
    count = len(window)
    magnitudes = allocate_stack_array(np.float32, WINDOW_TAPS)[:count]
    for k in range(count):
        magnitudes[k] = np.sqrt(_compute_power(window[k]))
    bits = magnitudes.view(np.int32)  # they sort as the magnitudes do, and their maximum vectorises
    max_bits, total = np.int32(0), np.float32(0.0)
    for k in range(count):
        max_bits = max(max_bits, bits[k])
        total += magnitudes[k]
    if not (0.0 < total < math.inf and noise_threshold < math.inf):
        return math.nan

    # Sums are taken on a peak of 1, where single precision holds fourth powers.
    peak: float = np.float64(np.int32(max_bits).view(np.float32))
    gain, mean = np.float32(1.0 / peak), np.float32(total / (peak * count))
    energy = moment1 = moment2 = central2 = central4 = np.float32(0.0)
    for k in range(count):
        r, t = magnitudes[k] * gain, TIMES[k]
        square = (r - mean) * (r - mean)
        energy += r * r
        moment1 += r * r * t
        moment2 += r * r * t * t
        central2 += square
        central4 += square * square

    edge = _find_crossing(
        magnitudes, min(max(noise_threshold, MIN_EDGE_FRACTION * peak), MAX_EDGE_FRACTION * peak)
    )
    centre, mean_square = float(moment1 / energy), float(moment2 / energy)
    if 0.0 < symbol_count < math.inf:
        out[0] = math.log(energy * (peak / symbol_count) ** 2)
        out[1] = math.log(peak / symbol_count)
    out[2] = math.log(max(_find_crossing(magnitudes, RISE_END_FRACTION * peak) - edge, MIN_DURATION_TAPS))
    out[3] = math.log(max(centre - edge, MIN_DURATION_TAPS))
    out[4] = 0.5 * math.log(max(mean_square - centre * centre, MIN_DURATION_TAPS * MIN_DURATION_TAPS))
    out[5] = math.log(count * central4 / (central2 * central2))
    return max(noise_threshold / NOISE_MULTIPLE, MIN_NOISE_FRACTION * peak) / symbol_count
