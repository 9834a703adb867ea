"""The features that error models learn from, computed from the radio's diagnostics.

Every feature is the natural log of a positive quantity: logs are closer to Gaussian, and `exp` gives the
linear-scale factor that FCE needs. A feature whose readings are missing or impossible is NaN.
"""

import math

from firstpath.core.arrays import Array, Floats
from firstpath.core.measurements import DIAGNOSTICS
from firstpath.error_models.cir_kernels import WAVEFORM_FEATURES, write_waveform_features
from firstpath.utils.jit.decorators import jit_helper, jit_inline, jit_kernel

READINGS = ("range_m", *DIAGNOSTICS)
RANGE, RX_POWER, FP_POWER, AMP1, AMP2, AMP3, NOISE, PREAMBLE, FP_INDEX, CIR_POWER = range(len(READINGS))

# Each feature, in the order of its column, with the readings that it requires.
FEATURE_SOURCES = {
    "range": ("range_m",),
    "rx_power": ("rx_power_dbm",),
    "fp_power": ("fp_power_dbm",),
    "power_gap": ("rx_power_dbm", "fp_power_dbm"),
    "amp1_ratio": ("fp_amp1", "fp_amp2"),
    "amp3_ratio": ("fp_amp3", "fp_amp2"),
    "noise": ("noise_std",),
    "amp2": ("fp_amp2",),
    "cir_power": ("cir_power",),
    "noise_floor": ("cir",),  # reveals the receiver's gain, which masks a strong signal's energy
} | dict.fromkeys(WAVEFORM_FEATURES, ("cir",))
FEATURES = tuple(FEATURE_SOURCES)
FEATURE_COUNT = len(FEATURES)

NEPERS_PER_DB = math.log(10.0) / 10.0
MIN_RANGE_M = 0.3  # near an anchor a range may be zero or less, and has no log


@jit_inline
def _compute_log(value: float) -> float:
    return math.log(value) if 0.0 < value < math.inf else math.nan


@jit_inline
def _convert_dbm_to_log(dbm: float) -> float:
    return dbm * NEPERS_PER_DB if -200.0 < dbm < 0.0 else math.nan  # devices send 0 for missing


@jit_helper
def write_row_features(readings: Floats, cir: Array | None, row: int, out: Floats) -> None:
    """readings: (READINGS, rows), with a preamble count of 1 where it is not in use. out: (FEATURES,)."""
    symbol_count = readings[PREAMBLE, row]
    out[0] = _compute_log(max(readings[RANGE, row], MIN_RANGE_M))
    out[1] = _convert_dbm_to_log(readings[RX_POWER, row])
    out[2] = _convert_dbm_to_log(readings[FP_POWER, row])
    out[3] = out[1] - out[2]
    out[4] = _compute_log(readings[AMP1, row] / readings[AMP2, row])
    out[5] = _compute_log(readings[AMP3, row] / readings[AMP2, row])
    out[6] = _compute_log(readings[NOISE, row])
    out[7] = _compute_log(readings[AMP2, row] / symbol_count)
    out[8] = _compute_log(readings[CIR_POWER, row] / (symbol_count * symbol_count))
    if cir is None:
        for k in range(9, FEATURE_COUNT):
            out[k] = math.nan
    else:
        out[9] = _compute_log(
            write_waveform_features(cir[row], readings[FP_INDEX, row], symbol_count, out[10:])
        )


@jit_kernel
def fill_features(readings: Floats, cir: Array | None, start: int, stop: int, out: Floats) -> None:
    """Fill rows `start` to `stop` of out: (rows, FEATURES). cir: (rows, taps), or None."""
    for row in range(start, stop):
        write_row_features(readings, cir, row, out[row])
