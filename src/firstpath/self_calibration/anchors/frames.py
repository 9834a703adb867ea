"""The coordinate frame: ranges determine a layout only up to a translation, a rotation and a reflection."""

import numpy as np

from firstpath.core.arrays import Bools, Floats

MIN_OFF_LINE_M = 0.5
MOVED_DEVIATIONS = 3.5  # a Rayleigh deviate exceeds this with probability 0.002
MIN_MOVED_M = 0.3


def align_layout(layout: Floats, targets: Floats, weights: Floats, *, may_reflect: bool = True) -> Floats:
    """Return `layout`, shape (n, 2), after the rigid motion that best fits `targets` with `weights`."""
    is_used = weights > 0.0
    points, targets, weights = layout[is_used], targets[is_used], weights[is_used]
    centre, target_centre = (np.average(p, axis=0, weights=weights) for p in (points, targets))
    left, _, right = np.linalg.svd((weights[:, None] * (points - centre)).T @ (targets - target_centre))
    if not may_reflect and np.linalg.det(left @ right) < 0.0:
        left[:, 1] *= -1.0
    aligned: Floats = (layout - centre) @ left @ right + target_centre
    return aligned


def align_on_majority(layout: Floats, targets: Floats) -> Floats:
    """Return `layout` aligned to `targets` on the points that agree, by reweighting with a Cauchy loss."""
    weights = np.ones(len(layout))
    for _ in range(20):
        layout = align_layout(layout, targets, weights)
        weights = 1.0 / (np.sum((layout - targets) ** 2, axis=1) + MIN_MOVED_M**2)
    return layout


def fit_line(points: Floats) -> tuple[Floats, Floats]:
    """Return the centre and the unit normal of the line that best fits `points`, shape (n, 2)."""
    centre = points.mean(axis=0)
    return centre, np.linalg.eigh((points - centre).T @ (points - centre))[1][:, 0]


def reflect_in_line(points: Floats, origin: Floats, normal: Floats) -> Floats:
    """Return the mirror images of `points`, shape (n, 2), in the line through `origin`."""
    return points - 2.0 * np.outer((points - origin) @ normal, normal)


def are_collinear(points: Floats) -> bool:
    """Whether `points`, shape (n, 2), are too close to one line to tell a layout from its mirror image."""
    if len(points) < 3:
        return True
    centre, normal = fit_line(points)
    return bool(np.abs((points - centre) @ normal).max() < MIN_OFF_LINE_M)


def apply_frame_convention(layout: Floats, given: Floats, is_reliable: Bools) -> tuple[Floats, list[int]]:
    """Fix what the `given` coordinates, shape (anchors, 2) with NaN for unknown ones, leave free.

    The first reliable anchor is the origin, the second lies on the positive x axis, and the first one off
    that line lies to its left. Given anchors take the first two roles. Rows of `layout` after the anchors
    move with them. Returns the layout, and the indices of the anchors in those roles.
    """
    known, reliable = np.flatnonzero(~np.isnan(given[:, 0])), np.flatnonzero(is_reliable)
    candidates = np.concatenate([known, reliable, np.arange(len(given))])
    first = int(candidates[0])
    second = int(
        candidates[np.argmax(np.linalg.norm(layout[candidates] - layout[first], axis=1) > MIN_OFF_LINE_M)]
    )
    along = layout[second] - layout[first]
    along = along / np.linalg.norm(along) if along.any() else np.array([1.0, 0.0])
    left = np.array([-along[1], along[0]])
    if len(known) < 2:
        origin = given[first] if len(known) else 0.0
        layout, left = (
            (layout - layout[first]) @ np.column_stack([along, left]) + origin,
            np.array([0.0, 1.0]),
        )
    offsets_m = (layout[candidates] - layout[first]) @ left
    third = np.argmax(np.abs(offsets_m) > min(2.0 * MIN_OFF_LINE_M, 0.5 * np.abs(offsets_m).max()))
    if offsets_m[third] < 0.0:
        layout = reflect_in_line(
            layout, *(fit_line(given[known]) if len(known) > 1 else (layout[first], left))
        )
    return layout, [first, second, int(candidates[third])]


def compute_shape_covariances(layout: Floats, covariance: Floats, *, ignores_scale: bool = False) -> Floats:
    """Return each point's covariance, shape (n, 2, 2), without the uncertainty of the frame.

    `covariance`, shape (2 n, 2 n), is projected by I - G (G^T W G)^-1 G^T W, where the columns of G are the
    rigid motions, and a dilation if `ignores_scale`. The weights W leave out undetermined points.
    """
    count, offsets = len(layout), layout - np.median(layout, axis=0)
    motions = np.column_stack([np.tile(np.eye(2), (count, 1)), (offsets[:, ::-1] * (-1.0, 1.0)).ravel()])
    motions = np.column_stack([motions, offsets.ravel()]) if ignores_scale else motions
    weights = np.ones(count)
    for _ in range(8):
        weighted = motions.T * weights.repeat(2)
        projection = np.eye(2 * count) - motions @ np.linalg.pinv(weighted @ motions) @ weighted
        blocks: Floats = np.einsum(
            "nik,njk->nij", (projection @ covariance).reshape(count, 2, -1), projection.reshape(count, 2, -1)
        )
        variances = np.trace(blocks, axis1=1, axis2=2) + 1e-12
        weights = np.minimum(4.0 * np.median(variances) / variances, 1.0) ** 2
    return blocks


def find_moved_anchors(layout: Floats, given: Floats, std_m: Floats) -> tuple[Bools, Floats]:
    """Return which anchors are not at their `given` coordinates, and `layout` aligned to the others.

    `std_m` is that of the difference between the two, and NaN for an anchor that is not to be tested.
    """
    is_tested, is_moved = ~np.isnan(std_m), np.zeros(len(given), bool)
    limits_m = np.maximum(MOVED_DEVIATIONS * std_m, MIN_MOVED_M)
    while np.count_nonzero(is_tested & ~is_moved) >= 2:
        weights = np.where(is_tested & ~is_moved, limits_m**-2.0, 0.0)
        layout = align_layout(layout, given, weights, may_reflect=False)
        # An anchor pulls the alignment towards itself, by about its leverage.
        leverages = np.minimum(1.5 * weights / weights.sum(), 0.75)
        excess = (
            np.linalg.norm(layout - given, axis=1) / (limits_m * np.sqrt(1.0 - leverages)) * (weights > 0.0)
        )
        if np.nanmax(excess) < 1.0:
            break
        is_moved[np.nanargmax(excess)] = True
    return is_moved, layout
