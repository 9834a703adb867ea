"""The configuration that every estimator shares, and the validation of each call's arguments."""

import functools
import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from firstpath.core.anchor_map import AnchorMap
from firstpath.core.arrays import Array, Floats, Ints, as_finite, as_floats, as_waveforms, check_shape
from firstpath.core.errors import InputError
from firstpath.core.limits import MAX_ANCHORS
from firstpath.core.round_batch import RoundBatch
from firstpath.error_models.feature_kernels import PREAMBLE, RANGE, READINGS
from firstpath.error_models.model import DEFAULT_MODEL, ErrorModelInputs, Model
from firstpath.positioning.round_arguments import (
    AnchorValues,
    check_diagnostic_name,
    get_anchor_indices,
    parse_measurements,
    select_by_anchor,
)
from firstpath.positioning.round_builder import RoundBuilder
from firstpath.positioning.solver_config import SolverConfig

type Anchors = ArrayLike | Mapping[Any, ArrayLike] | AnchorMap

_FLOAT64 = np.dtype(np.float64)
_DIAGNOSTICS = READINGS[1:]


class Site:
    """Anchors, error model, height and constraints. See `Locator` for the parameters.

    Attributes
    ----------
    anchor_map : AnchorMap
        Without `anchor_ids`, the ids are the indices: "0", "1" and so on.
    anchors : ndarray, shape (n, 3)
        In metres, with z = 0 in a 2D problem.
    height : float
        The tag's z in metres: NaN if it is estimated, and 0 in 2D.
    solver_config : ndarray
        ``SolverConfig.to_array()``.
    """

    def __init__(
        self,
        anchors: Anchors | None,
        model: Model | None,
        height: float | None,
        anchor_ids: Iterable[object] | None,
        side: str | None,
        bounds: ArrayLike | None,
    ) -> None:
        if not isinstance(model, Model | None):
            raise InputError(f"model must come from `fit` or `load`; got a {type(model).__name__}")
        self.model = model = DEFAULT_MODEL if model is None else model
        self.anchor_map = _make_anchor_map(anchors, anchor_ids)
        self.solver_config = SolverConfig(
            side,
            bounds,
            model.common_bias_std_m,
            model.nlos_fraction,
            model.nlos_correlation,
            math.hypot(model.position_std_m, self.anchor_map.shift_std_m),
        ).to_array()

        has_ids = anchor_ids is not None or isinstance(anchors, Mapping | AnchorMap)
        self.anchor_ids = self.anchor_map.ids if has_ids else None
        self.anchors, self.dimensions = pad_to_3d(self.anchor_map.positions), self.anchor_map.dimensions
        self.height = 0.0 if self.dimensions == 2 else math.nan
        self.height = self.resolve_height(height)

        count = len(self.anchors)
        # An index must not select the calibration of a surveyed anchor that has that number as its id.
        self.row_ids = self.anchor_ids or tuple(f"anchors[{index}]" for index in range(count))
        self.curve_indices = model.calibration.get_curve_indices(self.row_ids)
        self._zero_offsets = np.zeros(count)
        self._checked_names: tuple[str, ...] | None = None  # the diagnostics of the last valid call
        self._requires_cir = "cir" in model.needs

    def resolve_height(self, height: float | None) -> float:
        """Return a call's `height` in metres, or the site's if it is None."""
        return self.height if height is None else float(self.resolve_heights(height, (), self.dimensions))

    def resolve_heights(self, height: ArrayLike | None, shape: tuple[int, ...], dimensions: int) -> Floats:
        """Return a height in metres for each round: NaN where z is estimated, and 0 in 2D."""
        if height is None:
            return np.full(shape, self.height if dimensions == 3 else 0.0)
        heights = as_floats(height, "height")
        if dimensions == 2:
            raise InputError(f"height={heights} requires anchors of shape (n, 3); got anchors without z")
        if heights.ndim:
            check_shape(heights, "height", *shape)
        if np.isinf(heights).any():
            raise InputError(f"height must be finite; got {heights}")
        return np.full(shape, heights)

    def make_rounds(
        self,
        ranges: AnchorValues | None = None,
        *,
        is_batch: bool,
        tdoa_m: AnchorValues | None = None,
        reference_anchor: Any = None,
        toa_m: AnchorValues | None = None,
        range_std_m: AnchorValues | None = None,
        time_s: ArrayLike | None = None,
        height: ArrayLike | None = None,
        anchors: Floats | None = None,
        tag: object = None,
        cir: AnchorValues | None = None,
        diagnostics: Mapping[str, AnchorValues] | None = None,
    ) -> RoundBatch:
        """Convert any form of a call's arguments to the input of `Estimator.estimate_positions`.

        Parameters
        ----------
        ranges, toa_m, cir, diagnostics
            Arrays with a column for each anchor, or mappings by anchor id.
        is_batch : bool
            Whether arrays, and the values of mappings, have a leading axis of rounds.
        tdoa_m, reference_anchor
            A mapping by (anchor, reference) pair; or as `ranges`, with the id of the reference.
        range_std_m
            As `ranges`, or broadcast against them.
        time_s, height : float or array_like of shape (rounds,), optional
        anchors : ndarray of shape (n, d) or (rounds, n, d), optional
            Positions in place of the site's.

        Returns
        -------
        RoundBatch
            A row for each value that is not NaN. A round without any has one row of NaN.
        """
        self.check_has_anchors()
        columns = parse_measurements(self.anchor_map, ranges, tdoa_m, reference_anchor, toa_m, is_batch)
        builder = RoundBuilder(self.anchor_map, columns, is_batch)
        if time_s is not None:
            times_s = as_finite(time_s, "time_s", *builder.round_shape).reshape(-1)
            builder.numbers["time_s"] = times_s[builder.round_indices]
        for name, argument in (diagnostics or {}).items():
            check_diagnostic_name(name)
            builder.numbers[name] = builder.select_rows(argument, name)
        if range_std_m is not None:
            builder.add_range_std(range_std_m)
        waveforms = builder.select_rows(cir, "cir") if cir is not None and self._requires_cir else None
        dimensions = self.dimensions if anchors is None else anchors.shape[-1]
        heights = self.resolve_heights(height, builder.round_shape, dimensions).reshape(-1)
        heights = heights if dimensions == 3 else np.full(len(heights), np.nan)
        return builder.build_rounds(self.row_ids, anchors, heights, tag, waveforms)

    def with_placeholder_anchors(self, count: int) -> Site:
        """Return a site like this one, which has no anchors, for a call that brings `count` positions."""
        site = Site(np.outer(np.arange(count), np.ones(3)), self.model, None, None, None, None)
        site.height, site.solver_config = self.height, self.solver_config
        return site

    def get_anchor_index(self, anchor_id: object) -> int:
        """Return the row of `anchors` for an id, or raise an InputError."""
        return int(get_anchor_indices(self.anchor_map, [anchor_id], "anchor")[0])

    def prepare_inputs(
        self,
        ranges: ArrayLike,
        tag: object,
        cir: ArrayLike | None,
        diagnostics: Mapping[str, Any],
        anchor_indices: int | Ints | None = None,
    ) -> ErrorModelInputs:
        """Return the error model's inputs for one round of ranges, faster than `make_rounds`.

        `ranges` and each diagnostic have a value for each of `anchor_indices`, by default for every anchor.
        """
        curve_indices = (
            self.curve_indices if anchor_indices is None else self.curve_indices[anchor_indices].reshape(-1)
        )
        self.check_has_anchors()
        readings, waveforms = self.stack_readings(ranges, cir, diagnostics, (len(curve_indices),))
        return ErrorModelInputs(
            readings, waveforms, curve_indices, self.get_tag_offsets(tag, len(curve_indices))
        )

    def get_tag_offsets(self, tag: object, row_count: int) -> Floats:
        """Return the calibrated range offset of `tag` in metres, repeated `row_count` times."""
        calibration = self.model.calibration
        if tag is not None and calibration.tags:
            return calibration.get_tag_offsets([str(tag)]).repeat(row_count)
        return self._zero_offsets if row_count == len(self._zero_offsets) else np.zeros(row_count)

    def stack_readings(
        self, ranges: ArrayLike, cir: ArrayLike | None, diagnostics: Mapping[str, Any], shape: tuple[int, ...]
    ) -> tuple[Floats, Array | None]:
        """Return the readings, shape (len(READINGS), *shape), and the waveforms if the model uses them."""
        if (names := tuple(diagnostics)) != self._checked_names or (self._requires_cir and cir is None):
            self.model.check_columns(["range_m", *names, *(() if cir is None else ("cir",))])
            for name in names:
                check_diagnostic_name(name)
            self._checked_names = names
        blanks, blank_readings = _make_blank_readings(shape[-1])
        if len(shape) > 1:
            blanks = [np.broadcast_to(row, shape) for row in blanks]
        elif not (diagnostics or self._requires_cir):
            readings = blank_readings.copy()
            readings[RANGE] = as_floats(ranges, "ranges", *shape)
            return readings, None
        rows = [ranges, *map(diagnostics.get, _DIAGNOSTICS, blanks, strict=True)]
        try:  # one conversion for all rows; only a failure has to find the argument at fault
            readings = np.array(rows)
            if readings.dtype != _FLOAT64 or readings.shape[1:] != shape:
                raise ValueError
        except ValueError:
            names = ("ranges", *_DIAGNOSTICS)
            readings = np.array(
                [
                    as_floats(self._order_by_anchor(row, name), name, *shape)
                    for name, row in zip(names, rows, strict=True)
                ]
            )
        if "preamble_count" in diagnostics and not self.model.per_symbol:
            readings[PREAMBLE] = 1.0
        if not self._requires_cir:
            return readings, None
        waveforms = as_waveforms(self._order_by_anchor(cir, "cir"), "cir", *shape)
        return readings, waveforms.reshape(-1, waveforms.shape[-1])

    def _order_by_anchor(self, argument: Any, parameter: str) -> Any:
        if type(argument) is np.ndarray or not isinstance(argument, Mapping):
            return argument
        return select_by_anchor(self.anchor_map, argument, parameter, np.arange(len(self.anchors)))

    def unpack(self, rounds: RoundBatch) -> tuple[Floats, Floats, int]:
        """Validate `rounds`, and return its anchors as (rows, 3), its heights (0 in 2D) and its dimension."""
        starts, row_count = rounds.starts, len(rounds.measurements)
        check_starts(starts, row_count)
        anchors = as_floats(rounds.anchors, "anchors", row_count, None)
        heights = as_floats(rounds.heights, "heights", len(starts) - 1)
        dimensions = anchors.shape[1]
        return pad_to_3d(anchors), heights if dimensions == 3 else np.zeros(len(heights)), dimensions

    def check_has_anchors(self) -> None:
        if not len(self.anchors):
            raise InputError("this call requires the anchors' positions; got anchors=None")


def _make_anchor_map(anchors: Anchors | None, anchor_ids: Iterable[object] | None) -> AnchorMap:
    if isinstance(anchors, Mapping | AnchorMap):
        if anchor_ids is not None:
            raise InputError(f"anchor_ids must be None if anchors has ids; got {list(anchor_ids)}")
        return anchors if isinstance(anchors, AnchorMap) else AnchorMap.from_mapping(anchors)
    positions = np.empty((0, 3)) if anchors is None else as_finite(anchors, "anchors", None, None)
    ids = tuple(map(str, range(len(positions)) if anchor_ids is None else anchor_ids))
    if not len(ids) == len(set(ids)) == len(positions):
        raise InputError(f"anchor_ids must name each of the {len(positions)} anchors once; got {ids}")
    return (
        AnchorMap.from_mapping(dict(zip(ids, positions, strict=True))) if ids else AnchorMap(ids, positions)
    )


@functools.lru_cache(maxsize=2 * MAX_ANCHORS)
def _make_blank_readings(row_count: int) -> tuple[list[Floats], Floats]:
    """Return the readings of rows without diagnostics: the diagnostics' rows, and the whole array."""
    readings = np.full((len(READINGS), row_count), np.nan)
    readings[PREAMBLE] = 1.0
    return list(readings[1:]), readings


def pad_to_3d(anchors: Floats) -> Floats:
    """Return anchors as (n, 3): a 2D problem has the tag and the anchors at z = 0."""
    if anchors.shape[1] not in (2, 3):
        raise InputError(f"anchors must have 2 or 3 coordinates; got {anchors.shape[1]}")
    padded = np.zeros((len(anchors), 3))
    for axis in range(anchors.shape[1]):  # NumPy copies long columns faster than short rows
        padded[:, axis] = anchors[:, axis]
    return padded


def check_round_size(count: int) -> None:
    if count > MAX_ANCHORS:
        raise InputError(f"a round takes at most {MAX_ANCHORS} anchors; got {count}")


def check_starts(starts: Array, row_count: int) -> None:
    sizes = (starts[1:] - starts[:-1]).tolist() if len(starts) <= 2 else _get_extremes(np.diff(starts))
    if starts.dtype != np.int64 or starts[0] != 0 or starts[-1] != row_count or min(sizes, default=0) < 0:
        raise InputError(f"starts must be int64 values that increase from 0 to {row_count}; got {starts}")
    check_round_size(max(sizes, default=0))


def _get_extremes(values: Array) -> list[int]:
    return [values.min(), values.max()]
