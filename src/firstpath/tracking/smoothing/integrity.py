"""From a batch solution to fixes: the radius, and the reasons not to trust a position."""

import numpy as np

from firstpath.core.arrays import Array, Floats, Ints
from firstpath.core.fix_layout import (
    AMBIGUOUS,
    AMBIGUOUS_Z,
    COASTING,
    FIX_SIZE,
    OK,
    POOR_FIT,
    POSITION_STD,
    TOO_FEW,
    view_fix_fields,
)
from firstpath.core.fixes import Fixes
from firstpath.error_models.range_likelihood import OUTLIER_DENSITY
from firstpath.positioning.ambiguity import MIN_SEPARATION_M
from firstpath.tracking.radius import compute_radius95
from firstpath.tracking.smoothing.batch import BatchProblem
from firstpath.tracking.smoothing.kernels.motion import sum_neighbours
from firstpath.tracking.smoothing.solver import BatchSolver
from firstpath.tracking.smoothing.timeline import Timeline
from firstpath.utils.jit.decorators import jit_kernel

# An antenna's delay depends on direction, which displaces the trajectory and leaves no residual.
UNOBSERVABLE_STD_M = 0.02
UNOBSERVABLE_TDOA_STD_M = 0.04  # errors in the synchronization of the anchors do the same
MAX_STD_M = 30.0  # beyond this, only the knots' regularizing prior determines a position
MAX_NOISE_SCALE = 8.0
MAX_RANGE_SCALE = 0.15
PERSISTENCE_S = 2.0  # the motion prior bridges a shorter ambiguity
AVERAGING_TIME_S = 1.0
MIRROR_STD_M = 1.0
MIRROR_MARGIN = 1.1  # the distance to a mirror image changes between snapshots
FAULT_RAMP_M = 0.2, 0.35  # a persistent link error is taken for a fault gradually over this interval


def make_fixes(problem: BatchProblem, solver: BatchSolver) -> Fixes:
    """Return a fix for each round of `problem`, from the state of the optimized `solver`."""
    solution, rounds = problem.make_solution(solver), problem.rounds
    values = np.empty((rounds.round_count, FIX_SIZE))
    fixes = view_fix_fields(values)
    fixes["position"], fixes["velocity"], fixes["covariance"] = (
        solution.positions,
        solution.velocities,
        solution.covariances,
    )
    std_m = UNOBSERVABLE_TDOA_STD_M if rounds.measurements.has_time_differences else UNOBSERVABLE_STD_M
    for axis in range(3):
        variances = fixes["covariance"][:, axis, axis]
        variances += std_m**2 * (variances > 0.0) + problem.solver_config[POSITION_STD] ** 2 * (axis < 2)

    is_present, is_used = np.zeros((2, len(rounds.anchors)), bool)
    rows = problem.timeline.order[solver.factors.rows]
    is_present[rows], is_used[rows] = True, solver.terms.densities > 2.0 * OUTLIER_DENSITY
    fixes["ranges_used"] = np.add.reduceat(is_used, rounds.starts[:-1], dtype=np.int64)
    fixes["status"] = np.where(np.logical_or.reduceat(is_present, rounds.starts[:-1]), OK, COASTING)
    if solution.noise_scale > MAX_NOISE_SCALE or abs(solution.range_scale) > MAX_RANGE_SCALE:
        np.minimum(fixes["status"], POOR_FIT, out=fixes["status"])
    _fill_radii(fixes["covariance"].copy(), radii := np.empty(len(values)))
    fixes["radius95_m"] = radii
    if len(solver.residuals_m):
        _check_against_snapshots(problem, solver, fixes)

    is_undetermined = ~(solution.covariances[:, 0, 0] + solution.covariances[:, 1, 1] < MAX_STD_M**2)
    for field in ("position", "covariance", "radius95_m", "velocity"):
        fixes[field][is_undetermined] = np.nan
    fixes["status"][is_undetermined] = TOO_FEW
    return Fixes(values, rounds.anchors.shape[1])


def _check_against_snapshots(problem: BatchProblem, solver: BatchSolver, fixes: Array) -> None:
    """Widen the radius to the snapshots', and lower the status, where averaging over time proves nothing.

    The Laplace covariance describes one explanation of the measurements. A snapshot fix weighs them all.
    """
    timeline, snapshots, temporal_model = problem.timeline, problem.snapshots, problem.temporal_model
    assert snapshots is not None and temporal_model is not None
    snapshot_fixes, knots = view_fix_fields(snapshots.fixes), timeline.knots[snapshots.rows]
    offsets_m = snapshot_fixes["position"] - timeline.interpolate_values(solver.knots, snapshots.rows)
    offsets_m[snapshot_fixes["covariance"][:, 2, 2] == 0.0, 2] = 0.0
    moments_m2 = snapshot_fixes["covariance"] + offsets_m[:, :, None] * offsets_m[:, None, :]
    extent_m = np.hypot(snapshot_fixes["radius95_m"], np.hypot(offsets_m[:, 0], offsets_m[:, 1]))
    columns = [offsets_m[:, :2], snapshot_fixes["radius95_m"], extent_m, moments_m2.reshape(-1, 9)]
    local = _average_locally(timeline, snapshots.rows, np.column_stack(columns))
    mean_offsets_m = np.hypot(local[:, 0], local[:, 1])
    mean_radii_m, mean_extents_m = local[:, 2], local[:, 3]

    # With fewer than two redundant links, a fault resembles a common bias or another fault.
    # With none, it leaves no residual at all.
    links = temporal_model.summarize_links(FAULT_RAMP_M[0])
    redundancies = links.active_counts[knots] - solver.dimensions - 1.0
    is_unprotected = redundancies - np.maximum(links.faulty_counts[knots] - 1.0, 0.0) < 1.5
    weights = is_unprotected * np.interp(links.max_errors_m[knots], FAULT_RAMP_M, (0.0, 1.0))
    weights[redundancies < 0.25] = 1.0
    # One round often leaves z wide open, which averaging cures. It does not cure a mirror image.
    has_mirror_z = (snapshot_fixes["status"] == AMBIGUOUS_Z) & (
        problem.has_default_side | (snapshot_fixes["covariance"][:, 2, 2] > MIRROR_STD_M**2)
    )
    statuses = np.where(mean_offsets_m > np.maximum(mean_radii_m, MIN_SEPARATION_M), POOR_FIT, OK)
    for status, is_cleared in (
        (AMBIGUOUS_Z, ~has_mirror_z),
        (AMBIGUOUS, ~np.isin(snapshot_fixes["status"], (AMBIGUOUS, TOO_FEW))),
        (POOR_FIT, (snapshot_fixes["status"] != POOR_FIT) | (weights < 1.0)),
        (COASTING, snapshot_fixes["status"] != TOO_FEW),
    ):
        if not is_cleared.all():
            is_persistent = snapshots.measure_time_to(timeline, is_cleared) > PERSISTENCE_S
            statuses[is_persistent & (statuses > status)] = status
    weights[statuses == POOR_FIT] = 1.0
    weights[statuses == AMBIGUOUS] = MIRROR_MARGIN
    if not weights.any() and (statuses == OK).all():
        return

    extra_m2 = local[:, 4:].reshape(-1, 3, 3)
    vertical_m2 = extra_m2[:, 2, 2] * np.where(statuses == AMBIGUOUS_Z, 1.0, weights**2)
    extra_m2 = extra_m2 * weights[:, None, None] ** 2
    extra_m2[:, 2, 2] = vertical_m2
    nearest = timeline.find_nearest(snapshots.rows, timeline.round_rows)[0]
    fixes["covariance"] += extra_m2[nearest]
    fixes["radius95_m"] = np.hypot(
        fixes["radius95_m"], (weights * np.fmax(mean_extents_m, extent_m * (statuses == AMBIGUOUS)))[nearest]
    )
    np.minimum(fixes["status"], statuses[nearest], out=fixes["status"])


def _average_locally(timeline: Timeline, rows: Ints, values: Floats) -> Floats:
    """Return exponentially weighted means over time of `values` at `rows`, skipping those that are NaN."""
    decays = np.exp(-np.abs(np.diff(timeline.times_s[rows], append=0.0)) / AVERAGING_TIME_S)
    decays *= np.diff(timeline.segments[rows], append=-1) == 0
    is_known = ~np.isnan(values[:, :1])
    terms = np.where(is_known, np.hstack([values, is_known]), 0.0)
    sums = np.empty_like(terms)
    sum_neighbours(terms, decays, sums)
    return sums[:, :-1] / (sums[:, -1:] + 1e-9)


@jit_kernel
def _fill_radii(covariances: Floats, radii_m: Floats) -> None:
    for i in range(len(radii_m)):
        radii_m[i] = compute_radius95(covariances[i, 0, 0], covariances[i, 0, 1], covariances[i, 1, 1])
