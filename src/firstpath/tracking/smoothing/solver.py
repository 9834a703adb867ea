"""The MAP estimate of knots and site parameters, by iteratively reweighted Gauss-Newton steps."""

from typing import NamedTuple

import numpy as np

from firstpath.core.arrays import Floats
from firstpath.tracking.smoothing.factors import Factors
from firstpath.tracking.smoothing.kernels.accumulation import add_measurement_factors
from firstpath.tracking.smoothing.kernels.measurements import (
    DIFFERENCE,
    FIRST_ANCHOR_BIAS,
    GEOMETRIC_VALUE,
    JACOBIAN_SIZE,
    LOS_PRIOR,
    RANGE_SCALE,
    linearize_factors,
    reweight_factors,
)
from firstpath.tracking.smoothing.kernels.motion import add_knot_priors, add_motion_factors, update_knots
from firstpath.tracking.smoothing.normal_equations import NormalEquations

INITIAL_PSD_M2_S3 = 0.1
KNOT_PRIOR_STD_M = 100.0  # about the initial knots; keeps undetermined ones finite
MAX_STEP_M = 3.0


class FactorTerms(NamedTuple):
    """The output of `reweight_factors`: arrays of shape (factors,)."""

    weights: Floats
    scores: Floats
    densities: Floats
    los_probabilities: Floats


class BatchSolver:
    """The state of one problem. Callers may change the priors and hyperparameters between steps.

    Attributes
    ----------
    knots : ndarray, shape (knots, 3)
        The trajectory, in metres. Only the first `dimensions` coordinates are estimated.
    knot_means, knot_precisions : ndarray, shape (knots, 3)
        An independent Gaussian prior on each coordinate.
    psds : ndarray, shape (knots, 2)
        Horizontal and vertical acceleration PSD, in m^2/s^3.
    site, site_variances : ndarray, shape (site parameters,)
        The estimate, and the variances of its zero-mean prior. See `kernels.measurements` for the layout.
    first_coordinate : int
        The index in `site` of the first anchor's displacement, or -1 if the anchors are fixed.
    site_damping : ndarray, shape (site parameters,)
        Levenberg-Marquardt damping, in the units of a precision.
    discounts : ndarray, shape (factors,)
        The exponent of each factor's likelihood, below 1 where errors are correlated.
    los_priors : ndarray of float32, shape (factors,)
        The probability of LOS, before a factor's own residual is seen.
    noise_scale : float
        Multiplies the width of every likelihood.
    site_discount : float
        Multiplies the measurements' information about the site parameters.
    motion_dof : float
        The effective number of accelerations that the measurements determine.
    offset_count : int
        The number of arrival groups.
    residuals_m : ndarray, shape (factors,)
        Predicted minus measured, at the start of the last step, as are `terms`.
    """

    def __init__(
        self, factors: Factors, knots: Floats, intervals_s: Floats, dimensions: int, site_variances: Floats,
    ) -> None:  # fmt: skip
        factor_count = len(factors.records)
        self.factors, self.knots, self.intervals_s, self.dimensions = factors, knots, intervals_s, dimensions
        self.tag_factor_count = int(np.count_nonzero(factors.rows >= 0))  # anchor pairs follow them
        self.knot_means, self.knot_precisions = knots.copy(), np.full(knots.shape, KNOT_PRIOR_STD_M**-2)
        self.psds = np.full((len(knots), 2), INITIAL_PSD_M2_S3)
        self.site, self.site_variances = np.zeros(len(site_variances)), site_variances
        self.first_coordinate, self.site_damping = -1, np.zeros(len(site_variances))
        self.discounts, self.noise_scale = np.ones(factor_count), 1.0
        self.site_discount, self.motion_dof = 1.0, 0.0
        self.los_priors = factors.components[LOS_PRIOR].copy()
        self.equations = NormalEquations(dimensions * len(knots), len(site_variances))
        self.residuals_m, self._jacobians = np.empty(factor_count), np.empty((factor_count, JACOBIAN_SIZE))
        self._terms = np.zeros((len(FactorTerms._fields), factor_count), np.float32)
        self.terms = FactorTerms(*self._terms)
        self.terms.weights[:] = 1.0
        self._arrivals = np.flatnonzero(factors.records["group"] >= 0)
        self._groups = factors.records["group"][self._arrivals].astype(np.intp)
        self.offset_count = int(np.count_nonzero(np.diff(self._groups, prepend=-1)))
        self._free_coordinate_count = dimensions * int(np.count_nonzero(intervals_s == 0.0))
        self._arrival_targets_m = np.zeros(len(self._arrivals))

    @property
    def fitted_dof(self) -> float:
        """The effective number of trajectory coordinates and offsets that the measurements determine."""
        return self.motion_dof + self._free_coordinate_count + self.offset_count

    def compute_site_dofs(self) -> Floats:
        """Return how far the measurements determined each site parameter at the last step, from 0 to 1."""
        return np.clip(1.0 - self.equations.site_covariance.diagonal() / self.site_variances, 0.0, 1.0)

    def evaluate_factors(self, annealing_factor: float = 1.0) -> None:
        """Update `residuals_m` and `terms` at the current estimate."""
        factors, arrivals = self.factors, self._arrivals
        linearize_factors(
            factors.records, factors.anchors, factors.other_anchors, self.knots, self.site,
            self.first_coordinate, self.residuals_m, self._jacobians,
        )  # fmt: skip
        if len(arrivals):  # back-substitution of the offsets that the last step eliminated
            weights = self.terms.weights[arrivals] * self.discounts[arrivals] + 1e-30
            sums_m = np.bincount(
                self._groups, weights * (self.residuals_m[arrivals] - self._arrival_targets_m)
            )
            self.residuals_m[arrivals] -= (
                sums_m[self._groups] / np.bincount(self._groups, weights)[self._groups]
            )
        reweight_factors(
            factors.components,
            self.los_priors,
            self.residuals_m,
            annealing_factor * self.noise_scale,
            self._terms,
        )
        if annealing_factor != 1.0:
            self._terms[:2] *= annealing_factor**2
        if len(arrivals):
            steps_m = self.terms.scores[arrivals] / (self.terms.weights[arrivals] + 1e-30)
            self._arrival_targets_m = self.residuals_m[arrivals] + steps_m

    def compute_link_errors(self) -> Floats:
        """Return each factor's measured value minus the geometric one, in metres, less any common offset."""
        records = self.factors.records
        biases_m = self.site[FIRST_ANCHOR_BIAS:]
        errors_m = biases_m[records["anchor"]] - self.residuals_m
        errors_m -= np.where(records["kind"] == DIFFERENCE, biases_m[records["other_anchor"]], 0.0)
        link_errors_m: Floats = errors_m + self.site[RANGE_SCALE] * self._jacobians[:, GEOMETRIC_VALUE]
        return link_errors_m

    def take_step(self, gain: float = 1.0, annealing_factor: float = 1.0) -> float:
        """Move by `gain` times the Gauss-Newton step, and return its size in metres.

        The size is a quartic mean, so that a short stretch of a long log can delay convergence.
        `annealing_factor` widens the likelihoods without lowering their weight against the priors.
        """
        self.evaluate_factors(annealing_factor)
        equations, dimensions, curvatures = self.equations, self.dimensions, np.zeros(len(self.knots))
        equations.clear_terms()
        band, border = equations.band, equations.border
        add_measurement_factors(
            self.factors.records, self._jacobians, self._terms, self.discounts, dimensions,
            self.first_coordinate, band, border, equations.corner, curvatures,
        )  # fmt: skip
        add_motion_factors(self.knots, self.intervals_s, self.psds, dimensions, band, border)
        # Horizontal damping would resist a rigid motion of trajectory and anchors, and so fix their frame.
        first_damped_axis = 0 if self.first_coordinate < 0 else 2
        add_knot_priors(
            self.knots,
            self.knot_means,
            self.knot_precisions,
            curvatures,
            first_damped_axis,
            dimensions,
            band,
            border,
        )
        knot_steps, site_step = equations.solve_steps(
            1.0 / self.site_variances, -self.site, self.site_discount, self.site_damping
        )
        self.site += gain * site_step
        mean_power = update_knots(self.knots, knot_steps, dimensions, gain, MAX_STEP_M * self.noise_scale)
        return float(mean_power + np.mean(site_step**4)) ** 0.25
