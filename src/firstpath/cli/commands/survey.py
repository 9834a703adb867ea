"""`firstpath survey`: a tag at a known position, a few seconds at a time."""

import math
from pathlib import Path

import click

from firstpath.cli import device_options, options
from firstpath.cli.console import forward_log_messages, open_progress_bar, print_message


@click.command()
@device_options.port
@device_options.device
@click.option("--at", "position", type=options.Numbers(2, 3), metavar="X,Y,Z", help="Where the tag stands.")
@click.option(
    "--distance",
    "distance_m",
    type=options.Number(positive=True),
    metavar="M",
    help="Or how far it stands from one anchor.",
)
@click.option("-o", "--output", type=options.OUTPUT, required=True, help="The .csv survey to append to.")
@options.anchors
@click.option("--anchor", metavar="ID", help="The anchor that --distance is from, if there are several.")
@click.option("--tag", metavar="ID", help="The surveyed tag, if there are several.")
@options.seconds
@device_options.baud
@options.window
@options.rate
def command(
    port: str,
    device: str,
    position: tuple[float, ...] | None,
    distance_m: float | None,
    output: Path,
    anchors: Path | None,
    anchor: str | None,
    tag: str | None,
    seconds: float,
    baud: int | None,
    window_s: float,
    rate_hz: float | None,
) -> None:
    """Append a tag at a known position to a survey.

    Move the tag and run it again; then `firstpath fit` the survey, and `firstpath run --model`.
    """
    if (position is None) == (distance_m is None):
        raise click.UsageError("give either --at or --distance")
    if position is not None and (anchor is not None or not all(map(math.isfinite, position))):
        raise click.UsageError("--at takes finite numbers, and uses every anchor: --anchor is for --distance")
    options.check_outputs([output], [anchors, Path(port)])
    from firstpath.gateway import survey
    from firstpath.gateway.sources.base import SourceConfig
    from firstpath.gateway.sources.multiplexer import SourceMultiplexer
    from firstpath.io.rounds.assembler import RoundAssembler
    from firstpath.io.rounds.geometry import to_anchor_map

    survey.check_appendable(output)
    assembler = RoundAssembler(to_anchor_map(anchors))
    sources = SourceMultiplexer([SourceConfig(port, device, baud, rate_hz)])
    with forward_log_messages(print_message, "firstpath.gateway"), open_progress_bar() as progress:
        messages = survey.collect_messages(sources, seconds, tag, progress)
    rounds = survey.assemble_rounds(messages, assembler, window_s)
    if distance_m is not None:
        table = survey.tabulate_at_distance(rounds, distance_m, anchor)
    else:
        table = survey.tabulate_at_position(rounds, assembler, position or ())
    survey.append_table(output, table)
    for line in (*sources.get_warnings(), *assembler.discards.get_warnings(), *survey.describe_errors(table)):
        print_message(line)
    print_message(f"Appended {len(table['range_m']):,} ranges to {output}.")
