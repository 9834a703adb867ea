"""The Locator: a fix from each round on its own."""

import functools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from firstpath.core.arrays import Floats, Ints, as_floats, check_shape
from firstpath.core.errors import InputError
from firstpath.core.fix_layout import AMBIGUOUS, FIX_SIZE, TOO_FEW, view_fix_fields
from firstpath.core.fixes import Fix, Fixes
from firstpath.core.limits import MAX_ANCHORS
from firstpath.core.measurements import DIAGNOSTICS
from firstpath.core.round_batch import RoundBatch
from firstpath.core.validity import remove_invalid_ranges
from firstpath.error_models.feature_kernels import RANGE
from firstpath.error_models.model import Model
from firstpath.error_models.range_likelihood import LIKELIHOOD_SIZE, set_los_std
from firstpath.positioning.arrival_times import encode_reference_anchors
from firstpath.positioning.fused_solver import FusedSolver
from firstpath.positioning.least_squares.rounds import solve_likelihoods
from firstpath.positioning.least_squares.solver import check_norm
from firstpath.positioning.posterior.kernels import solve_posterior
from firstpath.positioning.round_arguments import AnchorValues
from firstpath.positioning.round_builder import RANGE_STD_COLUMN
from firstpath.positioning.site import Anchors, Site, check_starts

MIN_RANGE_STD_M, MAX_RANGE_STD_M = 1e-3, 1e3
MAX_UNSUSPICIOUS_RADIUS_M = 0.75  # a batch in which most radii are smaller is in the right units


class Locator:
    """Estimates a position from each round of ranges or time differences, on its own.

    A Locator keeps no state, so threads and forked processes may share one.

    Parameters
    ----------
    anchors : array_like of shape (n, 2) or (n, 3), or mapping from id to position, optional
        In metres. A site may have any number of anchors; a round may use 64.
    model : Model, optional
        From `fit` or `load`. By default, the error model that needs no survey.
    height : float, optional
        The tag's known z in metres, under 3D anchors. By default z is estimated.
    anchor_ids : iterable, optional
        The id of each anchor. Ids select each anchor's calibration, and are the keys of measurements.
    side : {"above", "below"}, optional
        The tag's side of the anchors' plane.
    bounds : array_like, optional
        ``xmin, ymin[, zmin], xmax, ymax[, zmax]``, in metres.
    norm : {"l1", "l2"}, optional
        For the published methods only; "l1" by default.
    log_residuals : bool
        For the published methods only: apply the norm to logarithmic residuals.

    Raises
    ------
    InputError
        If an argument has the wrong shape or value.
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
        norm: str | None = None,
        log_residuals: bool = False,
    ) -> None:
        self.site = Site(anchors, model, height, anchor_ids, side, bounds)
        self.model = self.site.model
        if self.model.error_model.uses_posterior and (norm is not None or log_residuals):
            raise InputError(
                f"norm={norm!r} and log_residuals={log_residuals} apply only to a model fitted by "
                f"adaptive, hybrid or global-gpr; got method {self.model.method!r}"
            )
        self.norm, self.log_residuals = "l1" if norm is None else norm, log_residuals
        check_norm(self.norm)
        mixture = self.model.error_model.kernel_parameters
        self._fused_solver = None if mixture is None else FusedSolver(self.site, mixture)

    def locate(
        self,
        ranges: AnchorValues | None = None,
        *,
        tdoa_m: AnchorValues | None = None,
        reference_anchor: Any = None,
        toa_m: AnchorValues | None = None,
        range_std_m: AnchorValues | None = None,
        height: float | None = None,
        tag: object = None,
        cir: AnchorValues | None = None,
        rx_power_dbm: AnchorValues | None = None,
        fp_power_dbm: AnchorValues | None = None,
        fp_amp1: AnchorValues | None = None,
        fp_amp2: AnchorValues | None = None,
        fp_amp3: AnchorValues | None = None,
        noise_std: AnchorValues | None = None,
        preamble_count: AnchorValues | None = None,
        fp_index: AnchorValues | None = None,
        cir_power: AnchorValues | None = None,
        **unknown_arguments: Any,
    ) -> Fix:
        """Estimate the position from one round.

        Each array has a value for each of the n anchors, NaN where there is none. A mapping from anchor id
        to value may stand in its place. `ranges`, `tdoa_m` and `toa_m` may be combined.

        Parameters
        ----------
        ranges : array_like of shape (n,), or mapping, optional
            In metres. Exactly 0, and anything below -1, counts as missing.
        tdoa_m : array_like of shape (n,), or mapping, optional
            The distance to each anchor minus that to `reference_anchor`, in metres. Without
            `reference_anchor`, a mapping from (anchor, reference) pairs.
        reference_anchor : id, optional
            Without `anchor_ids`, an index.
        toa_m : array_like of shape (n,), or mapping, optional
            Arrival times on the anchors' common clock, times the speed of light.
        range_std_m : float, array_like of shape (n,), or mapping, optional
            The standard deviation of each LOS range or arrival time, in metres, in place of the model's.
        height : float, optional
            The tag's z in this round, in metres.
        tag : id, optional
            Selects the tag's range offset, if the model has one for each tag.
        cir : array_like of shape (n, taps), or mapping, optional
            Channel impulse responses, if the model needs them.
        rx_power_dbm, ..., cir_power : array_like of shape (n,), or mapping, optional
            The radio's diagnostics; see ``model.needs``.

        Returns
        -------
        Fix

        Raises
        ------
        InputError
            If an argument has the wrong shape, names an unknown anchor, or has over 64 values. Poor
            measurements give a status, not an error.
        """
        site, solver = self.site, self._fused_solver
        # Named parameters bind in a third of the time that **keywords take.
        readings = (
            ranges, rx_power_dbm, fp_power_dbm, fp_amp1, fp_amp2, fp_amp3, noise_std, preamble_count,
            fp_index, cir_power,
        )  # fmt: skip
        if (
            type(ranges) is np.ndarray
            and tdoa_m is toa_m is reference_anchor is range_std_m is None
            and solver is not None
            and not unknown_arguments
            and (row := solver.solve_float_arrays(readings, height, tag)) is not None
        ):
            return Fix(row, site.dimensions)
        diagnostics = unknown_arguments
        if not (
            rx_power_dbm is fp_power_dbm is fp_amp1 is fp_amp2 is fp_amp3 is None
            and noise_std is preamble_count is fp_index is cir_power is None
        ):
            named = zip(DIAGNOSTICS, readings[1:], strict=True)
            diagnostics |= {name: values for name, values in named if values is not None}
        parameter, values, is_simple = "ranges", ranges, ranges is not None and range_std_m is None
        if not (tdoa_m is toa_m is reference_anchor is None):
            parameter, values = ("toa_m", toa_m) if tdoa_m is None else ("tdoa_m", tdoa_m)
            has_one_kind = ranges is range_std_m is None and (tdoa_m is None) != (toa_m is None)
            has_one_reference = toa_m is None and isinstance(reference_anchor, (str, int))
            is_simple = has_one_kind and (reference_anchor is None or has_one_reference)
        is_by_id = type(values) is not np.ndarray and isinstance(values, Mapping)
        if is_simple and len(values if is_by_id else site.anchors) <= MAX_ANCHORS:  # type: ignore[arg-type]
            if solver:
                row = solver.solve_round(parameter, values, reference_anchor, height, tag, cir, diagnostics)
                return Fix(row, site.dimensions)
            if ranges is not None and not is_by_id:
                return self._locate_unfused(ranges, height, tag, cir, diagnostics)
        rounds = site.make_rounds(
            ranges, is_batch=False, tdoa_m=tdoa_m, reference_anchor=reference_anchor, toa_m=toa_m,
            range_std_m=range_std_m, height=height, tag=tag, cir=cir, diagnostics=diagnostics,
        )  # fmt: skip
        return self.estimate_positions(rounds)[0]

    def locate_many(
        self,
        ranges: AnchorValues | None = None,
        *,
        tdoa_m: AnchorValues | None = None,
        reference_anchor: Any = None,
        toa_m: AnchorValues | None = None,
        range_std_m: AnchorValues | None = None,
        height: ArrayLike | None = None,
        anchors: ArrayLike | None = None,
        tag: object = None,
        cir: AnchorValues | None = None,
        **diagnostics: Any,
    ) -> Fixes:
        """Estimate a position from each round of a batch, on all cores.

        Parameters
        ----------
        ranges, tdoa_m, toa_m, cir, **diagnostics
            As for `locate`, with a leading axis of rounds on each array and on each value of a mapping.
        reference_anchor : id or array_like of shape (rounds,), optional
        range_std_m : float, array_like of shape (n,) or (rounds, n), or mapping, optional
        height : float or array_like of shape (rounds,), optional
        anchors : array_like of shape (n, d) or (rounds, n, d), optional
            Positions in metres, in place of the Locator's own.
        tag : id, optional

        Returns
        -------
        Fixes

        Raises
        ------
        InputError
            As for `locate`, and if the measurements or the anchors are evidently not in metres.
        """
        site = self.site
        if anchors is not None:
            anchors = as_floats(anchors, "anchors")
            check_shape(anchors, "anchors", *(None,) * (anchors.ndim > 2), len(site.anchors) or None, None)
            site = site if len(site.anchors) else site.with_placeholder_anchors(anchors.shape[-2])
        make_rounds = functools.partial(
            site.make_rounds, ranges, is_batch=True, tdoa_m=tdoa_m, reference_anchor=reference_anchor,
            toa_m=toa_m, range_std_m=range_std_m, height=height, anchors=anchors, tag=tag, cir=cir,
            diagnostics=diagnostics,
        )  # fmt: skip
        is_dense = not any(isinstance(argument, Mapping) for argument in (ranges, cir, *diagnostics.values()))
        is_dense &= (
            tdoa_m is toa_m is reference_anchor is range_std_m is None
            and 0 < len(site.anchors) <= MAX_ANCHORS
        )
        if is_dense and ranges is not None and self._fused_solver:
            fixes = self._fused_solver.solve_batch(site, ranges, anchors, height, tag, cir, diagnostics)
        else:
            fixes = self.estimate_positions(make_rounds())
        if np.count_nonzero(fixes.radius95_m < MAX_UNSUSPICIOUS_RADIUS_M) < len(fixes) / 2:
            from firstpath.positioning.configuration_checks import check_configuration  # which uses a Locator

            check_configuration(make_rounds(), self.model)
        return fixes

    def estimate_positions(self, rounds: RoundBatch) -> Fixes:
        """Estimate a position from each of `rounds`, which bring their own anchor positions and heights."""
        anchors, heights, dimensions = self.site.unpack(rounds)
        range_likelihoods = self.model.predict_likelihoods(rounds.measurements)
        if (std_m := rounds.measurements.numbers.get(RANGE_STD_COLUMN)) is not None:
            self._check_range_std(std_m)
            set_los_std(range_likelihoods, std_m)
        references = encode_reference_anchors(rounds)
        return Fixes(
            self._solve_rounds(rounds.starts, anchors, heights, range_likelihoods, references), dimensions
        )

    def locate_likelihoods(
        self,
        starts: Ints,
        anchors: Floats,
        heights: Floats,
        range_likelihoods: Floats,
        *,
        reference_anchors: Floats | None = None,
        uncertainty: bool = True,
    ) -> Fixes:
        """Estimate 3D positions from the result of `Model.predict_likelihoods`, which a sweep reuses.

        See `solve_posterior` for the arrays. Without `uncertainty`, the published methods give positions
        alone, which is much faster, and no status is `ok`.
        """
        range_likelihoods = as_floats(range_likelihoods, "range_likelihoods", None, LIKELIHOOD_SIZE)
        check_starts(starts, len(range_likelihoods))
        anchors = as_floats(anchors, "anchors", len(range_likelihoods), 3)
        heights = as_floats(heights, "heights", len(starts) - 1)
        if reference_anchors is not None:
            reference_anchors = as_floats(reference_anchors, "reference_anchors", *anchors.shape)
        return Fixes(
            self._solve_rounds(starts, anchors, heights, range_likelihoods, reference_anchors, uncertainty), 3
        )

    def warm_up(self, tdoa: bool = False) -> None:
        """Compile or load the kernels before the first fix; with `tdoa`, those for time differences."""
        starts, anchors, heights = np.array([0, 1]), np.zeros((1, 3)), np.zeros(1)
        references = anchors if tdoa else None
        for inputs in self.model.make_warm_up_inputs():
            self._solve_rounds(starts, anchors, heights, self.model.predict_from_inputs(inputs), references)
            if self._fused_solver:
                self._fused_solver.compile_kernel(inputs, references)

    def _locate_unfused(
        self, ranges: Any, height: float | None, tag: object, cir: Any, diagnostics: Mapping[str, Any]
    ) -> Fix:
        """An array of ranges, under an error model that has no kernel."""
        site = self.site
        inputs = site.prepare_inputs(ranges, tag, cir, diagnostics)
        inputs.readings[RANGE] = remove_invalid_ranges(inputs.readings[RANGE])
        starts, heights = np.array([0, len(site.anchors)]), np.array([site.resolve_height(height)])
        range_likelihoods = self.model.predict_from_inputs(inputs)
        return Fix(
            self._solve_rounds(starts, site.anchors, heights, range_likelihoods, None)[0], site.dimensions
        )

    def _check_range_std(self, std_m: Floats) -> None:
        if not self.model.error_model.uses_posterior:
            raise InputError(f"range_std_m does not apply to a model of method {self.model.method!r}")
        if (is_invalid := (std_m < MIN_RANGE_STD_M) | (std_m > MAX_RANGE_STD_M)).any():
            raise InputError(
                f"range_std_m must be in [{MIN_RANGE_STD_M:g}, {MAX_RANGE_STD_M:g}] or NaN; "
                f"got {std_m[is_invalid][0]}"
            )

    def _solve_rounds(
        self, starts: Ints, anchors: Floats, heights: Floats, range_likelihoods: Floats,
        reference_anchors: Floats | None, uncertainty: bool = True,
    ) -> Floats:  # fmt: skip
        """The published methods choose a position from ranges by their norm; the rest is the posterior's."""
        error_model, problem = (
            self.model.error_model,
            (starts, anchors, heights, range_likelihoods, self.site.solver_config),
        )
        if error_model.uses_posterior or reference_anchors is not None:
            return solve_posterior(*problem, reference_anchors)
        fixes = np.full((len(heights), FIX_SIZE), np.nan)
        fields = view_fix_fields(fixes)
        fields["position"], used_counts = solve_likelihoods(
            *problem,
            norm=self.norm,
            log_residuals=self.log_residuals,
            prefers_los=error_model.selects_los_ranges,
        )
        if uncertainty:
            solve_posterior(*problem, fixes=fixes)
        else:
            fields["status"] = np.where(np.isnan(fields["position"][:, 0]), TOO_FEW, AMBIGUOUS)
        fields["ranges_used"] = used_counts
        return fixes
