"""A floor plan of calibrated anchors, with their uncertainty and their given positions."""

import math
from pathlib import Path

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.patches import Circle

from firstpath.core.anchor_map import AnchorMap
from firstpath.evaluation.reports.floor_plot import draw_floor
from firstpath.evaluation.reports.style import BLUE, GREY, ORANGE, PURPLE, RED, render_figure
from firstpath.self_calibration.anchors.result import AnchorCalibration
from firstpath.utils.atomic_write import write_atomically

RADIUS95_PER_STD = math.sqrt(-2.0 * math.log(0.05))


def save_anchor_plot(path: Path, calibration: AnchorCalibration, initial: AnchorMap | None) -> None:
    """Write the figure in the format of the suffix of `path`."""
    image_format = path.suffix.lower().removeprefix(".")
    images = render_figure(lambda figure: _draw_anchors(figure, calibration, initial), image_format)
    with write_atomically(path) as file:
        file.write(images[image_format])


def _draw_anchors(figure: Figure, calibration: AnchorCalibration, initial: AnchorMap | None) -> None:
    figure.set_size_inches(7, 5.25)
    axes, positions = figure.subplots(), calibration.positions[:, :2]
    for index, (position, std_m) in enumerate(zip(positions, np.asarray(calibration.std_m), strict=True)):
        label = None if index else "95% radius"
        axes.add_patch(
            Circle(position, RADIUS95_PER_STD * std_m, color=BLUE, alpha=0.25, linewidth=0, label=label)
        )
    if initial is not None:
        given = initial.positions[initial.get_indices(calibration.ids), :2]
        if (is_given := ~np.isnan(given[:, 0])).any():
            axes.add_collection(
                LineCollection(list(np.stack([given, positions], 1)[is_given]), colors=GREY, linewidths=0.6)
            )
            axes.scatter(given[is_given, 0], given[is_given, 1], marker="x", s=20, color=GREY, label="given")
    for label, ids, colour in (
        ("moved", calibration.moved, RED),
        ("undetermined", calibration.undetermined, PURPLE),
        ("mirror-ambiguous", calibration.ambiguous, ORANGE),
    ):
        if len(marked := positions[np.isin(calibration.ids, ids)]):
            axes.scatter(marked[:, 0], marked[:, 1], s=200, facecolors="none", edgecolors=colour, label=label)
    draw_floor(axes, calibration.ids, positions)
    figure.legend(loc="outside lower center", ncols=6)
