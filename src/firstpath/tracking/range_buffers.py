"""The fast path of `Tracker.update`: allocating a step's arrays would take longer than the step."""

import math
import struct
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from firstpath.core.arrays import as_floats
from firstpath.core.fix_layout import FIX_SIZE
from firstpath.core.fixes import Fix
from firstpath.core.limits import MAX_ANCHORS
from firstpath.core.measurements import DIAGNOSTICS
from firstpath.error_models.feature_kernels import RANGE
from firstpath.error_models.model import ErrorModelInputs
from firstpath.error_models.range_likelihood import LIKELIHOOD_SIZE
from firstpath.positioning.round_buffers import RoundBuffers
from firstpath.positioning.site import Site
from firstpath.tracking.driver import NO_REFERENCE_ANCHORS, FilterDriver, RoundArrays

_DIAGNOSTIC_NAMES = frozenset(DIAGNOSTICS)
_SCALARS = struct.Struct("qqdd")  # start, stop, height, time_s: packed in the time that NumPy sets one


class RangeBuffers:
    """Arrays with a row for each anchor of a site, and the kernels that are bound to them."""

    def __init__(self, site: Site, driver: FilterDriver) -> None:
        self._site = site
        self.anchor_count = count = len(site.anchors)
        self._index_by_id = site.anchor_map.index_by_id
        self._likelihoods, self._fix = np.zeros((count, LIKELIHOOD_SIZE)), np.zeros(FIX_SIZE)
        self._buffers = RoundBuffers(count, site.model.needs)
        self._readings_m = self._buffers.readings[RANGE]
        model, predict = site.model, None
        if 0 < count <= MAX_ANCHORS and "cir" not in model.needs and not model.calibration.tags:
            inputs = ErrorModelInputs(self._buffers.readings, None, site.curve_indices, np.zeros(count))
            predict = model.bind_predictor(inputs, self._likelihoods)
        self._predict_from_ranges = predict if model.needs == ("range_m",) else None
        # A model with no kernel may read a column that it does not require.
        self._predict_likelihoods = None if model.error_model.kernel_parameters is None else predict
        self._scalars = bytearray(_SCALARS.size)
        starts, numbers = np.split(np.frombuffer(self._scalars, np.int64), 2)
        heights, times_s = np.split(numbers.view(float), 2)
        rounds = starts, site.anchors, NO_REFERENCE_ANCHORS, heights, times_s, self._likelihoods
        self._process_round = driver.bind_round(RoundArrays(*rounds, self._readings_m), self._fix)

    def load_round(self, ranges: Any, tag: object, cir: Any, diagnostics: Mapping[str, Any]) -> bool:
        """Fill every row. Return False if these arguments need `Site.make_rounds`."""
        if type(ranges) is not np.ndarray and isinstance(ranges, Mapping):
            if diagnostics or cir is not None or not ranges.keys() <= self._index_by_id.keys():
                return False
            if self.anchor_count <= MAX_ANCHORS:
                ranges = [ranges.get(anchor_id, math.nan) for anchor_id in self._index_by_id]
        if self._predict_from_ranges and not diagnostics:
            self._readings_m[:] = as_floats(ranges, "ranges", self.anchor_count)
            self._predict_from_ranges()
            return True
        if self._predict_likelihoods and diagnostics.keys() <= _DIAGNOSTIC_NAMES:
            readings = ranges, *map(diagnostics.get, DIAGNOSTICS)
            if self._buffers.load_readings(readings):
                self._predict_likelihoods()
                return True
        if self.anchor_count > MAX_ANCHORS or any(
            isinstance(v, Mapping) for v in (cir, *diagnostics.values())
        ):
            return False
        model_inputs = self._site.prepare_inputs(ranges, tag, cir, diagnostics)
        self._readings_m[:] = model_inputs.readings[RANGE]
        self._likelihoods[:] = self._site.model.predict_from_inputs(model_inputs)
        return True

    def load_range(
        self,
        anchor: object,
        range_m: float,
        tag: object,
        cir: ArrayLike | None,
        diagnostics: Mapping[str, float],
    ) -> int:
        """Fill the row of one anchor, and return its index."""
        index = self._index_by_id.get(str(anchor))
        if index is None:
            index = self._site.get_anchor_index(anchor)  # raises the error
        if self._predict_from_ranges and not diagnostics and isinstance(range_m, float):
            self._readings_m[index] = range_m
            self._predict_from_ranges()
            return index
        columns = {name: [value] for name, value in diagnostics.items()}
        waveforms = None if cir is None else np.expand_dims(cir, 0)
        model_inputs = self._site.prepare_inputs([range_m], tag, waveforms, columns, index)
        self._readings_m[index] = model_inputs.readings[RANGE, 0]
        self._likelihoods[index] = self._site.model.predict_from_inputs(model_inputs)
        return index

    def process_rows(self, time_s: float, tag: object, height: float | None, start: int, stop: int) -> Fix:
        """Process rows `start` to `stop` as one round of `tag`."""
        site = self._site
        height = site.height if height is None else site.resolve_height(height)
        _SCALARS.pack_into(self._scalars, 0, start, stop, height, time_s)
        self._process_round(None if tag is None else str(tag))
        return Fix(self._fix.copy(), site.dimensions)
