"""The calibration paper's two tables, prefilter by regression, on held-out links.

The regressions run as published: one for each anchor, on all its links, LOS or NLOS. The row `none` is the
prefilter alone, and `default` is the calibration that `fit` selects and learns from LOS links.
"""

from collections.abc import Callable, Mapping
from itertools import product

import numpy as np

from firstpath.calibration.fitting import CALIBRATIONS, fit_calibration, fit_regression
from firstpath.calibration.link_errors import group_distances, make_bursts, with_truth
from firstpath.calibration.prefilter import PREFILTERS, compute_burst_keys, rank_in_burst
from firstpath.calibration.regressors import Links
from firstpath.core.arrays import Array, Bools, Floats, Ints
from firstpath.core.errors import InputError
from firstpath.core.limits import MAX_ANCHORS
from firstpath.core.measurements import Measurements
from firstpath.ml.splits import make_group_folds
from firstpath.positioning.least_squares.multilaterate import multilaterate
from firstpath.utils.progress import Progress, ignore_progress

REGRESSIONS = (*CALIBRATIONS, "default")
COLUMN_TITLES = {
    "mean_error_m": "Mean distance error, cm",
    "std_error_m": "Standard deviation of the distance error, cm",
    "position_error_m": "Mean horizontal position error by least squares, cm",
}
MIN_ANCHORS_PER_FIX = 3
POSITION_DECIMALS = 3


def compare_calibrations(survey: Measurements, *, progress: Progress = ignore_progress) -> dict[str, Array]:
    """Cross-validate every pair of a regression and a prefilter.

    Returns
    -------
    dict of ndarray
        One row for each `regression` and `prefilter`, with the columns of `COLUMN_TITLES`, in metres. A
        distance error is the absolute error of one link. `position_error_m` is NaN unless the survey has
        tag coordinates with ranges to three or more anchors.

    Raises
    ------
    InputError
        If the survey has fewer than two distinct true distances.
    """
    has_truth = with_truth(survey)
    if not has_truth.any():
        raise InputError("the calibration tables need true distances: true_range_m, or the tag's positions")
    bursts = make_bursts(survey, has_truth)
    link_rows = survey.take(bursts.first_rows)
    links = {name: bursts.to_links(name) for name in PREFILTERS}
    position_indices = _encode_tag_positions(link_rows)
    folds = make_group_folds(
        group_distances(links[PREFILTERS[0]]) if position_indices is None else position_indices
    )
    if len(folds) < 2:
        raise InputError("the calibration tables need two or more distances, so that one can be held out")

    cells = list(product(REGRESSIONS, PREFILTERS))
    errors = {cell: links[cell[1]].error_m.copy() for cell in cells}
    keys = compute_burst_keys(survey)
    for fold, is_test in enumerate(folds):
        default = fit_calibration(survey.take(np.isin(keys, keys[bursts.first_rows[~is_test]])))
        for cell_index, (regression, name) in enumerate(cells):
            progress("Comparing calibrations", (fold + cell_index / len(cells)) / len(folds))
            if regression == "default":
                ranges = links[name].range_m[is_test]
                bias = ranges - default.calibrate_ranges(link_rows.take(is_test).with_numbers(range_m=ranges))
                errors[regression, name][is_test] -= bias
            elif regression != "none":
                errors[regression, name][is_test] -= _predict_published_bias(
                    links[name], is_test, regression
                )[is_test]
    progress("Comparing calibrations", 1.0)

    position_error = _make_position_scorer(link_rows, bursts.anchors.codes, position_indices)
    return {
        "regression": np.array([regression for regression, _ in cells]),
        "prefilter": np.array([name for _, name in cells]),
        "mean_error_m": np.array([np.abs(errors[cell]).mean() for cell in cells]),
        "std_error_m": np.array([np.abs(errors[cell]).std() for cell in cells]),
        "position_error_m": np.array([position_error(errors[cell]) for cell in cells]),
    }


def format_calibration_table(columns: Mapping[str, Array]) -> str:
    """Format the result of `compare_calibrations` as one text grid for each metric, in centimetres."""
    cells = {
        cell: row for row, cell in enumerate(zip(columns["regression"], columns["prefilter"], strict=True))
    }
    grids = []
    for column, title in COLUMN_TITLES.items():
        if np.isnan(columns[column]).all():
            continue
        lines = [title, " " * 10 + "".join(f"{name:>9}" for name in PREFILTERS)]
        for regression in REGRESSIONS:
            values_cm = (100 * columns[column][cells[regression, name]] for name in PREFILTERS)
            lines.append(f"{regression:10}" + "".join(f"{value:9.2f}" for value in values_cm))
        grids.append("\n".join(lines))
    return "\n\n".join(grids)


def _predict_published_bias(links: Links, is_test: Bools, kind: str) -> Floats:
    """Predict each test link's bias by its anchor's regression, or by the pooled one if it has none."""
    pooled = links._replace(anchor=np.zeros_like(links.anchor), anchor_count=1)
    bias = np.zeros(len(is_test))
    for anchor in np.unique(links.anchor[is_test]):
        is_anchor = links.anchor == anchor
        train = is_anchor & ~is_test if (is_anchor & ~is_test).any() else ~is_test
        bias[is_anchor] = fit_regression(pooled.take(train), kind).predict(pooled.take(is_anchor))
    return bias


def _select_columns(rows: Measurements, *names: str) -> Floats:
    return np.column_stack([rows.numbers.get(name, np.full(len(rows), np.nan)) for name in names])


def _encode_tag_positions(links: Measurements) -> Ints | None:
    """Return a code for each link's tag position; None unless all positions are known."""
    points = _select_columns(links, "tag_x", "tag_y")
    if not np.isfinite(points).all():
        return None
    return np.unique(points.round(POSITION_DECIMALS), axis=0, return_inverse=True)[1]


def _make_position_scorer(
    links: Measurements, anchor: Ints, position_indices: Ints | None
) -> Callable[[Floats], float]:
    """Return a function from link errors to the mean horizontal fix error, at the tag's known height.

    At a position that was surveyed more than once, fix k uses each anchor's k-th link.
    """
    anchors, tags = (
        _select_columns(links, "anchor_x", "anchor_y", "anchor_z"),
        _select_columns(links, "tag_x", "tag_y"),
    )
    if position_indices is None or not np.isfinite(anchors[:, :2]).all():
        return lambda errors_m: np.nan
    heights = np.fmax(*_select_columns(links, "tag_z", "height_m").T)
    anchors[:, 2] = np.nan_to_num(anchors[:, 2] - heights)  # which puts every tag at z = 0
    true_m = np.hypot(np.hypot(*(anchors[:, :2] - tags).T), anchors[:, 2])

    visits = rank_in_burst(position_indices * (anchor.max() + 1) + anchor)
    fixes = np.unique(position_indices * (visits.max() + 1) + visits, return_inverse=True)[1]
    column_indices = rank_in_burst(fixes)
    used = (np.bincount(fixes)[fixes] >= MIN_ANCHORS_PER_FIX) & (column_indices < MAX_ANCHORS)
    if not used.any():
        return lambda errors_m: np.nan
    fixes, column_indices = np.unique(fixes[used], return_inverse=True)[1], column_indices[used]
    shape = fixes.max() + 1, column_indices.max() + 1
    layouts, ranges, truth = np.zeros((*shape, 3)), np.full(shape, np.nan), np.empty((shape[0], 2))
    layouts[fixes, column_indices], truth[fixes] = anchors[used], tags[used]

    def compute_mean_error_m(errors_m: Floats) -> float:
        ranges[fixes, column_indices] = (true_m + errors_m)[used]
        return float(np.nanmean(np.hypot(*(multilaterate(layouts, ranges, height=0.0)[:, :2] - truth).T)))

    return compute_mean_error_m
