"""The Locator's fast paths: from arguments straight to the fused kernel, without building a RoundBatch."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numba
import numpy as np

from firstpath.core.arrays import Array, Floats, as_floats
from firstpath.core.fix_layout import FIX_SIZE
from firstpath.core.fixes import Fixes
from firstpath.core.limits import MAX_ANCHORS
from firstpath.error_models.model import ErrorModelInputs
from firstpath.positioning.link_sets import MAX_CACHED_LINK_SETS, LinkSetBuilder, subtract_earliest_arrival
from firstpath.positioning.posterior.kernels import ROUNDS_PER_SLICE, locate_rounds
from firstpath.positioning.round_arguments import broadcast_anchors, select_by_anchor
from firstpath.positioning.round_buffers import FREE_BUFFERS, RoundBuffers
from firstpath.positioning.site import Site, pad_to_3d
from firstpath.utils.parallel import fill_rows

# By the kernel's two variable argument types. Inferring all of them would take a third of a fix.
_compiled_kernels: dict[object, Callable[..., None]] = {}


class FusedSolver:
    """Runs `locate_rounds` for a site. `mixture` is the error model's `kernel_parameters`."""

    def __init__(self, site: Site, mixture: Array) -> None:
        self._site, self._mixture, self._curves = site, mixture, site.model.calibration.curves
        self._heights, self._solver_config = np.array([site.height]), site.solver_config
        self._get_link_set = functools.lru_cache(MAX_CACHED_LINK_SETS)(LinkSetBuilder(site).build_link_set)
        self._curve_indices, self._anchors = site.curve_indices, site.anchors
        is_dense = 0 < len(site.anchors) <= MAX_ANCHORS and "cir" not in site.model.needs
        self._free_buffers = FREE_BUFFERS[len(site.anchors), site.model.needs] if is_dense else None

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy takes the buffers of its own process."""
        return FusedSolver, (self._site, self._mixture)

    def solve_float_arrays(
        self, readings: tuple[Any, ...], height: float | None, tag: object
    ) -> Floats | None:
        """The fastest form of `solve_round`. Return None if `RoundBuffers.load_readings` fails."""
        if self._free_buffers is None:
            return None
        site, fix = self._site, None
        try:
            buffers = self._free_buffers.pop()
        except IndexError:
            buffers = RoundBuffers(len(site.anchors), site.model.needs)
        if buffers.load_readings(readings):
            arguments = (
                self._mixture, self._curves, self._solver_config, buffers.readings, None, self._curve_indices,
                buffers.zero_offsets_m if tag is None else site.get_tag_offsets(tag, len(site.anchors)),
                buffers.starts, self._anchors, None,
                self._heights if height is None else np.array([site.resolve_height(height)]),
                0, 1, buffers.fixes,
            )  # fmt: skip
            (_compiled_kernels.get((None, True)) or _compile_kernel(arguments))(*arguments)
            fix = buffers.fix.copy()
        self._free_buffers.append(buffers)
        return fix

    def solve_round(
        self, parameter: str, values: Any, reference_anchor: object, height: float | None, tag: object,
        cir: Any, diagnostics: Mapping[str, Any],
    ) -> Floats:  # fmt: skip
        """Return the fix's row, from the `values` of one `parameter` of `Locator.locate`."""
        site, keys = self._site, None
        if type(values) is not np.ndarray and isinstance(values, Mapping):
            keys, values = tuple(values), list(values.values())
        (
            anchor_indices, curve_indices, offsets_m, nominal_ranges_m, starts, anchors, reference_anchors,
            readings,
        ) = self._get_link_set(parameter, keys, reference_anchor)  # fmt: skip
        if nominal_ranges_m is not None:
            values = as_floats(values, parameter, len(anchors))
            if parameter == "toa_m":
                values = subtract_earliest_arrival(values)
            values, offsets_m = nominal_ranges_m, offsets_m - values
        elif tag is not None:
            offsets_m = site.get_tag_offsets(tag, len(anchors))
        if anchor_indices is not None and (diagnostics or cir is not None):
            select = functools.partial(select_by_anchor, site.anchor_map, anchor_indices=anchor_indices)
            cir = None if cir is None else select(cir, "cir")
            diagnostics = {name: select(argument, name) for name, argument in diagnostics.items()}
        if readings is None or diagnostics or cir is not None:
            readings, cir = site.stack_readings(values, cir, diagnostics, curve_indices.shape)

        heights = self._heights if height is None else np.array([site.resolve_height(height)])
        fixes = np.empty((1, FIX_SIZE))
        arguments = (
            self._mixture, self._curves, site.solver_config, readings, cir, curve_indices, offsets_m,
            starts, anchors, reference_anchors, heights, 0, 1, fixes,
        )  # fmt: skip
        kernel = _compiled_kernels.get((None if cir is None else cir.dtype.char, reference_anchors is None))
        (kernel or _compile_kernel(arguments))(*arguments)
        return fixes[0]

    def solve_batch(
        self, site: Site, ranges: Any, anchors: Floats | None, height: Any, tag: object, cir: Any,
        diagnostics: Mapping[str, Any],
    ) -> Fixes:  # fmt: skip
        """Solve an array of ranges with a column for each anchor of `site`. See `Locator.locate_many`."""
        ranges = as_floats(ranges, "ranges", None, len(site.anchors))
        round_count, anchor_count = ranges.shape
        anchors = broadcast_anchors(site.anchor_map, anchors, round_count)
        dimensions = anchors.shape[2]
        readings, waveforms = site.stack_readings(ranges, cir, diagnostics, ranges.shape)
        inputs = (
            self._mixture, self._curves, site.solver_config,
            readings.reshape(len(readings), ranges.size), waveforms,
            np.tile(site.curve_indices, round_count), site.get_tag_offsets(tag, ranges.size),
            anchor_count * np.arange(round_count + 1), pad_to_3d(anchors.reshape(ranges.size, dimensions)),
            None, site.resolve_heights(height, (round_count,), dimensions),
        )  # fmt: skip
        fixes = np.empty((round_count, FIX_SIZE))
        return Fixes(fill_rows(locate_rounds, inputs, fixes, ROUNDS_PER_SLICE), dimensions)

    def compile_kernel(self, inputs: ErrorModelInputs, reference_anchors: Floats | None) -> None:
        """Compile or load the kernel for the types of these arguments."""
        constants = self._mixture, self._curves, self._site.solver_config
        rounds = np.zeros(2, np.int64), np.zeros((1, 3)), reference_anchors, self._heights
        _compile_kernel((*constants, *inputs, *rounds, 0, 1, np.empty((1, FIX_SIZE))))


def _compile_kernel(arguments: tuple[Any, ...]) -> Callable[..., None]:
    cir, reference_anchors = arguments[4], arguments[9]
    kernel: Callable[..., None] = locate_rounds.compile(tuple(map(numba.typeof, arguments)))  # type: ignore[attr-defined]
    _compiled_kernels[None if cir is None else cir.dtype.char, reference_anchors is None] = kernel
    return kernel
