"""Detection of invalid measurements: exact zeros, impossible values and stale repeats.

Every path from a measurement to an estimator, a prefilter or a fit applies these checks once. The
scalar functions are callable from kernels and from Python.
"""

import math
from typing import Any

import numpy as np

from firstpath.core.arrays import Floats
from firstpath.utils.jit.decorators import jit_helper

VALID, ZERO, NEGATIVE, STALE, EXCEEDS_BASELINE = range(5)
VALIDITY_CODE_COUNT = 5

MIN_RANGE_M = -1.0  # exclusive; an uncalibrated antenna delay makes ranges near an anchor slightly negative
BASELINE_TOLERANCE_M = 0.3  # noise allowance for a tag in line with both anchors, where |tdoa| = baseline

MOTION_STEP_M = 0.1  # two consecutive steps of this size in one direction are motion, not noise
QUIET_STEP_M = 0.011  # one quantization step of a device that reports centimetres
QUIET_FRACTION_WEIGHT = 1 / 8
INITIAL_QUIET_FRACTION = 0.2
MIN_REPEAT_PROBABILITY, MAX_REPEAT_PROBABILITY = 0.04, 0.85  # a stale run has at least 3, at most 57 repeats
STALE_RUN_PROBABILITY = 1e-4

# Zeros are the initial state of both records. A `*_sequence` counts the tag's measurements from 1.
LINK_HISTORY = np.dtype(
    [
        ("value_m", "f8"),
        ("quiet_fraction", "f8"),  # moving average of |step| <= QUIET_STEP_M
        ("repeat_probability", "f8"),  # `quiet_fraction` when the value last changed
        ("run_probability", "f8"),  # of the current run of repeats, on a working link
        ("checkpoint_m", "f8"),  # the value at the last step of MOTION_STEP_M
        ("direction", "f8"),  # the sign of that step
        ("first_sequence", "i8"),  # identifies the link within its tag
        ("change_sequence", "i8"),
        ("checkpoint_sequence", "i8"),
        ("previous_checkpoint_sequence", "i8"),
    ]
)
TAG_HISTORY = np.dtype(
    [
        ("sequence", "i8"),
        ("moved_link", "i8"),  # the link with the most recent evidence of motion
        ("one_link_moved_since", "i8"),
        ("two_links_moved_since", "i8"),
    ]
)


def remove_invalid_ranges(ranges_m: Floats) -> Floats:
    """Return a copy of `ranges_m`, of any shape, with NaN for exact zeros and impossible negatives."""
    return np.where(is_possible_range(ranges_m), ranges_m, np.nan)


@jit_helper
def is_possible_range(range_m: Any) -> Any:
    """Whether a range, or each of an array, can be a measurement. Devices report a failure as exactly 0."""
    return (range_m > MIN_RANGE_M) & (range_m != 0.0)


@jit_helper
def is_possible_tdoa(tdoa_m: Any, baseline_m: Any) -> Any:
    """Whether a difference, or each of an array, satisfies the triangle inequality |tdoa| <= baseline."""
    return abs(tdoa_m) <= baseline_m + BASELINE_TOLERANCE_M


@jit_helper
def check_range(tag: Any, link: Any, range_m: float) -> int:
    """Return VALID, ZERO, NEGATIVE or STALE for a finite range; see `is_stale` for `tag` and `link`."""
    if not is_possible_range(range_m):
        return ZERO if range_m == 0.0 else NEGATIVE
    return STALE if is_stale(tag, link, range_m) else VALID


@jit_helper
def check_tdoa(tag: Any, link: Any, tdoa_m: float, baseline_m: float) -> int:
    """Return VALID, EXCEEDS_BASELINE or STALE for a finite difference between anchors `baseline_m` apart."""
    if not is_possible_tdoa(tdoa_m, baseline_m):
        return EXCEEDS_BASELINE
    return STALE if is_stale(tag, link, tdoa_m) else VALID


@jit_helper
def is_stale(tag: Any, link: Any, value_m: float) -> bool:
    """Add a finite value to the histories of its tag and link, and return whether it is a stale repeat.

    A run of n exact repeats is stale if both hold:

    - p^n < STALE_RUN_PROBABILITY, where p is the link's recent fraction of steps within one centimetre,
      so that a quiet or coarsely quantized link needs a longer run;
    - two other links of the tag have shown motion since the run began.

    Parameters
    ----------
    tag : record of TAG_HISTORY
    link : record of LINK_HISTORY
    value_m : float
        The link's next range or difference, in order of measurement.
    """
    tag["sequence"] += 1
    if link["first_sequence"] == 0:
        link["first_sequence"] = link["checkpoint_sequence"] = tag["sequence"]
        link["checkpoint_m"] = value_m
        link["value_m"] = math.inf
        link["quiet_fraction"] = INITIAL_QUIET_FRACTION
    step_m = abs(value_m - link["value_m"])
    if step_m == 0.0:
        link["run_probability"] *= link["repeat_probability"]
        has_moved = tag["two_links_moved_since"] >= link["change_sequence"]
        if has_moved and link["run_probability"] < STALE_RUN_PROBABILITY:
            return True
    link["quiet_fraction"] += QUIET_FRACTION_WEIGHT * ((step_m <= QUIET_STEP_M) - link["quiet_fraction"])
    if step_m > 0.0:
        link["value_m"] = value_m
        link["change_sequence"] = tag["sequence"]
        link["run_probability"] = 1.0
        link["repeat_probability"] = min(
            max(link["quiet_fraction"], MIN_REPEAT_PROBABILITY), MAX_REPEAT_PROBABILITY
        )
        _update_motion(tag, link, value_m)
    return False


@jit_helper
def _update_motion(tag: Any, link: Any, value_m: float) -> None:
    displacement_m = value_m - link["checkpoint_m"]
    if abs(displacement_m) < MOTION_STEP_M:
        return
    if displacement_m * link["direction"] > 0:
        since = link["previous_checkpoint_sequence"]
        if tag["moved_link"] != link["first_sequence"]:
            both_since = min(since, tag["one_link_moved_since"])
            tag["two_links_moved_since"] = max(tag["two_links_moved_since"], both_since)
        if since > tag["one_link_moved_since"]:
            tag["one_link_moved_since"] = since
            tag["moved_link"] = link["first_sequence"]
    link["previous_checkpoint_sequence"] = link["checkpoint_sequence"]
    link["checkpoint_sequence"] = tag["sequence"]
    link["checkpoint_m"] = value_m
    link["direction"] = math.copysign(1.0, displacement_m)
