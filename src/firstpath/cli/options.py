"""Options that several commands share. Each is a decorator, and none imports anything heavy."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from firstpath.core.defaults import ROUND_WINDOW_S

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
TABLE = click.Path(exists=True, dir_okay=False, allow_dash=True, path_type=Path)
OUTPUT = click.Path(dir_okay=False, readable=False, path_type=Path)


class Number(click.ParamType):
    """A finite number: click's own types let `nan` through."""

    name = "number"

    def __init__(self, *, positive: bool = False) -> None:
        self.positive = positive

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        number: float = click.FLOAT.convert(value, param, ctx)
        if not math.isfinite(number) or (self.positive and number <= 0):
            self.fail(f"{value} is not a {'positive' if self.positive else 'finite'} number", param, ctx)
        return number


class Numbers(click.ParamType):
    """Numbers between commas, as many as one of `counts`."""

    name = "numbers"

    def __init__(self, *counts: int) -> None:
        self.counts = counts

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> tuple[float, ...]:
        numbers = tuple(click.FLOAT.convert(part, param, ctx) for part in value.split(","))
        if len(numbers) not in self.counts or any(map(math.isnan, numbers)):
            self.fail(f"give {' or '.join(map(str, self.counts))} numbers between commas", param, ctx)
        return numbers


def _parse_column_mapping(
    ctx: click.Context, param: click.Parameter, values: tuple[str, ...]
) -> dict[str, str]:
    pairs = [value.partition("=") for value in values]
    if not all(name and selector for name, _, selector in pairs):
        raise click.BadParameter("write it as OURS=YOURS, such as range_mm=Distance")
    return {name: selector for name, _, selector in pairs}


def _parse_heights(
    ctx: click.Context, param: click.Parameter, values: tuple[str, ...]
) -> dict[str | None, float]:
    pairs = [value.rpartition("=") for value in values]
    return {tag or None: Number().convert(z, param, ctx) for tag, _, z in pairs}


def _make_positive_option(flag: str, name: str, default: float, help_text: str) -> Callable[[Any], Any]:
    return click.option(
        flag, name, type=Number(positive=True), default=default, show_default=True, help=help_text
    )


def check_outputs(outputs: list[Path | None], inputs: list[Path | None]) -> None:
    """Refuse an output that has no directory, or would replace an input or another output."""
    used_paths = [path for path in inputs if path is not None and path.is_file()]
    for path in outputs:
        if path is None or (path.exists() and not path.is_file()):
            continue
        if not path.resolve().parent.is_dir():
            raise click.ClickException(f"{path}: there is no directory {path.parent}")
        if any(path.resolve() == other.resolve() for other in used_paths):
            raise click.ClickException(f"{path} would replace a file that this command uses; choose another")
        used_paths.append(path)


output = click.option(
    "-o",
    "--output",
    type=OUTPUT,
    callback=lambda ctx, param, path: None if path == Path("-") else path,
    help="A .csv, .csv.gz or .parquet file.  [default: standard output]",
)
model = click.option(
    "--model", type=FILE, help="A model from `firstpath fit`.  [default: the default error model]"
)
anchors = click.option("--anchors", type=FILE, help="A table of anchor,x,y or anchor,x,y,z.")
height = click.option("--height", type=Number(), metavar="Z", help="The tag's known z, in metres.")
tag_heights = click.option(
    "--height",
    multiple=True,
    callback=_parse_heights,
    metavar="[TAG=]Z",
    help="The known z of every tag, or of one, in metres. May be repeated.",
)
cir = click.option("--cir", type=FILE, help="A .npy array of waveforms, real or complex, one row per range.")
column = click.option(
    "--column",
    "columns",
    multiple=True,
    callback=_parse_column_mapping,
    metavar="OURS=YOURS",
    help="Read one of your columns as one of ours, such as range_mm=Distance, range_A=d0 or "
    "range_m=#3 (by position). May be repeated.",
)
side = click.option(
    "--side", type=click.Choice(["above", "below"]), help="Where the tag is, if the anchors lie in a plane."
)
bounds = click.option(
    "--bounds",
    type=Numbers(4, 6),
    metavar="BOX",
    help="The box that holds the tag: xmin,ymin,xmax,ymax or xmin,ymin,zmin,xmax,ymax,zmax.",
)
norm = click.option(
    "--norm", type=click.Choice(["l1", "l2"]), help="The norm that the papers' methods minimise."
)
log_residuals = click.option(
    "--log-residuals", is_flag=True, help="Apply the norm to the logs of the residuals."
)
window = _make_positive_option(
    "--window",
    "window_s",
    ROUND_WINDOW_S,
    "The most seconds that a round lasts, where ranges have no round number.",
)
rate = click.option(
    "--rate",
    "rate_hz",
    type=Number(positive=True),
    help="Rounds a second in a capture or a backlog, if the device has no clock.  [default: 10; qorvo: 5]",
)
seconds = _make_positive_option("--seconds", "seconds", 5.0, "How long to measure.")
