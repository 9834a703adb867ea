"""The local fit of a layout to a graph of ranges."""

from typing import NamedTuple

import numpy as np

from firstpath.core.arrays import Bools, Floats, Ints
from firstpath.self_calibration.anchors.frames import align_on_majority
from firstpath.tracking.smoothing.factors import make_anchor_pair_factors
from firstpath.tracking.smoothing.hyperparameters import (
    SITE_PRIOR_DOF,
    update_noise_scale,
    update_site_variances,
)
from firstpath.tracking.smoothing.kernels.measurements import FIRST_ANCHOR_BIAS
from firstpath.tracking.smoothing.solver import BatchSolver

UNKNOWN_STD_M = 100.0  # the prior of an unknown coordinate, about its initial value
MIN_STD_M = 1e-5
COMMON_BIAS_STD_M = 0.3
RANGE_SCALE_STD = 0.007  # ranges cannot show it, so it limits how well a large layout is known
ANCHOR_BIAS_STD_M = 0.07  # antenna delays that have not been calibrated
DAMPING = 0.5  # 1/m^2
STEPS_PER_ANNEALING_FACTOR = 3
MAX_ITERATIONS = 25
TOLERANCE_M = 0.002
MAX_INLIER_RESIDUAL_M = 0.5
BOOTSTRAP_COUNT = 24
BOOTSTRAP_ANNEALING_FACTORS = (4.0, 2.0)


class RangeGraph(NamedTuple):
    """Nodes, and ranges between them. The nodes are the anchors, followed by positions that a tag visited.

    Attributes
    ----------
    edges : ndarray, shape (edges, 2)
    range_likelihoods : ndarray, shape (edges, LIKELIHOOD_SIZE)
    positions : ndarray, shape (nodes, 3)
        The given coordinates in metres; x and y are NaN if they are unknown.
    std_m : ndarray, shape (nodes,)
        The scale of the Student-t prior on a given x and y.
    """

    edges: Ints
    range_likelihoods: Floats
    positions: Floats
    std_m: Floats

    @property
    def is_given(self) -> Bools:
        return ~np.isnan(self.positions[:, 0])


class LayoutFit(NamedTuple):
    """A local optimum: x and y, shape (nodes, 2), its negative log posterior, and the edges that it fits."""

    layout: Floats
    cost: float
    is_inlier: Bools


class SiteLayout:
    """The site parameters of a problem whose anchors move: biases, displacements, and the pairs' common bias.

    Attributes
    ----------
    nominal : ndarray, shape (nodes, 3)
        The given coordinates, or else those of `initial_layout`.
    scales : ndarray
        Of each site parameter's prior.
    """

    def __init__(self, graph: RangeGraph, initial_layout: Floats) -> None:
        count, self._initial_layout = len(initial_layout), initial_layout
        self.nominal = graph.positions.copy()
        self.nominal[~graph.is_given, :2] = initial_layout[~graph.is_given]
        self.coordinates = slice(FIRST_ANCHOR_BIAS + count, FIRST_ANCHOR_BIAS + 3 * count)
        std_m = np.where(graph.is_given, np.maximum(graph.std_m, MIN_STD_M), UNKNOWN_STD_M)
        self.scales = np.concatenate(
            [
                [COMMON_BIAS_STD_M, RANGE_SCALE_STD],
                np.full(count, ANCHOR_BIAS_STD_M),
                std_m.repeat(2),
                [COMMON_BIAS_STD_M],
            ]
        )
        self.pair_factors = make_anchor_pair_factors(
            graph.edges, self.nominal, graph.range_likelihoods, self.coordinates.stop
        )

    def initialize_solver(self, solver: BatchSolver) -> None:
        """Let `solver` move the anchors, starting from the initial layout."""
        displacements_m = (self._initial_layout - self.nominal[:, :2]).ravel()
        is_free = self.scales[self.coordinates] > MIN_STD_M
        solver.first_coordinate = self.coordinates.start
        solver.site[self.coordinates] = is_free * displacements_m
        solver.site_variances += solver.site**2 / SITE_PRIOR_DOF
        solver.site_damping[self.coordinates] = DAMPING

    def get_layout(self, solver: BatchSolver) -> Floats:
        """Return the current x and y, shape (nodes, 2)."""
        return self.nominal[:, :2] + solver.site[self.coordinates].reshape(-1, 2)

    def get_covariance(self, solver: BatchSolver) -> Floats:
        """Return the covariance of the flattened layout at the last step."""
        return solver.equations.site_covariance[self.coordinates, self.coordinates]


def fit_layout(
    graph: RangeGraph,
    initial_layout: Floats,
    annealing_factors: tuple[float, ...],
    edge_weights: Floats | float = 1.0,
) -> LayoutFit:
    """Descend from `initial_layout` with fixed hyperparameters, so that costs are comparable."""
    site, solver = _make_solver(graph, initial_layout)
    solver.discounts *= edge_weights
    for factor in annealing_factors:
        for _ in range(STEPS_PER_ANNEALING_FACTOR):
            solver.take_step(annealing_factor=factor)
    for _ in range(MAX_ITERATIONS):
        solver.site_variances = (SITE_PRIOR_DOF * site.scales**2 + solver.site**2) / (SITE_PRIOR_DOF + 1.0)
        if solver.take_step() < TOLERANCE_M:
            break
    solver.evaluate_factors()
    prior_cost = (
        0.5 * (SITE_PRIOR_DOF + 1.0) * np.log1p((solver.site / site.scales) ** 2 / SITE_PRIOR_DOF).sum()
    )
    cost = prior_cost - np.log(solver.terms.densities, dtype=np.float64).sum()
    return LayoutFit(site.get_layout(solver), float(cost), np.abs(solver.residuals_m) < MAX_INLIER_RESIDUAL_M)


def compute_bootstrap_variances(graph: RangeGraph, layout: Floats) -> Floats:
    """Return each node's variance per axis over refits with random edge weights (the Bayesian bootstrap).

    Unlike the Laplace covariance, it shows when a few ranges decide which of the others are NLOS.
    """
    generator, squares_m2 = np.random.default_rng(0), np.zeros(len(layout))
    for _ in range(BOOTSTRAP_COUNT):
        refit = fit_layout(
            graph, layout, BOOTSTRAP_ANNEALING_FACTORS, generator.exponential(size=len(graph.edges))
        )
        squares_m2 += np.mean((align_on_majority(refit.layout, layout) - layout) ** 2, axis=1)
    return squares_m2 / BOOTSTRAP_COUNT


def refine_layout(graph: RangeGraph, initial_layout: Floats) -> tuple[SiteLayout, BatchSolver]:
    """Converge from a layout near the optimum, learning the noise scale and the spread of the biases."""
    site, solver = _make_solver(graph, initial_layout)
    for iteration in range(4 * MAX_ITERATIONS):
        if solver.take_step() < 0.1 * TOLERANCE_M and iteration > 3:
            break
        update_noise_scale(solver)
        update_site_variances(solver, site.scales, len(initial_layout))
    return site, solver


def _make_solver(graph: RangeGraph, initial_layout: Floats) -> tuple[SiteLayout, BatchSolver]:
    site = SiteLayout(graph, initial_layout)
    solver = BatchSolver(site.pair_factors, np.empty((0, 3)), np.empty(0), 2, site.scales**2)
    site.initialize_solver(solver)
    return site, solver
