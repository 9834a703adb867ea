"""`firstpath calibrate-anchors`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from firstpath.cli import options
from firstpath.cli.commands.locate import PLOT_SUFFIXES
from firstpath.cli.console import print_message
from firstpath.io.devices.registry import DEVICES

if TYPE_CHECKING:
    from firstpath.io.tables.opening import TableLike

OUTPUT_DECIMALS = 4


@click.command("calibrate-anchors")
@click.argument("logs", metavar="LOG...", nargs=-1, required=True, type=options.TABLE)
@options.output
@click.option(
    "--anchors",
    type=options.FILE,
    help="What is known: anchor,x,y[,z][,std_m]. x and y may be blank; a std_m of 0 fixes the anchor.",
)
@options.height
@click.option(
    "--device", type=click.Choice(DEVICES), help="Each LOG is a saved capture of this device's output."
)
@click.option("--plot", type=options.OUTPUT, help="Draw the anchors in a .png, .svg or .pdf file.")
@options.column
@options.rate
def command(
    logs: tuple[Path, ...], output: Path | None, anchors: Path | None, height: float | None,
    device: str | None, plot: Path | None, columns: dict[str, str], rate_hz: float | None,
) -> None:  # fmt: skip
    """Estimate anchor positions from ranges between anchors, a tag's log, or both."""
    options.check_outputs([output, plot], [*logs, anchors])
    if plot is not None and plot.suffix.lower() not in PLOT_SUFFIXES:
        raise click.BadParameter(
            f"the name must end in one of {', '.join(PLOT_SUFFIXES)}", param_hint="--plot"
        )
    if device and columns:
        raise click.UsageError("--column applies to a table, not to a capture")
    import numpy as np

    from firstpath.api import calibrate_anchors
    from firstpath.io.tables.anchors import read_anchors
    from firstpath.io.tables.write import write_table

    initial = None if anchors is None else read_anchors(anchors, allow_unknown=True)
    tables = [_read_capture(log, device, rate_hz) if device else log for log in logs]
    calibration = calibrate_anchors(tables, initial, height, columns=columns, note=print_message)
    if plot is not None:
        from firstpath.evaluation.reports.anchor_plot import save_anchor_plot

        save_anchor_plot(plot, calibration, initial)
    table = calibration.to_dict()
    is_fixed = table["std_m"] == 0.0
    for name in ("x", "y", "std_m"):
        table[name] = np.where(is_fixed, table[name], table[name].round(OUTPUT_DECIMALS))
    write_table(table, output)
    print_message(calibration.report)


def _read_capture(path: Path, device: str, rate_hz: float | None) -> TableLike:
    from firstpath.gateway.sources.stream import make_capture_source
    from firstpath.io.tables.anchor_logs import tabulate_messages

    source = make_capture_source(str(path), device, rate_hz=rate_hz, anchor_ranges=True)
    table = tabulate_messages(message for messages in source.iter_messages() for message in messages)
    for warning in source.get_warnings():
        print_message(warning)
    return table
