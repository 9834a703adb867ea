"""Anchor positions by id."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from firstpath.core.arrays import Floats, Ints, as_finite
from firstpath.core.errors import InputError
from firstpath.core.measurements import Ids
from firstpath.utils.formatting import describe_coincident_anchors

UNKNOWN_ANCHOR = -1  # the index of an id that is not in the map


@dataclass(frozen=True, eq=False)
class AnchorMap:
    """The anchors of a site, of any number.

    Attributes
    ----------
    ids : tuple of str
        Distinct anchor ids.
    positions : ndarray, shape (anchors, 2) or (anchors, 3)
        In metres.
    std_m : ndarray, shape (anchors,), optional
        Standard deviation of each anchor's x and y, in metres; NaN where it is not stated.
    """

    ids: tuple[str, ...]
    positions: Floats
    std_m: Floats | None = None

    @classmethod
    def from_mapping(cls, positions_by_id: Mapping[Any, ArrayLike]) -> Self:
        """Build a map from ``{id: (x, y)}`` or ``{id: (x, y, z)}``, in metres.

        Raises
        ------
        InputError
            If a position is not finite or has another length, two ids are equal as text, or all
            anchors coincide.
        """
        ids = tuple(map(str, positions_by_id))
        positions = as_finite(np.array(list(positions_by_id.values()), object), "anchors", len(ids), None)
        if positions.shape[1] not in (2, 3):
            raise InputError(f"each anchor must be at (x, y) or (x, y, z); got shape {positions.shape}")
        if len(set(ids)) < len(ids):
            raise InputError(f"anchor ids must be distinct as text; got {list(positions_by_id)}")
        if len(ids) > 1 and not np.ptp(positions, axis=0).any():
            raise InputError(describe_coincident_anchors(positions[0].tolist()))
        return cls(ids, positions)

    @property
    def dimensions(self) -> int:
        """The number of coordinates of an anchor: 2 or 3."""
        return int(self.positions.shape[1])

    @property
    def shift_std_m(self) -> float:
        """The error that the anchors give every fix along x and y: their median `std_m`, or 0.

        It does not average out over the anchors, because most of it is the error of their common frame.
        """
        return 0.0 if self.std_m is None else float(np.median(np.nan_to_num(self.std_m)))

    @cached_property
    def index_by_id(self) -> dict[str, int]:
        """The row of `positions` for each id."""
        return {anchor_id: index for index, anchor_id in enumerate(self.ids)}

    @cached_property
    def padded_positions(self) -> Floats:
        """`positions` followed by a row of NaN, which `UNKNOWN_ANCHOR` selects."""
        return np.vstack([self.positions, np.full(self.dimensions, np.nan)])

    def get_indices(self, anchor_ids: Iterable[str]) -> Ints:
        """Return the row of `positions` for each id, or `UNKNOWN_ANCHOR`."""
        return np.fromiter(map(self.index_by_id.get, anchor_ids, repeat(UNKNOWN_ANCHOR)), np.int64)

    def get_positions(self, anchor_ids: Ids) -> Floats:
        """Return the position of each row's anchor, shape (rows, dimensions); NaN for an unknown id."""
        return self.padded_positions[self.get_indices(anchor_ids.names)].take(anchor_ids.codes, axis=0)
