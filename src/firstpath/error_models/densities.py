"""Densities of measurement errors under range likelihoods, for fitting and validation."""

import numpy as np

from firstpath.core.arrays import Floats, as_floats
from firstpath.error_models.range_likelihood import (
    LIKELIHOOD_SIZE,
    MEASURED,
    OUTLIER_DENSITY,
    evaluate_component,
    get_component,
)
from firstpath.utils.jit.decorators import jit_kernel
from firstpath.utils.parallel import fill_rows

EVALUATIONS_PER_SLICE = 100_000
# Quadrature nodes for one link's error, from -1.4 to 10 m: 1 cm apart at 0, and geometric beyond.
_LINK_ERROR_NODES_M = 0.05 * np.sinh(np.linspace(-4.0, 6.0, 51))


def compute_error_densities(range_likelihoods: Floats, errors_m: Floats) -> Floats:
    """Return the density, per metre, of each of `errors_m`, shape (rows, k), under its row's likelihood.

    An error is the calibrated range minus the true distance.
    """
    range_likelihoods = as_floats(range_likelihoods, "range_likelihoods", None, LIKELIHOOD_SIZE)
    errors_m = as_floats(errors_m, "errors_m", len(range_likelihoods), None)
    rows_per_slice = 1 + EVALUATIONS_PER_SLICE // errors_m.shape[1]
    return fill_rows(_fill_densities, (range_likelihoods, errors_m), np.empty_like(errors_m), rows_per_slice)


def integrate_link_errors(range_likelihoods: Floats, differences_m: Floats) -> tuple[Floats, Floats]:
    """Discretize the posterior of a link's error e, given the error d = e - e_reference of a difference.

    Both links have the row's likelihood p, so the joint density is p(e) p(e - d). Its modes lie near e = 0
    and e = d, and the quadrature has nodes about each.

    Returns
    -------
    errors_m, masses : ndarray, shape (rows, nodes)
        Values of e, and their masses. A row's masses sum to the density of its d.
    """
    about_zero_m = np.broadcast_to(_LINK_ERROR_NODES_M, (len(differences_m), len(_LINK_ERROR_NODES_M)))
    errors_m = np.sort(np.hstack([about_zero_m, about_zero_m + differences_m[:, None]]), axis=1)
    masses = np.gradient(errors_m, axis=1) * compute_error_densities(range_likelihoods, errors_m)
    return errors_m, masses * compute_error_densities(range_likelihoods, errors_m - differences_m[:, None])


def sample_link_errors(range_likelihoods: Floats, differences_m: Floats, rng: np.random.Generator) -> Floats:
    """Draw the anchor link's error from the posterior of `integrate_link_errors`, shape (rows,)."""
    errors_m, masses = integrate_link_errors(range_likelihoods, differences_m)
    return errors_m[np.arange(len(errors_m)), sample_columns(masses, rng)]


def sample_columns(weights: Floats, rng: np.random.Generator) -> np.ndarray:
    """Draw one column index for each row of `weights`, with probability proportional to its weight."""
    cumulative = weights.cumsum(axis=1)
    return (cumulative >= rng.random((len(weights), 1)) * cumulative[:, -1:]).argmax(axis=1)


@jit_kernel
def _fill_densities(range_likelihoods: Floats, errors_m: Floats, start: int, stop: int, out: Floats) -> None:
    for row in range(start, stop):
        los, mild = get_component(range_likelihoods, row, 0), get_component(range_likelihoods, row, 1)
        severe, measured_m = get_component(range_likelihoods, row, 2), range_likelihoods[row, MEASURED]
        for column in range(errors_m.shape[1]):
            distance_m = measured_m - errors_m[row, column]
            out[row, column] = (
                OUTLIER_DENSITY
                + evaluate_component(los, distance_m)[0]
                + evaluate_component(mild, distance_m)[0]
                + evaluate_component(severe, distance_m)[0]
            )
