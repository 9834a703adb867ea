"""Fitting a calibration to a survey's LOS links, with its kind chosen on held-out links."""

from dataclasses import replace

import numpy as np

from firstpath.calibration.kernels.bias_table import POOLED
from firstpath.calibration.link_errors import (
    SAME_DISTANCE_M,
    Bursts,
    group_distances,
    make_bursts,
    with_truth,
)
from firstpath.calibration.los_links import find_los_links
from firstpath.calibration.prefilter import DEFAULT_PREFILTER, PREFILTERS, check_prefilter
from firstpath.calibration.range_calibration import (
    KINDS,
    NLOS_THRESHOLD_M,
    NO_CALIBRATION,
    Calibration,
    check_kind,
)
from firstpath.calibration.regressors import BiasCurves, Links, fit_networks, fit_polynomials
from firstpath.core.arrays import Bools, Floats, Ints
from firstpath.core.measurements import Measurements
from firstpath.core.validity import MIN_RANGE_M
from firstpath.ml.splits import make_group_folds, sample_rows
from firstpath.utils.progress import Progress, ignore_progress

CALIBRATIONS = tuple(KINDS)
ORDERS = {"offset": 0, "linear": 1, "poly3": 3, "poly5": 5, "poly10": 10}

MAX_LINKS = 20_000  # more would not move a curve by a millimetre
MIN_GAIN = 0.02  # the fraction of the held-out error that a less simple regression must save,
MIN_PREFILTER_GAIN = 0.2  # or a prefilter that is less robust to NLOS,
MIN_GAIN_M = 0.001  # and the minimum absolute gain
MIN_PREFILTER_LINKS = 30  # with fewer, one of six prefilters would win by chance
EVIDENT_BIAS_M = 0.1  # LOS errors are seldom larger, so such an offset needs no second distance
PROGRESS_LABEL = "Calibrating"


def fit_calibration(
    survey: Measurements,
    prefilter: str | None = None,
    calibration: str | None = None,
    progress: Progress = ignore_progress,
) -> Calibration:
    """Fit a calibration, choosing `prefilter` and `calibration` if None. Without LOS truth, it is `none`."""
    check_prefilter(prefilter or DEFAULT_PREFILTER)
    check_kind(calibration or "none")
    fitted = replace(NO_CALIBRATION, prefilter=prefilter or DEFAULT_PREFILTER)
    labels = survey.numbers.get("nlos", np.full(len(survey), np.nan))
    has_truth = with_truth(survey)
    if calibration != "none" and (usable := has_truth & (labels != 1)).any():
        progress(PROGRESS_LABEL, 0.0)
        bursts = make_bursts(survey, usable)
        if is_single_placement(survey):
            fitted = _fit_common_offset(bursts.to_links(fitted.prefilter).error_m, fitted)
        else:
            is_labelled_los = labels[bursts.first_rows] == 0
            fitted = _fit_bursts(bursts, is_labelled_los, prefilter, calibration, progress) or fitted
        progress(PROGRESS_LABEL, 1.0)
    return (
        replace(fitted, persistent_odds_ratio=_estimate_persistent_odds_ratio(survey, has_truth, fitted))
        if has_truth.any()
        else fitted
    )


def is_single_placement(survey: Measurements) -> bool:
    """Return whether `survey` is one unlabelled link to each of several anchors, at different distances.

    An anchor's antenna delay then cannot be told from NLOS. Links of one length are instead taken to be a
    deliberate LOS measurement of each anchor at a tape mark.
    """
    has_truth = with_truth(survey)
    if "anchor" not in survey.ids or not has_truth.any() or (survey.get_column("nlos") == 0).any():
        return False
    anchors, true_m = survey.ids["anchor"].codes[has_truth], survey.numbers["true_range_m"][has_truth]
    _, first_rows, anchor_indices = np.unique(anchors, return_index=True, return_inverse=True)
    has_one_distance = np.abs(true_m - true_m[first_rows][anchor_indices]).max() < SAME_DISTANCE_M
    return bool(has_one_distance and np.ptp(true_m) > 2 * SAME_DISTANCE_M)


def _fit_common_offset(errors_m: Floats, uncalibrated: Calibration) -> Calibration:
    """Take the lowest errors as the offset, if they are a majority, or negative, which NLOS cannot cause."""
    lowest_m = errors_m[errors_m < errors_m.min() + NLOS_THRESHOLD_M]
    if 2 * len(lowest_m) > len(errors_m) or -NLOS_THRESHOLD_M > lowest_m.mean() > MIN_RANGE_M:
        return uncalibrated.add_linear_biases((), np.array([lowest_m.mean()]))
    return uncalibrated


def fit_regression(links: Links, kind: str) -> BiasCurves:
    """Fit a regression of any kind but `none`, of an order that the distinct distances determine."""
    max_order = int(group_distances(links).max())
    if kind == "network" and max_order > 0:
        return fit_networks(links)
    return fit_polynomials(links, min(ORDERS.get(kind, 0), max_order))


def _fit_bursts(
    bursts: Bursts, is_labelled_los: Bools, prefilter: str | None, kind: str | None, progress: Progress
) -> Calibration | None:
    direct = bursts.to_links(DEFAULT_PREFILTER)
    rows = sample_rows(direct.anchor * direct.tag_count + direct.tag, MAX_LINKS, MAX_LINKS)
    los_rows = rows[find_los_links(direct.take(rows), is_labelled_los[rows])]
    if len(los_rows) == 0:
        return None
    links = direct.take(los_rows)
    if prefilter is None:
        prefilter = _choose_prefilter(bursts, los_rows)
        links = bursts.to_links(prefilter).take(los_rows)
    else:  # single ranges are calibrated too, so bursts that NLOS biases under this prefilter are dropped
        named = bursts.to_links(prefilter).take(los_rows)
        agrees = np.abs(named.error_m - links.error_m) < NLOS_THRESHOLD_M / 4
        links = named.take(agrees) if agrees.mean() > 0.5 else links
    kind = kind or _choose_kind(links, progress)
    if kind == "none":
        return replace(NO_CALIBRATION, prefilter=prefilter)
    curves, offsets_m = fit_regression(links, kind)
    anchors, tags = np.unique(links.anchor), np.unique(links.tag)
    anchors = anchors[[bursts.anchors.names[code] != "" for code in anchors]]
    if len(tags) == 1:
        tags = tags[:0]
    return Calibration(
        kind,
        prefilter,
        tuple(bursts.anchors.names[code] for code in anchors),
        tuple(bursts.tags.names[code] for code in tags),
        curves[np.append(POOLED, anchors + POOLED + 1)],
        offsets_m[tags],
    )


def _compute_held_out_errors(links: Links, kind: str) -> Floats:
    """Return each link's absolute error under a calibration fitted without links of its distance."""
    residuals = links.error_m.copy()
    folds = make_group_folds(group_distances(links))
    if kind != "none" and len(folds) > 1:
        for is_test in folds:
            residuals[is_test] -= fit_regression(links.take(~is_test), kind).predict(links.take(is_test))
    return np.abs(residuals)


def _is_significantly_better(errors: Floats, simpler: Floats, fraction: float) -> bool:
    """Return whether the gain exceeds `fraction` of the error, MIN_GAIN_M, and its standard error."""
    gains = simpler - errors
    return bool(gains.mean() > max(fraction * simpler.mean(), MIN_GAIN_M, gains.std() / np.sqrt(len(gains))))


def _choose_prefilter(bursts: Bursts, los_rows: Ints) -> str:
    if len(los_rows) < MIN_PREFILTER_LINKS:
        return DEFAULT_PREFILTER
    candidates = {name: bursts.to_links(name).take(los_rows) for name in PREFILTERS}
    default = candidates[DEFAULT_PREFILTER]
    errors = {
        name: _compute_held_out_errors(links, "linear")
        for name, links in candidates.items()
        if links is default or np.abs(links.error_m - default.error_m).mean() > MIN_GAIN_M
    }
    best = min(errors, key=lambda name: errors[name].mean())
    return (
        best
        if _is_significantly_better(errors[best], errors[DEFAULT_PREFILTER], MIN_PREFILTER_GAIN)
        else DEFAULT_PREFILTER
    )


def _choose_kind(links: Links, progress: Progress) -> str:
    """Return the simplest kind that is not significantly worse than the best."""
    distance_count = group_distances(links).max() + 1
    errors = {"none": _compute_held_out_errors(links, "none")}

    def select_simplest() -> str:
        best = min(errors.values(), key=np.mean)
        return next(kind for kind in errors if not _is_significantly_better(best, errors[kind], MIN_GAIN))

    for done, (kind, order) in enumerate(ORDERS.items(), 1):
        if distance_count > 2 * order:
            errors[kind] = _compute_held_out_errors(links, kind)
        progress(PROGRESS_LABEL, done / len(CALIBRATIONS))
    if ORDERS.get(select_simplest(), 0) > ORDERS["poly3"]:  # only then can the network repay its compile time
        errors["network"] = _compute_held_out_errors(links, "network")
    if (
        select_simplest() == "none"
        and np.abs(fit_regression(links, "offset").predict(links)).mean() > EVIDENT_BIAS_M
    ):
        return "offset"
    return select_simplest()


def _estimate_persistent_odds_ratio(
    survey: Measurements, has_truth: Bools, calibration: Calibration
) -> float:
    """Return the NLOS odds of a prefiltered burst, divided by the NLOS odds of a single range."""
    bursts = make_bursts(survey.with_numbers(range_m=calibration.calibrate_ranges(survey)), has_truth)
    range_nlos = np.add.reduceat(bursts.errors_m > NLOS_THRESHOLD_M, bursts.starts[:-1]) / np.diff(
        bursts.starts
    )
    burst_nlos = bursts.to_links(calibration.prefilter).error_m > NLOS_THRESHOLD_M
    burst_odds, range_odds = (
        (1 + fraction.sum()) / (1 + (1.0 - fraction).sum()) for fraction in (burst_nlos, range_nlos)
    )
    return min(float(burst_odds / range_odds), 1.0)
