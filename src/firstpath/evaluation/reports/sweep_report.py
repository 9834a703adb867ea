"""The figures, page sections and terminal summary of `sweep`."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from firstpath.evaluation.monte_carlo.methods import LEAST_SQUARES
from firstpath.evaluation.monte_carlo.runner import SUMMARY_THRESHOLDS_M
from firstpath.evaluation.monte_carlo.solvers import NORM_SOLVERS
from firstpath.evaluation.reports.html import Section
from firstpath.evaluation.reports.style import add_figure_legend, create_panels, plot_curve
from firstpath.evaluation.results import Results, Table, format_table, list_unique, select_rows

HEADLINE_P_NLOS = (0.2, 0.5, 0.8)
CURVE_P_NLOS = (0.2, 0.8)  # the paper's
MIN_PLOTTED_OUTAGE = 1e-3
P_NLOS_LABEL = "Fraction of NLOS links, P(NLOS)"


def format_summary(results: Results) -> str:
    """Return the headline rows of the `summary` table as text."""
    columns = ("p_nlos", "method", "solver", "mean_m", "outage_0.5m", "coverage95", "median_radius95_m")
    return format_table(_select_headline_rows(results["summary"]), columns)


def build_sections(results: Results) -> list[Section]:
    """Return the sections of the page."""
    summary, outage = results["summary"], results["outage"]
    sections = [
        Section(
            "headline",
            "Summary",
            "Horizontal error of the fix. An outage is a fix that is off by more than the allowed error; "
            "coverage is the fraction of fixes that lie within their own 95% radius. A method is shown "
            "under its first solver, and under its best if that is another.",
            table=_select_headline_rows(summary),
        )
    ]
    papers = [
        s for s in list_unique(summary["solver"][summary["method"] != LEAST_SQUARES]) if s in NORM_SOLVERS
    ]
    plain, logs = ([s for s in papers if s.startswith("log-") == log] for log in (False, True))
    for suffix, title_suffix, solvers in ("", "", plain), ("-log", ", on log residuals", logs):
        if solvers or not (papers or suffix):
            sections += [
                Section(
                    f"outage-by-allowed-error{suffix}",
                    f"Outage against allowed error{title_suffix}",
                    "Figures 5 and 6 of Song, Li, Tan and Zhong.",
                    partial(_draw_outage_by_threshold, outage, solvers),
                ),
                Section(
                    f"outage-by-nlos{suffix}",
                    f"Outage against P(NLOS){title_suffix}",
                    "Their Figures 7 and 8.",
                    partial(_draw_outage_by_p_nlos, summary, solvers),
                ),
            ]
    if np.isfinite(summary["coverage95"]).any():
        text = "A consistent radius contains the tag in 95% of fixes. At equal coverage, smaller is better."
        sections.append(Section("radius-by-nlos", "The 95% radius", text, partial(_draw_radius, summary)))
    return [*sections, Section("summary", "Every method and solver", "As in summary.csv.", table=summary)]


def draw_coverage(axes: Axes, table: Table) -> None:
    """Plot each method's `coverage95` against P(NLOS)."""
    for method in list_unique(table["method"]):
        plot_curve(axes, select_rows(table, method=method), "p_nlos", "coverage95", method)
    axes.axhline(0.95, color="black", linewidth=0.7, linestyle=":")
    axes.set(xlabel=P_NLOS_LABEL, ylabel="Fixes within their 95% radius")


def _find_nearest_p_nlos(table: Table, expected: tuple[float, ...]) -> list[float]:
    points = np.unique(table["p_nlos"])
    return list_unique(points[np.abs(points - np.array(expected)[:, None]).argmin(axis=1)])


def _select_headline_rows(summary: Table) -> Table:
    """Select each method's first solver, and the one with the lowest mean error if that is another."""
    rows = select_rows(summary, p_nlos=_find_nearest_p_nlos(summary, HEADLINE_P_NLOS))
    is_selected = np.zeros(len(rows["method"]), bool)
    for point, method in set(zip(rows["p_nlos"], rows["method"], strict=True)):
        own = np.flatnonzero((rows["p_nlos"] == point) & (rows["method"] == method))
        is_selected[own[0]] = is_selected[own[rows["mean_m"][own].argmin()]] = True
    return {name: column[is_selected] for name, column in rows.items() if name != "trials"}


def _draw_outage(axes: Axes, table: Table, x: str, y: str, solvers: list[str]) -> None:
    """One colour for each method. Its first solver is solid, with error bars; its second is dashed."""
    for method in list_unique(table["method"]):
        rows = select_rows(table, method=method)
        own = list_unique(rows["solver"])
        for k, solver in enumerate(solvers if len(own) > 1 else own):
            style = {"linestyle": "--", "linewidth": 0.9, "marker": "", "label": None} if k else {}
            plot_curve(axes, select_rows(rows, solver=solver), x, y, method, **style)
    if len(solvers) > 1:
        for solver, dashes in zip(solvers, ("-", "--"), strict=True):
            axes.plot([], [], color="black", linewidth=0.9, linestyle=dashes, label=solver)


def _draw_outage_by_threshold(outage: Table, solvers: list[str], figure: Figure) -> None:
    points = _find_nearest_p_nlos(outage, CURVE_P_NLOS)
    for axes, point in zip(create_panels(figure, len(points), sharey=True), points, strict=True):
        _draw_outage(axes, select_rows(outage, p_nlos=point), "allowed_m", "outage", solvers)
        axes.set(xlim=(0, outage["allowed_m"].max()), ylim=(MIN_PLOTTED_OUTAGE, 1.0), yscale="log")
        axes.set(title=f"P(NLOS) = {point:g}", xlabel="Allowed error (m)")
    figure.axes[0].set_ylabel("Outage probability")
    add_figure_legend(figure)


def _draw_outage_by_p_nlos(summary: Table, solvers: list[str], figure: Figure) -> None:
    for axes, threshold_m in zip(create_panels(figure, 2), SUMMARY_THRESHOLDS_M, strict=True):
        _draw_outage(axes, summary, "p_nlos", f"outage_{threshold_m:g}m", solvers)
        axes.set(title=f"Allowed error {threshold_m:g} m", xlabel=P_NLOS_LABEL, ylim=(0, None))
    figure.axes[0].set_ylabel("Outage probability")
    add_figure_legend(figure)


def _draw_radius(summary: Table, figure: Figure) -> None:
    rows = {name: column[np.isfinite(summary["coverage95"])] for name, column in summary.items()}
    coverage, size = create_panels(figure, 2)
    draw_coverage(coverage, rows)
    for method in list_unique(rows["method"]):
        plot_curve(size, select_rows(rows, method=method), "p_nlos", "median_radius95_m", method)
    size.set(xlabel=P_NLOS_LABEL, ylabel="Median radius (m)", ylim=(0, None))
    add_figure_legend(figure)
