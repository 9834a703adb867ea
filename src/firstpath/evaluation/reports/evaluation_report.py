"""The figures, page sections and terminal summary of `evaluate`."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from firstpath.evaluation.experiments.calibration_table import format_calibration_table
from firstpath.evaluation.experiments.evaluate import CLASS_NAMES, DEGRADATION_THRESHOLD_M
from firstpath.evaluation.experiments.identification import NLOS_TO_LOS_RATIOS
from firstpath.evaluation.experiments.mitigation import REGRESSORS, UNCORRECTED
from firstpath.evaluation.reports.html import Section
from firstpath.evaluation.reports.style import (
    GREY,
    add_figure_legend,
    create_panels,
    get_series_style,
    plot_curve,
)
from firstpath.evaluation.reports.sweep_report import draw_coverage
from firstpath.evaluation.results import (
    INTERVAL_SUFFIXES,
    Results,
    Table,
    format_table,
    list_unique,
    select_rows,
)

CONSISTENCY_FILE_STEM = "honesty"  # the released name of this figure's files
CLASS_LABELS = dict(zip(CLASS_NAMES, ("LOS", "NLOS"), strict=True))


def format_summary(results: Results) -> str:
    """Return the main columns of `results` as text."""
    if "calibration" in results:
        return format_calibration_table(results["calibration"])
    parts = []
    if "identification" in results:
        table = select_rows(results["identification"], ratio=[NLOS_TO_LOS_RATIOS[0], NLOS_TO_LOS_RATIOS[-1]])
        parts.append(format_table(table, ("ratio", "classifier", "auc", "fit_ms")))
    if "mitigation" in results:
        table = results["mitigation"]
        parts.append(
            format_table(
                select_rows(table, set=table["set"][[0, -1]]), ("set", "regressor", "rms_m", "within_1m")
            )
        )
    methods = results["methods"]
    return "\n\n".join(
        [*parts, format_table(methods, [name for name in methods if not name.endswith(INTERVAL_SUFFIXES)])]
    )


def build_sections(results: Results) -> list[Section]:
    """Return one section for each experiment in `results`."""
    if "calibration" in results:
        text = "The distance error on held-out links, for each prefilter of a burst with each regression."
        return [Section("calibration", "Range calibration", text, table=results["calibration"])]
    methods = results["methods"]
    sections = [
        Section(
            "methods",
            "The methods",
            "NLOS identification (auc; and brier, the mean squared error of the probability), the residual "
            f"error, the fraction of LOS ranges made over {DEGRADATION_THRESHOLD_M} m worse, and the "
            "fraction of errors within twice the predicted sigma, which should be near 0.95.",
            partial(_draw_methods, methods) if "mae_m" in methods else None,
            methods,
        )
    ]
    if "errors" in results:
        text = "Range minus true distance, before any correction: Figure 1 of Song, Li, Tan and Zhong."
        sections.append(
            Section("errors", "Ranging errors", text, partial(_draw_error_histograms, results["errors"]))
        )
    if "identification" in results:
        text = (
            "Their Tables 1 and 2 and Figure 3. The ratio is of NLOS to LOS training rows. The time is "
            "that of one fit on this machine, once its options have been chosen; speed_up is against LS-SVM."
        )
        draw = partial(_draw_identification, results["identification"], results["roc"])
        sections.append(
            Section("identification", "NLOS identification", text, draw, results["identification"])
        )
    if "mitigation" in results:
        text = (
            "Their Table 3 and Figure 4: the residual error of NLOS ranges. mse_over_lssvm_m2 is "
            "F-GPR's mean squared error less LS-SVM's on the same ranges; where its interval contains zero, "
            "the difference is not significant."
        )
        draw = partial(_draw_mitigation, results["mitigation"], results["residuals"])
        sections.append(Section("mitigation", "NLOS mitigation", text, draw, results["mitigation"]))
    text = (
        "A calibrated probability lies on the diagonal. A consistent radius contains the tag in 95% of "
        "fixes, here on a jittered ring of five anchors."
    )
    return [
        *sections,
        Section(
            CONSISTENCY_FILE_STEM,
            "Probabilities and radii",
            text,
            partial(_draw_consistency, results),
            results.get("radii"),
        ),
    ]


def _draw_methods(table: Table, figure: Figure) -> None:
    titles = {
        "mae_m": "All ranges: mean error (m)",
        "clear_mae_m": "LOS ranges: mean error (m)",
        "clear_harmed": "LOS ranges degraded (fraction)",
    }
    colours = [get_series_style(method)["color"] for method in table["method"]]
    for axes, name in zip(create_panels(figure, 3, sharey=True), titles, strict=True):
        axes.barh(table["method"], np.nan_to_num(table[name]), 0.65, color=colours)
        axes.hlines(
            table["method"],
            table[name + INTERVAL_SUFFIXES[0]],
            table[name + INTERVAL_SUFFIXES[1]],
            color="black",
            linewidth=0.7,
        )
        axes.set(xlabel=titles[name], xlim=(0, None))
        axes.grid(False, axis="y")
    figure.axes[0].invert_yaxis()
    figure.set_figheight(1.9)


def _draw_error_histograms(table: Table, figure: Figure) -> None:
    (axes,) = create_panels(figure, 1)
    for kind in list_unique(table["kind"]):
        rows, colour = select_rows(table, kind=kind), get_series_style(kind)["color"]
        edges = np.append(rows["from_m"], rows["to_m"][-1])
        axes.stairs(
            rows["share"],
            edges,
            fill=True,
            facecolor=(colour, 0.45),
            edgecolor=colour,
            label=CLASS_LABELS[kind],
        )
    axes.set(xlabel="Ranging error (m)", ylabel="Fraction of the class")
    axes.legend()


def _draw_identification(table: Table, roc: Table, figure: Figure) -> None:
    roc_axes, auc_axes, time_axes = create_panels(figure, 3)
    for name in list_unique(table["classifier"]):
        plot_curve(
            roc_axes,
            select_rows(roc, classifier=name, ratio=NLOS_TO_LOS_RATIOS[-1]),
            "false_alarms",
            "detected",
            name,
        )
        rows = select_rows(table, classifier=name) | {"ratio_index": np.arange(len(NLOS_TO_LOS_RATIOS))}
        plot_curve(auc_axes, rows, "ratio_index", "auc", name)
        plot_curve(time_axes, rows, "ratio_index", "fit_ms", name)
    roc_axes.set(title=f"ROC at 1 : {NLOS_TO_LOS_RATIOS[-1]}", xlim=(0, 1), ylim=(0, 1.01))
    roc_axes.set(xlabel="False alarm rate", ylabel="Detection rate")
    for axes in auc_axes, time_axes:
        axes.set_xticks(range(len(NLOS_TO_LOS_RATIOS)), map(str, NLOS_TO_LOS_RATIOS))
        axes.set_xlabel("NLOS rows per LOS row")
    auc_axes.set(title="Area under the ROC")
    time_axes.set(title="Time of one fit (ms)", yscale="log")
    add_figure_legend(figure)


def _draw_mitigation(table: Table, residuals: Table, figure: Figure) -> None:
    rms_axes, cdf_axes = create_panels(figure, 2)
    raw, full_set = select_rows(residuals, regressor=UNCORRECTED), table["set"][-1]
    rms_axes.axhline(table["rms_m"][0], color=GREY, label=UNCORRECTED)
    plot_curve(cdf_axes, raw, "residual_m", "share", UNCORRECTED, marker="")
    for name in REGRESSORS:
        plot_curve(rms_axes, select_rows(table, regressor=name), "set", "rms_m", name)
        plot_curve(
            cdf_axes, select_rows(residuals, regressor=name, set=full_set), "residual_m", "share", name
        )
    rms_axes.set(xlabel="Feature set", ylabel="RMS residual (m)", ylim=(0, None))
    cdf_axes.set(xlabel=f"Residual with {full_set} (m)", ylabel="Fraction of NLOS ranges", ylim=(0, 1))
    add_figure_legend(figure)


def _draw_reliability(axes: Axes, table: Table) -> None:
    axes.plot([0, 1], [0, 1], color="black", linewidth=0.7, linestyle=":")
    for method in list_unique(table["method"]):
        plot_curve(axes, select_rows(table, method=method), "p_nlos", "blocked", method)
    axes.set(xlabel="Predicted NLOS probability", ylabel="Observed NLOS fraction")


def _draw_consistency(results: Results, figure: Figure) -> None:
    draw_functions = {
        name: draw
        for name, draw in (("probabilities", _draw_reliability), ("radii", draw_coverage))
        if name in results
    }
    for axes, name in zip(create_panels(figure, len(draw_functions)), draw_functions, strict=True):
        draw_functions[name](axes, results[name])
    add_figure_legend(figure)
