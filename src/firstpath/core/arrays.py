"""Array validation for kernel arguments: checked shapes, and one dtype and layout, to compile once."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from firstpath.core.errors import InputError
from firstpath.core.limits import MAX_TAPS

type Floats = NDArray[np.float64]
type Ints = NDArray[np.int64]
type Bools = NDArray[np.bool_]
type Array = NDArray[Any]

CACHE_LINE_BYTES = 64
_FLOAT = np.dtype(np.float64)


def as_floats(values: ArrayLike, name: str, *shape: int | None) -> Floats:
    """Return a writable C-ordered float64 array. If `shape` is given it must match; None is any length."""
    try:
        array = np.asarray(values)
        if array.dtype is not _FLOAT or not array.flags.carray:
            if array.dtype.kind not in "fiubO":
                raise TypeError(f"got {array.dtype}")
            array = np.array(array, _FLOAT, order="C")
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of real numbers ({error})") from None
    if shape and array.shape != shape:
        check_shape(array, name, *shape)
    return array


def as_finite(values: ArrayLike, name: str, *shape: int | None) -> Floats:
    """Like `as_floats`, but NaN and infinity raise `InputError`."""
    array = as_floats(values, name, *shape)
    if not np.isfinite(array).all():
        raise InputError(f"{name} must be finite, but holds NaN or infinity")
    return array


def as_waveforms(values: ArrayLike | None, name: str, *shape: int | None) -> Array:
    """Return complex64 taps or float32 magnitudes, of shape (*shape, taps), writable and C-ordered."""
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise InputError(f"{name} must have the same number of taps for every range ({error})") from None
    if array.dtype.kind not in "fiuc":
        raise InputError(f"{name} must be an array of real or complex numbers, not of {array.dtype}")
    check_shape(array, name, *shape, None)
    if not 0 < array.shape[-1] <= MAX_TAPS:
        raise InputError(f"{name} must have 1 to {MAX_TAPS} taps; got {array.shape[-1]}")
    return np.require(array, np.complex64 if array.dtype.kind == "c" else np.float32, ("C", "W", "A"))


def allocate_aligned_zeros(count: int, dtype: DTypeLike) -> Array:
    """Return zeros that start on a cache line: a vector load across two lines costs double."""
    size = count * np.dtype(dtype).itemsize
    buffer = np.zeros(size + CACHE_LINE_BYTES, np.uint8)
    return np.ndarray(count, dtype, buffer, -buffer.ctypes.data % CACHE_LINE_BYTES)


def check_shape(array: Array, name: str, *shape: int | None) -> None:
    """Raise `InputError` unless the parameter `name` has `shape`, in which None is any length."""
    if array.ndim != len(shape) or any(n not in (None, m) for n, m in zip(shape, array.shape, strict=True)):
        expected = ", ".join("n" if n is None else str(n) for n in shape)
        raise InputError(f"{name} must have shape ({expected}), not {array.shape}")
