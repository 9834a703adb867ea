"""The Tracker: fixes that use each tag's earlier measurements too."""

import math
from collections.abc import Callable, Iterable
from functools import cached_property
from numbers import Real
from types import NoneType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from firstpath.core.arrays import Floats, Ints, as_floats
from firstpath.core.errors import InputError
from firstpath.core.fixes import Fix, Fixes
from firstpath.core.limits import MAX_ANCHORS, MAX_TAGS
from firstpath.core.parameter_checks import check_count
from firstpath.core.round_batch import RoundBatch
from firstpath.error_models.model import Model
from firstpath.positioning.arrival_times import encode_reference_anchors
from firstpath.positioning.round_arguments import AnchorValues
from firstpath.positioning.site import Anchors, Site
from firstpath.tracking.config import TrackerConfig
from firstpath.tracking.difference_buffers import DifferenceBuffers
from firstpath.tracking.driver import NO_READINGS, NO_REFERENCE_ANCHORS, FilterDriver, RoundArrays
from firstpath.tracking.kernels.clock import compute_coast_timeout
from firstpath.tracking.range_buffers import RangeBuffers
from firstpath.tracking.track_table import TrackTable

DEFAULT_MAX_TAGS = 10_000
_BUFFER_NAMES = "_range_buffers", "_difference_buffers"
_REAL_TYPES = float, Real  # the first is much faster to test


class Tracker:
    """Follows tags through time. A fix depends only on its own tag's measurements up to that moment.

    A Tracker has state: use each from one thread at a time.

    Parameters
    ----------
    anchors, model, height, anchor_ids, side, bounds
        As for `Locator`.
    config : TrackerConfig, optional
        Limits on the tags' motion and on how long a silent track coasts.
    max_tags : int
        Beyond this many tags, the one that has been silent longest is forgotten.

    Raises
    ------
    InputError
        If a parameter has the wrong shape or is out of range.
    """

    def __init__(
        self,
        anchors: Anchors | None = None,
        model: Model | None = None,
        height: float | None = None,
        anchor_ids: Iterable[object] | None = None,
        *,
        side: str | None = None,
        bounds: ArrayLike | None = None,
        config: TrackerConfig | None = None,
        max_tags: int = DEFAULT_MAX_TAGS,
    ) -> None:
        check_count("max_tags", max_tags, 1, MAX_TAGS)
        if not isinstance(config, TrackerConfig | None):
            raise InputError(f"config must be a TrackerConfig; got a {type(config).__name__}")
        self.config, self.max_tags = config or TrackerConfig(), max_tags
        self.site = Site(anchors, model, height, anchor_ids, side, bounds)
        self.model = self.site.model
        self._driver = FilterDriver(TrackTable(max_tags), self.config, self.site.solver_config)

    def __getstate__(self) -> dict[str, Any]:
        """A copy binds the kernels to its own arrays."""
        return {name: value for name, value in vars(self).items() if name not in _BUFFER_NAMES}

    def update(
        self,
        time_s: float,
        ranges: AnchorValues | None = None,
        *,
        tdoa_m: AnchorValues | None = None,
        reference_anchor: object = None,
        toa_m: AnchorValues | None = None,
        height: float | None = None,
        tag: object = None,
        cir: AnchorValues | None = None,
        **diagnostics: Any,
    ) -> Fix:
        """Add one round of a tag, and return its fix.

        Exact zeros, impossible values and stale repeats count as missing. A round without a measurement
        returns the prediction, with the status ``coasting``.

        Parameters
        ----------
        time_s : float
            The round's time, in seconds.
        ranges, toa_m : array_like of shape (n,), or mapping by anchor id, optional
            Ranges or arrival times, in metres; NaN where there is none.
        tdoa_m : mapping by (anchor, reference) pair, or as `ranges` with `reference_anchor`, optional
            The distance to the anchor minus the distance to the reference, in metres.
        height : float, optional
            The tag's z in metres, in place of the Tracker's.
        tag : optional
            Selects the track, and the tag's calibration. Compared as text.
        cir : array_like of shape (n, taps), or mapping by anchor id, optional
        **diagnostics
            As `ranges`: the columns that the model needs.

        Raises
        ------
        InputError
            If `time_s` is not finite, a shape is wrong, an id is unknown or a diagnostic is missing.
        """
        if not (isinstance(time_s, _REAL_TYPES) and math.isfinite(time_s)):
            raise _make_time_error(time_s)
        if tdoa_m is None and toa_m is None and reference_anchor is None and ranges is not None:
            buffers = self._range_buffers
            if buffers.load_round(ranges, tag, cir, diagnostics):
                return buffers.process_rows(time_s, tag, height, 0, buffers.anchor_count)
        elif ranges is None and not diagnostics and (differences := self._difference_buffers):
            if toa_m is None and _has_rows(tdoa_m) and isinstance(reference_anchor, (str, int, NoneType)):
                return differences.process_round(time_s, "tdoa_m", tdoa_m, reference_anchor, height, tag)
            if tdoa_m is None and reference_anchor is None and _has_rows(toa_m):
                return differences.process_round(time_s, "toa_m", toa_m, None, height, tag)
        rounds = self.site.make_rounds(
            ranges,
            is_batch=False,
            tdoa_m=tdoa_m,
            reference_anchor=reference_anchor,
            toa_m=toa_m,
            time_s=time_s,
            height=height,
            tag=tag,
            cir=cir,
            diagnostics=diagnostics,
        )
        fixes = self._process_batch(rounds, rounds.measurements.get_values())
        return Fix(fixes.values[0], fixes.dimensions)

    def update_range(
        self,
        time_s: float,
        anchor: object,
        range_m: float,
        *,
        height: float | None = None,
        tag: object = None,
        cir: ArrayLike | None = None,
        **diagnostics: float,
    ) -> Fix:
        """Add one range of a tag, and return its fix.

        Parameters
        ----------
        time_s, height, tag
            As for `update`.
        anchor
            One of `anchor_ids` or, without those, an index into the anchors.
        range_m : float
        cir : array_like, shape (taps,), optional
        **diagnostics : float
        """
        if not (isinstance(time_s, _REAL_TYPES) and math.isfinite(time_s)):
            raise _make_time_error(time_s)
        index = self._range_buffers.load_range(anchor, range_m, tag, cir, diagnostics)
        return self._range_buffers.process_rows(time_s, tag, height, index, index + 1)

    def estimate_positions(self, rounds: RoundBatch) -> Fixes:
        """Add rounds that have passed the validity checks, and return a fix for each, at its last time.

        Raises
        ------
        InputError
            If a row has no `time_s`, or a round has no row.
        """
        return self._process_batch(rounds, NO_READINGS)

    def bind_round(
        self, starts: Ints, anchors: Floats, reference_anchors: Floats, heights: Floats, times_s: Floats,
        likelihoods: Floats, fix: Floats,
    ) -> Callable[[str | None], None]:  # fmt: skip
        """Return a function of a tag that does `estimate_positions` for one round, at the least latency.

        The caller refills the arrays in place, and answers for their shapes: see `RoundArrays`. The result
        is written to `fix`, shape (FIX_SIZE,). The function stays valid after `reconfigure`.
        """
        rounds = RoundArrays(starts, anchors, reference_anchors, heights, times_s, likelihoods, NO_READINGS)
        return self._driver.bind_round(rounds, fix)

    def reconfigure(
        self,
        anchors: Anchors | None = None,
        model: Model | None = None,
        height: float | None = None,
        anchor_ids: Iterable[object] | None = None,
        *,
        side: str | None = None,
        bounds: ArrayLike | None = None,
    ) -> None:
        """Replace these parameters of the constructor, all at once, and keep every track."""
        site = Site(anchors, model, height, anchor_ids, side, bounds)
        self._driver.reconfigure(site.solver_config, site.model is not self.model)
        self.site, self.model = site, site.model
        for name in _BUFFER_NAMES:
            vars(self).pop(name, None)

    def get_coast_timeout_s(self, tag: object = None) -> float:
        """Return how long a tag's track outlives its last measurement, in seconds."""
        table = self._driver.table
        index = table.find_index(None if tag is None else str(tag))
        interval_s = 0.0 if index is None else float(table.tracks["revisit_interval_s"][index])
        return compute_coast_timeout(self.config.coast_timeout_s or math.nan, interval_s)

    def forget(self, tag: object = None) -> None:
        """Drop a tag's track, if it has one."""
        self._driver.remove_tag(None if tag is None else str(tag))

    def warm_up(self, *, tdoa: bool = False) -> None:
        """Compile or load the kernels, and with `tdoa` those for TDOA, so that no fix waits for them."""
        for model_inputs in self.model.make_warm_up_inputs():
            self.model.predict_from_inputs(model_inputs)
        Tracker(np.eye(2)).update(0.0, [1.0, 1.0])
        if tdoa:
            Tracker(np.eye(2)).update(0.0, toa_m=[0.0, 0.0])

    @cached_property
    def _range_buffers(self) -> RangeBuffers:
        return RangeBuffers(self.site, self._driver)

    @cached_property
    def _difference_buffers(self) -> DifferenceBuffers | None:
        is_supported = self.model.needs == ("range_m",) and len(self.site.anchors) <= MAX_ANCHORS
        return DifferenceBuffers(self.site, self._driver) if is_supported else None

    def _process_batch(self, rounds: RoundBatch, readings_m: Floats) -> Fixes:
        anchors, heights, dimensions = self.site.unpack(rounds)
        rows, first_rows = rounds.measurements, rounds.starts[:-1]
        if "time_s" not in rows.numbers:
            raise InputError(f"tracking requires a time_s column; got {', '.join(rows.numbers)}")
        times_s = as_floats(rows.numbers["time_s"], "time_s", len(rows))
        if not math.isfinite(times_s.dot(times_s)):
            raise InputError("tracking requires a finite time_s in every row; some are blank or infinite")
        if not (len(rows) if len(first_rows) == 1 else (first_rows < rounds.starts[1:]).all()):
            raise InputError("a round without rows has no time_s; give it one row with a blank range_m")
        tags = rows.ids["tag"].take(first_rows).to_strings() if "tag" in rows.ids else [None] * len(heights)
        likelihoods, references = self.model.predict_likelihoods(rows), encode_reference_anchors(rounds)
        references = NO_REFERENCE_ANCHORS if references is None else references
        arrays = RoundArrays(rounds.starts, anchors, references, heights, times_s, likelihoods, readings_m)
        return Fixes(self._driver.process_rounds(tags, arrays), dimensions)


def _has_rows(values: object) -> bool:
    return values is not None and not (isinstance(values, dict) and not values)


def _make_time_error(time_s: object) -> InputError:
    return InputError(f"time_s must be a finite number of seconds; got {time_s!r}")
