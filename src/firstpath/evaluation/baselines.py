"""Reference estimators that use no error model: plain and robust least squares."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from firstpath.core.fixes import Fixes
from firstpath.core.round_batch import RoundBatch
from firstpath.error_models.model import DEFAULT_MODEL
from firstpath.positioning.least_squares.rounds import multilaterate_rounds
from firstpath.positioning.residuals import compute_residuals


@dataclass(frozen=True)
class LeastSquaresEstimator:
    """The global minimum of the sum of squared residuals of the raw measurements."""

    solver: ClassVar[str] = "l2"
    side: str | None = None
    bounds: ArrayLike | None = None

    def estimate_positions(self, rounds: RoundBatch) -> Fixes:
        """Return one position for each round, with no uncertainty."""
        return Fixes.from_positions(multilaterate_rounds(rounds, side=self.side, bounds=self.bounds))


@dataclass(frozen=True)
class CauchyEstimator:
    """An M-estimator: minimizes sum(log(1 + (r / scale_m)^2)) over the residuals r of the raw measurements.

    It starts at the global l1 optimum. Each iteration (IRLS) is a global l2 solve with the weights
    1 / (1 + (r / scale_m)^2).
    """

    solver: ClassVar[str] = "cauchy"
    scale_m: float = 0.7  # the best for this estimator on the Graz ring at P(NLOS) = 0.5
    iteration_count: int = 10

    def estimate_positions(self, rounds: RoundBatch) -> Fixes:
        """Return one position for each round, with no uncertainty."""
        fixes = Fixes.from_positions(multilaterate_rounds(rounds, "l1"))
        for _ in range(self.iteration_count):
            residuals_m = np.nan_to_num(compute_residuals(rounds, fixes, DEFAULT_MODEL))
            weights = 1.0 / (1.0 + (residuals_m / self.scale_m) ** 2)
            fixes = Fixes.from_positions(multilaterate_rounds(rounds, weights=weights))
        return fixes
