"""`firstpath simulate`."""

import shlex
from pathlib import Path
from typing import Any

import click

from firstpath.cli import options, study_options
from firstpath.cli.console import print_message

COUNT = click.IntRange(min=1)
FILE_NAMES = ("anchors.csv", "survey.csv", "walk.csv", "survey.npy", "walk.npy")
UNSURVEYED_FILE_NAMES = ("anchor_ranges.csv", "rough_anchors.csv", "log.csv", "truth.csv")


@click.command(context_settings={"show_default": True})
@click.option(
    "-o",
    "--output",
    "output_directory",
    type=click.Path(file_okay=False, path_type=Path),
    default="simulated",
    help="The output directory. It is created if necessary.",
)
@study_options.seed
@click.option(
    "--size",
    "size_m",
    type=options.Numbers(2),
    metavar="WIDTH,DEPTH",
    help="A warehouse of this size in metres.  [default: an office of 18 x 11 m]",
)
@click.option(
    "--anchor-count", type=int, metavar="N", help="[default: 6 in the office; one per 120 m² of warehouse]"
)
@click.option("--tag-count", type=COUNT, default=1, help="Tags in the walk.")
@click.option(
    "--measurement",
    type=study_options.MEASUREMENT_TYPE,
    default="range",
    help="Two-way ranges, time differences or arrival times.",
)
@click.option(
    "--unsurveyed",
    is_flag=True,
    help="Also write anchor-to-anchor ranges, rough anchors, and the walk's log and truth as two files.",
)
@click.option("--points", type=COUNT, default=80, help="Tag positions in the survey.")
@click.option("--repeats", type=COUNT, default=5, help="Ranges from each position to each anchor.")
@click.option("--rounds", type=COUNT, default=400, help="Rounds of each tag in the walk.")
@click.option("--rate", "rate_hz", type=options.Number(positive=True), default=10.0, help="Rounds a second.")
@click.option("--speed", "speed_m_s", type=options.Number(), default=1.0, help="Of the walk, in m/s.")
@click.option("--waveforms/--no-waveforms", default=True, help="Write survey.npy and walk.npy, for --cir.")
@click.option("--force", is_flag=True, help="Replace existing files.")
def command(output_directory: Path, force: bool, **parameters: Any) -> None:
    """Write a simulated survey, a walk, their anchors and their waveforms."""
    # Real measurements may have the same file names, and cannot be regenerated.
    file_names = FILE_NAMES + UNSURVEYED_FILE_NAMES * parameters["unsurveyed"]
    if not force and (existing := [name for name in file_names if (output_directory / name).exists()]):
        raise click.ClickException(
            f"{output_directory} already holds {existing[0]}; choose another directory, or add --force"
        )
    from firstpath.simulation.simulator import simulate

    site = simulate(**parameters)
    site.save(output_directory)
    prefix, height = f"{shlex.quote(str(output_directory))}/", f"--height {site.height_m}"
    if parameters["unsurveyed"]:
        log = f"{prefix}log.csv --anchors calibrated.csv {height}"
        suggestions = [
            f"calibrate-anchors {prefix}anchor_ranges.csv {prefix}log.csv "
            f"--anchors {prefix}rough_anchors.csv {height} -o calibrated.csv",
            f"fit {log} -o site.model",
            f"locate {log} --model site.model --track --truth {prefix}truth.csv -o fixes.csv",
        ]
    else:
        anchors = f"--anchors {prefix}anchors.csv"
        suggestions = [
            f"fit {prefix}survey.csv {anchors} -o site.model",
            f"locate {prefix}walk.csv --model site.model {anchors} {height} -o fixes.csv",
        ]
    print_message(
        f"Simulated {len(site.anchors):,} anchors, a survey of {len(site.survey):,} measurements "
        f"and a walk of {len(site.path):,} rounds. Try:"
        + "".join(f"\n  firstpath {arguments}" for arguments in suggestions)
    )
