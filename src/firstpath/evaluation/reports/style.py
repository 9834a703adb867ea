"""Figure style: a journal's text width, and a colour-blind-safe palette."""

import io
import zlib
from collections.abc import Callable
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import ScaledTranslation

from firstpath.evaluation.results import INTERVAL_SUFFIXES, Table

TEXT_WIDTH_IN = 7.16
DPI = 200
MARKERS_PER_CURVE = 6  # on a curve of many points
CURVE_OFFSET_IN = 0.016

# Okabe and Ito's palette.
BLUE, ORANGE, GREEN, RED, PURPLE, SKY, GREY = (
    "#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#666666",
)  # fmt: skip
_STYLES_BY_NAME = {
    ("posterior", "MIBC", "clear"): (BLUE, "o"),
    ("untrained", "MIBC (kernel)"): (SKY, "D"),
    ("adaptive", "F-GPR", "blocked"): (RED, "s"),
    ("hybrid", "LS-SVM"): (PURPLE, "^"),
    ("global-gpr", "SVDD"): (GREEN, "v"),
    ("least-squares", "uncorrected"): (GREY, "x"),
    ("robust",): (ORANGE, "+"),
    ("self-calibrated",): ("black", "."),
}
_OTHER_COLOURS = ("#332288", "#882255", "#999933", "#44AA99", "#AA4499")  # from Tol's muted palette
_OTHER_MARKERS = "PX*ph<>"
_RC_PARAMS: Any = {
    "font.size": 8,
    "axes.titlesize": 8.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.linewidth": 0.6,
    "grid.color": "#e6e6e6",
    "grid.linewidth": 0.5,
    "legend.frameon": False,
    "lines.linewidth": 1.3,
    "lines.markersize": 3.2,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
}


def get_series_style(name: str) -> dict[str, Any]:
    """Return the colour and marker of the method, classifier or class `name`."""
    digest = zlib.crc32(name.encode(errors="replace"))  # a user's method has one style in every figure
    fallback = _OTHER_COLOURS[digest % len(_OTHER_COLOURS)], _OTHER_MARKERS[digest % len(_OTHER_MARKERS)]
    colour, marker = next((style for names, style in _STYLES_BY_NAME.items() if name in names), fallback)
    return {"color": colour, "marker": marker}


def create_panels(figure: Figure, panel_count: int, **options: Any) -> list[Axes]:
    """Size `figure` and return `panel_count` axes in one row."""
    figure.set_size_inches(TEXT_WIDTH_IN if panel_count > 1 else TEXT_WIDTH_IN * 0.6, 2.9)
    return list(figure.subplots(1, panel_count, squeeze=False, **options)[0])


def plot_curve(axes: Axes, table: Table, x: str, y: str, name: str, **style: Any) -> None:
    """Plot column `y` against column `x` in the style of `name`, with error bars if `y` has an interval."""
    step, curve_index = max(1, len(table[x]) // MARKERS_PER_CURVE), len(axes.collections)
    marked = slice(curve_index % step, None, step)  # staggered, so that error bars do not overlap
    style = {**get_series_style(name), "label": name, "markevery": marked, **style}
    if not (style["marker"] and y + INTERVAL_SUFFIXES[0] in table):
        axes.plot(table[x], table[y], **style)
        return
    offset_in = CURVE_OFFSET_IN * ((curve_index + 1) // 2) * (-1) ** curve_index if step == 1 else 0.0
    shifted = axes.transData + ScaledTranslation(offset_in, 0.0, axes.figure.dpi_scale_trans)
    low, high = (table[y + end][marked] for end in INTERVAL_SUFFIXES)
    (line,) = axes.plot(table[x], table[y], **style)
    whiskers = axes.vlines(table[x][marked], low, high, color=style["color"], alpha=0.55, linewidth=0.6)
    for artist in line, whiskers:
        artist.set_transform(shifted)


def add_figure_legend(figure: Figure) -> None:
    """Add one legend for all panels, above them."""
    handles: dict[str, Any] = {}
    for axes in figure.axes:
        axes_handles, labels = axes.get_legend_handles_labels()
        handles |= zip(labels, axes_handles, strict=True)
    columns = min(len(handles), int(figure.get_figwidth()))
    figure.legend(handles.values(), handles, loc="outside upper center", ncols=columns, columnspacing=1.2)


def render_figure(draw: Callable[[Figure], object], *formats: str, dpi: int = DPI) -> dict[str, bytes]:
    """Call `draw` on an empty figure, and return the encoded image by format."""
    files = {}
    with matplotlib.rc_context(_RC_PARAMS):
        figure = Figure(layout="constrained", dpi=dpi)
        draw(figure)
        for kind in formats:
            file = io.BytesIO()
            figure.savefig(file, format=kind, metadata={"CreationDate": None} if kind == "pdf" else None)
            figure.set_layout_engine("none")  # reuse the layout for the next format
            files[kind] = file.getvalue()
    return files
