"""From rounds and their range likelihoods to the measurement factors of the batch estimator."""

from typing import NamedTuple

import numpy as np

from firstpath.core.arrays import Array, Floats, Ints
from firstpath.core.measurements import Ids
from firstpath.core.round_batch import RoundBatch
from firstpath.error_models.range_likelihood import CENTRE, MEASURED
from firstpath.positioning.site import pad_to_3d
from firstpath.tracking.smoothing.kernels.measurements import (
    ANCHOR_PAIR,
    ARRIVAL,
    COMMON_BIAS,
    COMPONENT_ROWS,
    DIFFERENCE,
    FACTOR,
    RANGE,
    fill_components,
)
from firstpath.tracking.smoothing.timeline import Timeline

MAX_UNNAMED_ANCHORS = 256  # more distinct positions without ids are not a fixed site


class Factors(NamedTuple):
    """Measurement factors, sorted as their timeline.

    Attributes
    ----------
    records : ndarray of FACTOR, shape (factors,)
    anchors, other_anchors : ndarray, shape (factors, 3)
        Nominal positions in metres.
    components : ndarray of float32, shape (COMPONENT_ROWS, factors)
        The error distributions, as `reweight_factors` takes them.
    rows : ndarray, shape (factors,)
        The index into the timeline's `order` of each factor's measurement; -1 for an anchor pair.
    """

    records: Array
    anchors: Floats
    other_anchors: Floats
    components: Array
    rows: Ints


class AnchorIndices(NamedTuple):
    """The anchors of a batch, and each row's index into `ids`; -1 for a row without a reference anchor."""

    ids: tuple[str, ...]
    anchors: Ints
    references: Ints


def index_anchors(rounds: RoundBatch) -> AnchorIndices:
    """Number the anchors that occur in `rounds`: by id or, without ids, by position."""
    ids, row_count = rounds.measurements.ids, len(rounds.anchors)
    references = rounds.reference_anchors
    is_difference = np.zeros(row_count, bool) if references is None else ~np.isnan(references[:, 0])
    if "anchor" in ids and (references is None or "reference_anchor" in ids):
        names, codes = ids["anchor"].names, ids["anchor"].codes
        if references is not None:
            joint = Ids.from_values(names + ids["reference_anchor"].names)
            reference_codes = len(names) + ids["reference_anchor"].codes[is_difference]
            names, codes = joint.names, joint.codes[np.concatenate([codes, reference_codes])]
    else:
        positions = (
            rounds.anchors if references is None else np.vstack([rounds.anchors, references[is_difference]])
        )
        distinct, codes = np.unique(np.nan_to_num(positions), axis=0, return_inverse=True)
        names = tuple(str(tuple(position)) for position in distinct[:MAX_UNNAMED_ANCHORS].tolist())
        codes %= MAX_UNNAMED_ANCHORS
    is_present = np.bincount(codes, minlength=len(names)) > 0
    indices, reference_indices = (np.cumsum(is_present) - 1)[codes], np.full(row_count, -1)
    reference_indices[is_difference] = indices[row_count:]
    present_names = tuple(names[code] for code in np.flatnonzero(is_present))
    return AnchorIndices(present_names, indices[:row_count], reference_indices)


def find_usable_rows(rounds: RoundBatch, range_likelihoods: Floats, timeline: Timeline) -> Ints:
    """Return the indices into ``timeline.order`` of the rows with a value and known anchors."""
    is_usable = np.isfinite(range_likelihoods[:, MEASURED] + rounds.anchors[:, 0])
    if rounds.reference_anchors is not None:
        is_usable &= np.isnan(rounds.measurements.get_column("tdoa_m")) | ~np.isnan(
            rounds.reference_anchors[:, 0]
        )
    return np.flatnonzero(is_usable[timeline.order])


def make_tag_factors(
    rounds: RoundBatch,
    range_likelihoods: Floats,
    timeline: Timeline,
    indices: AnchorIndices,
    usable_rows: Ints,
) -> Factors:
    """Return a factor for each of `usable_rows`, and one more for each reference that differences share."""
    rows, round_indices = timeline.order[usable_rows], rounds.compute_round_indices()
    records = np.empty(len(rows), FACTOR)
    records["kind"], records["group"], records["common_bias"] = RANGE, -1, COMMON_BIAS
    records["knot"], records["fraction"] = timeline.knots[usable_rows], timeline.fractions[usable_rows]
    records["anchor"], records["other_anchor"] = indices.anchors[rows], indices.references[rows]
    records["height_m"] = rounds.heights[round_indices[rows]] if rounds.anchors.shape[1] == 3 else 0.0
    records["value_m"] = range_likelihoods[:, CENTRE][rows]
    anchors = other_anchors = pad_to_3d(rounds.anchors.take(rows, axis=0))
    if rounds.measurements.has_time_differences:
        if rounds.reference_anchors is not None:
            other_anchors = pad_to_3d(rounds.reference_anchors.take(rows, axis=0))
        records["kind"][records["other_anchor"] >= 0] = DIFFERENCE
        records["kind"][~np.isnan(rounds.measurements.get_column("toa_m")[rows])] = ARRIVAL
        measured_m = range_likelihoods[rows, MEASURED]
        records, anchors, sources = _group_arrivals(
            records, anchors, other_anchors, round_indices[rows], measured_m
        )
        other_anchors, rows, usable_rows = other_anchors[sources], rows[sources], usable_rows[sources]
    return Factors(
        records, anchors, other_anchors, _make_components(range_likelihoods, rows, records), usable_rows
    )


def make_anchor_pair_factors(
    pairs: Ints, positions: Floats, range_likelihoods: Floats, common_bias_index: int
) -> Factors:
    """Return factors for ranges between anchors. `pairs`, shape (n, 2), index `positions`, shape (m, 3)."""
    records = np.zeros(len(pairs), FACTOR)
    records["kind"], records["knot"], records["group"] = ANCHOR_PAIR, -1, -1
    records["anchor"], records["other_anchor"] = pairs.T
    records["common_bias"], records["value_m"] = common_bias_index, range_likelihoods[:, CENTRE]
    components = _make_components(range_likelihoods, np.arange(len(pairs)), records)
    return Factors(
        records, positions[pairs[:, 0]], positions[pairs[:, 1]], components, np.full(len(pairs), -1)
    )


def concatenate_factors(first: Factors, second: Factors) -> Factors:
    """Return the factors of `first` followed by those of `second`."""
    return Factors(
        np.concatenate([first.records, second.records]),
        np.vstack([first.anchors, second.anchors]),
        np.vstack([first.other_anchors, second.other_anchors]),
        np.hstack([first.components, second.components]),
        np.concatenate([first.rows, second.rows]),
    )


def _make_components(range_likelihoods: Floats, rows: Ints, records: Array) -> Array:
    components = np.empty((COMPONENT_ROWS, len(rows)), np.float32)
    fill_components(range_likelihoods, rows, records, components)
    return components


def _group_arrivals(
    records: Array, anchors: Floats, other_anchors: Floats, round_indices: Ints, measured_m: Floats
) -> tuple[Array, Floats, Ints]:
    """Group the arrivals that share an offset. Return the records, their anchors and their source records.

    Simultaneous differences with one reference share its error. They are equivalent to arrivals, together
    with an arrival of 0 at the reference, in which form the errors are independent and one-sided.
    """
    keys = np.stack(
        [records["other_anchor"], records["kind"], round_indices, records["fraction"], records["knot"]]
    )
    sources = np.lexsort(keys)
    is_first = np.diff(keys[:, sources], prepend=-2.0).any(axis=0)
    groups = np.cumsum(is_first) - 1
    kinds = records["kind"][sources]
    is_shared = (kinds == DIFFERENCE) & (np.bincount(groups)[groups] > 1)

    copies = 1 + (is_shared & is_first)
    is_reference = np.zeros(copies.sum(), bool)
    is_reference[(np.cumsum(copies) - copies)[copies > 1]] = True
    is_arrival, groups, sources = (
        np.repeat(a, copies) for a in (is_shared | (kinds == ARRIVAL), groups, sources)
    )
    records, anchors = (
        records[sources],
        np.where(is_reference[:, None], other_anchors[sources], anchors[sources]),
    )
    records["anchor"][is_reference] = records["other_anchor"][is_reference]
    records["value_m"][is_reference] -= measured_m[sources[is_reference]]
    records["kind"][is_arrival], records["other_anchor"][is_arrival] = ARRIVAL, -1
    records["group"][is_arrival] = groups[is_arrival]
    is_difference = records["kind"] == DIFFERENCE
    records["value_m"][is_difference] = measured_m[sources[is_difference]]  # the two LOS errors cancel
    return records, anchors, sources
