"""`firstpath demo`."""

from pathlib import Path

import click

from firstpath.cli import options, study_options
from firstpath.cli.console import open_progress_bar, print_message

IMAGE_DPI = 150


@click.command()
@click.option(
    "-o",
    "--output",
    type=options.OUTPUT,
    default="firstpath-demo.png",
    show_default=True,
    help="The image to write.",
)
@study_options.seed
def command(output: Path, seed: int) -> None:
    """Locate on a simulated floor, with and without a survey, beside plain least squares."""
    if output.suffix.lower() != ".png":
        raise click.BadParameter("the name must end in .png", param_hint="--output")
    options.check_outputs([output], [])
    from firstpath.evaluation.demo import CALIBRATION_ROUNDS, run_demo
    from firstpath.evaluation.reports.style import render_figure
    from firstpath.evaluation.results import format_table
    from firstpath.utils.atomic_write import write_atomically

    with open_progress_bar() as progress:
        demo = run_demo(seed, progress)
        image = render_figure(demo.draw_figure, "png", dpi=IMAGE_DPI)["png"]
    site, table = demo.site, demo.build_statistics()
    click.echo(
        f"Simulated data: a walk of {len(demo.path)} rounds, on a floor where "
        f"{site.walk.numbers['nlos'].mean():.0%} of ranges are NLOS.\n\n"
        f"{format_table(table, list(table))}\n\n"
        f"no survey: fitted on an earlier log of {CALIBRATION_ROUNDS:,} rounds, with no truth or labels.\n"
        f"surveyed: fitted on {len(site.survey):,} ranges with true distances and NLOS labels.\n"
        "outage_0.5m: fixes off by more than 0.5 m. coverage95: fixes within their own 95% radius."
    )
    with write_atomically(output) as file:
        file.write(image)
    print_message(f"Saved {output}.")
