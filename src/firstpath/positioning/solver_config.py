"""What holds for every round of a site: where the tag can be, and how range errors are correlated."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from firstpath.core.arrays import Floats, as_floats
from firstpath.core.errors import InputError

SIDE_SIGNS = {None: 0.0, "above": 1.0, "below": -1.0}


@dataclass(frozen=True)
class SolverConfig:
    """The configuration of the position solvers.

    Attributes
    ----------
    side : {"above", "below"}, optional
        The tag's side of the anchors' plane.
    bounds : array_like, optional
        ``xmin, ymin[, zmin], xmax, ymax[, zmax]`` in metres, flat or as two corners.
    common_bias_std_m : float
        Standard deviation of a bias that all ranges of a round share.
    nlos_fraction : float
        The fraction of NLOS links that the weights of the range likelihoods assume.
    nlos_correlation : float
        How strongly the links of a round are NLOS together: 0 for independent links, 1 at most.
    position_std_m : float
        Standard deviation, along x and along y, of a shift that no measurement reveals. It only widens the
        covariance and the radius of each fix.
    """

    side: str | None = None
    bounds: ArrayLike | None = None
    common_bias_std_m: float = 0.0
    nlos_fraction: float = 0.0
    nlos_correlation: float = 1.0
    position_std_m: float = 0.0

    def to_array(self) -> Floats:
        """Return the row that kernels read, with the offsets in `core.fix_layout`.

        Raises
        ------
        InputError
            If `side` or `bounds` is invalid.
        """
        if self.side not in SIDE_SIGNS:
            raise InputError(f"side must be 'above' or 'below'; got {self.side!r}")
        corners = np.array([[-np.inf] * 3, [np.inf] * 3])
        if self.bounds is not None:
            bounds = as_floats(self.bounds, "bounds")
            if bounds.shape not in ((4,), (6,), (2, 2), (2, 3)) or not np.less(*bounds.reshape(2, -1)).all():
                raise InputError(
                    "bounds must be xmin,ymin,xmax,ymax or xmin,ymin,zmin,xmax,ymax,zmax, "
                    f"with each minimum below its maximum; got {bounds.tolist()}"
                )
            corners[:, : bounds.size // 2] = bounds.reshape(2, -1)
        error_correlation = self.common_bias_std_m, self.nlos_fraction, self.nlos_correlation
        return np.array([*corners.flat, SIDE_SIGNS[self.side], *error_correlation, self.position_std_m])
