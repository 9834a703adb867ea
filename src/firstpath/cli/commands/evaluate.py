"""`firstpath evaluate`."""

from typing import Any

import click

from firstpath.cli import study_options


@click.command()
@study_options.add_study_options
@click.option(
    "--calibration-table",
    is_flag=True,
    help="Give the distance error of each prefilter with each regression, in place of the other experiments.",
)
def command(**parameters: Any) -> None:
    """Measure NLOS identification and mitigation on held-out links."""
    from firstpath.evaluation.experiments.evaluate import evaluate
    from firstpath.evaluation.reports import evaluation_report

    name = "calibration" if parameters["calibration_table"] else "evaluation"
    study_options.run_study(name, evaluate, evaluation_report, **parameters)
