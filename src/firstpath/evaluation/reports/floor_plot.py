"""A floor plan with anchors, walls and fixes."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from firstpath.core.arrays import Array, Floats
from firstpath.core.fix_layout import STATUSES
from firstpath.core.fixes import Fixes
from firstpath.core.measurements import Ids
from firstpath.core.round_batch import RoundBatch
from firstpath.evaluation.ground_truth import encode_round_tags
from firstpath.evaluation.reports.style import BLUE, GREY, ORANGE, PURPLE, RED, SKY, render_figure
from firstpath.utils.atomic_write import write_atomically

STATUS_COLOURS = {"ok": BLUE, "ambiguous_z": SKY, "ambiguous": ORANGE, "poor_fit": RED, "coasting": PURPLE}
MAX_FIXES = 20_000  # a longer log is decimated
MAX_PLOTTED_ANCHORS = 1000
MAX_LABELS = 100
MAX_TRACKS = 50
MAX_FIXES_WITH_LARGE_MARKERS = 100
GOLDEN_RATIO_CONJUGATE = (5**0.5 - 1) / 2  # uniform, and never periodic in interleaved tags
CDF_POINTS = 501
MIN_CDF_LIMIT_M = 0.01
PLOTTED_FIX = np.dtype(
    [
        ("position", np.float64, 2),
        ("truth", np.float64, 2),
        ("status", np.int8),
        ("tag_index", np.int32),
        ("sampling_key", np.float64),  # in [0, 1); a fix is kept while this is below 1 / stride
    ]
)


def draw_floor(axes: Axes, ids: Sequence[str], anchors: Floats, walls: Floats | None = None) -> None:
    """Draw `anchors`, shape (n, 2) or (n, 3), labelled by `ids`, and `walls`, shape (walls, 2 ends, xy)."""
    if walls is not None:
        axes.add_collection(LineCollection(list(walls), colors=GREY, linewidths=2, zorder=1))
    axes.scatter(anchors[:, 0], anchors[:, 1], marker="^", s=45, color="black", zorder=4, label="anchor")
    labels: dict[tuple[float, float], list[str]] = {}
    for name, (x, y) in zip(ids[:MAX_LABELS], anchors[:, :2].tolist(), strict=False):
        labels.setdefault((x, y), []).append(name)  # anchors on one mast share a label
    for position, names in labels.items():
        axes.annotate(
            ", ".join(names), position, xytext=(5, 4), textcoords="offset points", parse_math=False, zorder=5
        )
    axes.set(xlabel="x (m)", ylabel="y (m)")
    axes.set_aspect("equal", adjustable="datalim")
    axes.ticklabel_format(useOffset=False, style="plain")
    axes.margins(0.07)


class FloorPlot:
    """Accumulates a log's anchors and fixes in bounded memory. `joined` connects each tag's fixes."""

    def __init__(self, *, joined: bool) -> None:
        self._joined = joined
        self._anchors: dict[str, tuple[float, float]] = {}
        self._index_by_tag: dict[str, int] = {}
        self._fixes = np.empty(0, PLOTTED_FIX)
        self._stride = 1
        self._fix_count = 0

    def add_batch(self, rounds: RoundBatch, fixes: Fixes, true_positions: Floats | None = None) -> None:
        """Add the fixes of `rounds`, and their true positions, shape (rounds, 3), if they are known."""
        self._add_anchors(rounds.measurements.ids["anchor"], rounds.anchors)
        if rounds.reference_anchors is not None:
            self._add_anchors(rounds.measurements.ids["reference_anchor"], rounds.reference_anchors)
        added = np.empty(len(fixes), PLOTTED_FIX)
        added["position"], added["status"] = fixes.position[:, :2], fixes.status_codes
        added["truth"] = np.nan if true_positions is None else true_positions[:, :2]
        added["tag_index"] = encode_round_tags(rounds, self._index_by_tag)
        added["sampling_key"] = (self._fix_count + np.arange(len(fixes))) * GOLDEN_RATIO_CONJUGATE % 1
        self._fix_count += len(fixes)
        self._stride = max(1, -(-self._fix_count // MAX_FIXES))
        merged = np.concatenate((self._fixes, added))
        self._fixes = merged[merged["sampling_key"] * self._stride < 1]

    def save(self, path: Path, title: str, errors_m: Mapping[str, Array] | None = None) -> None:
        """Write the figure in the format of the suffix of `path`, with the CDF of each of `errors_m`."""
        image_format = path.suffix.lower().removeprefix(".")
        images = render_figure(lambda figure: self._draw_figure(figure, title, errors_m), image_format)
        with write_atomically(path) as file:
            file.write(images[image_format])

    def _add_anchors(self, ids: Ids, positions: Floats) -> None:
        known_rows = np.flatnonzero(np.isfinite(positions[:, 0]))
        for row in known_rows[np.unique(ids.codes[known_rows], return_index=True)[1]]:
            if len(self._anchors) < MAX_PLOTTED_ANCHORS:
                self._anchors[ids.names[ids.codes[row]]] = tuple(positions[row, :2])

    def _draw_figure(self, figure: Figure, title: str, errors_m: Mapping[str, Array] | None) -> None:
        figure.set_size_inches(10.5 if errors_m else 7, 5.25)
        axes, *other_axes = figure.subplots(1, 2, width_ratios=(2, 1)) if errors_m else [figure.subplots()]
        fixes = self._fixes
        for tag_index in range(min(len(self._index_by_tag), MAX_TRACKS) if self._joined else 0):
            axes.plot(
                *fixes["position"][fixes["tag_index"] == tag_index].T, color=GREY, linewidth=0.4, zorder=2
            )
        if errors_m:
            truth = np.unique(fixes["truth"][np.isfinite(fixes["truth"][:, 0])], axis=0)
            size = 12 if len(truth) <= MAX_FIXES_WITH_LARGE_MARKERS else 1
            axes.scatter(
                truth[:, 0], truth[:, 1], s=size, color="black", linewidths=0, zorder=3.5, label="truth"
            )
            _draw_error_cdf(other_axes[0], errors_m)
        size = 18 if len(fixes) <= MAX_FIXES_WITH_LARGE_MARKERS else 4
        for status, colour in STATUS_COLOURS.items():
            if len(positions := fixes["position"][fixes["status"] == STATUSES.index(status)]):
                axes.scatter(
                    positions[:, 0],
                    positions[:, 1],
                    s=size,
                    color=colour,
                    linewidths=0,
                    zorder=3,
                    label=status,
                )
        draw_floor(axes, list(self._anchors), np.array(list(self._anchors.values())).reshape(-1, 2))
        decimation = f", one fix in {self._stride}" if self._stride > 1 else ""
        axes.set_title(f"{title}{decimation}", loc="left", parse_math=False)
        handles, labels = axes.get_legend_handles_labels()
        legend = figure.legend(handles, labels, loc="outside lower center", ncols=len(labels))
        for handle in legend.legend_handles:
            handle.set_sizes([30])  # type: ignore[union-attr]


def _draw_error_cdf(axes: Axes, errors_m: Mapping[str, Array]) -> None:
    probabilities = np.linspace(0.0, 1.0, CDF_POINTS)
    for (label, errors), colour in zip(errors_m.items(), (BLUE, RED), strict=False):
        axes.plot(np.quantile(errors, probabilities), probabilities, color=colour, label=label)
    limit_m = max(MIN_CDF_LIMIT_M, *(1.2 * np.quantile(errors, 0.95) for errors in errors_m.values()))
    axes.set(xlabel="Horizontal error (m)", ylabel="Fraction of fixes", xlim=(0, limit_m), ylim=(0, 1))
    axes.set_title("Error CDF", loc="left")
    axes.legend(loc="lower right")
