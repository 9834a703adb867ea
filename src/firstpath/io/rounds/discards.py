"""Counts, by cause and anchor, of the measurements that no fix uses."""

import logging
from collections import Counter

import numpy as np

from firstpath.core import validity
from firstpath.core.arrays import Bools, Ints
from firstpath.core.limits import MAX_ANCHORS
from firstpath.core.measurements import Ids
from firstpath.utils.formatting import format_count, format_list

MAX_COUNTED_ANCHORS = 4096  # for each cause; the remainder are counted as OTHER_ANCHORS
OTHER_ANCHORS = "others"
CAUSE_BY_CODE = {
    validity.ZERO: "zero",
    validity.NEGATIVE: "negative",
    validity.STALE: "stale",
    validity.EXCEEDS_BASELINE: "exceeds_baseline",
}
DESCRIPTIONS = {
    "unknown_anchor": "went unused, to anchors with no position",
    "zero": "of exactly 0 counted as missing",
    "negative": f"at or below {validity.MIN_RANGE_M:g} m counted as missing",
    "stale": "counted as stale, having repeated exactly while the tag moved",
    "exceeds_baseline": "went unused, with tdoa_m (in metres?) larger than the distance between its anchors",
    "late": "went unused, having arrived after the round's fix was output",
}

log = logging.getLogger("firstpath.gateway")


class DiscardCounts:
    """What the assembler removed.

    Attributes
    ----------
    by_cause : dict of Counter
        For each key of DESCRIPTIONS, the count by anchor id.
    repeat_count : int
        Repeats that a prefilter merged.
    oversized_round_count : int
        Live rounds with more than MAX_ANCHORS anchors.
    """

    def __init__(self, *, logs_unknown_anchors: bool) -> None:
        self.by_cause: dict[str, Counter[str]] = {cause: Counter() for cause in DESCRIPTIONS}
        self.repeat_count = self.oversized_round_count = 0
        self._logs_unknown_anchors = logs_unknown_anchors

    def add_count(self, cause: str, anchor_id: str, count: int = 1) -> None:
        counts = self.by_cause[cause]
        if anchor_id not in counts:
            if len(counts) >= MAX_COUNTED_ANCHORS:
                anchor_id = OTHER_ANCHORS
            elif cause == "unknown_anchor" and self._logs_unknown_anchors and len(counts) < MAX_ANCHORS:
                log.info("The anchors file lacks %s; ranges to it are not used.", anchor_id)
        counts[anchor_id] += count

    def add_rows(self, cause: str, anchor_ids: Ids, is_discarded: Bools) -> None:
        counts = np.bincount(anchor_ids.codes[is_discarded])
        for code in np.flatnonzero(counts).tolist():
            self.add_count(cause, anchor_ids.names[code], int(counts[code]))

    def add_invalid_rows(self, anchor_ids: Ids, codes: Ints) -> None:
        for code in np.flatnonzero(np.bincount(codes)).tolist():
            if code in CAUSE_BY_CODE:
                self.add_rows(CAUSE_BY_CODE[code], anchor_ids, codes == code)

    def get_warnings(self) -> list[str]:
        """Return a sentence for each cause that has occurred, naming the most affected anchors first."""
        warnings = []
        for cause, counts in self.by_cause.items():
            if counts:
                noun = "measurement" if cause in ("exceeds_baseline", "late") else "range"
                ranked = sorted(counts.items(), key=lambda item: (-item[1], item[0]))
                anchors = format_list([f"{name} ({count:,})" for name, count in ranked])
                warnings.append(f"{format_count(counts.total(), noun)} {DESCRIPTIONS[cause]}: {anchors}.")
        if self.repeat_count:
            warnings.append(f"{self.repeat_count:,} repeats of an anchor within a round were prefiltered.")
        if self.oversized_round_count:
            rounds = format_count(self.oversized_round_count, "round")
            warnings.append(f"{rounds} went unused, with more than the limit of {MAX_ANCHORS} anchors.")
        return warnings
