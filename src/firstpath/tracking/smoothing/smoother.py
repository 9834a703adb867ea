"""The Smoother: each tag's most probable trajectory, given its whole log."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from firstpath.core.errors import InputError
from firstpath.core.fix_layout import FIX_SIZE
from firstpath.core.fixes import Fixes
from firstpath.core.round_batch import RoundBatch, select_rounds
from firstpath.core.round_validity import remove_invalid_values
from firstpath.error_models.model import Model
from firstpath.positioning.round_arguments import AnchorValues
from firstpath.positioning.site import Anchors, Site
from firstpath.tracking.smoothing.batch import BatchConfig, BatchProblem
from firstpath.tracking.smoothing.factors import index_anchors
from firstpath.tracking.smoothing.integrity import make_fixes
from firstpath.tracking.smoothing.windows import iter_windowed_fixes, solve_in_windows
from firstpath.utils.parallel import run_in_slices

WINDOW_ROWS = 300_000
MAX_BORDER_SIZE = 2_000_000  # rows times anchors of one tag's window; the border has a column for each anchor
MIN_WINDOW_ROWS = 10_000
MIN_COMMON_BIAS_STD_M = 0.04  # a calibrated device still drifts with temperature


class Smoother:
    """Estimates trajectories offline: each fix uses the measurements before and after it.

    A Smoother keeps no state between calls, so threads may share one.

    Parameters
    ----------
    anchors : array_like of shape (n, 2) or (n, 3), or a mapping from id to position
        In metres.
    model : Model, optional
        From `fit` or `load`; by default, the built-in error model.
    height : float, optional
        The tag's known z under 3D anchors, in metres; by default, z is estimated.
    anchor_ids : iterable, optional
        The id of each row of `anchors`, which selects its calibration in `model`.
    side : {"above", "below"}, optional
        The tag's side of the anchors' plane.
    bounds : array_like, optional
        ``xmin, ymin[, zmin], xmax, ymax[, zmax]``, in metres.

    Raises
    ------
    InputError
        If an argument is invalid.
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
    ) -> None:
        self.site = Site(anchors, model, height, anchor_ids, side, bounds)
        self.model = self.site.model
        self._config = BatchConfig(common_bias_std_m=max(self.model.common_bias_std_m, MIN_COMMON_BIAS_STD_M))

    def smooth(
        self,
        time_s: ArrayLike,
        ranges: AnchorValues | None = None,
        *,
        tdoa_m: AnchorValues | None = None,
        reference_anchor: Any = None,
        toa_m: AnchorValues | None = None,
        height: ArrayLike | None = None,
        tag: object = None,
        cir: AnchorValues | None = None,
        **diagnostics: Any,
    ) -> Fixes:
        """Smooth one tag's log.

        Parameters
        ----------
        time_s : array_like, shape (rounds,)
            Increasing times in seconds, at any intervals.
        ranges : array_like of shape (rounds, n), or a mapping from anchor id to shape (rounds,)
            In metres; NaN where there is none. A round without any gets an interpolated fix.
        tdoa_m, reference_anchor, toa_m : optional
            Time differences or arrival times in metres, as for `Locator.locate_many`.
        height : float or array_like of shape (rounds,), optional
            The tag's z, in place of the Smoother's.
        tag : optional
            The tag's id, which selects its calibration in the model.
        cir : array_like, shape (rounds, n, taps), optional
        **diagnostics : array_like, shaped as `ranges`

        Returns
        -------
        Fixes
            A fix for each round, with its velocity.

        Raises
        ------
        InputError
            If a shape is wrong, a time is not finite, or the model requires a missing diagnostic.
        """
        rounds = self.site.make_rounds(
            ranges, is_batch=True, tdoa_m=tdoa_m, reference_anchor=reference_anchor, toa_m=toa_m,
            time_s=time_s, height=height, tag=tag, cir=cir, diagnostics=diagnostics,
        )  # fmt: skip
        return self.estimate_positions(remove_invalid_values(rounds))

    def estimate_positions(self, rounds: RoundBatch) -> Fixes:
        """Smooth the rounds of any number of tags, each tag on its own. See `Estimator`."""
        dimensions = self.site.unpack(rounds)[2]
        if "time_s" not in rounds.measurements.numbers:
            raise InputError("smoothing requires a time_s column; got measurements without one")
        if not np.diff(rounds.starts).all():
            raise InputError("smoothing requires a row in every round, for its time; its value may be NaN")
        tags = rounds.measurements.ids.get("tag")
        if not rounds.round_count:
            return Fixes(np.empty((0, FIX_SIZE)), dimensions)
        if tags is None or len(tags.names) == 1:
            return self._smooth_tag(rounds)
        codes, values = tags.codes[rounds.starts[:-1]], np.empty((rounds.round_count, FIX_SIZE))
        by_tag = np.argsort(codes, kind="stable")
        tag_rounds = np.split(by_tag, np.flatnonzero(np.diff(codes[by_tag])) + 1)

        def smooth_tags(start: int, stop: int) -> None:
            for indices in tag_rounds[start:stop]:
                values[indices] = self._smooth_tag(select_rounds(rounds, indices)).values

        run_in_slices(smooth_tags, len(tag_rounds), 1)
        return Fixes(values, dimensions)

    def iter_fixes[Label](
        self, pieces: Iterable[tuple[RoundBatch, Label]]
    ) -> Iterator[tuple[RoundBatch, Label, Fixes]]:
        """Smooth a log that arrives as consecutive (batch, label) pairs, in bounded memory.

        Yields each batch and its label, such as its round numbers, with its fixes.
        """
        return iter_windowed_fixes(pieces, self.estimate_positions, WINDOW_ROWS)

    def warm_up(self) -> None:
        """Compile the kernels, or load them from the cache."""
        for model_inputs in self.model.make_warm_up_inputs():
            self.model.predict_from_inputs(model_inputs)
        Smoother(np.eye(2)).smooth([0.0, 1.0], np.ones((2, 2)))  # ambiguous, which reaches every kernel

    def _smooth_tag(self, rounds: RoundBatch) -> Fixes:
        window_rows = MIN_WINDOW_ROWS
        if len(rounds.anchors) > window_rows:
            window_rows = min(
                max(MAX_BORDER_SIZE // len(index_anchors(rounds).ids), window_rows), 2 * WINDOW_ROWS
            )
        return solve_in_windows(rounds, self._smooth_window, window_rows)

    def _smooth_window(self, rounds: RoundBatch) -> Fixes:
        range_likelihoods = self.model.predict_likelihoods(rounds.measurements)
        problem = BatchProblem(rounds, range_likelihoods, self._config, self.site.solver_config)
        solver = problem.make_solver()
        problem.run_iterations(solver)
        return make_fixes(problem, solver)
