"""A reference for global minima: evaluate a whole grid, then refine its best local minima."""

import numpy as np
from scipy.ndimage import minimum_filter


def compute_cost(points, anchors, ranges, norm, weights=1.0):
    residuals = (
        np.sqrt(sum((points[..., None, d] - anchors[:, d]) ** 2 for d in range(anchors.shape[1]))) - ranges
    )
    return np.nansum(weights * np.abs(residuals) ** {"l1": 1, "l2": 2}[norm], axis=-1)


def find_min_cost(compute_objective, low, high, minimum_count=4):
    """An upper bound on the minimum of `compute_objective(points)` within a box."""
    low, high, rng = np.array(low, float), np.array(high, float), np.random.default_rng(0)
    cells = 60 if np.count_nonzero(high - low) == 2 else 20
    axes = [np.linspace(a, b, cells if b > a else 1) for a, b in zip(low, high, strict=True)]
    grid = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
    costs = compute_objective(grid)
    is_local_minimum = costs == minimum_filter(costs, size=3, mode="nearest")
    points = grid[is_local_minimum][np.argsort(costs[is_local_minimum])[:minimum_count]]
    for shrink in range(12):
        cloud = rng.normal(size=(48, len(low))) * (high - low) / cells * 0.6**shrink
        cloud[0] = 0.0
        candidates = np.clip(points[:, None] + cloud, low, high)
        points = candidates[np.arange(len(points)), compute_objective(candidates).argmin(axis=1)]
    return compute_objective(points).min()
