"""`firstpath locate`."""

from pathlib import Path
from typing import Any

import click

from firstpath.cli import options
from firstpath.cli.console import open_progress_bar, print_message
from firstpath.cli.tracker_options import add_tracker_options
from firstpath.io.devices.registry import DEVICES

PLOT_SUFFIXES = (".png", ".svg", ".pdf")


@click.command()
@click.argument("ranges", type=options.TABLE)
@options.output
@options.model
@options.anchors
@options.tag_heights
@options.cir
@options.side
@options.bounds
@options.norm
@options.log_residuals
@click.option("--track", is_flag=True, help="Follow each tag through time, in place of a fix a round alone.")
@click.option("--smooth", is_flag=True, help="Like --track, but each fix also uses the later measurements.")
@click.option(
    "--device", type=click.Choice(DEVICES), help="RANGES is a saved capture of this device's output."
)
@click.option("--plot", type=options.OUTPUT, help="Draw the anchors and fixes in a .png, .svg or .pdf file.")
@click.option(
    "--truth",
    type=options.FILE,
    help="Print error statistics against these true positions: time_s,x,y[,z][,tag].  "
    "[default: tag_x and tag_y in RANGES, if present]",
)
@options.column
@options.window
@options.rate
@add_tracker_options
def command(output: Path | None, plot: Path | None, **parameters: Any) -> None:
    """Write a position for each round of ranges."""
    options.check_outputs(
        [output, plot], [parameters[name] for name in ("ranges", "model", "anchors", "cir", "truth")]
    )
    if plot is not None and plot.suffix.lower() not in PLOT_SUFFIXES:
        raise click.BadParameter(
            f"the name must end in one of {', '.join(PLOT_SUFFIXES)}", param_hint="--plot"
        )
    if parameters["track"] and parameters["smooth"]:
        raise click.UsageError("--track and --smooth are alternatives; give one of them")
    if (parameters["track"] or parameters["smooth"]) and (parameters["norm"] or parameters["log_residuals"]):
        raise click.UsageError(
            "--norm and --log-residuals apply to single rounds, not to --track or --smooth"
        )
    if parameters["device"] and (parameters["cir"] or parameters["columns"]):
        raise click.UsageError("--cir and --column apply to a table, not to a capture")
    from firstpath.cli.locate_job import LocateJob
    from firstpath.io.tables.write import write_blocks

    with open_progress_bar(show=output is not None) as progress:
        job = LocateJob(plot=plot, progress=progress, **parameters)
        write_blocks(job.iter_blocks(), output)
    for message in job.get_summary():
        print_message(message)
