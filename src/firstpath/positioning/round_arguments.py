"""Parsing the measurement arguments of a Python call: arrays by anchor index, or mappings by anchor id."""

import itertools
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from firstpath.core.anchor_map import UNKNOWN_ANCHOR, AnchorMap
from firstpath.core.arrays import Array, Floats, Ints, as_floats, as_waveforms, check_shape
from firstpath.core.errors import InputError
from firstpath.core.measurements import DIAGNOSTICS
from firstpath.core.validity import remove_invalid_ranges

# An array with one column per anchor of the site, or values by anchor id (by pair of ids for `tdoa_m`).
type AnchorValues = ArrayLike | Mapping[Any, Any]

_MAX_LISTED_IDS = 20


class LinkColumns(NamedTuple):
    """The values of one argument: values, anchor indices and reference indices, each (rounds, links)."""

    values: Floats
    anchor_indices: Ints
    reference_indices: Ints


def get_anchor_indices(anchor_map: AnchorMap, anchor_ids: Any, parameter: str) -> Ints:
    """Return the index of each id, or raise an InputError that names `parameter` and the unknown id."""
    index_by_id = anchor_map.index_by_id
    try:
        return np.array([index_by_id[str(anchor_id)] for anchor_id in anchor_ids], np.int64)
    except KeyError as error:
        listed = ", ".join(anchor_map.ids[:_MAX_LISTED_IDS]) + ", ..." * (len(index_by_id) > _MAX_LISTED_IDS)
        raise InputError(f"{parameter} names the unknown anchor {error}; the anchors are {listed}") from None


def get_distinct_indices(anchor_map: AnchorMap, anchor_ids: Collection[Any], parameter: str) -> Ints:
    """Like `get_anchor_indices`, for the keys of a mapping, which must differ as text too."""
    indices = get_anchor_indices(anchor_map, anchor_ids, parameter)
    if len(set(indices.tolist())) < len(indices):
        raise InputError(f"{parameter} names an anchor twice; got {list(anchor_ids)}")
    return indices


def get_pair_indices(anchor_map: AnchorMap, pairs: Collection[Any] | None) -> tuple[Ints, Ints]:
    """Return the anchor and the reference indices of the keys of `tdoa_m`, which are None for an array."""
    if pairs is None or not all(isinstance(pair, tuple) and len(pair) == 2 for pair in pairs):
        raise InputError("tdoa_m requires reference_anchor, or (anchor, reference) pairs as its keys")
    indices = get_anchor_indices(anchor_map, itertools.chain(*pairs), "tdoa_m")
    return indices[::2], indices[1::2]


def check_diagnostic_name(name: str) -> None:
    if name not in DIAGNOSTICS:
        raise InputError(f"there is no diagnostic {name!r}; the names are {', '.join(DIAGNOSTICS)}")


def parse_values(
    anchor_map: AnchorMap, argument: AnchorValues, parameter: str, is_batch: bool
) -> LinkColumns:
    """Parse `ranges`, `toa_m` or an array of `tdoa_m`."""
    if isinstance(argument, Mapping):
        indices = get_distinct_indices(anchor_map, argument, parameter)
        values = _stack_mapping_values(argument, parameter, is_batch)
    else:
        indices = np.arange(len(anchor_map.ids))
        values = np.atleast_2d(as_floats(argument, parameter, *(None,) * is_batch, len(indices)))
    return LinkColumns(values, np.broadcast_to(indices, values.shape), np.full(values.shape, UNKNOWN_ANCHOR))


def parse_differences(
    anchor_map: AnchorMap, tdoa_m: AnchorValues, reference_anchor: Any, is_batch: bool
) -> LinkColumns:
    """Parse `tdoa_m`: by (anchor, reference) pair, or by anchor with `reference_anchor`."""
    if reference_anchor is not None:
        values, indices, _ = parse_values(anchor_map, tdoa_m, "tdoa_m", is_batch)
        reference_ids = np.asarray(reference_anchor, object)
        if reference_ids.ndim:  # one for each round of a batch, or for each value
            is_per_round = is_batch and reference_ids.ndim == 1
            shape = values.shape[:1] if is_per_round else values.shape[not is_batch :]
            check_shape(reference_ids, "reference_anchor", *shape)
        references = get_anchor_indices(anchor_map, reference_ids.flat, "reference_anchor")
        references = references.reshape(
            len(values) if reference_ids.ndim else 1, -1 if references.size else 1
        )
    else:
        pairs = tdoa_m if isinstance(tdoa_m, Mapping) else None
        indices, references = get_pair_indices(anchor_map, pairs)
        values = _stack_mapping_values(pairs or {}, "tdoa_m", is_batch)
    indices, references = np.broadcast_to(indices, values.shape), np.broadcast_to(references, values.shape)
    # The reference's own column, 0 or NaN, is no measurement.
    return LinkColumns(np.where(indices == references, np.nan, values), indices, references)


def parse_measurements(
    anchor_map: AnchorMap, ranges: AnchorValues | None, tdoa_m: AnchorValues | None, reference_anchor: Any,
    toa_m: AnchorValues | None, is_batch: bool,
) -> dict[str, LinkColumns]:  # fmt: skip
    """Return the arguments that were given, by column name, with at least one link in all."""
    columns = {}
    if ranges is not None:
        given = parse_values(anchor_map, ranges, "ranges", is_batch)
        columns["range_m"] = given._replace(values=remove_invalid_ranges(given.values))
    if tdoa_m is not None:
        columns["tdoa_m"] = parse_differences(anchor_map, tdoa_m, reference_anchor, is_batch)
    elif reference_anchor is not None:
        raise InputError(f"reference_anchor={reference_anchor!r} requires tdoa_m")
    if toa_m is not None:
        arrivals = parse_values(anchor_map, toa_m, "toa_m", is_batch)
        finite_m = np.where(np.isfinite(arrivals.values), arrivals.values, np.nan)
        earliest_m = np.fmin.reduce(finite_m, axis=1, keepdims=True, initial=np.nan)
        columns["toa_m"] = arrivals._replace(values=finite_m - earliest_m)
    round_counts = {name: len(column.values) for name, column in columns.items()}
    if not columns:
        raise InputError("give ranges, tdoa_m or toa_m; got none of them")
    if len(set(round_counts.values())) > 1:
        raise InputError(f"the measurements must have the same number of rounds; got {round_counts}")
    if not any(column.values.shape[1] for column in columns.values()):  # one round, from empty mappings
        return {"range_m": LinkColumns(np.array([[np.nan]]), np.array([[0]]), np.array([[UNKNOWN_ANCHOR]]))}
    return columns


def broadcast_anchors(anchor_map: AnchorMap, anchors: Floats | None, round_count: int) -> Floats:
    """Return a call's `anchors`, or else the map's, with shape (rounds, n, d)."""
    anchors = anchor_map.positions if anchors is None else anchors
    check_shape(anchors, "anchors", *(round_count,) * (anchors.ndim > 2), len(anchor_map.ids), None)
    return np.broadcast_to(anchors, (round_count, *anchors.shape[-2:]))


def select_by_anchor(
    anchor_map: AnchorMap, argument: AnchorValues, parameter: str, anchor_indices: Ints,
    round_shape: tuple[int, ...] = (), round_indices: Ints | None = None,
) -> Array:  # fmt: skip
    """Return a diagnostic, or the waveform if `parameter` is "cir", for each of `anchor_indices`.

    In a batch, `round_shape` is (rounds,), and `round_indices` has the round of each.
    """
    is_waveform = parameter == "cir"
    convert = as_waveforms if is_waveform else as_floats
    if not isinstance(argument, Mapping):
        values = convert(argument, parameter, *round_shape, len(anchor_map.ids))
        return values[round_indices, anchor_indices] if round_shape else values[anchor_indices]
    values = convert(list(argument.values()), parameter, len(argument), *round_shape)
    given_indices = get_anchor_indices(anchor_map, argument, parameter)
    if not round_shape and given_indices.tobytes() == anchor_indices.tobytes():
        return values
    missing = np.full((1, *values.shape[1:]), 0.0 if is_waveform else np.nan, values.dtype)
    entries = np.full(len(anchor_map.ids), len(values))
    entries[given_indices] = np.arange(len(values))
    values, entries = np.concatenate([values, missing]), entries[anchor_indices]
    return values[entries, round_indices] if round_shape else values[entries]


def _stack_mapping_values(argument: Mapping[Any, Any], parameter: str, is_batch: bool) -> Floats:
    shape = len(argument), *(None,) * is_batch
    return np.atleast_2d(as_floats(list(argument.values()), f"the values of {parameter}", *shape).T)
