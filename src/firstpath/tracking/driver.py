"""Runs the filter's kernel, and solves the snapshot fixes that it asks for.

The Locator's solver is called from here, and not from the kernel, so that it is compiled only once.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from firstpath.core.arrays import Floats, Ints
from firstpath.core.fix_layout import FIX_SIZE
from firstpath.positioning.posterior.kernels import solve_rounds
from firstpath.tracking.config import TrackerConfig
from firstpath.tracking.kernels.constants import MOTION
from firstpath.tracking.kernels.state import EPOCH, OPTIONS
from firstpath.tracking.kernels.step import advance_tracks
from firstpath.tracking.track_table import TrackTable
from firstpath.utils.jit.decorators import bind_kernel

NO_REFERENCE_ANCHORS, NO_READINGS = np.empty((0, 3)), np.empty(0)
_NO_TAG = -1  # a tag is text or None


class RoundArrays(NamedTuple):
    """Rounds as the kernel takes them. It does not check their shapes.

    Attributes
    ----------
    starts : ndarray, shape (rounds + 1,)
    anchors : ndarray, shape (rows, 3)
    reference_anchors : ndarray, shape (rows, 3) or (0, 3)
        See `encode_reference_anchors`. Empty if every row is a range.
    heights : ndarray, shape (rounds,)
        NaN where z is estimated, and 0 in 2D.
    times_s : ndarray, shape (rows,) or (1,)
    likelihoods : ndarray, shape (rows, LIKELIHOOD_SIZE)
    readings_m : ndarray, shape (rows,) or (0,)
        The values before calibration, for the validity checks. Empty if those have been applied.
    """

    starts: Ints
    anchors: Floats
    reference_anchors: Floats
    heights: Floats
    times_s: Floats
    likelihoods: Floats
    readings_m: Floats


class FilterDriver:
    """Advances the tracks of a `TrackTable`."""

    def __init__(self, table: TrackTable, config: TrackerConfig, solver_config: Floats) -> None:
        self.table, self._solver_config = table, solver_config.copy()
        max_psd = MOTION.maneuver_time_s * config.max_acceleration_m_s2**2
        self._options = np.array([(max_psd, config.coast_timeout_s or np.nan, 0)], OPTIONS)
        self._epochs = np.zeros(1, EPOCH)
        self._track_indices = np.zeros(1, np.int64)  # of the bound rounds
        self._last_tag: object = _NO_TAG  # the most recently used tag, if `_track_indices` holds its index
        self._snapshot_solvers: dict[int, Callable[[], None]] = {}

    def __getstate__(self) -> dict[str, Any]:
        """A copy binds the solver to its own arrays."""
        return vars(self) | {"_snapshot_solvers": {}}

    def reconfigure(self, solver_config: Floats, has_new_model: bool) -> None:
        """Replace the solver configuration. With a new error model, tracks relearn their errors."""
        self._solver_config[:] = solver_config
        self._options["model_version"] += has_new_model

    def remove_tag(self, tag: str | None) -> None:
        """Drop a tag's track, if it has one."""
        self.table.remove_tag(tag)
        self._last_tag = _NO_TAG

    def process_rounds(self, tags: list[str] | list[None], rounds: RoundArrays) -> Floats:
        """Return a fix for each round, shape (rounds, FIX_SIZE). `tags` has the tag of each."""
        self._last_tag = _NO_TAG
        track_indices = np.array([self.table.acquire_index(tag) for tag in tags], np.int64)
        fixes, index = np.empty((len(tags), FIX_SIZE)), 0
        advance: Callable[..., int] = advance_tracks  # mypy cannot count unpacked arguments
        arguments = self._get_arguments(track_indices, rounds, fixes)
        while (index := advance(*arguments, index)) >= 0:
            self._solve_snapshot()
        return fixes

    def bind_round(self, rounds: RoundArrays, fix: Floats) -> Callable[[str | None], None]:
        """Return a function of a tag that processes the one round in `rounds`, and fills `fix`."""
        table, track_indices = self.table, self._track_indices
        index_view = memoryview(track_indices)  # assigns faster than NumPy
        bound_tracks = None
        advance: Callable[[], int]

        def process_round(tag: str | None) -> None:
            nonlocal bound_tracks, advance
            if tag != self._last_tag:
                index_view[0] = index = table.acquire_index(tag)
                self._last_tag = tag if index >= 0 else _NO_TAG
            if table.tracks is not bound_tracks:
                advance = bind_kernel(
                    advance_tracks, *self._get_arguments(track_indices, rounds, fix[None]), 0
                )
                bound_tracks = table.tracks
            while advance() >= 0:
                self._solve_snapshot()

        return process_round

    def _get_arguments(self, track_indices: Ints, rounds: RoundArrays, fixes: Floats) -> tuple[Any, ...]:
        return (
            self.table.tracks,
            track_indices,
            *rounds,
            self._solver_config,
            self._options,
            self._epochs,
            fixes,
        )

    def _solve_snapshot(self) -> None:
        """Ranges alone take the solver's smaller variant, which compiles faster."""
        epochs = self._epochs
        has_differences = epochs["snapshot_has_differences"].item()
        if has_differences not in self._snapshot_solvers:
            epoch = epochs[0]
            references = epoch["reference_anchors"] if has_differences else None
            rows = (
                epoch["snapshot_starts"],
                epoch["anchors"],
                references,
                epochs["height"],
                epoch["likelihoods"],
            )
            self._snapshot_solvers[has_differences] = bind_kernel(
                solve_rounds, *rows, self._solver_config, False, 0, 1, epochs["snapshot_fix"]
            )
        self._snapshot_solvers[has_differences]()
