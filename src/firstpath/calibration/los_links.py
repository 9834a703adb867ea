"""Selecting a survey's LOS links, so that no NLOS bias is learned as an antenna delay."""

import numpy as np

from firstpath.calibration.link_errors import SAME_DISTANCE_M, group_distances
from firstpath.calibration.los_mode import LosModes, find_los_modes
from firstpath.calibration.regressors import Links, fit_polynomials
from firstpath.core.arrays import Bools, Floats, Ints

MIN_DISTANCES_BY_ORDER = {0: 0, 1: 3, 3: 10, 5: 20}  # for a trend of each order
HALVINGS = 3
TREND_STEPS = 3
MAX_INITIAL_DEVIATION_M = 3.0  # a first trend is fitted to the errors this near the median
PRIOR_SLOPE = 0.02  # of bias against distance
TERM_COST = 2.0  # the log evidence that each order and each tag's offset must add,
SHRUNK_TERM_COST = 0.5  # and each order of each further anchor
MAX_UNVERIFIED_BIAS_M = 0.1  # a higher mode may be one kind of wall, and is accepted only
MIN_EVIDENCE_PER_LINK = 0.06  # with this margin of log evidence per link
BAND_COUNT = 4  # of distance, each with as many links
MIN_BAND_LINKS = 5
MIN_RELATIVE_LOS_FRACTION = 0.6  # of a band over the nearest band; below it, the band's mode is tested


def find_los_links(links: Links, is_labelled_los: Bools) -> Bools:
    """Return the LOS mask of `links`, each of which is labelled LOS or unlabelled."""
    modes = _find_detrended_modes(links, is_labelled_los)
    is_los = modes.is_los
    if not is_los.any():
        return is_los
    if (
        not is_labelled_los.any()
        and np.median(links.error_m[is_los]) > MAX_UNVERIFIED_BIAS_M
        and not _is_significant(modes)
    ):
        return np.zeros_like(is_los)
    is_near = _get_true_distances(links) < _find_max_los_distance(links, is_labelled_los, is_los)
    if not is_near.all():
        is_los = is_near.copy()
        is_los[is_near] = find_los_links(links.take(is_near), is_labelled_los[is_near])
        return is_los
    if links.tag_count > 1:  # a tag, like an anchor, may have had no LOS link at all
        bias, tag_bias = _fit_trend(links, is_los, min(_list_trend_orders(links, is_los)[-1], 1))
        return is_los & find_los_modes(links.error_m - bias + tag_bias, links.tag, is_labelled_los).is_los
    return is_los


def _find_detrended_modes(links: Links, is_labelled_los: Bools) -> LosModes:
    """Alternate between each anchor's LOS mode and the trend of bias with distance.

    The start is the most probable of: no trend, or a line through all the links, their lower half, or their
    lowest quarter.
    """

    def find_modes_about_trend(rows: Bools, order: int) -> LosModes:
        bias, _ = _fit_trend(links, rows, order)
        modes = find_los_modes(
            links.error_m - _subtract_group_means(links.anchor, bias), links.anchor, is_labelled_los
        )
        cost = _compute_trend_penalty(bias, order, links) * modes.link_count / len(bias)
        return modes._replace(
            log_evidence=modes.log_evidence - cost, log_evidence_all_nlos=modes.log_evidence_all_nlos - cost
        )

    def select_best(*candidates: LosModes) -> LosModes:
        best = max(candidates, key=lambda modes: modes.log_evidence)
        return best._replace(log_evidence_all_nlos=max(modes.log_evidence_all_nlos for modes in candidates))

    best = find_los_modes(links.error_m, links.anchor, is_labelled_los)
    rows = np.abs(links.error_m - np.sort(links.error_m)[len(is_labelled_los) // 2]) < MAX_INITIAL_DEVIATION_M
    for _ in range(HALVINGS):
        order = min(_list_trend_orders(links, rows)[-1], 1)
        best = select_best(best, find_modes_about_trend(rows, order))
        residuals = links.error_m - _fit_trend(links, rows, order)[0]
        rows &= residuals <= np.median(residuals[rows])
    for _ in range(TREND_STEPS):
        is_los = best.is_los
        best = select_best(
            best, *(find_modes_about_trend(is_los, order) for order in _list_trend_orders(links, is_los)[1:])
        )
        if (best.is_los == is_los).all():
            break
    return best


def _find_max_los_distance(links: Links, is_labelled_los: Bools, is_los: Bools) -> float:
    """Return the distance beyond which no link is LOS, where a trend would follow the NLOS errors."""
    true_m = _get_true_distances(links)
    if len(true_m) < BAND_COUNT * MIN_BAND_LINKS:
        return np.inf
    bias, tag_bias = _fit_trend(links, is_los, _list_trend_orders(links, is_los)[-1])
    rise = _subtract_group_means(links.anchor, bias - tag_bias)
    nearest, *farther = np.array_split(np.argsort(true_m), BAND_COUNT)
    for band in farther:
        is_raised = (
            rise[band].max() > np.median(rise[nearest]) + MAX_UNVERIFIED_BIAS_M
            and true_m[band[0]] > true_m.min()
        )
        if (
            is_raised
            and is_los[band].mean() < MIN_RELATIVE_LOS_FRACTION * is_los[nearest].mean()
            and not is_labelled_los[band].any()
        ):
            modes = find_los_modes((links.error_m - bias)[band], np.zeros_like(band), is_labelled_los[band])
            if not _is_significant(modes):
                return float(true_m[band[0]])
    return np.inf


def _is_significant(modes: LosModes) -> bool:
    return modes.log_evidence > modes.log_evidence_all_nlos + MIN_EVIDENCE_PER_LINK * modes.link_count


def _get_true_distances(links: Links) -> Floats:
    return links.range_m - links.error_m


def _list_trend_orders(links: Links, rows: Bools) -> list[int]:
    """Return the polynomial orders that `rows` can determine."""
    count = len(np.unique(group_distances(links.take(rows))))
    return [order for order, min_count in MIN_DISTANCES_BY_ORDER.items() if count >= min_count]


def _fit_trend(links: Links, rows: Bools, order: int) -> tuple[Floats, Floats]:
    """Return every link's bias under a trend fitted to `rows`, and the tag's part of it.

    The regressor is the true distance, which NLOS does not affect.
    """
    at_truth = links._replace(range_m=_get_true_distances(links))
    fitted = fit_polynomials(at_truth.take(rows), order)
    return fitted.predict(at_truth), fitted.tag_offsets_m[links.tag]


def _subtract_group_means(groups: Ints, values: Floats) -> Floats:
    return values - np.bincount(groups, values)[groups] / np.bincount(groups)[groups]


def _compute_trend_penalty(bias: Floats, order: int, links: Links) -> float:
    """Return the log evidence that a trend must add to be accepted."""
    centred_m = _subtract_group_means(links.anchor, _get_true_distances(links))
    slope = (centred_m @ bias) / max(float(centred_m @ centred_m), SAME_DISTANCE_M**2)
    terms = order + len(np.unique(links.tag)) - 1
    shrunk_terms = order * (len(np.unique(links.anchor)) - 1)
    return float(
        TERM_COST * terms + SHRUNK_TERM_COST * shrunk_terms + 2 * np.log1p((slope / PRIOR_SLOPE) ** 2)
    )
