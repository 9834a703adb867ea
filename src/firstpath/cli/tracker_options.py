"""The options of `TrackerConfig`, for every command that tracks."""

import functools
from collections.abc import Callable
from typing import Any

import click

from firstpath.cli.options import Number
from firstpath.core.defaults import MAX_ACCELERATION_M_S2


def add_tracker_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options to a command that has a `track` flag, and pass it `tracker_config` in their place.

    `tracker_config` is None if neither option is given.
    """

    @click.option(
        "--max-acceleration",
        "max_acceleration_m_s2",
        type=Number(positive=True),
        metavar="M/S2",
        help=f"The sharpest acceleration of a tracked tag.  [default: {MAX_ACCELERATION_M_S2:g}]",
    )
    @click.option(
        "--coast-timeout",
        "coast_timeout_s",
        type=Number(positive=True),
        metavar="SECONDS",
        help="How long a track outlives its last measurement.  [default: 3, or more for a slow tag]",
    )
    @functools.wraps(command)
    def call_with_config(**parameters: Any) -> None:
        options = {name: parameters.pop(name) for name in ("max_acceleration_m_s2", "coast_timeout_s")}
        given = {name: value for name, value in options.items() if value is not None}
        if not given:
            return command(tracker_config=None, **parameters)
        if not parameters["track"]:
            raise click.UsageError("--max-acceleration and --coast-timeout apply only with --track")
        from firstpath.tracking.config import TrackerConfig

        return command(tracker_config=TrackerConfig(**given), **parameters)

    return call_with_config
