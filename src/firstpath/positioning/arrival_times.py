"""From range differences to arrival times, which have independent errors and no reference anchor.

A round's differences are the edges of a graph of anchors. Each connected group gives its anchors' arrival
times, up to a common offset. The largest group is passed on as arrival times, so the choice of reference
does not matter, and an NLOS reference is one NLOS link. A smaller group is passed on as independent
differences from its first anchor.

Kernels tell the kinds of row apart by `reference_anchors`, shape (rows, 3): NaN for a range, `CLOCK` for
an arrival time, and a position for a difference.
"""

import math

import numpy as np

from firstpath.core.arrays import Floats, Ints, as_floats
from firstpath.core.limits import MAX_ANCHORS
from firstpath.core.round_batch import RoundBatch
from firstpath.error_models.range_likelihood import (
    CENTRE,
    COMPONENTS,
    CORRECTED,
    LIKELIHOOD_SIZE,
    MEASURED,
    P_NLOS,
    POSITIVE_ERROR_SCALE,
    write_difference_likelihood,
)
from firstpath.utils.jit.decorators import allocate_stack_array, jit_compact, jit_inline

CLOCK = math.inf  # the reference of an arrival time: one more node of the graph, with no position
UNKNOWN_REFERENCE = -math.inf  # a difference that cannot be used, and must not pass for a range

MAX_VALUE_M = 1e4
CLOSURE_SCALE_M = 0.15  # of the Cauchy loss on differences that disagree around a cycle
CLOSURE_ITERATIONS = 3
RING_ERROR_FRACTION = 0.3  # one bad edge of a ring leaves arrival errors of this fraction of it: 1 / sqrt(12)

_MAX_NODES, _MAX_CYCLE_NODES = 2 * MAX_ANCHORS, MAX_ANCHORS + 1
_X, _Y, _Z, _ARRIVAL = range(4)  # a node's numbers
_GROUP, _GROUP_SIZE, _OWN_ROW = range(3)  # its integers; a group is named after one of its nodes
_ROW, _ANCHOR_NODE, _REFERENCE_NODE = range(3)  # an edge's


@jit_inline
def _find_node(nodes: Floats, node_count: int, positions: Floats, row: int) -> int:
    """Return the node at a row's position, or `node_count` after writing a new one there."""
    x, y, z = positions[row, 0], positions[row, 1], positions[row, 2]
    nodes[node_count, _X], nodes[node_count, _Y], nodes[node_count, _Z] = x, y, z
    nodes[node_count, _ARRIVAL], node = 0.0, 0
    while node < node_count and not (nodes[node, _X] == x and nodes[node, _Y] == y and nodes[node, _Z] == z):
        node += 1
    return node


@jit_compact
def _close_cycles(nodes: Floats, edges: Ints, range_likelihoods: Floats) -> float:
    """Fit the arrival times to all edges by reweighted least squares; return the sum of squared residuals."""
    system, size = allocate_stack_array(np.float64, _MAX_CYCLE_NODES, _MAX_CYCLE_NODES), len(nodes)
    corrections, squares_m2 = allocate_stack_array(np.float64, _MAX_CYCLE_NODES), 0.0
    for iteration in range(CLOSURE_ITERATIONS + 1):
        for i in range(size):
            for j in range(size):
                system[i, j] = 1e-9 if i == j else 0.0  # the graph's Laplacian, with the offsets held
            corrections[i] = 0.0
        squares_m2 = 0.0
        for edge in range(len(edges)):
            a, b = edges[edge, _ANCHOR_NODE], edges[edge, _REFERENCE_NODE]
            residual_m = (
                range_likelihoods[edges[edge, _ROW], MEASURED] - nodes[a, _ARRIVAL] + nodes[b, _ARRIVAL]
            )
            weight = 1.0 / (1.0 + (residual_m / CLOSURE_SCALE_M) ** 2) if iteration else 1.0
            squares_m2 += residual_m * residual_m
            for i, j, sign in ((a, b, 1.0), (b, a, -1.0)):
                system[i, i] += weight
                system[i, j] -= weight
                corrections[i] += sign * weight * residual_m
        if iteration == CLOSURE_ITERATIONS or (iteration and squares_m2 < CLOSURE_SCALE_M**2):
            break
        for pivot in range(size):  # Gauss-Jordan elimination
            for i in range(size):
                if i != pivot and system[i, pivot] != 0.0:
                    factor = system[i, pivot] / system[pivot, pivot]
                    corrections[i] -= factor * corrections[pivot]
                    for j in range(pivot + 1, size):
                        system[i, j] -= factor * system[pivot, j]
        for i in range(size):
            nodes[i, _ARRIVAL] += corrections[i] / system[i, i]
    return squares_m2


@jit_compact
def _build_graph(
    anchors: Floats, reference_anchors: Floats, range_likelihoods: Floats, nodes: Floats, labels: Ints
) -> tuple[int, float]:
    """Fill `nodes` and `labels`. Return their number, and the error in metres that the cycles reveal."""
    edges = allocate_stack_array(np.int64, MAX_ANCHORS, 3)
    node_count = edge_count = cycle_count = 0
    for row in range(len(anchors)):
        value_m = range_likelihoods[row, MEASURED]
        has_position = abs(anchors[row, 0]) + abs(anchors[row, 1]) + abs(anchors[row, 2]) < math.inf
        if not (
            has_position and reference_anchors[row, 0] > UNKNOWN_REFERENCE and abs(value_m) < MAX_VALUE_M
        ):
            continue
        edges[edge_count, _ROW] = row
        for column in (_REFERENCE_NODE, _ANCHOR_NODE):
            node = _find_node(
                nodes, node_count, anchors if column == _ANCHOR_NODE else reference_anchors, row
            )
            if node == node_count:
                labels[node, _GROUP], labels[node, _GROUP_SIZE], labels[node, _OWN_ROW] = node, 1, -1
                node_count += 1
            edges[edge_count, column] = node
        a, b = edges[edge_count, _ANCHOR_NODE], edges[edge_count, _REFERENCE_NODE]
        if a == b:  # the reference's own entry in an array of differences
            continue
        edge_count, labels[a, _OWN_ROW] = edge_count + 1, row
        group, reference_group = labels[a, _GROUP], labels[b, _GROUP]
        if group == reference_group:
            cycle_count += 1
            continue
        shift_m = value_m + nodes[b, _ARRIVAL] - nodes[a, _ARRIVAL]
        labels[reference_group, _GROUP_SIZE] += labels[group, _GROUP_SIZE]
        for node in range(node_count):
            if labels[node, _GROUP] == group:
                labels[node, _GROUP] = reference_group
                nodes[node, _ARRIVAL] += shift_m
    if not cycle_count or node_count > _MAX_CYCLE_NODES:
        return node_count, 0.0
    squares_m2 = _close_cycles(nodes[:node_count], edges[:edge_count], range_likelihoods)
    return node_count, RING_ERROR_FRACTION * math.sqrt(squares_m2 * node_count) / cycle_count


@jit_inline
def _find_typical_row(range_likelihoods: Floats, labels: Ints, node_count: int, nlos_fraction: float) -> int:
    """Return the row that stands in for a link without diagnostics: the one nearest the prior P(NLOS)."""
    typical_row, least_deviation = 0, math.inf
    for node in range(node_count):
        row = labels[node, _OWN_ROW]
        if row >= 0 and not abs(range_likelihoods[row, P_NLOS] - nlos_fraction) >= least_deviation:
            typical_row, least_deviation = row, abs(range_likelihoods[row, P_NLOS] - nlos_fraction)
    return typical_row


@jit_inline
def _copy_likelihood(source: Floats, value_m: float, extra_scale_m: float, target: Floats) -> None:
    """Copy a row, recentred on `value_m`, with `extra_scale_m` added in quadrature to each scale."""
    for k in range(LIKELIHOOD_SIZE):
        target[k] = source[k]
    for k in (CENTRE, CENTRE + 1, CENTRE + 2, MEASURED, CORRECTED):
        target[k] += value_m - source[MEASURED]
    for k in range(POSITIVE_ERROR_SCALE, POSITIVE_ERROR_SCALE + 2 * COMPONENTS * (extra_scale_m > 0.0)):
        target[k] = math.sqrt(target[k] * target[k] + extra_scale_m * extra_scale_m)


@jit_compact
def convert_round(
    anchors: Floats, reference_anchors: Floats, range_likelihoods: Floats, nlos_fraction: float,
    new_anchors: Floats, new_reference_anchors: Floats, new_likelihoods: Floats,
) -> int:  # fmt: skip
    """Write a round's converted rows, of which there is at most one more, and return their number."""
    count = 0
    for row in range(len(anchors)):
        if math.isnan(reference_anchors[row, 0]):
            _copy_likelihood(
                range_likelihoods[row], range_likelihoods[row, MEASURED], 0.0, new_likelihoods[count]
            )
            for d in range(3):
                new_anchors[count, d], new_reference_anchors[count, d] = anchors[row, d], math.nan
            count += 1

    nodes, labels = (
        allocate_stack_array(np.float64, _MAX_NODES, 4),
        allocate_stack_array(np.int64, _MAX_NODES, 3),
    )
    node_count, closure_error_m = _build_graph(anchors, reference_anchors, range_likelihoods, nodes, labels)
    typical_row, largest = _find_typical_row(range_likelihoods, labels, node_count, nlos_fraction), 0
    for node in range(node_count):
        largest = node if labels[node, _GROUP_SIZE] > labels[largest, _GROUP_SIZE] else largest
    for node in range(node_count):
        group, root = labels[node, _GROUP], 0
        while labels[root, _GROUP] != group or nodes[root, _X] == CLOCK:
            root += 1
        is_arrival_time = group == labels[largest, _GROUP]
        if (
            nodes[node, _X] == CLOCK
            or (node == root and not is_arrival_time)
            or labels[group, _GROUP_SIZE] == 1
        ):
            continue
        row = labels[node, _OWN_ROW] if labels[node, _OWN_ROW] >= 0 else typical_row
        value_m = nodes[node, _ARRIVAL] - nodes[root, _ARRIVAL]
        _copy_likelihood(range_likelihoods[row], value_m, closure_error_m, new_likelihoods[count])
        for d in range(3):
            new_anchors[count, d] = nodes[node, d]
            new_reference_anchors[count, d] = CLOCK if is_arrival_time else nodes[root, d]
        if not is_arrival_time:
            write_difference_likelihood(new_likelihoods, count)
        count += 1
    return count


def encode_reference_anchors(rounds: RoundBatch) -> Floats | None:
    """Return the `reference_anchors` that kernels take, or None if `rounds` has only ranges."""
    rows = rounds.measurements
    if not rows.has_time_differences:
        return None
    references = np.full((len(rows), 3), np.nan)
    if "tdoa_m" in rows.numbers and rounds.reference_anchors is not None:
        positions = as_floats(rounds.reference_anchors, "reference_anchors", *rounds.anchors.shape)
        references[:, 2] = 0.0
        references[:, : positions.shape[1]] = positions
    if "tdoa_m" in rows.numbers:
        references[np.isnan(references[:, 0]) & np.isnan(rows.range_m)] = UNKNOWN_REFERENCE
    references[~np.isnan(rows.get_column("toa_m"))] = CLOCK
    return references
