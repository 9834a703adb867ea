"""Classifying links as LOS from their errors alone.

The errors of a device's LOS links form a narrow mode at its bias, the antenna delay. Those of its NLOS links
form a broad log-normal tail above it. The bias, the mode's width, the LOS fraction and the tail's shape are
unknown, and there may be no mode at all. All are marginalized on grids, so there is no local optimum, and a
few links that coincide by chance are not taken for a mode.
"""

import functools
import math
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from firstpath.core.arrays import Array, Bools, Floats, Ints

STEP_M = 0.025
MAX_STEPS = 240  # steps either side of the survey's median error; a link beyond is never LOS
BIAS_STEPS = np.arange(-32, 17)  # candidate biases, about the LOW_QUANTILE of a device's errors
LOW_QUANTILE = 0.15

WIDTHS_M = (0.02, 0.04, 0.07, 0.12)
LABELLED_WIDTHS_M = (0.2, 0.4)  # only a label can distinguish so wide a mode from a tail
MODE_DOF = 8.0
OUTLIER_DENSITY = 0.002  # per metre
TAILS = np.array(
    [(0.3, 0.9), (0.5, 0.35), (0.6, 0.9), (1.0, 0.45), (1.2, 0.9)]
)  # log-normal: median in m, std of the log
LOS_FRACTIONS = np.array([0.0, 0.1, 0.25, 0.5, 0.75, 0.98])  # of a device's links that are LOS
SITE_PRIORS = (  # the probability of a kind of site, and of each LOS fraction there
    (0.7, np.array([0.04, 0.0, 0.01, 0.03, 0.07, 0.85])),
    (0.1, np.array([0.1, 0.02, 0.08, 0.4, 0.3, 0.1])),
    (0.1, np.array([0.15, 0.3, 0.4, 0.1, 0.03, 0.02])),
)
ALL_NLOS_SITE_PRIOR = (0.1, np.array([1.0, 0.0, 0.0, 0.0, 0.0, 0.0]))
MEAN_BIAS_SCALE_M = 0.3  # the scale of the devices' mean bias about zero,
DEVICE_BIAS_SCALES_M = np.array([0.03, 0.1, 0.3])  # and of each device's bias about that

DEVICE_BLOCK_SIZE = 64  # this many devices, those with the most links, determine the shared parameters


class LosModes(NamedTuple):
    """The LOS mask, given that the site has LOS links; and the log evidence for and against that."""

    is_los: Bools
    log_evidence: float
    log_evidence_all_nlos: float
    link_count: int


def find_los_modes(errors_m: Floats, devices: Ints, is_labelled_los: Bools) -> LosModes:
    """Find the LOS links among those with `errors_m`, each of which is labelled LOS or unlabelled."""
    median_m = np.sort(errors_m)[len(errors_m) // 2]
    steps = np.rint(((errors_m - median_m) / STEP_M).clip(-MAX_STEPS, MAX_STEPS)).astype(np.int64)
    bins, link_bin = np.unique(steps, return_inverse=True)
    _, device, sizes = np.unique(devices, return_inverse=True, return_counts=True)
    low_steps = steps[np.lexsort((steps, device))][
        np.cumsum(sizes) - sizes + (LOW_QUANTILE * sizes).astype(int)
    ]
    biases = np.unique(np.unique(low_steps)[:, None] + BIAS_STEPS)
    excess_steps = (bins[:, None] - biases).clip(-MAX_STEPS, MAX_STEPS) + MAX_STEPS
    device = np.argsort(np.argsort(-sizes, kind="stable"))[device]  # the busiest first

    def count_block(start: int) -> tuple[Bools, Floats]:
        """Return the row mask of a block of devices, and its counts by (device, label, bin)."""
        rows = (device >= start) & (device < start + DEVICE_BLOCK_SIZE)
        counts = np.zeros((min(DEVICE_BLOCK_SIZE, len(sizes) - start), 2, len(bins)))
        np.add.at(counts, (device[rows] - start, is_labelled_los[rows].astype(np.intp), link_bin[rows]), 1.0)
        return rows, counts

    widths = WIDTHS_M + (LABELLED_WIDTHS_M if is_labelled_los.any() else ())
    _, busiest = count_block(0)
    log_evidence, width, prior, log_evidence_all_nlos = _fit_shared_parameters(
        busiest, excess_steps, median_m + STEP_M * biases, widths
    )
    log_densities, los_probabilities = (table[excess_steps] for table in _tabulate_densities(width))
    probability = np.empty(len(steps))
    for start in range(0, len(sizes), DEVICE_BLOCK_SIZE):
        rows, counts = count_block(start)
        log_posterior = _compute_log_likelihoods(counts, log_densities) + np.log(prior + np.finfo(float).tiny)
        posterior = np.exp(log_posterior - logsumexp(log_posterior, (1, 2, 3))[:, None, None, None])
        unlabelled = np.tensordot(posterior, los_probabilities, ((1, 2, 3), (1, 2, 3)))
        as_labelled = np.tensordot(posterior.sum(axis=2), los_probabilities[:, :, -1], ((1, 2), (1, 2)))
        cells = device[rows] - start, link_bin[rows]
        probability[rows] = np.where(is_labelled_los[rows], as_labelled[cells], unlabelled[cells])
    return LosModes(
        (probability > 0.5) & (np.abs(steps) < MAX_STEPS),
        log_evidence,
        log_evidence_all_nlos,
        int(busiest.sum()),
    )


def _fit_shared_parameters(
    counts: Floats, excess_steps: Ints, biases_m: Floats, widths: tuple[float, ...]
) -> tuple[float, float, Floats, float]:
    """Return the log evidence for LOS modes, their most probable width, a device's prior over
    (bias, fraction, tail), and the log evidence for no modes.
    """
    bias_prior = (
        _evaluate_t_density(biases_m[:, None, None] - biases_m[:, None], DEVICE_BIAS_SCALES_M, 3.0) * STEP_M
    )
    bias_prior = bias_prior.reshape(len(biases_m), -1)  # (device bias, mean bias and scale)
    log_mean_prior = np.repeat(
        np.log(_evaluate_t_density(biases_m, MEAN_BIAS_SCALE_M, 1.0)), len(DEVICE_BIAS_SCALES_M)
    )

    def compute_evidence(
        by_fraction: Floats, probability: float, fraction_prior: Floats
    ) -> tuple[float, Floats]:
        by_bias = logsumexp(
            by_fraction[..., fraction_prior > 0] + np.log(fraction_prior[fraction_prior > 0]), (2,)
        )
        maximum = by_bias.max(axis=1, keepdims=True)
        by_mean = (np.log(np.exp(by_bias - maximum) @ bias_prior) + maximum).sum(axis=0) + log_mean_prior
        prior = bias_prior[:, by_mean.argmax(), None, None] * fraction_prior[:, None]
        return float(logsumexp(by_mean, (0,)) + np.log(probability)), prior

    candidates = []
    for width in widths:
        by_fraction = logsumexp(
            _compute_log_likelihoods(counts, _tabulate_densities(width)[0][excess_steps]), (3,)
        )
        candidates += [(*compute_evidence(by_fraction, *site), width) for site in SITE_PRIORS]
    log_evidence, prior, width = max(candidates, key=lambda entry: entry[0])
    return log_evidence, width, prior, compute_evidence(by_fraction, *ALL_NLOS_SITE_PRIOR)[0]


def _compute_log_likelihoods(counts: Floats, log_densities: Floats) -> Floats:
    """Return shape (device, bias, fraction, tail). A link labelled LOS has the largest LOS fraction."""
    unlabelled = np.tensordot(counts[:, 0], log_densities, 1)
    return unlabelled + np.tensordot(counts[:, 1], log_densities[:, :, -1:], 1)


@functools.cache
def _tabulate_densities(width_m: float) -> tuple[Floats, Floats]:
    """Return the log density and P(LOS), each of shape (steps above the bias, fraction, tail)."""
    excess = STEP_M * np.arange(-MAX_STEPS, MAX_STEPS + 1)[:, None, None]
    mode_density = LOS_FRACTIONS[:, None] * _evaluate_t_density(excess, width_m, MODE_DOF)
    positive, (medians, log_stds) = np.maximum(excess, 1e-9), TAILS.T
    tail = np.exp(-0.5 * (np.log(positive / medians) / log_stds) ** 2) / (
        positive * log_stds * np.sqrt(2 * np.pi)
    )
    density = mode_density + (1.0 - LOS_FRACTIONS[:, None]) * tail + OUTLIER_DENSITY
    return np.log(density), mode_density / density


def _evaluate_t_density(x: Array, scale: Floats | float, dof: float) -> Floats:
    """Student's t density."""
    mode_density = math.gamma((dof + 1) / 2) / math.gamma(dof / 2) / math.sqrt(dof * math.pi)
    return mode_density / scale * (1.0 + (x / scale) ** 2 / dof) ** (-(dof + 1) / 2)
