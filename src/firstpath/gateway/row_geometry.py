"""A cache of what a row's anchors determine, so that a live round needs no NumPy call to look it up."""

import math
from collections.abc import Sequence
from itertools import repeat

import numpy as np

from firstpath.core.round_batch import RoundBatch
from firstpath.core.round_validity import compute_baselines
from firstpath.error_models.model import Model
from firstpath.gateway.kernels import ROW_GEOMETRY
from firstpath.io.devices.base import RangeMessage
from firstpath.io.rounds.geometry import ANCHOR_COLUMNS, SiteGeometry
from firstpath.io.rounds.links import LinkKey
from firstpath.io.rounds.messages import MessageTabulator

MAX_CACHED_ROWS = 1 << 16
_NO_COORDINATES = repeat(math.nan)


class RowGeometryCache(dict[LinkKey, bytes]):
    """The ROW_GEOMETRY record of each link key, as bytes. The batch route's functions compute them."""

    def __init__(self, geometry: SiteGeometry, model: Model) -> None:
        self._geometry, self._model = geometry, model
        self._reported_positions: dict[str, tuple[float, ...]] = {}

    def clear(self) -> None:
        super().clear()
        self._reported_positions.clear()

    def update_positions(self, message: RangeMessage) -> bool:
        """Without an anchor map, return whether `message` has moved an anchor, which empties the cache."""
        columns = [message.numbers.get(name, _NO_COORDINATES) for name in ANCHOR_COLUMNS]
        positions = dict(zip(message.anchors, zip(*columns, strict=False), strict=False))
        if positions.items() <= self._reported_positions.items():
            return False
        super().clear()
        if len(self._reported_positions) > MAX_CACHED_ROWS:
            self._reported_positions.clear()
        self._reported_positions |= positions
        return True

    def add_rows(self, message: RangeMessage, keys: Sequence[LinkKey]) -> bool:
        """Add the rows of `message`, unless the position of a reference anchor is unknown."""
        rows, starts = MessageTabulator().tabulate_rounds([[message]])
        if rows.has_time_differences:
            rows = rows.with_numbers(tdoa_m=np.zeros(len(rows)))
        anchors, references = self._geometry.find_positions(rows)
        records, dimensions = np.zeros(len(rows), ROW_GEOMETRY), anchors.shape[1]
        records["anchor"][:, :dimensions] = anchors
        if references is None:
            records["reference_anchor"] = np.nan
        elif np.isnan(references).any():
            return False
        else:
            records["reference_anchor"][:, :dimensions] = references
            rounds = RoundBatch(rows, starts, anchors, np.zeros(1), references)
            records["baseline_m"] = compute_baselines(rounds)
        _, _, records["curve_index"], records["zero_offset_m"] = self._model.prepare_inputs(rows)
        if len(self) > MAX_CACHED_ROWS:
            super().clear()
        self.update(zip(keys, map(np.void.tobytes, records), strict=True))
        return True
