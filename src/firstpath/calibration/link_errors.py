"""A survey reduced to one error for each link."""

from typing import NamedTuple

import numpy as np

from firstpath.calibration.prefilter import apply_prefilter, compute_burst_keys, group_bursts
from firstpath.calibration.regressors import Links
from firstpath.core.arrays import Bools, Floats, Ints
from firstpath.core.measurements import Ids, Measurements

SAME_DISTANCE_M = 0.1


class Bursts(NamedTuple):
    """Burst k is `errors_m[starts[k]:starts[k + 1]]`, and began at the survey's row `first_rows[k]`.

    Errors are prefiltered rather than ranges, since in a moving survey a link's distance is not constant.
    """

    errors_m: Floats
    starts: Ints
    first_rows: Ints
    true_m: Floats
    anchors: Ids
    tags: Ids

    def to_links(self, name: str) -> Links:
        """Return each burst's range and error under a prefilter."""
        errors = apply_prefilter(self.errors_m, self.starts, name)
        counts = len(self.anchors.names), len(self.tags.names)
        return Links(self.true_m + errors, errors, self.anchors.codes, self.tags.codes, *counts)


def make_bursts(survey: Measurements, is_selected: Bools) -> Bursts:
    """Return the bursts among the selected rows, which must have a range and a true distance."""
    rows = np.flatnonzero(is_selected)
    unnamed = Ids(np.zeros(len(survey), np.int64), ("",))
    anchors, tags = survey.ids.get("anchor", unnamed), survey.ids.get("tag", unnamed)
    order, starts = group_bursts(compute_burst_keys(survey)[rows])
    rows = rows[order]
    true_m, first_rows = survey.numbers["true_range_m"][rows], rows[starts[:-1]]
    mean_true_m = np.add.reduceat(true_m, starts[:-1]) / np.diff(starts)
    errors_m = survey.range_m[rows] - true_m
    return Bursts(errors_m, starts, first_rows, mean_true_m, anchors.take(first_rows), tags.take(first_rows))


def with_truth(survey: Measurements) -> Bools:
    return np.isfinite(survey.range_m) & np.isfinite(survey.numbers.get("true_range_m", np.nan))


def group_distances(links: Links) -> Ints:
    """Return a group code for each true distance. Links that share one cannot determine a slope."""
    rounded = np.rint((links.range_m - links.error_m) / SAME_DISTANCE_M)
    return np.unique(rounded, return_inverse=True)[1]
