"""The measurement functions of a tag at p, and their Jacobians with respect to p.

    range               h(p) = |p - a|              dh/dp = (p - a) / |p - a|
    range difference    h(p) = |p - a| - |p - r|    dh/dp = (p - a) / |p - a| - (p - r) / |p - r|

a is the anchor and r the reference anchor. An arrival time is a range plus an offset common to its round.

The kernel functions take tuples, which stay in registers, and keep the precision of their arguments.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from firstpath.core.arrays import Floats
from firstpath.utils.jit.decorators import jit_inline

type Vector = tuple[float, float, float]

# Single precision constants do not promote single precision arguments.
_ONE = np.float32(1.0)
_MIN_SQUARED_RANGE_M2 = np.float32(1e-24)  # at the anchor itself, the Jacobian is 0 and not NaN


@jit_inline
def compute_range[Real: (float, np.float32)](
    position: tuple[Real, Real, Real], anchor: tuple[Real, Real, Real]
) -> float:
    """Return |position - anchor|, in metres."""
    dx, dy, dz = position[0] - anchor[0], position[1] - anchor[1], position[2] - anchor[2]
    return math.sqrt(dx * dx + dy * dy + dz * dz + _MIN_SQUARED_RANGE_M2)


@jit_inline
def linearize_range[Real: (float, np.float32)](
    position: tuple[Real, Real, Real], anchor: tuple[Real, Real, Real]
) -> tuple[float, Vector]:
    """Return the range in metres and its Jacobian, the unit vector from `anchor` to `position`."""
    range_m = compute_range(position, anchor)
    inverse = _ONE / range_m
    dx, dy, dz = position[0] - anchor[0], position[1] - anchor[1], position[2] - anchor[2]
    return range_m, (dx * inverse, dy * inverse, dz * inverse)  # type: ignore[return-value]


@jit_inline
def linearize_range_difference(
    position: Vector, anchor: Vector, reference_anchor: Vector
) -> tuple[float, Vector]:
    """Return the range difference in metres and its Jacobian."""
    range_m, u = linearize_range(position, anchor)
    reference_range_m, v = linearize_range(position, reference_anchor)
    return range_m - reference_range_m, (u[0] - v[0], u[1] - v[1], u[2] - v[2])


def predict_measurements(
    positions: ArrayLike, anchors: ArrayLike, reference_anchors: ArrayLike | None = None
) -> Floats:
    """Evaluate the measurement function on arrays, outside kernels.

    Parameters
    ----------
    positions, anchors : array_like, shape (..., d)
        In metres; broadcast against each other.
    reference_anchors : array_like, shape (..., d), optional
        In metres; NaN on rows that are ranges.

    Returns
    -------
    ndarray, shape (...)
        The range or, on rows with a reference anchor, the range difference, in metres.
    """
    offsets = np.subtract(positions, anchors, dtype=np.float64)
    ranges_m: Floats = np.sqrt(np.einsum("...i,...i", offsets, offsets))
    if reference_anchors is None:
        return ranges_m
    return ranges_m - np.nan_to_num(predict_measurements(positions, reference_anchors))
