"""From the parsed arguments of a Python call to a RoundBatch, with a row for each value that is present."""

from collections.abc import Mapping

import numpy as np

from firstpath.core.anchor_map import UNKNOWN_ANCHOR, AnchorMap
from firstpath.core.arrays import Array, Floats, Ints, as_floats, check_shape
from firstpath.core.measurement_function import predict_measurements
from firstpath.core.measurements import Ids, Measurements
from firstpath.core.round_batch import RoundBatch
from firstpath.core.validity import is_possible_tdoa
from firstpath.positioning.round_arguments import (
    AnchorValues,
    LinkColumns,
    broadcast_anchors,
    select_by_anchor,
)

RANGE_STD_COLUMN = "range_std_m"


class RoundBuilder:
    """Collects the columns of a RoundBatch. A round without any value gets one row of NaN.

    `columns` is from `parse_measurements`. `round_shape` is () for one round, and (rounds,) for a batch.
    """

    def __init__(self, anchor_map: AnchorMap, columns: dict[str, LinkColumns], is_batch: bool) -> None:
        values, anchor_indices, reference_indices = map(np.hstack, zip(*columns.values(), strict=True))
        is_used = ~np.isnan(values)
        is_used[:, 0] |= ~is_used.any(axis=1)
        self.round_indices, links = np.nonzero(is_used)
        self.round_shape, self._round_count = (len(values),) * is_batch, len(values)
        self._anchor_map = anchor_map
        self._anchor_indices, self._reference_indices = anchor_indices[is_used], reference_indices[is_used]
        link_names = np.repeat(list(columns), [column.values.shape[1] for column in columns.values()])
        self.numbers = {"range_m": np.full(len(links), np.nan)}
        self.numbers |= {
            name: np.where((link_names == name)[links], values[is_used], np.nan) for name in columns
        }

    def select_rows(self, argument: AnchorValues, parameter: str) -> Array:
        """Return a value for each row, from an argument with one for each anchor."""
        selection = self._anchor_indices, self.round_shape, self.round_indices
        return select_by_anchor(self._anchor_map, argument, parameter, *selection)

    def add_range_std(self, range_std_m: AnchorValues) -> None:
        if not isinstance(range_std_m, Mapping):
            std_m, shape = (
                as_floats(range_std_m, RANGE_STD_COLUMN),
                (*self.round_shape, len(self._anchor_map.ids)),
            )
            check_shape(std_m, RANGE_STD_COLUMN, *shape[len(shape) - std_m.ndim :])
            range_std_m = np.broadcast_to(std_m, shape)
        self.numbers[RANGE_STD_COLUMN] = self.select_rows(range_std_m, RANGE_STD_COLUMN)

    def build_rounds(
        self,
        anchor_ids: tuple[str, ...],
        anchors: Floats | None,
        heights: Floats,
        tag: object,
        cir: Array | None,
    ) -> RoundBatch:
        """`anchors`, if given, replaces the map's positions; see `broadcast_anchors`."""
        ids, references = {"anchor": Ids(self._anchor_indices, anchor_ids)}, None
        positions = self._get_positions(self._anchor_indices, anchors)
        if tag is not None:
            ids["tag"] = Ids(np.zeros(len(positions), np.int64), (str(tag),))
        if (tdoa_m := self.numbers.get("tdoa_m")) is not None:
            ids["reference_anchor"] = Ids(self._reference_indices % (len(anchor_ids) + 1), (*anchor_ids, ""))
            references = self._get_positions(self._reference_indices, anchors)
            tdoa_m[~is_possible_tdoa(tdoa_m, predict_measurements(positions, references))] = np.nan
        starts = np.searchsorted(self.round_indices, np.arange(self._round_count + 1))
        return RoundBatch(Measurements(self.numbers, ids, cir), starts, positions, heights, references)

    def _get_positions(self, indices: Ints, anchors: Floats | None) -> Floats:
        if anchors is None:
            return self._anchor_map.padded_positions.take(indices, axis=0)
        positions = broadcast_anchors(self._anchor_map, anchors, self._round_count)[
            self.round_indices, indices
        ]
        return np.where(indices[:, None] == UNKNOWN_ANCHOR, np.nan, positions)
