"""Estimates with cluster-robust 95% intervals: a link, not a row, is one observation.

With u_l the summed influence of link l's rows on the estimate, and L links, the variance is
L / (L - 1) * sum(u_l^2).
"""

from typing import Any, NamedTuple

import numpy as np

from firstpath.core.arrays import Bools, Floats, Ints

Z95 = 1.96


class Estimate(NamedTuple):
    """A value and the bounds of its 95% interval: scalars, or arrays of one shape."""

    value: Any
    low: Any
    high: Any


UNDEFINED_ESTIMATE = Estimate(np.nan, np.nan, np.nan)


def make_normal_interval(value: Any, variance: Any) -> Estimate:
    """Return ``value +- Z95 * sqrt(variance)``."""
    half_width = Z95 * np.sqrt(variance)
    return Estimate(value, value - half_width, value + half_width)


def make_wilson_interval(fraction: Any, variance: Any, link_count: int) -> Estimate:
    """Return Wilson's interval at the effective sample size ``fraction * (1 - fraction) / variance``.

    A rare type of link may be absent from the survey, so neither bound is closer to 0 or 1 than Wilson's
    bound for no event in `link_count` trials.
    """
    width = Z95**2 * variance / np.maximum(fraction * (1 - fraction), np.finfo(float).tiny)
    centre = (fraction + width / 2) / (1 + width)
    half_width = np.sqrt(width * fraction * (1 - fraction) + width**2 / 4) / (1 + width)
    zero_event_bound = Z95**2 / (link_count + Z95**2)
    low = np.minimum(centre - half_width, 1.0 - zero_event_bound)
    high = np.maximum(centre + half_width, zero_event_bound)
    return Estimate(fraction, np.clip(low, 0.0, fraction), np.clip(high, fraction, 1.0))


def estimate_mean(values: Floats, links: Ints) -> Estimate:
    """Return the mean of `values`, shape (rows,), clustered by the link codes `links`."""
    if not len(values):
        return UNDEFINED_ESTIMATE
    return make_normal_interval(values.mean(), _compute_clustered_variance(values, links))


def estimate_rms(values: Floats, links: Ints) -> Estimate:
    """Return the root mean square. Its sampling distribution is skewed, so the interval is on its log."""
    mean_square, _, high = estimate_mean(values**2, links)
    factor = np.exp((high / mean_square - 1.0) / 2.0) if mean_square else 1.0
    rms = np.sqrt(mean_square)
    return Estimate(rms, rms / factor, rms * factor)


def estimate_fraction(events: Bools, links: Ints) -> Estimate:
    """Return the fraction of rows in which `events` is true."""
    if not len(events):
        return UNDEFINED_ESTIMATE
    variance = _compute_clustered_variance(events.astype(np.float64), links)
    return make_wilson_interval(events.mean(), variance, len(np.unique(links)))


def compute_midranks(scores: Floats, reference_scores: Floats) -> Floats:
    """Return, for each score, the fraction of `reference_scores` below it. A tie counts as half."""
    ordered = np.sort(reference_scores)
    ranks = np.searchsorted(ordered, scores, "left") + np.searchsorted(ordered, scores, "right")
    return ranks / (2 * len(ordered))


def estimate_auc(scores: Floats, is_nlos: Bools, links: Ints) -> Estimate:
    """Return the probability that an NLOS row outscores a LOS row, with DeLong's variance."""
    if is_nlos.all() or not is_nlos.any() or np.isnan(scores).any():
        return UNDEFINED_ESTIMATE
    nlos_ranks = compute_midranks(scores[is_nlos], scores[~is_nlos])
    los_ranks = compute_midranks(scores[~is_nlos], scores[is_nlos])
    variance = _compute_clustered_variance(nlos_ranks, links[is_nlos])
    variance += _compute_clustered_variance(los_ranks, links[~is_nlos])
    return make_wilson_interval(nlos_ranks.mean(), variance, len(np.unique(links)))


def _compute_clustered_variance(values: Floats, links: Ints) -> float:
    """Return the variance of ``values.mean()``; NaN for a single link."""
    link_count = len(np.unique(links))
    influence = np.bincount(links, values - values.mean()) / len(values)
    return float(influence @ influence) * link_count / (link_count - 1) if link_count > 1 else np.nan
