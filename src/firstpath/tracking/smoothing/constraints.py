"""Known heights, bounds and the side of the anchors, applied to the knots between steps."""

import numpy as np

from firstpath.core.arrays import Floats
from firstpath.core.fix_layout import HIGH, LOW, SIDE
from firstpath.positioning.constraints import compute_side_clearance, make_side_constraint, reflect_in_plane
from firstpath.positioning.geometry import fit_plane
from firstpath.tracking.smoothing.solver import BatchSolver

CONSTRAINT_PRECISION = 1e6  # 1/m^2: a penalty with a scale of 1 mm


class KnotConstraints:
    """Enforces the bounds by a penalty on the knots that violate them, and the side by reflection."""

    def __init__(self, solver: BatchSolver, solver_config: Floats) -> None:
        self._solver, self._side = solver, None
        self._low, self._high = solver_config[LOW : LOW + 3].copy(), solver_config[HIGH : HIGH + 3].copy()
        self._low[solver.dimensions :], self._high[solver.dimensions :] = -np.inf, np.inf
        self._has_bounds = np.isfinite([self._low, self._high]).any()
        if solver.dimensions == 3 and len(solver.residuals_m):
            records = solver.factors.records
            known = records[~np.isnan(records["height_m"]) & (records["knot"] >= 0)]
            solver.knots[known["knot"], 2] = solver.knot_means[known["knot"], 2] = known["height_m"]
            solver.knot_precisions[known["knot"], 2] = CONSTRAINT_PRECISION
            plane = fit_plane(solver.factors.anchors[np.unique(records["anchor"], return_index=True)[1]])
            self._side = make_side_constraint(plane, solver_config[SIDE])
            # Among the anchors' own heights, a mirror image is not a separate solution.
            self._side_tolerance_m = 0.0 if self._side.is_given else plane[2]
        self._free_priors = solver.knot_means, solver.knot_precisions

    @property
    def has_default_side(self) -> bool:
        """Whether z is estimated under coplanar anchors, with no side given."""
        return self._side is not None and self._side.sign != 0.0 and not self._side.is_given

    def apply_constraints(self) -> None:
        """Prepare the solver's next step."""
        solver, side = self._solver, self._side
        means, precisions = self._free_priors
        if side is not None and side.sign:
            clearances_m = compute_side_clearance(side, tuple(solver.knots.T))
            is_wrong = (clearances_m < -self._side_tolerance_m) & (precisions[:, 2] < CONSTRAINT_PRECISION)
            solver.knots[is_wrong] = np.column_stack(
                reflect_in_plane(side.centre, side.normal, tuple(solver.knots[is_wrong].T))
            )
        if self._has_bounds:
            clipped = np.clip(solver.knots, self._low, self._high)
            is_outside = clipped != solver.knots
            solver.knot_means = np.where(is_outside, clipped, means)
            solver.knot_precisions = np.where(is_outside, CONSTRAINT_PRECISION, precisions)

    def remove_penalties(self) -> None:
        """Make the knots feasible, and remove the penalties, which would understate the covariance."""
        self.apply_constraints()
        self._solver.knot_means, self._solver.knot_precisions = self._free_priors
        if self._has_bounds:
            np.clip(self._solver.knots, self._low, self._high, out=self._solver.knots)
