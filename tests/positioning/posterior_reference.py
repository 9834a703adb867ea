"""The posterior over position on a dense grid, from SciPy's densities: slow, and evidently correct."""

import numpy as np
from scipy import stats

OUTLIER_DENSITY = 2e-4
NLOS_REGIMES = ((1 / 20, 0.3), (1.0, 0.4), (4.0, 0.3))  # the factor on the odds of NLOS, and the weight


def compute_component_densities(range_likelihood, distances):
    """The three weighted components, shape (3, *distances.shape)."""
    weight, centre, positive, negative = (range_likelihood[k : k + 3, None] for k in (0, 3, 6, 9))
    residual = np.ravel(distances) - centre
    standard = stats.t.pdf(residual / np.where(residual < 0, positive, negative), 5)
    return (weight * 2 / (positive + negative) * standard).reshape(3, *np.shape(distances))


def compute_likelihood(anchors, range_likelihoods, nlos_fraction, positions, offsets=0.0):
    densities = [
        compute_component_densities(range_likelihood, np.linalg.norm(positions - anchor, axis=-1) + offsets)
        for anchor, range_likelihood in zip(anchors, range_likelihoods, strict=True)
    ]
    total = 0.0
    for odds, weight in NLOS_REGIMES:
        normalizer = 1 - nlos_fraction + nlos_fraction * odds
        links = [
            (los + odds * (mild + severe)) / normalizer + OUTLIER_DENSITY for los, mild, severe in densities
        ]
        total += weight * np.prod(links, axis=0)
    return total


def make_grid(centre, size):
    """Positions in the plane, ever sparser out to 25 m from `centre`, and the area of each."""
    steps = np.linspace(-5.5, 5.5, size)
    offsets, widths = 0.2 * np.sinh(steps), np.cosh(steps)
    return centre + np.stack(np.meshgrid(offsets, offsets), axis=-1).reshape(-1, 2), np.outer(
        widths, widths
    ).ravel()


def compute_grid_posterior(anchors, range_likelihoods, nlos_fraction, centre):
    positions, areas = make_grid(centre, 151)
    weights = compute_likelihood(anchors, range_likelihoods, nlos_fraction, positions) * areas
    return positions, weights / weights.sum()


def compute_arrival_grid_posterior(anchors, range_likelihoods, nlos_fraction, centre):
    """The same for arrival times: the clock offset is integrated out, and the prior decays with distance."""
    positions, areas = make_grid(centre, 61)
    implied = range_likelihoods[:, 3] - np.linalg.norm(positions[:, None] - anchors, axis=-1)
    offsets = implied.min(axis=1) + np.linspace(-1.0, 0.5, 31)[:, None]
    weights = (
        compute_likelihood(anchors, range_likelihoods, nlos_fraction, positions, offsets).sum(axis=0) * areas
    )
    squared_radii = np.square(positions - anchors.mean(axis=0)).sum(axis=1) / anchors.var(axis=0).sum()
    weights /= (1 + squared_radii / 1.5**2) ** 2
    return positions, weights / weights.sum()
