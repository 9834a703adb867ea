"""`firstpath fit`."""

from pathlib import Path
from typing import Any

import click

from firstpath.cli import options
from firstpath.cli.console import open_progress_bar, print_message

HELD_OUT = "[default: chosen on held-out links]"


@click.command()
@click.argument("surveys", metavar="TABLE...", nargs=-1, required=True, type=options.TABLE)
@click.option("-o", "--output", required=True, type=options.OUTPUT, help="The model file to write.")
@click.option(
    "--method",
    type=click.Choice(["posterior", "adaptive", "hybrid", "global-gpr"]),
    default="posterior",
    show_default=True,
    help="The error model. Logs with no ground truth need posterior.",
)
@click.option("--cir", multiple=True, type=options.FILE, help="Waveforms, one .npy file for each table.")
@click.option(
    "--prefilter",
    type=click.Choice(["direct", "trimmed", "maxave", "maxcen", "cenave", "cencen"]),
    help=f"How a burst of repeats becomes one range.  {HELD_OUT}",
)
@click.option(
    "--calibration",
    type=click.Choice(["none", "offset", "linear", "poly3", "poly5", "poly10", "network"]),
    help=f"Each anchor's regression from measured to true.  {HELD_OUT}",
)
@options.anchors
@options.height
@options.column
@click.option(
    "--nlos-values",
    metavar="V,...",
    callback=lambda ctx, param, text: [] if text is None else [value.strip() for value in text.split(",")],
    help="The values of the nlos column that mean NLOS. Every other value then means LOS.",
)
@click.option(
    "--true-range",
    "true_range_m",
    multiple=True,
    type=options.Number(positive=True),
    metavar="M",
    callback=lambda ctx, param, values: values or None,
    help="A table's one true distance, in metres. Repeat it for each table, in order.",
)
@click.option(
    "--position",
    multiple=True,
    type=options.Numbers(2, 3),
    metavar="X,Y[,Z]",
    callback=lambda ctx, param, values: values or None,
    help="The tag's one position during a table, in metres. Repeat it for each table, in order.",
)
@options.window
def command(
    surveys: tuple[Path, ...], output: Path, cir: tuple[Path, ...], anchors: Path | None, **choices: Any
) -> None:
    """Learn a site's errors from a survey, or from a log with no truth."""
    options.check_outputs([output], [*surveys, *cir, anchors])
    from firstpath.api import fit

    with open_progress_bar() as progress:
        model = fit(
            list(surveys),
            cir=list(cir) or None,
            anchors=anchors,
            progress=progress,
            note=print_message,
            **choices,
        )
    model.save(output)
    print_message(model.report)
    print_message(f"Saved the model as {output}.")
