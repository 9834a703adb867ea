"""The result of an anchor calibration."""

from dataclasses import dataclass

import numpy as np

from firstpath.core.anchor_map import AnchorMap
from firstpath.core.arrays import Array


@dataclass(frozen=True, eq=False, kw_only=True)
class AnchorCalibration(AnchorMap):
    """Estimated anchor positions. Pass it wherever `anchors` are expected.

    Attributes
    ----------
    ids : tuple of str
    positions : ndarray, shape (anchors, 2) or (anchors, 3)
        In metres.
    std_m : ndarray, shape (anchors,)
        The standard deviation of each x and y, in metres; 0 for a fixed anchor.
    moved : tuple of str
        Anchors that the measurements place away from their given coordinates.
    undetermined : tuple of str
        Anchors that the measurements do not locate. Those without any position are not in `ids`.
    ambiguous : tuple of str
        Anchors whose mirror image fits about as well.
    report : str
        What was used, the frame, and the anchors above, in sentences.
    """

    moved: tuple[str, ...]
    undetermined: tuple[str, ...]
    ambiguous: tuple[str, ...]
    report: str

    def to_dict(self) -> dict[str, Array]:
        """Return the columns of the anchors file: `anchor`, `x`, `y`, `z` if it was given, and `std_m`."""
        coordinates = dict(zip("xyz", self.positions.T, strict=False))
        return {"anchor": np.array(self.ids), **coordinates, "std_m": np.asarray(self.std_m)}
