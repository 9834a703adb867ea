"""The fast path of `Tracker.update` for `tdoa_m` or `toa_m`, under a model that reads no diagnostics."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from firstpath.core.arrays import as_floats
from firstpath.core.fix_layout import FIX_SIZE
from firstpath.core.fixes import Fix
from firstpath.error_models.model import ErrorModelInputs
from firstpath.error_models.range_likelihood import LIKELIHOOD_SIZE
from firstpath.positioning.link_sets import MAX_CACHED_LINK_SETS, LinkSetBuilder, subtract_earliest_arrival
from firstpath.positioning.site import Site
from firstpath.tracking.driver import FilterDriver, RoundArrays

type Step = Callable[[float, Any, float, str | None], None]
"""Takes time_s, the values, the height and the tag."""


class DifferenceBuffers:
    """Arrays and bound kernels for each combination of links that has been seen."""

    def __init__(self, site: Site, driver: FilterDriver) -> None:
        self._site, self._driver, self._builder = site, driver, LinkSetBuilder(site)
        self._get_step = lru_cache(MAX_CACHED_LINK_SETS)(self._bind_step)
        self._fix = np.zeros(FIX_SIZE)

    def process_round(
        self, time_s: float, parameter: str, values: Any, reference_anchor: object, height: float | None,
        tag: object,
    ) -> Fix:  # fmt: skip
        """Process the `values` of one `parameter` of `Tracker.update`."""
        site, keys = self._site, None
        if type(values) is not np.ndarray and isinstance(values, Mapping):
            keys, values = tuple(values), list(values.values())
        step = self._get_step(parameter, keys, reference_anchor)
        height = site.height if height is None else site.resolve_height(height)
        step(time_s, values, height, None if tag is None else str(tag))
        return Fix(self._fix.copy(), site.dimensions)

    def _bind_step(self, parameter: str, keys: tuple[Any, ...] | None, reference_anchor: object) -> Step:
        site, links = self._site, self._builder.build_link_set(parameter, keys, reference_anchor)
        assert links.nominal_readings is not None and links.reference_anchors is not None
        count, is_toa = len(links.anchors), parameter == "toa_m"
        # The reference's difference from itself is no measurement.
        zero_offsets_m = np.where(
            (links.anchors == links.reference_anchors).all(axis=1), np.nan, links.offsets_m
        )
        offsets_m, values_m, likelihoods = (
            np.zeros(count),
            np.zeros(count),
            np.zeros((count, LIKELIHOOD_SIZE)),
        )
        inputs = ErrorModelInputs(links.nominal_readings, None, links.curve_indices, offsets_m)
        predict = site.model.bind_predictor(inputs, likelihoods)
        heights, times_s = np.zeros(1), np.zeros(1)
        height_view, time_view = memoryview(heights), memoryview(times_s)  # assign faster than NumPy
        geometry = links.starts, links.anchors, links.reference_anchors
        process = self._driver.bind_round(
            RoundArrays(*geometry, heights, times_s, likelihoods, values_m), self._fix
        )

        def step(time_s: float, values: Any, height: float, tag: str | None) -> None:
            values = as_floats(values, parameter, count)
            values_m[:] = subtract_earliest_arrival(values) if is_toa else values
            np.subtract(zero_offsets_m, values_m, offsets_m)
            height_view[0], time_view[0] = height, time_s  # type: ignore[call-overload]
            predict()
            process(tag)

        return step
