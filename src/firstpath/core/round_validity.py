"""The checks of `core.validity`, applied to whole rounds."""

import math

import numpy as np

from firstpath.core.arrays import Array, Floats, Ints
from firstpath.core.measurements import VALUE_COLUMNS
from firstpath.core.round_batch import RoundBatch
from firstpath.core.validity import (
    LINK_HISTORY,
    TAG_HISTORY,
    VALID,
    VALIDITY_CODE_COUNT,
    check_range,
    check_tdoa,
)
from firstpath.utils.jit.decorators import jit_kernel

RANGE_LINK, TDOA_LINK, TOA_LINK = range(3)  # in the order of VALUE_COLUMNS
MISSING, REPEATED = VALIDITY_CODE_COUNT, VALIDITY_CODE_COUNT + 1  # row codes, after those of core.validity

# The fields that `check_rows` uses. A caller's records may have more.
TAG_CHECK_STATE = np.dtype([*TAG_HISTORY.descr, ("checked_round_count", "i8")])
LINK_CHECK_STATE = np.dtype([*LINK_HISTORY.descr, ("tag", "i8"), ("kind", "i8"), ("checked_round", "i8")])


def remove_invalid_values(rounds: RoundBatch) -> RoundBatch:
    """Return `rounds`, in each tag's order of measurement, with NaN for every invalid or stale value.

    For a whole log given as arrays. The batches of a `RoundAssembler` have been checked already.
    """
    rows = rounds.measurements
    tags = rows.ids["tag"].codes if "tag" in rows.ids else np.zeros(len(rows), np.int64)
    kinds = np.isfinite([rows.get_column(name) for name in VALUE_COLUMNS]).argmax(axis=0)
    keys = tags * len(VALUE_COLUMNS) + kinds
    for name in rows.ids.keys() & {"anchor", "reference_anchor"}:
        keys = keys * len(rows.ids[name].names) + rows.ids[name].codes
    _, first_rows, link_indices = np.unique(keys, return_index=True, return_inverse=True)
    links = np.zeros(len(first_rows), LINK_CHECK_STATE)
    links["tag"], links["kind"] = tags[first_rows], kinds[first_rows]
    states = np.zeros(tags.max(initial=0) + 1, TAG_CHECK_STATE), links
    values_m = rows.get_values().copy()
    check_rows(
        rounds.starts, link_indices, values_m, compute_baselines(rounds), *states, np.empty_like(kinds)
    )
    return rounds._replace(measurements=rows.with_values(values_m))


def compute_baselines(rounds: RoundBatch) -> Floats:
    """Return the distance between the two anchors of each TDOA row; infinite where it is not known."""
    if rounds.reference_anchors is None:
        return np.zeros(0)
    return np.nan_to_num(np.linalg.norm(rounds.anchors - rounds.reference_anchors, axis=1), nan=np.inf)


@jit_kernel
def check_rows(
    starts: Ints,
    link_indices: Ints,
    values_m: Floats,
    baselines_m: Floats,
    tags: Array,
    links: Array,
    codes: Ints,
) -> int:
    """Write each row's code, replace invalid `values_m` by NaN, and return how many are not VALID.

    REPEATED marks a valid row whose link has an earlier valid row in the round. `baselines_m` is read
    for TDOA rows only.
    """
    flagged_count = 0
    for round_index in range(len(starts) - 1):
        tag = tags[links[link_indices[starts[round_index]]]["tag"]]
        tag["checked_round_count"] += 1
        for row in range(starts[round_index], starts[round_index + 1]):
            link, code = links[link_indices[row]], VALID
            if not abs(values_m[row]) < math.inf:
                code = MISSING
            elif link["kind"] == RANGE_LINK:
                code = check_range(tag, link, values_m[row])
            elif link["kind"] == TDOA_LINK:
                baseline_m = baselines_m[row]  # 0 for the reference's difference from itself
                code = check_tdoa(tag, link, values_m[row], baseline_m) if baseline_m else MISSING
            if code != VALID:
                values_m[row] = math.nan
            elif link["checked_round"] == tag["checked_round_count"]:
                code = REPEATED
            else:
                link["checked_round"] = tag["checked_round_count"]
            codes[row] = code
            flagged_count += code != VALID
    return flagged_count
