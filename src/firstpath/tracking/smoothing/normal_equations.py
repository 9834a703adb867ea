"""Gauss-Newton steps and marginal covariances of the sparse problem.

    [ A    B ] [ dp ]   [ g ]       A: the knots, banded
    [ B^T  C ] [ ds ] = [ h ]       C: the site parameters, dense

With A = R^T R and Y = R^-T B, the Schur complement C - Y^T Y is the site parameters' information matrix.
A step costs O(n m^2) for n knots and m site parameters.

The site step ignores the motion prior's part of g. At the joint optimum, that part would shrink the
trajectory to lower the cost of its accelerations, and bias the range scale and the anchors to match.
"""

from functools import cached_property

import numpy as np

from firstpath.core.arrays import Floats
from firstpath.tracking.smoothing.kernels.banded import (
    BANDWIDTH,
    factorize_banded,
    invert_banded,
    substitute_backwards,
)


class NormalEquations:
    """Storage for one linearization. Kernels add terms; `solve_steps` precedes every other method.

    Attributes
    ----------
    band : ndarray, shape (unknowns + BANDWIDTH, BANDWIDTH + 1)
    border : ndarray, shape (unknowns + BANDWIDTH, site parameters + 2)
        B, the measurements' part of g, and the priors' part of g.
    corner : ndarray, shape (site parameters, site parameters + 1)
        [C, h].
    """

    def __init__(self, unknown_count: int, site_parameter_count: int) -> None:
        self.band = np.zeros((unknown_count + BANDWIDTH, BANDWIDTH + 1))
        self.border = np.zeros((unknown_count + BANDWIDTH, site_parameter_count + 2))
        self.corner = np.zeros((site_parameter_count, site_parameter_count + 1))

    def clear_terms(self) -> None:
        for array in (self.band, self.border, self.corner):
            array.fill(0.0)

    def solve_steps(
        self, site_precisions: Floats, site_prior_offsets: Floats, site_discount: float, site_damping: Floats
    ) -> tuple[Floats, Floats]:
        """Add a diagonal prior on the site parameters, factorize, and return the steps dp and ds.

        `site_prior_offsets` are the prior means minus the current values. `site_discount` multiplies the
        Schur complement, and `site_damping` shortens the step only. dp has shape (len(band), 1).
        """
        factorize_banded(self.band, self.border)
        reduced = site_discount * (self.corner - (self.border.T @ self.border)[:-2, :-1])
        self._site_information = reduced[:, :-1] + np.diag(site_precisions)
        vars(self).pop("site_covariance", None)
        gradient = reduced[:, -1] + site_precisions * site_prior_offsets
        site_step = np.linalg.solve(self._site_information + np.diag(site_damping), gradient)
        knot_steps = (self.border @ np.append(-site_step, (1.0, 1.0)))[:, None]
        substitute_backwards(self.band, knot_steps)
        return knot_steps, site_step

    @cached_property
    def site_covariance(self) -> Floats:
        """The marginal covariance of the site parameters at the last `solve_steps`."""
        return np.asarray(np.linalg.inv(self._site_information), np.float64)

    def compute_conditional_covariance(self) -> Floats:
        """Return the band of A^-1: the knots' covariance given the site parameters."""
        covariance = np.zeros_like(self.band)
        invert_banded(self.band, covariance)
        return covariance

    def compute_sensitivities(self) -> Floats:
        """Return A^-1 B: minus the derivative of the knots by the site parameters."""
        sensitivities = self.border[:, :-2].copy()
        substitute_backwards(self.band, sensitivities)
        return sensitivities
