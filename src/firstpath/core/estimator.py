"""The interface between rounds and positions."""

from typing import Protocol, runtime_checkable

from firstpath.core.fixes import Fixes
from firstpath.core.round_batch import RoundBatch


@runtime_checkable
class Estimator(Protocol):
    """Anything that turns rounds into fixes, such as a Locator, a Tracker or a Smoother."""

    def estimate_positions(self, rounds: RoundBatch) -> Fixes:
        """Estimate the tag's position in each round.

        Parameters
        ----------
        rounds : RoundBatch
            Measurements with their anchor positions and tag heights, in metres.

        Returns
        -------
        Fixes
            One fix per round, in order, with as many coordinates as ``rounds.anchors``.
        """
        ...
