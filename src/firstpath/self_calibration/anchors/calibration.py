"""Anchor calibration: the global search, the refinement, and the checks on the result."""

from typing import NamedTuple

import numpy as np

from firstpath.core.anchor_map import AnchorMap
from firstpath.core.arrays import Bools, Floats, Ints
from firstpath.core.errors import InputError
from firstpath.core.measurements import Measurements
from firstpath.core.round_batch import RoundBatch
from firstpath.error_models.model import DEFAULT_MODEL
from firstpath.positioning.site import pad_to_3d
from firstpath.self_calibration.anchors.frames import (
    apply_frame_convention,
    are_collinear,
    compute_shape_covariances,
    find_moved_anchors,
)
from firstpath.self_calibration.anchors.layout_search import label_components, search_layout
from firstpath.self_calibration.anchors.range_graph import (
    RangeGraph,
    compute_bootstrap_variances,
    refine_layout,
)
from firstpath.self_calibration.anchors.report import Findings, format_report
from firstpath.self_calibration.anchors.result import AnchorCalibration
from firstpath.self_calibration.anchors.tag_log import TagLog
from firstpath.utils.formatting import format_list

MIN_CALIBRATED_ANCHORS, MAX_CALIBRATED_ANCHORS = 3, 300
DEFAULT_STD_M = 0.5  # of coordinates that are given without std_m
MIN_SEARCH_STD_M = 0.3  # the first solution trusts no coordinate more than this, so that it shows any move
UNDETERMINED_STD_M = 1.0
UNDETERMINED_PRIOR_FRACTION = 0.8
MAX_USABLE_STD_M = 10.0
MAX_BOOTSTRAP_EDGES = 300  # in a larger graph, no few ranges decide the layout
BURST_QUANTILE = 0.25  # a blocked link's repeats have two modes, and the lower one is right


class _Solution(NamedTuple):
    layout: Floats
    covariance: Floats
    noise_scale: float


def estimate_anchor_positions(
    initial: AnchorMap, pairs: Ints, ranges_m: Floats, rounds: RoundBatch | None
) -> AnchorCalibration:
    """Estimate the x and y of anchors.

    Parameters
    ----------
    initial : AnchorMap
        x and y are NaN where they are unknown; `std_m` is their uncertainty.
    pairs : ndarray, shape (n, 2)
        The anchors of each of `ranges_m`, shape (n,), as indices into `initial`. A pair may repeat.
    rounds : RoundBatch, optional
        The tags' rounds.

    Raises
    ------
    InputError
        If there are too many anchors, or the measurements connect too few.
    """
    if len(initial.ids) > MAX_CALIBRATED_ANCHORS:
        raise InputError(
            f"at most {MAX_CALIBRATED_ANCHORS} anchors can be calibrated at once; got {len(initial.ids):,}"
        )
    positions = pad_to_3d(initial.positions)
    stated_m = np.full(len(positions), np.nan) if initial.std_m is None else initial.std_m
    std_m = np.where(np.isnan(positions[:, 0]), np.nan, np.nan_to_num(stated_m, nan=DEFAULT_STD_M))
    graph = RangeGraph(*_reduce_pairs(pairs, ranges_m), positions, std_m)
    is_connected = _find_connected(
        graph if rounds is None else TagLog(rounds, initial.ids).add_keyframes(graph)
    )[: len(positions)]
    ids = tuple(np.array(initial.ids, object)[is_connected])
    if len(ids) < MIN_CALIBRATED_ANCHORS:
        raise InputError(
            f"calibration requires {MIN_CALIBRATED_ANCHORS} anchors that are connected by ranges or by "
            f"rough coordinates; got {len(ids)} of {format_list(initial.ids)}. "
            "A range between anchors has an anchor's id as its tag"
        )
    graph, tag_log = _select_nodes(graph, is_connected), None if rounds is None else TagLog(rounds, ids)
    findings = _calibrate_graph(graph, tag_log)

    is_listed = graph.is_given | (findings.std_m < MAX_USABLE_STD_M)
    names = np.array(ids, object)
    omitted = [*np.array(initial.ids, object)[~is_connected], *names[~is_listed]]
    is_fixed = graph.std_m == 0.0
    layout = np.where(is_fixed[:, None], graph.positions[:, :2], findings.layout)
    return AnchorCalibration(
        tuple(names[is_listed]),
        np.column_stack([layout, graph.positions[:, 2]])[is_listed, : initial.dimensions],
        np.where(is_fixed, 0.0, findings.std_m)[is_listed],
        moved=tuple(names[findings.is_moved]),
        undetermined=(*names[findings.is_undetermined & is_listed], *omitted),
        ambiguous=tuple(names[findings.is_ambiguous]),
        report=format_report(ids, graph, 0 if rounds is None else rounds.round_count, findings, omitted),
    )


def _calibrate_graph(graph: RangeGraph, tag_log: TagLog | None) -> Findings:
    given, count = graph.positions[:, :2], len(graph.positions)
    relaxed = graph._replace(std_m=np.maximum(graph.std_m, MIN_SEARCH_STD_M))
    search_graph = relaxed if tag_log is None else tag_log.add_keyframes(relaxed)
    layout, separations_m = given, np.zeros(count)
    if len(search_graph.edges):
        layout, separations_m = search_layout(search_graph, count)
    solution = _refine_solution(relaxed, layout, tag_log)

    shapes_m2 = compute_shape_covariances(solution.layout, solution.covariance, ignores_scale=True)
    major_std_m = np.sqrt(np.abs(np.linalg.eigvalsh(shapes_m2)[:, 1]))
    is_undetermined = major_std_m > np.fmin(UNDETERMINED_STD_M, UNDETERMINED_PRIOR_FRACTION * relaxed.std_m)
    is_undetermined &= graph.std_m != 0.0
    is_ambiguous = (separations_m > 4.0 * major_std_m) & (major_std_m < MAX_USABLE_STD_M)
    is_moved, layout = find_moved_anchors(solution.layout, given, np.hypot(graph.std_m, major_std_m))
    final_graph = graph._replace(
        positions=np.where(is_moved[:, None] & (True, True, False), np.nan, graph.positions)
    )
    if is_moved.any() or (graph.std_m < MIN_SEARCH_STD_M).any():
        solution = _refine_solution(final_graph, layout, tag_log)

    frame_anchors: list[int] = []
    layout, is_trusted = solution.layout, graph.is_given & ~is_moved
    if are_collinear(given[is_trusted]):
        trusted = np.where(is_trusted[:, None], given, np.nan)
        layout, frame_anchors = apply_frame_convention(layout, trusted, ~is_undetermined & ~is_ambiguous)
    variances_m2 = solution.covariance.diagonal().reshape(-1, 2).mean(axis=1)
    if np.count_nonzero(is_trusted) < 2:
        variances_m2 = 0.5 * compute_shape_covariances(solution.layout, solution.covariance).trace(0, 1, 2)
    if tag_log is None and 0 < len(graph.edges) <= MAX_BOOTSTRAP_EDGES:
        variances_m2 = np.maximum(variances_m2, compute_bootstrap_variances(final_graph, solution.layout))
    # A mirror solution adds half its squared distance, over two axes.
    std_m = np.sqrt(np.abs(variances_m2) + 0.25 * (is_ambiguous * separations_m) ** 2)
    return Findings(
        layout, std_m, is_moved, is_undetermined, is_ambiguous, frame_anchors, solution.noise_scale
    )


def _refine_solution(graph: RangeGraph, layout: Floats, tag_log: TagLog | None) -> _Solution:
    site, solver = refine_layout(graph, layout) if tag_log is None else tag_log.refine_layout(graph, layout)
    return _Solution(site.get_layout(solver), site.get_covariance(solver), solver.noise_scale)


def _reduce_pairs(pairs: Ints, ranges_m: Floats) -> tuple[Ints, Floats]:
    """Return the distinct unordered pairs, and the likelihood of each one's BURST_QUANTILE range."""
    pairs = np.sort(pairs, axis=1)
    keys = pairs @ (MAX_CALIBRATED_ANCHORS, 1)
    order = np.lexsort((ranges_m, keys))
    _, starts, counts = np.unique(keys[order], return_index=True, return_counts=True)
    rows = order[starts + (BURST_QUANTILE * counts).astype(np.int64)]
    return pairs[rows], DEFAULT_MODEL.predict_likelihoods(Measurements({"range_m": ranges_m[rows]}))


def _find_connected(graph: RangeGraph) -> Bools:
    """Return the nodes that share a frame: those linked to given coordinates, or else the largest part."""
    given = np.flatnonzero(graph.is_given)
    labels = label_components(
        np.vstack([graph.edges, np.column_stack([given[:-1], given[1:]])]), len(graph.positions)
    )
    is_connected: Bools = labels == (labels[given[0]] if len(given) else np.bincount(labels).argmax())
    return is_connected


def _select_nodes(graph: RangeGraph, is_kept: Bools) -> RangeGraph:
    is_inside = is_kept[graph.edges].all(axis=1)
    edges = (np.cumsum(is_kept) - 1)[graph.edges[is_inside]]
    return RangeGraph(
        edges, graph.range_likelihoods[is_inside], graph.positions[is_kept], graph.std_m[is_kept]
    )
