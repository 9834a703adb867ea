"""The `ErrorModel` protocol, and the records that its methods take."""

from collections.abc import Mapping
from typing import ClassVar, NamedTuple, Protocol, Self, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from firstpath.core.arrays import Array, Floats, Ints, as_floats
from firstpath.core.errors import InputError
from firstpath.error_models.feature_kernels import FEATURES, READINGS
from firstpath.error_models.features import compute_reading_features, get_source_columns
from firstpath.error_models.range_likelihood import LIKELIHOOD_SIZE, set_single_component
from firstpath.utils.jit.decorators import jit_kernel
from firstpath.utils.progress import Progress


class CalibratedRanges(NamedTuple):
    """The input of an error model: n ranges with their diagnostics.

    Attributes
    ----------
    range_m : ndarray, shape (n,)
        Ranges after calibration; NaN where there is none.
    readings : ndarray, shape (len(READINGS), n)
        The raw range and the diagnostics. Read them with `get_column`.
    cir : ndarray, shape (n, taps), or None
        Channel impulse responses, if the model requires the column ``cir``.
    """

    range_m: Floats
    readings: Floats
    cir: Array | None

    def get_column(self, name: str) -> Floats:
        """Return a diagnostic such as ``"fp_power_dbm"``, shape (n,); NaN where it is missing."""
        if name not in READINGS:
            raise InputError(f"name must be one of {', '.join(READINGS)}; got {name!r}")
        return self.readings[READINGS.index(name)]

    def compute_features(self, names: tuple[str, ...] | None = None) -> Floats:
        """Return log-scale features, shape (n, len(names)); all of `FEATURES` by default."""
        features = compute_reading_features(self.readings, self.cir)
        return features if names is None else features[:, [FEATURES.index(name) for name in names]]


class TrainingData(NamedTuple):
    """A calibrated survey of n ranges.

    Attributes
    ----------
    ranges : CalibratedRanges
    errors_m : ndarray, shape (n,)
        Calibrated range minus true distance; NaN where the distance is unknown.
    nlos : ndarray, shape (n,)
        1 for NLOS, 0 for LOS, NaN if unlabelled.
    links : ndarray of int, shape (n,)
        Rows of one link are near copies, so a validation split must keep them together.
    tag_positions : ndarray, shape (n, 2)
        The tag's x and y in metres; NaN where unknown.
    """

    ranges: CalibratedRanges
    errors_m: Floats
    nlos: Floats
    links: Ints
    tag_positions: Floats


@runtime_checkable
class ErrorModel(Protocol):
    """Maps each range to a likelihood of the true distance.

    A subclass sets `method` and implements `fit` and `predict_likelihoods`; the other members have defaults.
    To be saved and loaded, it also implements `to_arrays` and `from_arrays`, and is passed to
    `register_error_model`. Instances are shared between threads, and must not change after `fit`.

    Attributes
    ----------
    method : str
        The name in reports, model files and the registry.
    uses_posterior : bool
        Whether positions come from the posterior. If False, they minimize a norm of the residuals of the
        corrected ranges, and the posterior gives only the covariance and status.
    selects_los_ranges : bool
        If not `uses_posterior`: whether to use only the ranges classified as LOS, when they suffice.
    is_shrinkable : bool
        Whether `shrink` is implemented, so that `fit` can guarantee a result no worse than the default.
    max_training_rows : int
        Larger surveys are subsampled evenly by link.
    common_bias_std_m : float
        Prior standard deviation of a bias that all ranges of a round share.
    nlos_fraction, nlos_correlation : float
        The site's fraction of NLOS links, and the strength, in [0, 1], of their correlation in a round.
    """

    method: ClassVar[str]
    uses_posterior: ClassVar[bool] = True
    selects_los_ranges: ClassVar[bool] = False
    is_shrinkable: ClassVar[bool] = False
    max_training_rows: ClassVar[int] = 100_000
    common_bias_std_m: float = 0.0
    nlos_fraction: float = 0.0
    nlos_correlation: float = 0.0

    @classmethod
    def fit(cls, training_data: TrainingData, progress: Progress) -> Self:
        """Return a model fitted to `training_data`. `progress(step, fraction)` may be called."""
        raise NotImplementedError(f"{cls.__name__} must implement fit")

    def predict_likelihoods(self, ranges: CalibratedRanges) -> Floats:
        """Return one likelihood for each range, shape (n, LIKELIHOOD_SIZE). See `make_likelihoods`."""
        raise NotImplementedError(f"{type(self).__name__} must implement predict_likelihoods")

    @property
    def features(self) -> tuple[str, ...]:
        """The names, among `FEATURES`, of the features in use."""
        return ()

    @property
    def required_columns(self) -> tuple[str, ...]:
        """The diagnostics, or ``"cir"``, that a table must have. By default, the sources of `features`."""
        return get_source_columns(self.features)

    @property
    def kernel_parameters(self) -> Array | None:
        """The record for `mixture.kernels.write_likelihoods`, if that fused kernel evaluates this model."""
        return None

    def shrink(self, weight: float) -> Self:
        """Interpolate between this model, at `weight` 1, and the default error model, at 0."""
        raise NotImplementedError(f"{type(self).__name__} must implement shrink if is_shrinkable is set")

    def to_arrays(self) -> dict[str, Array]:
        """Return the numeric arrays to store in a model file, by key."""
        raise InputError(f"method {self.method!r} cannot be saved: it does not implement to_arrays")

    @classmethod
    def from_arrays(cls, features: tuple[str, ...], arrays: Mapping[str, Array]) -> Self:
        """Rebuild a model from its `features` and the result of `to_arrays`, which are untrusted."""
        raise InputError(f"method {cls.method!r} cannot be loaded: it does not implement from_arrays")


def make_likelihoods(
    range_m: ArrayLike, corrected_m: ArrayLike, sigma_m: ArrayLike, p_nlos: ArrayLike = np.nan
) -> Floats:
    """Build single-component Student-t likelihoods, for a method that corrects each range to one value.

    Parameters
    ----------
    range_m : array_like, shape (n,)
        Calibrated ranges; NaN where there is none.
    corrected_m, sigma_m : float or array_like, shape (n,)
        The estimated true distance, and the standard deviation of its error.
    p_nlos : float or array_like, shape (n,), optional
        The probability of NLOS.

    Returns
    -------
    ndarray, shape (n, LIKELIHOOD_SIZE)

    Raises
    ------
    InputError
        If a shape is wrong, or a range has a non-finite `corrected_m` or a non-positive `sigma_m`.
    """
    measured_m = as_floats(range_m, "range_m", None)
    columns = np.empty((3, len(measured_m)))
    for index, (name, values) in enumerate(
        {"corrected_m": corrected_m, "sigma_m": sigma_m, "p_nlos": p_nlos}.items()
    ):
        columns[index] = as_floats(values, name, *(measured_m.shape if np.ndim(values) else ()))
    is_valid = np.isfinite(columns[0] + columns[1]) & (columns[1] > 0.0)
    if (invalid := np.flatnonzero(np.isfinite(measured_m) & ~is_valid)).size:
        raise InputError(
            "corrected_m must be finite, and sigma_m finite and positive; "
            f"got {columns[0, invalid[0]]} and {columns[1, invalid[0]]} at index {invalid[0]}"
        )
    range_likelihoods = np.empty((len(measured_m), LIKELIHOOD_SIZE))
    _fill_single_components(measured_m, columns, range_likelihoods)
    return range_likelihoods


@jit_kernel
def _fill_single_components(measured_m: Floats, columns: Floats, out: Floats) -> None:
    for row in range(len(out)):
        set_single_component(out, row, measured_m[row], columns[0, row], columns[1, row], columns[2, row])
