"""The `posterior` method's error model: the default one, or one fitted to a site."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from firstpath.calibration.range_calibration import NO_CALIBRATION
from firstpath.core.arrays import Array, Floats, allocate_aligned_zeros, as_finite
from firstpath.core.errors import InputError
from firstpath.error_models.base import CalibratedRanges, ErrorModel, TrainingData
from firstpath.error_models.feature_kernels import FEATURES, RANGE
from firstpath.error_models.features import ROWS_PER_SLICE
from firstpath.error_models.mixture.kernels import fill_likelihoods
from firstpath.error_models.mixture.parameters import LOG_ODDS, MIXTURE_DTYPE
from firstpath.error_models.range_likelihood import LIKELIHOOD_SIZE
from firstpath.utils.parallel import fill_rows
from firstpath.utils.progress import Progress

# In the order of the parameters in parameters.py. tools/fit_default_model.py prints them.
DEFAULT_PARAMETERS = np.array([-0.52, -2.15, -1.33, 0.15, 0.0, -2.51, -1.47, -0.46, 0.0, 0.5, 0.74])
DEFAULT_COMMON_BIAS_STD_M = 0.3
MAX_COMMON_BIAS_STD_M = 10.0

# The model file's key for each field of MIXTURE_DTYPE. The first group has a row for each feature in use.
_FEATURE_FIELD_KEYS = {
    "lower_bound": "low",
    "upper_bound": "high",
    "extrapolation_margin": "slack",
    "inverse_length_scale": "scale",
    "inducing_points": "landmarks",
    "linear_weights": "linear",
}
_FIELD_KEYS = _FEATURE_FIELD_KEYS | {
    "kernel_weights": "weights",
    "intercept": "intercept",
    "fallback": "fallback",
}
_ROUND_KEY = "round"  # nlos_fraction, common_bias_std_m, nlos_correlation


@dataclass(frozen=True, eq=False)
class MixtureErrorModel(ErrorModel):
    """A mixture of LOS, mild NLOS and severe NLOS errors, whose parameters depend on the features.

    Attributes
    ----------
    mixture : ndarray of MIXTURE_DTYPE, shape (1,)
    """

    method: ClassVar[str] = "posterior"
    is_shrinkable: ClassVar[bool] = True
    max_training_rows: ClassVar[int] = 12_000

    mixture: Array
    nlos_fraction: float
    common_bias_std_m: float
    nlos_correlation: float

    @classmethod
    def from_parameters(cls, parameters: Floats, common_bias_std_m: float) -> Self:
        """Return a model that gives every range the same `parameters`, shape (PARAMETER_COUNT,)."""
        mixture = _allocate_mixture()
        mixture["intercept"] = mixture["fallback"] = parameters
        nlos_odds = float(np.exp(parameters[LOG_ODDS : LOG_ODDS + 2]).sum())
        return cls(mixture, nlos_odds / (1.0 + nlos_odds), common_bias_std_m, 1.0)

    @classmethod
    def fit(cls, training_data: TrainingData, progress: Progress) -> MixtureErrorModel:
        from firstpath.error_models.mixture.fitting import fit_mixture  # imports SciPy

        progress("Fitting the error model", 0.0)
        return fit_mixture(training_data)

    @property
    def features(self) -> tuple[str, ...]:
        return tuple(FEATURES[index] for index in np.flatnonzero(self.mixture["inverse_length_scale"][0] > 0))

    @property
    def kernel_parameters(self) -> Array:
        return self.mixture

    def predict_likelihoods(self, ranges: CalibratedRanges) -> Floats:
        row_count, biases_m = len(ranges.range_m), ranges.readings[RANGE] - ranges.range_m
        inputs = ranges.readings, ranges.cir, np.zeros(row_count, np.int64), biases_m
        out = np.empty((row_count, LIKELIHOOD_SIZE))
        return fill_rows(
            fill_likelihoods, (self.mixture, NO_CALIBRATION.curves, *inputs), out, ROWS_PER_SLICE
        )

    def shrink(self, weight: float) -> MixtureErrorModel:
        if weight == 0.0:
            return DEFAULT_ERROR_MODEL
        default, mixture = DEFAULT_ERROR_MODEL, _allocate_mixture()
        mixture[:] = self.mixture

        def interpolate_values(own: Any, prior: Any) -> Any:
            return weight * own + (1.0 - weight) * prior

        for field in ("linear_weights", "kernel_weights", "intercept", "fallback"):
            mixture[field] = interpolate_values(mixture[field], default.mixture[field])
        return MixtureErrorModel(
            mixture,
            interpolate_values(self.nlos_fraction, default.nlos_fraction),
            interpolate_values(self.common_bias_std_m, default.common_bias_std_m),
            interpolate_values(self.nlos_correlation, default.nlos_correlation),
        )

    def to_arrays(self) -> dict[str, Array]:
        # Only the features in use are stored, so a file stays valid when FEATURES grows.
        is_used = self.mixture["inverse_length_scale"][0] > 0
        arrays = {
            key: self.mixture[field][0][is_used if field in _FEATURE_FIELD_KEYS else ...]
            for field, key in _FIELD_KEYS.items()
        }
        arrays[_ROUND_KEY] = np.array([self.nlos_fraction, self.common_bias_std_m, self.nlos_correlation])
        return arrays

    @classmethod
    def from_arrays(cls, features: tuple[str, ...], arrays: Mapping[str, Array]) -> Self:
        mixture, used = _allocate_mixture(), [FEATURES.index(name) for name in features]
        for field, key in _FIELD_KEYS.items():
            values, rows = mixture[field][0], used if field in _FEATURE_FIELD_KEYS else ...
            values[rows] = as_finite(arrays[key], key, *values[rows].shape)
        nlos_fraction, bias_std_m, nlos_correlation = as_finite(arrays[_ROUND_KEY], _ROUND_KEY, 3).tolist()
        if (mixture["inverse_length_scale"][0][used] <= 0).any() or (
            mixture["extrapolation_margin"] <= 0
        ).any():
            raise InputError("the error model's arrays `scale` and `slack` must be positive")
        if not (
            0 <= nlos_fraction <= 1 and 0 <= bias_std_m < MAX_COMMON_BIAS_STD_M and 0 <= nlos_correlation <= 1
        ):
            raise InputError(
                f"the error model's array `round` is out of range: {arrays[_ROUND_KEY].tolist()}"
            )
        return cls(mixture, nlos_fraction, bias_std_m, nlos_correlation)


def _allocate_mixture() -> Array:
    mixture = allocate_aligned_zeros(1, MIXTURE_DTYPE)
    mixture["extrapolation_margin"] = 1.0
    return mixture


DEFAULT_ERROR_MODEL = MixtureErrorModel.from_parameters(DEFAULT_PARAMETERS, DEFAULT_COMMON_BIAS_STD_M)
