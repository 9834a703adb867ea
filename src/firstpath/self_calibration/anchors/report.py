"""What an anchor calibration found, in sentences."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from firstpath.core.arrays import Bools, Floats
from firstpath.self_calibration.anchors.range_graph import RangeGraph
from firstpath.utils.formatting import format_count

MAX_NOISE_SCALE = 4.0


class Findings(NamedTuple):
    """Arrays with a row for each anchor. `frame_anchors` are those of the frame convention, if it applies."""

    layout: Floats
    std_m: Floats
    is_moved: Bools
    is_undetermined: Bools
    is_ambiguous: Bools
    frame_anchors: list[int]
    noise_scale: float


def format_report(
    ids: Sequence[str], graph: RangeGraph, round_count: int, findings: Findings, omitted: Sequence[str]
) -> str:
    """Return one sentence or two on each line. `omitted` are the anchors that get no position."""
    sources = [format_count(len(graph.edges), "anchor pair")] if len(graph.edges) else []
    sources += [f"{format_count(round_count, 'round')} of tags"] if round_count else []
    is_listed = ~np.isin(ids, omitted)
    std_m = findings.std_m[is_listed & (graph.std_m != 0.0)]
    summary = (
        f"; std_m is {np.median(std_m):.3f} m at the median and {std_m.max():.3f} m at most"
        if len(std_m)
        else ""
    )
    count = format_count(int(is_listed.sum()), "anchor")
    lines = [
        f"Calibrated {count} from {' and '.join(sources) or 'no measurements'}{summary}.",
        _describe_frame(ids, graph, findings),
    ]
    for index in np.flatnonzero(findings.is_moved).tolist():
        x, y = findings.layout[index]
        distance_m = np.linalg.norm(findings.layout[index] - graph.positions[index, :2])
        lines.append(
            f"Moved: {ids[index]} is at ({x:.2f}, {y:.2f}), {distance_m:.2f} m from its given position."
        )
        if graph.std_m[index] == 0.0:
            lines[-1] += " It is fixed, so it keeps its given coordinates; clear its std_m to update them."
    names = np.array(ids, object)
    for heading, anchors, advice in (
        ("Undetermined", names[findings.is_undetermined & is_listed], "Add ranges from other directions."),
        ("Undetermined, and left out", omitted, "Add ranges to other anchors, or give rough coordinates."),
        ("Mirror-ambiguous", names[findings.is_ambiguous], "Give rough coordinates, to choose the side."),
    ):
        if len(anchors):
            lines.append(f"{heading}: {', '.join(anchors)}. {advice}")
    if findings.noise_scale > MAX_NOISE_SCALE:
        lines.append(
            f"The ranges fit poorly, with {findings.noise_scale:.0f} times the usual noise. "
            "Check the anchors' ids, their z and the unit."
        )
    return "\n".join(lines)


def _describe_frame(ids: Sequence[str], graph: RangeGraph, findings: Findings) -> str:
    if not findings.frame_anchors:
        return "The given coordinates define the frame."
    first, second, third = (ids[index] for index in findings.frame_anchors)
    given_count = np.count_nonzero(graph.is_given & ~findings.is_moved)
    if given_count > 1:
        return (
            "The given coordinates lie on a line, so the site's mirror image fits equally well. "
            f"By convention, {third} is to the left of the line from {first} to {second}."
        )
    origin = "at its given position" if given_count else "the origin"
    return (
        f"By convention, {first} is {origin}, {second} is in the +x direction from it, "
        f"and {third} is on the +y side."
    )
