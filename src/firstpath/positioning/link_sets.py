"""What a single call needs to know about its links, computed once for each combination of them."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from firstpath.core.anchor_map import UNKNOWN_ANCHOR
from firstpath.core.arrays import Floats, Ints
from firstpath.core.measurements import Ids, Measurements
from firstpath.error_models.feature_kernels import RANGE
from firstpath.positioning.arrival_times import CLOCK
from firstpath.positioning.round_arguments import (
    get_anchor_indices,
    get_distinct_indices,
    get_pair_indices,
)
from firstpath.positioning.site import Site, check_round_size

MAX_CACHED_LINK_SETS = 1024


class LinkSet(NamedTuple):
    """The kernel's arguments that depend only on which links a round has. Each array has a row for each."""

    anchor_indices: Ints | None  # None for every anchor, in order
    curve_indices: Ints
    offsets_m: Floats  # for differences and arrival times, those of a value of 0
    nominal_ranges_m: Floats | None  # what the error model is given in place of those values
    starts: Ints
    anchors: Floats
    reference_anchors: Floats | None
    nominal_readings: Floats | None = None  # those ranges stacked, if the model needs no other column


class LinkSetBuilder:
    """Builds the `LinkSet` of one argument of `Locator.locate` or `Tracker.update`."""

    def __init__(self, site: Site) -> None:
        self._site = site

    def build_link_set(
        self, parameter: str, keys: tuple[Any, ...] | None, reference_anchor: object
    ) -> LinkSet:
        """keys: those of a mapping of values, or None for an array with a value for each anchor."""
        site, anchor_map = self._site, self._site.anchor_map
        site.check_has_anchors()
        references = np.array([UNKNOWN_ANCHOR])  # which selects the clock
        if parameter == "tdoa_m" and reference_anchor is None:
            indices, references = get_pair_indices(anchor_map, keys)
        else:
            indices = (
                np.arange(len(site.anchors))
                if keys is None
                else get_distinct_indices(anchor_map, keys, parameter)
            )
            if reference_anchor is not None:
                references = get_anchor_indices(anchor_map, [reference_anchor], "reference_anchor")
        check_round_size(count := len(indices))
        links = LinkSet(
            None if keys is None else indices, site.curve_indices[indices], np.zeros(count), None,
            np.array([0, count]), site.anchors[indices], None,
        )  # fmt: skip
        if parameter != "ranges":
            nominal_ranges_m, offsets_m, biases_m, positions = self._difference_tables
            links = links._replace(
                offsets_m=offsets_m[indices] - biases_m[references],
                nominal_ranges_m=nominal_ranges_m[indices],
                reference_anchors=positions[np.broadcast_to(references, count)],
            )
            if site.model.needs == ("range_m",):
                readings, _ = site.stack_readings(nominal_ranges_m[indices], None, {}, (count,))
                links = links._replace(nominal_readings=readings)
        return links

    @functools.cached_property
    def _difference_tables(self) -> tuple[Floats, Floats, Floats, Floats]:
        """The range and offset that stand for an arrival time of 0; each reference's bias and position."""
        site, model, count = self._site, self._site.model, len(self._site.anchors)
        numbers = dict.fromkeys(model.needs, np.full(count, np.nan)) | {"toa_m": np.zeros(count)}
        ids = {"anchor": Ids(np.arange(count), site.row_ids)}
        rows = Measurements(numbers, ids, np.zeros((count, 1), np.float32))
        inputs, biases_m = model.prepare_inputs(rows), -model.calibration.calibrate_time_differences(rows)
        positions = np.vstack([site.anchors, np.full(3, CLOCK)])
        return inputs.readings[RANGE], inputs.offsets_m, np.append(biases_m, 0.0), positions


def subtract_earliest_arrival(toa_m: Floats) -> Floats:
    """The common offset is arbitrary, and a large one would cost precision."""
    return toa_m - min(filter(math.isfinite, toa_m.tolist()), default=0.0)
