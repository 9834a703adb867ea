"""The options that `evaluate` and `sweep` have in common, and the steps from a survey to a report."""

from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import click

from firstpath.cli import options
from firstpath.cli.console import open_progress_bar, print_message

if TYPE_CHECKING:
    from firstpath.evaluation.results import Results

MEASUREMENT_TYPE = click.Choice(["range", "tdoa", "toa"])

output_directory = click.option(
    "-o",
    "--output",
    "output_directory",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="The output directory. It is created if necessary.",
)
seed = click.option(
    "--seed",
    type=click.IntRange(min=0),
    default=0,
    show_default=True,
    help="The random seed.",
)


def add_study_options(command: Callable[..., None]) -> Callable[..., None]:
    """Decorate `command` with the survey arguments and the cross-validation options."""
    for decorator in reversed(
        (
            click.argument("surveys", metavar="SURVEY...", nargs=-1, required=True, type=options.FILE),
            output_directory,
            click.option(
                "--cir",
                "cirs",
                multiple=True,
                type=options.FILE,
                help="Waveforms, one .npy file for each survey.",
            ),
            click.option(
                "--anchors",
                type=options.FILE,
                help="The survey's anchors, for true distances from tag_x and tag_y.",
            ),
            options.column,
            click.option(
                "--split",
                default="link",
                show_default=True,
                metavar="COLUMN",
                help="Rows with equal values are held out together.",
            ),
            click.option(
                "--folds",
                type=click.IntRange(min=2),
                default=5,
                show_default=True,
                help="The number of cross-validation folds.",
            ),
            seed,
        )
    ):
        command = decorator(command)
    return command


def run_study(
    name: str,
    experiment: Callable[..., Results],
    report: ModuleType,
    *,
    surveys: tuple[Path, ...],
    output_directory: Path,
    cirs: tuple[Path, ...],
    layout_file: Path | None = None,
    **parameters: Any,
) -> None:
    """Read the surveys, run `experiment`, and write `name`.html from ``report.build_sections``."""
    from firstpath.evaluation.reports.html import write_report

    output_directory.mkdir(parents=True, exist_ok=True)  # fail before the experiment, not after it
    inputs = [*surveys, *cirs, parameters["anchors"], layout_file]
    trials_path = parameters.get("export_trials")
    options.check_outputs([trials_path], inputs)
    given = {name: value for name, value in parameters.items() if value is not None}
    with open_progress_bar() as progress:
        results = experiment(
            list(surveys), cir=list(cirs) or None, progress=progress, note=print_message, **given
        )
        options.check_outputs(
            [output_directory / f"{table}.csv" for table in results], [*inputs, trials_path]
        )
        title = f"{name.capitalize()} of {', '.join(path.name for path in surveys)}"
        page = write_report(output_directory, name, title, results, report.build_sections(results), progress)
    for key, value in zip(*results["about"].values(), strict=True):
        print_message(f"{key}: {value}")
    click.echo(report.format_summary(results))
    print_message(f"The report is {page}, with its tables and figures beside it.")
