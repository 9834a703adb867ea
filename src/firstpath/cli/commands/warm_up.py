"""`firstpath warm-up`."""

from pathlib import Path

import click

from firstpath.cli import options
from firstpath.cli.console import open_progress_bar, print_message


@click.command()
@options.model
@click.option("--all", "everything", is_flag=True, help="Also what fitting and every method need.")
def command(model: Path | None, everything: bool) -> None:
    """Compile the kernels now, so that no later run has to.

    Covers run, locate and correct, with the default model or the given model. Run it as the user who will
    run those.
    """
    from firstpath.cli.warm_up_jobs import warm_up_all, warm_up_model
    from firstpath.error_models.model import DEFAULT_MODEL, load

    with open_progress_bar() as progress:
        progress("Compiling", 0.0)
        warm_up_model(DEFAULT_MODEL if model is None else load(model))
        if everything:
            warm_up_all(progress)
    print_message("The kernels are ready.")
