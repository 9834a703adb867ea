"""The error model's mixture as the prior of a bias state.

The filter needs a Gaussian prior. Dividing a bias's posterior marginal by that Gaussian leaves the cavity
distribution: what the measurements and the other priors say about the bias. The cavity times the mixture
gives the probability of each component, and from it a better Gaussian. Replacing the Gaussian, and never
multiplying by the mixture again, is why repeats of one geometry do not add up to certainty.
"""

import math
from typing import NamedTuple

from firstpath.core.arrays import Floats
from firstpath.error_models.range_likelihood import (
    CENTRE,
    COMPONENTS,
    MEASURED,
    NEGATIVE_ERROR_SCALE,
    POSITIVE_ERROR_SCALE,
    SIGMA_PER_SCALE,
    STUDENT_T_DOF,
    STUDENT_T_PEAK,
    WEIGHT,
    evaluate_student_t,
)
from firstpath.tracking.kernels.constants import ERRORS
from firstpath.tracking.kernels.kalman import set_marginal
from firstpath.tracking.kernels.state import MODE_COUNT, Record, get_path_state
from firstpath.utils.jit.decorators import jit_compact, jit_inline

MIN_CAVITY_PRECISION = 1e-2  # 1/m²
MAX_CAVITY_SHIFT_M = 3.0
GROSS_ERROR_VARIANCE = 4.0  # m²


class PriorFit(NamedTuple):
    """A mixture prior times a Gaussian cavity. A fault is any component but the first, or a gross error."""

    los_density: float
    fault_density: float
    prior_mean: float  # of the Gaussian that represents the prior near the posterior's highest mode
    prior_variance: float
    los_mean: float  # posterior moments, given LOS and given a fault
    fault_mean: float
    fault_variance: float


@jit_inline
def get_los_mode(likelihood: Floats) -> float:
    """Return the most probable error of a LOS measurement, in metres."""
    return float(likelihood[MEASURED] - likelihood[CENTRE])


@jit_inline
def get_los_variance(likelihood: Floats) -> float:
    return float(SIGMA_PER_SCALE**2 * likelihood[POSITIVE_ERROR_SCALE] * likelihood[NEGATIVE_ERROR_SCALE])


@jit_inline
def _evaluate_component(
    likelihood: Floats, k: int, mean: float, variance: float
) -> tuple[float, float, float, float]:
    """Return a component's density, widened by `variance`; the residual; and its two scales, in metres."""
    factor = 1.0 if k else math.sqrt(ERRORS.path_fraction)
    positive_m = factor * likelihood[POSITIVE_ERROR_SCALE + k]
    negative_m = factor * likelihood[NEGATIVE_ERROR_SCALE + k]
    residual_m = mean - (likelihood[MEASURED] - likelihood[CENTRE + k])
    positive, negative = positive_m * positive_m + variance, negative_m * negative_m + variance
    peak = 2.0 * STUDENT_T_PEAK * likelihood[WEIGHT + k] / (math.sqrt(positive) + math.sqrt(negative))
    square = residual_m * residual_m / (STUDENT_T_DOF * (positive if residual_m > 0.0 else negative))
    return evaluate_student_t(peak, square)[0], residual_m, positive_m, negative_m


@jit_compact
def evaluate_prior(likelihood: Floats, bias_m: float, variance: float) -> tuple[float, float]:
    """Return the densities of LOS and of NLOS at `bias_m`, which is uncertain by `variance`."""
    los_density = nlos_density = 0.0
    for k in range(COMPONENTS):
        density = _evaluate_component(likelihood, k, bias_m, variance)[0]
        los_density, nlos_density = (los_density, nlos_density + density) if k else (density, 0.0)
    return los_density, nlos_density


@jit_compact
def fit_prior(likelihood: Floats, mean: float, variance: float, nlos_odds: float) -> PriorFit:
    """Combine a mixture, its NLOS weights multiplied by `nlos_odds`, with the cavity N(mean, variance).

    Each Student-t is replaced by the Gaussian of the same reweighted least-squares weight. Those are averaged
    in information form, weighted by the height of their posterior modes.
    """
    # A gross error, such as from an anchor that has moved, is centred on the cavity.
    shrinkage = GROSS_ERROR_VARIANCE / (GROSS_ERROR_VARIANCE + variance)
    fault_density = ERRORS.gross_error_density * math.sqrt(shrinkage)
    total_weight = fault_density / math.sqrt(variance * shrinkage)
    precision, second_moment = total_weight / GROSS_ERROR_VARIANCE, fault_density * variance * shrinkage
    los_density = los_mean = weighted_residual = first_moment = 0.0
    for k in range(COMPONENTS):
        density, residual_m, positive_m, negative_m = _evaluate_component(likelihood, k, mean, variance)
        density *= nlos_odds if k else 1.0
        own = positive_m * positive_m if residual_m > 0.0 else negative_m * negative_m
        widened = (STUDENT_T_DOF * (own + variance) + residual_m * residual_m) / (STUDENT_T_DOF + 1.0)
        # A wide cavity sees a skewed component's mean, not its mode.
        width_fraction = variance / (variance + positive_m * positive_m)
        residual_m -= width_fraction * (positive_m - negative_m)
        own += width_fraction * (0.5 * (positive_m * positive_m + negative_m * negative_m) - own)
        component_variance = max(widened - variance, own)
        gain = variance / (variance + component_variance)
        weight = density / math.sqrt(gain * component_variance)
        total_weight += weight
        precision += weight / component_variance
        weighted_residual += weight / component_variance * residual_m
        if k:
            fault_density += density
            first_moment -= density * gain * residual_m
            second_moment += density * gain * (gain * residual_m * residual_m + component_variance)
        else:
            los_density, los_mean = density, mean - gain * residual_m
    shift = first_moment / fault_density
    prior_mean, fault_variance = (
        mean - weighted_residual / precision,
        second_moment / fault_density - shift**2,
    )
    return PriorFit(
        los_density,
        fault_density,
        prior_mean,
        total_weight / precision,
        los_mean,
        mean + shift,
        fault_variance,
    )


@jit_inline
def compute_cavity(link: Record, mean: float, variance: float) -> tuple[float, float]:
    """Divide the posterior marginal N(mean, variance) by the link's Gaussian prior."""
    slope = (mean - link.prior_mean) / link.prior_variance
    # Mixing the modes can leave no precision but a slope, which would put the cavity's mean at infinity.
    min_precision = MIN_CAVITY_PRECISION + abs(slope) / MAX_CAVITY_SHIFT_M
    cavity_variance = 1.0 / max(1.0 / variance - 1.0 / link.prior_variance, min_precision)
    return mean + cavity_variance * slope, cavity_variance


@jit_compact
def replace_prior(track: Record, index: int, prior_mean: float, prior_variance: float) -> None:
    """Change the state to the posterior that another Gaussian prior of one bias would have given."""
    link, state = track.links[index], get_path_state(index)
    for mode in range(MODE_COUNT):
        mean, variance = compute_cavity(link, track.mean[mode, state], track.covariance[mode, state, state])
        gain = variance / (variance + prior_variance)
        set_marginal(track, mode, state, mean + gain * (prior_mean - mean), gain * prior_variance)
    link.prior_mean, link.prior_variance = prior_mean, prior_variance
