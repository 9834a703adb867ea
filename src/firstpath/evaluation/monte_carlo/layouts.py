"""The positions of the anchors and the tag in a sweep's trials."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from firstpath.core.arrays import Floats, as_finite
from firstpath.core.errors import InputError
from firstpath.core.limits import MAX_ANCHORS
from firstpath.core.parameter_checks import check_count

RING_NAMES = ("jittered", "exact")
RING_JITTER = 0.25  # in either direction, as a fraction of the angle between adjacent anchors
MAX_RING_OFFSET_M = 50.0  # so that no fixed initial guess is the true position
DEFAULT_RING_ANCHOR_COUNT = 5  # as in the paper


class TrialGeometry(NamedTuple):
    """Positions in metres. In 2D, every z is 0."""

    tags: Floats  # (trials, 3)
    anchors: Floats  # (trials, anchor_count, 3)
    distances: Floats  # (trials, anchor_count)


class Layout(Protocol):
    """A distribution of trial geometries. Its `str` describes it in a report."""

    @property
    def anchor_count(self) -> int: ...

    @property
    def dimensions(self) -> int: ...

    def draw_geometry(self, link_distances: Floats, rng: np.random.Generator) -> TrialGeometry:
        """Draw trials for links with the true distances `link_distances`, shape (trials, anchor_count)."""
        ...


@dataclass(frozen=True)
class RingLayout:
    """Eq. 24 of Song, Li, Tan and Zhong: anchors around the tag, each at its link's true distance.

    Without jitter, a common bias cancels, which favours methods that leave one.
    """

    anchor_count: int
    is_jittered: bool
    dimensions = 2

    def __str__(self) -> str:
        return f"{'a jittered' if self.is_jittered else 'an exact'} ring of {self.anchor_count} anchors"

    def draw_geometry(self, link_distances: Floats, rng: np.random.Generator) -> TrialGeometry:
        steps = np.arange(self.anchor_count, dtype=np.float64)
        if self.is_jittered:
            steps = steps + rng.uniform(-RING_JITTER, RING_JITTER, link_distances.shape)
            steps += self.anchor_count * rng.random((len(link_distances), 1))
        angles = 2.0 * np.pi / self.anchor_count * steps
        anchors = np.zeros((*link_distances.shape, 3))
        anchors[..., 0], anchors[..., 1] = link_distances * np.sin(angles), link_distances * np.cos(angles)
        tags = np.zeros((len(link_distances), 3))
        tags[:, :2] = rng.uniform(-MAX_RING_OFFSET_M, MAX_RING_OFFSET_M, (len(tags), 2))
        return TrialGeometry(tags, anchors + tags[:, None], link_distances)


@dataclass(frozen=True)
class FixedLayout:
    """Given anchors, shape (n, 3), with the tag uniform in their bounding rectangle at z = `height_m`."""

    anchors: Floats
    height_m: float
    dimensions: int

    @property
    def anchor_count(self) -> int:
        return len(self.anchors)

    def __str__(self) -> str:
        return f"{self.anchor_count} given anchors, with the tag anywhere in their bounding rectangle"

    def draw_geometry(self, link_distances: Floats, rng: np.random.Generator) -> TrialGeometry:
        tags = rng.uniform(self.anchors.min(axis=0), self.anchors.max(axis=0), (len(link_distances), 3))
        tags[:, 2] = self.height_m
        anchors = np.tile(self.anchors, (len(tags), 1, 1))
        return TrialGeometry(tags, anchors, np.linalg.norm(anchors - tags[:, None], axis=2))


def make_layout(layout: str | ArrayLike, anchor_count: int | None, height: float | None) -> Layout:
    """Validate the parameters of `sweep` with these names, and return their layout."""
    result: Layout
    if isinstance(layout, str):
        if layout not in RING_NAMES:
            raise InputError(f"layout must be 'jittered', 'exact' or an array of anchors; got {layout!r}")
        count = DEFAULT_RING_ANCHOR_COUNT if anchor_count is None else anchor_count
        result = RingLayout(count, is_jittered=layout == "jittered")
    else:
        anchors = as_finite(layout, "layout", None, None)
        dimensions = anchors.shape[1]
        if dimensions not in (2, 3):
            raise InputError(f"layout must have shape (n, 2) or (n, 3); got {anchors.shape}")
        if anchor_count is not None:
            raise InputError(f"anchor_count={anchor_count} applies to a ring, not to a layout of anchors")
        result = FixedLayout(np.pad(anchors, ((0, 0), (0, 3 - dimensions))), height or 0.0, dimensions)
    check_count("anchor_count", result.anchor_count, 3, MAX_ANCHORS)
    if (result.dimensions == 3) != (height is not None) or not np.isfinite(height or 0.0):
        raise InputError(
            "a 3D layout requires a finite height, and a 2D layout takes none; "
            f"got height={height} in {result.dimensions}D"
        )
    return result
