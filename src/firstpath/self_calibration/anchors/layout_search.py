"""The global search for a layout: multidimensional scaling, restarts, and reflections of its parts."""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components, shortest_path

from firstpath.core.arrays import Bools, Floats, Ints
from firstpath.core.limits import MAX_ANCHORS
from firstpath.error_models.range_likelihood import MEASURED
from firstpath.positioning.ambiguity import MIN_SEPARATION_M
from firstpath.positioning.locator import Locator
from firstpath.self_calibration.anchors.frames import (
    align_layout,
    align_on_majority,
    fit_line,
    reflect_in_line,
)
from firstpath.self_calibration.anchors.range_graph import LayoutFit, RangeGraph, fit_layout

START_COUNT = 8
CONFIRMING_START_COUNT = 3  # the restarts end once this many have reached the best cost
ANNEALING_FACTORS = (16.0, 8.0, 4.0, 2.0)
PERTURBATION = 0.15  # of the median range
COST_TOLERANCE = 0.3
AMBIGUOUS_COST = 3.0  # a layout with 5% of the best one's posterior density cannot be ruled out
MAX_CUT_OFFSET_M = 1.0  # nodes this close to a line hardly resist a reflection in it
MAX_CUT_EDGES = 2000
TRIAL_COUNTS = 12, 150  # between these, as many as TRIAL_BUDGET / nodes^2
TRIAL_BUDGET = 1_200_000
MAX_MIRRORED_DEVIATIONS = 6.0  # given coordinates rule out a mirror image that is farther away


def label_components(edges: Ints, node_count: int) -> Ints:
    """Return the connected component of each node."""
    adjacency = coo_array((np.ones(len(edges)), tuple(edges.T)), (node_count, node_count))
    labels: Ints = connected_components(adjacency, directed=False)[1]
    return labels


def search_layout(graph: RangeGraph, anchor_count: int) -> tuple[Floats, Floats]:
    """Return the best layout of the first `anchor_count` nodes, and each one's distance to its mirror image.

    That distance is 0 unless another layout fits about as well. Every node must be connected to the
    others, by ranges or by given coordinates.
    """
    fits: list[LayoutFit] = []
    for start in _iter_starts(graph):
        fits = sorted([*fits, fit_layout(graph, start, ANNEALING_FACTORS)], key=lambda fit: fit.cost)
        if sum(fit.cost < fits[0].cost + COST_TOLERANCE for fit in fits) == CONFIRMING_START_COUNT:
            break
    best, trials = fits[0], fits[1:]
    proposals = _iter_proposals(graph, best, anchor_count)
    for _ in range(int(np.clip(TRIAL_BUDGET / len(best.layout) ** 2, *TRIAL_COUNTS))):
        if (proposal := next(proposals, None)) is None:
            break
        trials.append(fit := fit_layout(graph, proposal, (2.0,)))
        if fit.cost < best.cost - COST_TOLERANCE:
            trials.append(best)
            best, proposals = fit, _iter_proposals(graph, fit, anchor_count)
    separations_m = [
        _measure_separations(best, fit) for fit in trials if fit.cost < best.cost + AMBIGUOUS_COST
    ]
    return best.layout[:anchor_count], np.max([np.zeros(len(best.layout)), *separations_m], axis=0)[
        :anchor_count
    ]


def _iter_starts(graph: RangeGraph) -> Iterator[Floats]:
    given, is_given = graph.positions[:, :2], graph.is_given
    distances_m = _compute_path_lengths(graph)
    # Classical scaling. NLOS only lengthens a range, so a shortest path is often closer to the truth.
    centring = np.eye(len(given)) - 1.0 / len(given)
    eigenvalues, eigenvectors = np.linalg.eigh(-0.5 * centring @ distances_m**2 @ centring)
    layout = eigenvectors[:, -2:] * np.sqrt(np.maximum(eigenvalues[-2:], MIN_SEPARATION_M**2))
    if is_given.any():
        layout = np.where(is_given[:, None], given, align_layout(layout, given, is_given.astype(float)))
        layout = np.where(is_given[:, None], given, _locate_nodes(graph, layout))
    yield layout
    generator, step_m = (
        np.random.default_rng(0),
        PERTURBATION * np.median(graph.range_likelihoods[:, MEASURED]),
    )
    for _ in range(START_COUNT - 1):
        yield layout + ~is_given[:, None] * generator.normal(0.0, abs(step_m), layout.shape)


def _compute_path_lengths(graph: RangeGraph) -> Floats:
    """Return the horizontal length of the shortest path between each two nodes."""
    first, second = graph.edges.T
    squares_m2 = (
        graph.range_likelihoods[:, MEASURED] ** 2
        - (graph.positions[first, 2] - graph.positions[second, 2]) ** 2
    )
    lengths_m = np.linalg.norm(graph.positions[:, None, :2] - graph.positions[:, :2], axis=2)  # given, or NaN
    lengths_m[first, second] = np.fmin(lengths_m[first, second], np.sqrt(np.maximum(squares_m2, 0.0)))
    paths_m: Floats = shortest_path(np.nan_to_num(lengths_m + 1e-3), directed=False)
    return paths_m


def _locate_nodes(graph: RangeGraph, layout: Floats) -> Floats:
    """Return each node's global optimum if the others stayed at `layout`."""
    nodes, neighbours = np.vstack([graph.edges, graph.edges[:, ::-1]]).T
    order = np.lexsort((np.tile(graph.range_likelihoods[:, MEASURED], 2), nodes))
    order = order[np.arange(len(order)) - np.searchsorted(nodes[order], nodes[order]) < MAX_ANCHORS]
    heights = graph.positions[:, 2].copy()
    starts = np.searchsorted(nodes[order], np.arange(len(layout) + 1))
    anchors, likelihoods = (
        np.column_stack([layout, heights])[neighbours[order]],
        graph.range_likelihoods[order % len(graph.edges)],
    )
    located = Locator().locate_likelihoods(starts, anchors, heights, likelihoods).position[:, :2]
    return np.where(np.isnan(located), layout, located)


def _iter_proposals(graph: RangeGraph, fit: LayoutFit, anchor_count: int) -> Iterator[Floats]:
    """Yield layouts that differ from `fit` by a jump that descent cannot make."""
    layout, inliers = fit.layout, graph.edges[fit.is_inlier]
    located = _locate_nodes(graph, layout)
    is_displaced = np.linalg.norm(located - layout, axis=1) > MIN_SEPARATION_M
    if np.count_nonzero(is_displaced) > 1:
        yield np.where(is_displaced[:, None], located, layout)
    tried = set()
    for is_moving, origin, normal in _iter_cuts(layout, inliers):
        mirrored = np.where(is_moving[:, None], reflect_in_line(layout, origin, normal), layout)
        distances_m = np.linalg.norm(mirrored - layout, axis=1)[:anchor_count]
        is_excluded = (
            np.linalg.norm(mirrored - graph.positions[:, :2], axis=1) > MAX_MIRRORED_DEVIATIONS * graph.std_m
        )
        if (
            is_moving.tobytes() not in tried
            and distances_m.max() > MIN_SEPARATION_M
            and not is_excluded[is_moving].any()
        ):
            tried.add(is_moving.tobytes())
            yield mirrored
    for node in np.flatnonzero(is_displaced[:anchor_count]):
        yield np.where((np.arange(len(layout)) == node)[:, None], located, layout)


def _iter_cuts(layout: Floats, edges: Ints) -> Iterator[tuple[Bools, Floats, Floats]]:
    """Yield the parts of a graph that are attached to the rest only near one line, with that line."""
    node_count = len(layout)
    for first, second in edges[:: 1 + len(edges) // MAX_CUT_EDGES]:
        origin, normal = fit_line(layout[[first, second]])
        is_off_line = np.abs((layout - origin) @ normal) > MAX_CUT_OFFSET_M
        labels = label_components(edges[is_off_line[edges].all(axis=1)], node_count)
        sizes = np.bincount(labels, is_off_line)
        for label in np.argsort(-sizes, kind="stable")[1 : np.count_nonzero(sizes)]:
            yield labels == label, origin, normal
    for node in range(node_count):
        neighbours = layout[edges[:, ::-1][edges == node]]
        if len(neighbours) > 1:
            origin, normal = fit_line(neighbours)
            if np.abs((neighbours - origin) @ normal).max() < MAX_CUT_OFFSET_M:
                yield np.arange(node_count) == node, origin, normal


def _measure_separations(best: LayoutFit, other: LayoutFit) -> Floats:
    """Return each node's distance between two layouts, aligned on the nodes that agree; 0 if it is small."""
    distances_m = np.linalg.norm(align_on_majority(other.layout, best.layout) - best.layout, axis=1)
    return np.where(distances_m > 2.0 * MIN_SEPARATION_M, distances_m, 0.0)
