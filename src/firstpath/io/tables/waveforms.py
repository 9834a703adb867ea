"""CIRs that accompany a table, as an array with one row per range."""

import os
from typing import Any

import numpy as np

from firstpath.core.arrays import Array, as_waveforms
from firstpath.core.errors import InputError
from firstpath.core.limits import MAX_TAPS

type Waveforms = Any  # a .npy path or an array


def open_waveforms(cir: Waveforms) -> Array:
    """Check the array without reading it: a file is memory-mapped."""
    name = os.fspath(cir) if isinstance(cir, str | os.PathLike) else "cir"
    try:
        array = (
            np.lib.format.open_memmap(name, "r") if isinstance(cir, str | os.PathLike) else np.asarray(cir)
        )
    except ValueError, OverflowError, SyntaxError:
        raise InputError(f"{name} is not a whole array of numbers, as numpy.save writes one") from None
    if array.ndim != 2 or array.dtype.kind not in "fiuc":
        raise InputError(
            f"{name} must be real or complex, with shape (ranges, taps); got {array.dtype} of "
            f"shape {array.shape}"
        )
    if not 0 < array.shape[1] <= MAX_TAPS:
        raise InputError(f"{name} has {array.shape[1]:,} taps; the limit is {MAX_TAPS:,}")
    return array


def normalize_waveforms(cir: Array) -> Array:
    """A waveform with a gap is missing, and so becomes all zeros. This may write to `cir`."""
    with np.errstate(over="ignore", invalid="ignore"):
        cir = as_waveforms(cir, "cir", None)
        cir[~np.isfinite(cir.view(np.float32).sum(axis=1))] = 0
    return cir
