"""The batch estimator: positions and site parameters from a whole log at once. See docs/smoothing.md."""

from dataclasses import dataclass

import numpy as np

from firstpath.core.arrays import Floats
from firstpath.core.round_batch import RoundBatch
from firstpath.error_models.range_likelihood import STUDENT_T_DOF
from firstpath.positioning.solver_config import SolverConfig
from firstpath.tracking.smoothing.constraints import KnotConstraints
from firstpath.tracking.smoothing.factors import (
    AnchorIndices,
    find_usable_rows,
    index_anchors,
    make_tag_factors,
)
from firstpath.tracking.smoothing.hyperparameters import (
    update_noise_scale,
    update_site_variances,
)
from firstpath.tracking.smoothing.initialization import (
    Snapshots,
    initialize_knots,
    interpolate_knots,
    solve_snapshots,
)
from firstpath.tracking.smoothing.kernels.measurements import COMMON_BIAS, FIRST_ANCHOR_BIAS, RANGE_SCALE
from firstpath.tracking.smoothing.kernels.motion import interpolate_covariances
from firstpath.tracking.smoothing.solver import BatchSolver
from firstpath.tracking.smoothing.temporal_model import TemporalModel
from firstpath.tracking.smoothing.timeline import make_timeline, make_untimed_timeline

ANNEALING_FACTORS = (4.0, 2.0)
# Reweighted residuals, averaged over lags of seconds, understate slow errors. Set on recorded runs.
SLOW_ERROR_GAIN = 5.0
MAX_ITERATIONS = 30
# A Student-t's mean IRLS weight over its Fisher information: steps and covariances are short by this.
INFORMATION_RATIO = (STUDENT_T_DOF + 3.0) / (STUDENT_T_DOF + 1.0)
TOLERANCE_M = 0.01  # of the step, times the noise scale
CELL_SIZE_M = 1.0  # multipath errors repeat within this distance
MIN_PRIOR_STD = 1e-5


@dataclass(frozen=True)
class BatchConfig:
    """The model ``range = (1 + range_scale) distance + common_bias + anchor_bias + noise_scale error``.

    Attributes
    ----------
    uses_motion : bool
        Whether a motion prior links each tag's rounds. Without it, or without `time_s`, they are independent.
    common_bias_std_m, range_scale_std, anchor_bias_std_m : float
        Scales of zero-mean Student-t priors.
    learns_anchor_bias_std, learns_noise_scale : bool
        Whether to estimate `anchor_bias_std_m`, and a noise scale other than 1, from the log.
    """

    uses_motion: bool = True
    common_bias_std_m: float = 0.3
    range_scale_std: float = 0.005
    anchor_bias_std_m: float = 0.04
    learns_anchor_bias_std: bool = True
    learns_noise_scale: bool = True


@dataclass(frozen=True)
class BatchSolution:
    """The MAP estimate, with its Laplace covariance. Positions that the log does not determine are NaN.

    Attributes
    ----------
    positions, velocities : ndarray, shape (rounds, 3)
        At each round's latest time, in m and m/s. Velocities are NaN without motion.
    covariances : ndarray, shape (rounds, 3, 3)
        In m^2, including the uncertainty of the site parameters; 0 along a known z.
    row_positions : ndarray, shape (rows, 3)
        The tag's position at each row's own time.
    anchor_ids : tuple of str
    common_bias_m, range_scale, anchor_bias_m
        See `BatchConfig`. The last has shape (anchors,).
    site_covariance : ndarray, shape (2 + anchors, 2 + anchors)
        Of the common bias, the range scale and the anchor biases, in that order.
    anchor_bias_std_m, noise_scale : float
    """

    positions: Floats
    velocities: Floats
    covariances: Floats
    row_positions: Floats
    anchor_ids: tuple[str, ...]
    common_bias_m: float
    range_scale: float
    anchor_bias_m: Floats
    site_covariance: Floats
    anchor_bias_std_m: float
    noise_scale: float


class BatchProblem:
    """A log as factors and initial knots. The parameters are those of `solve_batch`."""

    def __init__(
        self, rounds: RoundBatch, range_likelihoods: Floats, config: BatchConfig, solver_config: Floats,
        initial_positions: Floats | None = None, anchor_indices: AnchorIndices | None = None,
    ) -> None:  # fmt: skip
        self.rounds, self.config, self.solver_config = rounds, config, solver_config
        self.is_timed = config.uses_motion and "time_s" in rounds.measurements.numbers
        self.timeline = timeline = make_timeline(rounds) if self.is_timed else make_untimed_timeline(rounds)
        self.anchor_indices = indices = anchor_indices or index_anchors(rounds)
        rows = find_usable_rows(rounds, range_likelihoods, timeline)
        self.snapshots: Snapshots | None = None
        if initial_positions is None:
            self.snapshots = solve_snapshots(
                rounds, range_likelihoods, timeline, indices, rows, solver_config
            )
            knots = initialize_knots(timeline, self.snapshots)
        else:
            by_time = np.argsort(timeline.round_rows)
            knots = interpolate_knots(timeline, timeline.round_rows[by_time], initial_positions[by_time])
        self.is_determined = ~np.isnan(knots[:, 0])
        self.initial_knots = np.nan_to_num(knots, copy=False)
        rows = rows[self.is_determined[timeline.knots[rows]]]
        self.factors = make_tag_factors(rounds, range_likelihoods, timeline, indices, rows)
        self.heights = rounds.heights if rounds.anchors.shape[1] == 3 else np.zeros(rounds.round_count)
        self.dimensions = 2 + int(np.isnan(self.heights).any())
        scales = np.full(FIRST_ANCHOR_BIAS + len(indices.ids), config.anchor_bias_std_m)
        scales[COMMON_BIAS], scales[RANGE_SCALE] = config.common_bias_std_m, config.range_scale_std
        self.site_scales = np.maximum(scales, MIN_PRIOR_STD)
        self.anchor_bias_std_m = config.anchor_bias_std_m
        self.has_default_side = False
        self.temporal_model: TemporalModel | None = None

    def make_solver(self) -> BatchSolver:
        """Return a solver at the initial knots, with fixed anchors."""
        knots, variances = self.initial_knots.copy(), self.site_scales**2
        return BatchSolver(self.factors, knots, self.timeline.intervals_s, self.dimensions, variances)

    def run_iterations(
        self, solver: BatchSolver, *, discounts_revisits: bool = True,
        annealing_factors: tuple[float, ...] = ANNEALING_FACTORS, tolerance_m: float = TOLERANCE_M,
    ) -> None:  # fmt: skip
        """Alternate steps and hyperparameter updates until convergence, and linearize at the result."""
        config, anchor_count = self.config, len(self.anchor_indices.ids)
        constraints = KnotConstraints(solver, self.solver_config)
        self.has_default_side = constraints.has_default_side
        if self.is_timed and solver.tag_factor_count:
            self.temporal_model = TemporalModel(solver, self.timeline, anchor_count)
        independent_count = _count_link_cells(solver) if discounts_revisits else np.inf
        for factor in annealing_factors:
            constraints.apply_constraints()
            _discount_site_information(solver, independent_count)
            solver.take_step(annealing_factor=factor)
        for iteration in range(MAX_ITERATIONS):
            constraints.apply_constraints()
            _discount_site_information(solver, independent_count)
            if solver.take_step(gain=INFORMATION_RATIO) < tolerance_m * solver.noise_scale and iteration > 1:
                break
            if self.temporal_model is not None:
                self.temporal_model.update_psds()
                self.temporal_model.update_los_priors()
                self.temporal_model.update_correlation_time()
            if config.learns_noise_scale:
                update_noise_scale(solver)
            learned_count = anchor_count if config.learns_anchor_bias_std else 0
            self.anchor_bias_std_m = update_site_variances(solver, self.site_scales, learned_count)
        constraints.remove_penalties()
        solver.take_step(gain=0.0)

    def make_solution(self, solver: BatchSolver, round_weights: Floats | None = None) -> BatchSolution:
        """Return the solution at the state of an optimized `solver`."""
        timeline, rows, equations = self.timeline, self.timeline.round_rows, solver.equations
        band, sensitivities = equations.compute_conditional_covariance(), equations.compute_sensitivities()
        unknowns = slice(self.dimensions * len(solver.knots))
        biases = slice(FIRST_ANCHOR_BIAS, len(self.site_scales))
        if round_weights is not None:  # they discount evidence about the site, not about a position
            band[unknowns] *= round_weights.repeat(self.dimensions)[:, None]
        band *= INFORMATION_RATIO
        scaled = sensitivities @ equations.site_covariance
        if self.temporal_model is not None:
            variances = self.temporal_model.estimate_slow_error_variances().repeat(self.dimensions)
            variances *= SLOW_ERROR_GAIN
            scaled[unknowns, biases] += variances[:, None] * sensitivities[unknowns, biases]
        covariances = np.zeros((len(rows), 3, 3))
        knot_indices = timeline.knots[rows]
        interpolate_covariances(
            band, scaled, sensitivities, self.dimensions, knot_indices, timeline.fractions[rows], covariances
        )

        knots = np.where(self.is_determined[:, None], solver.knots, np.nan)
        covariances[~self.is_determined[knot_indices]] = np.nan
        row_positions = np.empty((len(timeline.order), 3))
        row_positions[timeline.order] = timeline.interpolate_values(knots)
        row_heights = self.heights[self.rounds.compute_round_indices()]
        np.copyto(row_positions[:, 2], row_heights, where=~np.isnan(row_heights + row_positions[:, 0]))
        velocities = (
            timeline.differentiate_values(knots, rows) if self.is_timed else np.full((len(rows), 3), np.nan)
        )
        has_height = ~np.isnan(self.heights + covariances[:, 0, 0])
        covariances[has_height, 2] = covariances[has_height, :, 2] = 0.0
        velocities[has_height & self.is_timed, 2] = 0.0
        return BatchSolution(
            row_positions.take(timeline.order[rows], axis=0), velocities, covariances, row_positions,
            self.anchor_indices.ids, float(solver.site[COMMON_BIAS]), float(solver.site[RANGE_SCALE]),
            solver.site[biases], equations.site_covariance, self.anchor_bias_std_m, solver.noise_scale,
        )  # fmt: skip


def solve_batch(
    rounds: RoundBatch,
    range_likelihoods: Floats,
    config: BatchConfig | None = None,
    solver_config: Floats | None = None,
    initial_positions: Floats | None = None,
    round_weights: Floats | None = None,
) -> BatchSolution:
    """Estimate every position of a log together with the biases and the range scale that its tags share.

    Parameters
    ----------
    rounds : RoundBatch
        At least one round of `range_m`, `tdoa_m` or `toa_m`.
    range_likelihoods : ndarray, shape (rows, LIKELIHOOD_SIZE)
        From `Model.predict_likelihoods`.
    config : BatchConfig, optional
    solver_config : ndarray, optional
        ``SolverConfig.to_array()``, for the side and the bounds.
    initial_positions : ndarray, shape (rounds, 3), optional
        In metres, NaN where unknown. By default, from snapshot fixes.
    round_weights : ndarray, shape (rounds,), optional
        Positive weights of independent rounds in the estimate of the site parameters. By default, the log
        counts as one measurement for each anchor in each CELL_SIZE_M square that a tag visited.
    """
    config = config or BatchConfig()
    if solver_config is None:
        solver_config = SolverConfig(common_bias_std_m=config.common_bias_std_m).to_array()
    problem = BatchProblem(rounds, range_likelihoods, config, solver_config, initial_positions)
    solver = problem.make_solver()
    if problem.is_timed:
        round_weights = None
    if round_weights is not None:
        solver.discounts = round_weights[problem.factors.records["knot"]]
    problem.run_iterations(solver, discounts_revisits=round_weights is None)
    return problem.make_solution(solver, round_weights)


def _count_link_cells(solver: BatchSolver) -> int:
    """Return the number of distinct pairs of an anchor and a floor cell among the factors."""
    records = solver.factors.records[: solver.tag_factor_count]
    cells = np.floor(solver.knots[:, 0] / CELL_SIZE_M) + 1j * np.floor(solver.knots[:, 1] / CELL_SIZE_M)
    distinct_cells, cell_indices = np.unique(cells, return_inverse=True)
    keys = records["anchor"].astype(np.int64) * len(distinct_cells) + cell_indices[records["knot"]]
    return len(np.unique_values(keys))


def _discount_site_information(solver: BatchSolver, independent_count: float) -> None:
    """Let the tags' factors count as `independent_count` measurements. Anchor pairs count in full."""
    total = solver.discounts[: solver.tag_factor_count].sum()
    solver.site_discount = independent_count / total if total > independent_count else 1.0
    solver.discounts[solver.tag_factor_count :] = 1.0 / solver.site_discount
