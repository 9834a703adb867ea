"""`firstpath sweep`."""

import sys
from pathlib import Path
from typing import Any

import click

from firstpath.cli import options, study_options
from firstpath.cli.console import print_message


def _parse_names(ctx: click.Context, param: click.Parameter, value: str | None) -> list[str] | None:
    return None if value is None else [item.strip() for item in value.split(",")]


def _parse_numbers(ctx: click.Context, param: click.Parameter, value: str | None) -> list[float] | None:
    return (
        None if value is None else [options.Number().convert(item, param, ctx) for item in value.split(",")]
    )


@click.command()
@study_options.add_study_options
@click.option(
    "--trials", type=click.IntRange(min=1), default=5000, show_default=True, help="At each P(NLOS)."
)
@click.option(
    "--p-nlos",
    callback=_parse_numbers,
    metavar="LIST",
    help="Probabilities of NLOS.  [default: 0,0.1,...,1]",
)
@click.option(
    "--methods",
    callback=_parse_names,
    metavar="LIST",
    help="Some of least-squares, robust, posterior, adaptive, hybrid and global-gpr (the default); "
    "untrained; self-calibrated; MODULE:NAME of your error model, estimator or function; a .model file.",
)
@click.option(
    "--solvers",
    callback=_parse_names,
    metavar="LIST",
    help="For the papers' methods.  [default: l1,l2,log-l1,log-l2]",
)
@click.option(
    "--radii/--no-radii",
    default=True,
    help="Whether the first solver gives 95% radii too, which takes longer.",
)
@click.option(
    "--ring",
    type=click.Choice(["jittered", "exact"]),
    help="The paper's ring of anchors. On the exact one, a common bias cancels.  [default: jittered]",
)
@click.option("--anchor-count", type=int, metavar="N", help="Of the ring.  [default: 5]")
@click.option("--layout", type=options.FILE, help="Your own anchors in place of the ring: anchor,x,y[,z].")
@options.height
@click.option(
    "--measurement",
    type=study_options.MEASUREMENT_TYPE,
    help="What a trial measures.  [default: what the survey holds]",
)
@click.option("--scheduler", metavar="ADDRESS", help="Run the trials on this Dask cluster.")
@click.option(
    "--export-trials",
    type=options.OUTPUT,
    help="Write every trial, with its ground truth, to a .csv, .csv.gz or .parquet file.",
)
def command(ring: str | None, layout: Path | None, **parameters: Any) -> None:
    """Compare the methods' outages by Monte Carlo, on held-out links."""
    if ring and layout:
        raise click.UsageError("give --ring or --layout, not both")
    if parameters["anchors"] and not (ring or layout):
        print_message(
            "--anchors only gives the survey its true distances; for trials among them, add --layout."
        )
    if any(":" in method for method in parameters["methods"] or ()):
        sys.path.append(str(Path.cwd()))  # for MODULE; last, so that it shadows no installed package
    from firstpath.evaluation.monte_carlo.sweep import sweep
    from firstpath.evaluation.reports import sweep_report
    from firstpath.io.tables.anchors import read_anchors

    parameters["layout"] = read_anchors(layout).positions if layout else ring
    study_options.run_study("sweep", sweep, sweep_report, layout_file=layout, **parameters)
