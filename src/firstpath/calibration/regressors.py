"""Regressions of a link's error on its range: a curve for each anchor, and an offset for each tag.

An anchor's curve is the pooled curve plus a random-effect deviation, which shrinks towards zero when the
anchor has few links. With one anchor and one tag, each is the plain regression.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.polynomial.legendre import legvander

from firstpath.calibration.kernels.bias_table import POOLED, calibrate_ranges
from firstpath.calibration.network import fit_network
from firstpath.core.arrays import Array, Floats, Ints

KNOT_COUNT = 129
MIN_SPAN_M = 1e-3

# Each variance is estimated with one pseudo-observation (a link, anchor or tag) at these values.
PRIOR_NOISE_STD_M = 0.05
PRIOR_OFFSET_STD_M = 0.15
PRIOR_COEFFICIENT_STD_M = 0.03
EM_STEPS = 12
RIDGE = 1e-6  # per square metre; only keeps the pooled system from being singular

OWN_NETWORK_LINKS = 30  # with this many links an anchor's own network counts as much as the pooled one


class Links(NamedTuple):
    """One entry a link. Anchors and tags are numbered from 0, below `anchor_count` and `tag_count`."""

    range_m: Floats
    error_m: Floats
    anchor: Ints
    tag: Ints
    anchor_count: int = 1
    tag_count: int = 1

    def take(self, rows: Array) -> Links:
        columns = self.range_m[rows], self.error_m[rows], self.anchor[rows], self.tag[rows]
        return Links(*columns, self.anchor_count, self.tag_count)


class BiasCurves(NamedTuple):
    """curves: the pooled one, then each anchor's, as calibration/kernels/bias_table.py lays them out."""

    curves: Floats
    tag_offsets_m: Floats

    def predict(self, links: Links) -> Floats:
        calibrated = np.empty(len(links.range_m))
        calibrate_ranges(self.curves, links.anchor + (POOLED + 1), links.range_m, calibrated)
        return links.range_m - calibrated + self.tag_offsets_m[links.tag]


def fit_polynomials(links: Links, order: int) -> BiasCurves:
    """A linear mixed model in Legendre polynomials, which stay well conditioned at any order."""
    knots = _make_knots(links, KNOT_COUNT if order else 2)

    def make_design(range_m: Floats) -> Floats:
        return legvander(2.0 * (range_m - knots[0]) / (knots[-1] - knots[0]) - 1.0, order)

    pooled, deviations, tag_offsets = _fit_mixed_model(make_design(links.range_m), links)
    biases = _tabulate_curves(
        links, knots, make_design(knots) @ pooled, lambda anchor, x: make_design(x) @ deviations[anchor]
    )
    return BiasCurves(biases, tag_offsets)


def fit_networks(links: Links) -> BiasCurves:
    """The pooled network and each anchor's own, on the residuals of the anchors' and tags' offsets."""
    intercept, deviations, tag_offsets = _fit_mixed_model(np.ones((len(links.range_m), 1)), links)
    residuals = links.error_m - deviations[links.anchor, 0] - tag_offsets[links.tag] - intercept
    pooled = fit_network(links.range_m, residuals)

    def evaluate_deviation(anchor: int, x: Floats) -> Floats:
        is_own = links.anchor == anchor
        if is_own.all() or is_own.sum() < OWN_NETWORK_LINKS / 4:
            return np.full(len(x), deviations[anchor, 0])
        difference = fit_network(links.range_m[is_own], residuals[is_own]).predict(x) - pooled.predict(x)
        return deviations[anchor, 0] + difference * is_own.sum() / (is_own.sum() + OWN_NETWORK_LINKS)

    knots = _make_knots(links, KNOT_COUNT)
    return BiasCurves(
        _tabulate_curves(links, knots, intercept + pooled.predict(knots), evaluate_deviation), tag_offsets
    )


def _make_knots(links: Links, count: int) -> Floats:
    start = links.range_m.min()
    return np.linspace(start, max(links.range_m.max(), start + MIN_SPAN_M), count)


def _tabulate_curves(
    links: Links, knots: Floats, pooled: Floats, evaluate_deviation: Callable[[int, Floats], Floats]
) -> Floats:
    """Tabulate the curves. A deviation is constant beyond its anchor's links, and biases are clipped."""
    min_range_m, max_range_m = np.full(links.anchor_count, np.inf), np.full(links.anchor_count, -np.inf)
    np.minimum.at(min_range_m, links.anchor, links.range_m)
    np.maximum.at(max_range_m, links.anchor, links.range_m)
    biases = np.tile(pooled, (1 + links.anchor_count, 1))
    for anchor in np.flatnonzero(np.isfinite(min_range_m)).tolist():
        biases[1 + anchor] += evaluate_deviation(anchor, knots.clip(min_range_m[anchor], max_range_m[anchor]))
    margin = np.ptp(links.error_m)
    biases = biases.clip(links.error_m.min() - margin, links.error_m.max() + margin)
    header = np.tile([knots[0], 1.0 / (knots[1] - knots[0]), 0.0], (len(biases), 1))
    return np.hstack([header, biases])


def _fit_mixed_model(design: Floats, links: Links) -> tuple[Floats, Floats, Floats]:
    """Fit error = design @ (pooled + deviations[anchor]) + offsets[tag] + noise, with variances by EM."""

    def sum_by_anchor(weights: Floats) -> Floats:
        sums = [np.bincount(links.anchor, column * weights, links.anchor_count) for column in design.T]
        return np.stack(sums, axis=-1)

    count, term_count = design.shape
    grams = np.stack([sum_by_anchor(column) for column in design.T], axis=-1)
    has_links, tag_links = grams[:, 0, 0] > 0, np.bincount(links.tag, minlength=links.tag_count)
    prior_variances = np.array([PRIOR_OFFSET_STD_M] + [PRIOR_COEFFICIENT_STD_M] * (term_count - 1)) ** 2
    noise_variance, variances, tag_variance = (
        PRIOR_NOISE_STD_M**2,
        np.full(term_count, PRIOR_OFFSET_STD_M**2),
        PRIOR_OFFSET_STD_M**2,
    )
    offsets = np.zeros(links.tag_count)
    for _ in range(EM_STEPS if links.anchor_count * links.tag_count > 1 else 1):
        # The deviations are eliminated exactly, which leaves a small system for the pooled curve.
        precisions, moments = (
            grams / noise_variance,
            sum_by_anchor(links.error_m - offsets[links.tag])[..., None] / noise_variance,
        )
        covariances = np.linalg.inv(precisions + np.diag(1.0 / variances))
        shrinkage = covariances / variances[:, None]
        system = (shrinkage @ precisions).sum(axis=0) + RIDGE * np.eye(term_count)
        pooled = np.linalg.solve(system, (shrinkage @ moments).sum(axis=0))
        deviations = (covariances @ (moments - precisions @ pooled))[..., 0]
        residuals = links.error_m - (design * (pooled.T + deviations)[links.anchor]).sum(axis=1)

        tag_variances = 1.0 / (tag_links / noise_variance + 1.0 / tag_variance)
        offsets = tag_variances * np.bincount(links.tag, residuals, links.tag_count) / noise_variance
        mean_offset = offsets[tag_links > 0].mean()  # belongs to the curves, so that a new tag gets it too
        squares = ((residuals - offsets[links.tag]) ** 2).sum() + (covariances * grams).sum()
        offsets[tag_links > 0] -= mean_offset
        pooled[0] += mean_offset

        noise_variance = (PRIOR_NOISE_STD_M**2 + squares) / (1 + count)
        variances = (
            prior_variances + (deviations**2 + covariances.diagonal(0, 1, 2))[has_links].sum(axis=0)
        ) / (1 + has_links.sum())
        tag_squares = (offsets**2 + tag_variances)[tag_links > 0]
        tag_variance = (PRIOR_OFFSET_STD_M**2 + tag_squares.sum()) / (1 + len(tag_squares))
    return pooled[:, 0], deviations, offsets
