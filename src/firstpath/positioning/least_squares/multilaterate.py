"""Positions from ranges or time differences alone, by the l1 or l2 norm of their residuals."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from firstpath.core.arrays import Bools, Floats, as_floats, check_shape
from firstpath.core.errors import InputError
from firstpath.core.limits import MAX_ANCHORS
from firstpath.positioning.least_squares.differences import convert_pairs
from firstpath.positioning.least_squares.lane_table import MAX_MEASUREMENTS, Problems
from firstpath.positioning.least_squares.solver import NO_ARRIVALS, NO_LOG_SCALES, NO_WEIGHTS, solve_problems
from firstpath.positioning.solver_config import SolverConfig

_UNCONSTRAINED = SolverConfig().to_array()
_SINGLE_ROUND_STARTS = [np.array([0, size]) for size in range(MAX_MEASUREMENTS + 1)]
_SINGLE_ROUND_HEIGHTS = {2: np.zeros(1), 3: np.full(1, np.nan)}
_ALL_ARRIVALS: Bools = np.ones(MAX_ANCHORS, np.bool_)


def multilaterate(
    anchors: ArrayLike,
    ranges: ArrayLike | None = None,
    norm: str = "l2",
    *,
    tdoa_m: ArrayLike | Mapping[tuple[int, int], ArrayLike] | None = None,
    reference_anchor: ArrayLike | None = None,
    toa_m: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    height: ArrayLike | None = None,
    side: str | None = None,
    bounds: ArrayLike | None = None,
) -> Floats:
    """Return the global minimum of Σ weight·|residual| (l1) or Σ weight·residual² (l2).

    The residual of a range is distance - range. Time differences are solved as arrival times, whose residual
    is distance + offset - arrival time, with an unknown offset for each round. That accounts for the
    correlation of differences that share a reference, and makes the result independent of the reference.

    Parameters
    ----------
    anchors : array_like, shape (n, d) or (rounds, n, d)
        Positions in metres; d is 2 or 3, and n is at most 64.
    ranges : array_like, shape (n,) or (rounds, n), optional
        In metres. NaN is a missing measurement.
    norm : {"l2", "l1"}
    tdoa_m : array_like shaped as `ranges`, or mapping, optional
        The distance to each anchor minus the distance to `reference_anchor`, in metres; or those
        differences by (anchor, reference) pair of indices, of which the largest connected group is used.
        May be combined with `ranges`.
    reference_anchor : int or array_like of shape (rounds,), optional
        The index of the reference. Its own column of `tdoa_m` is ignored.
    toa_m : array_like shaped as `ranges`, optional
        Arrival times on the anchors' common clock, in metres. An alternative to `tdoa_m`.
    weights : array_like, shape (n,) or shaped as `ranges`, optional
        The weight of each anchor; for l2, the inverse variance. Zero excludes an anchor.
    height : float or array_like of shape (rounds,), optional
        The tag's z under 3D anchors, in metres; NaN where it is to be estimated.
    side : {"above", "below"}, optional
        The tag's side of the anchors' plane. Without it, the lower of two mirror images that fit equally
        well is returned, unless the anchors are near the floor.
    bounds : array_like, optional
        ``xmin, ymin[, zmin], xmax, ymax[, zmax]`` in metres. Recommended for time differences: outside the
        anchors' hull, their minimum can be kilometres away.

    Returns
    -------
    ndarray, shape (d,) or (rounds, d)
        In metres. NaN for a round with fewer measurements than unknowns.

    Raises
    ------
    InputError
        If an argument has the wrong shape or an invalid value.
    """
    anchors = as_floats(anchors, "anchors")
    if anchors.ndim not in (2, 3) or anchors.shape[-1] not in (2, 3):
        raise InputError(f"anchors must have shape ([rounds,] n, 2 or 3); got {anchors.shape}")
    anchor_count, dimensions = anchors.shape[-2:]
    if not 0 < anchor_count <= MAX_ANCHORS:
        raise InputError(f"a round takes 1 to {MAX_ANCHORS} anchors; got {anchor_count}")
    if tdoa_m is None and toa_m is None and reference_anchor is None:
        if ranges is None:
            raise InputError("give ranges, tdoa_m or toa_m; got none of them")
        values_m, is_arrival = _as_measurements(ranges, "ranges", anchors), NO_ARRIVALS
    else:
        values_m = _as_arrival_times(anchors, tdoa_m, reference_anchor, toa_m)
        is_arrival = _ALL_ARRIVALS[:anchor_count]
    weights = NO_WEIGHTS if weights is None else _as_weights(weights, values_m.shape)
    if ranges is not None and len(is_arrival):  # each anchor gets two rows
        ranges_m = as_floats(ranges, "ranges", *values_m.shape)
        values_m, weights = np.concatenate([ranges_m, values_m], axis=-1), np.tile(weights, 2)
        anchors, is_arrival = np.concatenate([anchors, anchors], axis=-2), np.append(~is_arrival, is_arrival)

    is_single = values_m.ndim == 1
    problems = Problems(
        _SINGLE_ROUND_STARTS[values_m.size]
        if is_single
        else np.arange(0, values_m.size + 1, values_m.shape[1]),
        anchors if anchors.ndim == 2 else anchors.reshape(-1, dimensions),
        _as_heights(height, values_m.shape[:-1], anchors),
        values_m.ravel(),
        weights.ravel(),
        is_arrival,
        NO_LOG_SCALES,
    )
    solver_config = (
        _UNCONSTRAINED if side is None and bounds is None else SolverConfig(side, bounds).to_array()
    )
    positions = solve_problems(problems, norm, solver_config)
    return positions[0] if is_single else positions


def _as_measurements(values: ArrayLike, name: str, anchors: Floats) -> Floats:
    array = as_floats(values, name)
    if array.shape != anchors.shape[:-1]:
        check_shape(array, name, *(None,) * (array.ndim > 1 and anchors.ndim == 2), *anchors.shape[:-1])
    return array


def _as_arrival_times(
    anchors: Floats,
    tdoa_m: ArrayLike | Mapping[tuple[int, int], ArrayLike] | None,
    reference_anchor: ArrayLike | None,
    toa_m: ArrayLike | None,
) -> Floats:
    if tdoa_m is None and reference_anchor is not None:
        raise InputError(f"reference_anchor={reference_anchor!r} requires tdoa_m")
    if toa_m is not None:
        if tdoa_m is not None:
            raise InputError("give tdoa_m or toa_m; got both")
        return _as_measurements(toa_m, "toa_m", anchors)
    if isinstance(tdoa_m, Mapping):
        if reference_anchor is not None:
            raise InputError(f"reference_anchor must be None if tdoa_m has pairs; got {reference_anchor!r}")
        return _as_measurements(convert_pairs(tdoa_m, anchors.shape[-2]), "tdoa_m", anchors)
    if tdoa_m is None or reference_anchor is None:
        raise InputError("tdoa_m requires reference_anchor, or (anchor, reference) pairs as its keys")
    arrivals_m = _as_measurements(tdoa_m, "tdoa_m", anchors).copy()
    anchor_count = arrivals_m.shape[-1]
    if isinstance(reference_anchor, int) and 0 <= reference_anchor < anchor_count:
        arrivals_m[..., reference_anchor] = 0.0
        return arrivals_m
    indices = np.asarray(reference_anchor)
    check_shape(indices, "reference_anchor", *arrivals_m.shape[: -1 if indices.ndim else 0])
    if indices.dtype.kind not in "iu" or ((indices < 0) | (indices >= anchor_count)).any():
        raise InputError(f"reference_anchor must be an index in [0, {anchor_count - 1}]; got {indices}")
    return np.where(np.arange(anchor_count) == indices[..., None], 0.0, arrivals_m)


def _as_weights(weights: ArrayLike, shape: tuple[int, ...]) -> Floats:
    array = as_floats(weights, "weights")
    if array.shape not in (shape, shape[-1:], ()):
        raise InputError(f"weights must have shape {shape} or {shape[-1:]}; got {array.shape}")
    if not (is_valid := np.isfinite(array) & (array >= 0.0)).all():
        raise InputError(f"weights must be finite and not negative; got {array[~is_valid][0]}")
    return array if array.ndim else np.full(shape[-1], array)


def _as_heights(height: ArrayLike | None, shape: tuple[int, ...], anchors: Floats) -> Floats:
    """A height for each round: 0 in 2D, and NaN where z is to be estimated."""
    if height is None and not shape:
        return _SINGLE_ROUND_HEIGHTS[anchors.shape[-1]]
    is_2d, round_count = anchors.shape[-1] == 2, shape[0] if shape else 1
    if height is None:
        return np.zeros(round_count) if is_2d else np.full(round_count, np.nan)
    if is_2d:
        raise InputError(f"height requires anchors with z; got anchors of shape {anchors.shape}")
    heights = as_floats(height, "height")
    if heights.ndim:
        check_shape(heights, "height", *shape)
    if np.isinf(heights).any():
        raise InputError(f"height must be finite or NaN; got {heights}")
    return np.full(round_count, heights)
