"""Running the command on small made-up logs. Room S has four anchors at the corners of 6 x 4 m."""

import io

import numpy as np
import polars as pl
from click.testing import CliRunner

from firstpath.cli import main

ROOM = {"A": (0.0, 0.0), "B": (6.0, 0.0), "C": (6.0, 4.0), "D": (0.0, 4.0)}
CEILING = {name: (*position, 2.5) for name, position in ROOM.items()}


def run(*arguments, stdin=None):
    return CliRunner().invoke(main, list(map(str, arguments)), input=stdin, catch_exceptions=False)


def run_expecting_success(*arguments, stdin=None):
    """The table on standard output, if any, and the messages."""
    result = run(*arguments, stdin=stdin)
    assert result.exit_code == 0, result.stderr
    table = pl.read_csv(io.BytesIO(result.stdout_bytes), infer_schema_length=None) if result.stdout else None
    return table, result.stderr


def run_expecting_error(*arguments):
    result = run(*arguments)
    assert result.exit_code in (1, 2), result.stderr
    assert result.stdout == ""
    return result.stderr


def make_positions(count, height=None, seed=0):
    positions = np.random.default_rng(seed).uniform((0.5, 0.5), (5.5, 3.5), (count, 2))
    return positions if height is None else np.column_stack([positions, np.full(count, height)])


def make_log(positions, anchors=ROOM, noise_m=0.0):
    """A round at each position, ten a second."""
    positions, count = np.array(positions, float), len(anchors)
    ranges = np.linalg.norm(positions[:, None] - np.array(list(anchors.values())), axis=2).ravel()
    rounds = np.arange(len(positions)).repeat(count)
    return pl.DataFrame(
        {
            "round": rounds,
            "time_s": (rounds / 10 + np.tile(np.arange(count), len(positions)) / 1000).round(3),
            "anchor": list(anchors) * len(positions),
            "range_m": (ranges + np.random.default_rng(1).normal(0, noise_m, len(ranges))).round(4),
        }
    )


def make_anchor_table(anchors=ROOM):
    rows = [(name, *position) for name, position in anchors.items()]
    return pl.DataFrame(rows, schema=["anchor", "x", "y", "z"][: len(rows[0])], orient="row")


def save_table(path, table):
    path.write_bytes((table if isinstance(table, str) else table.write_csv()).encode())
    return path


def make_locate_arguments(directory, log, anchors=ROOM):
    """The arguments that locate a log."""
    known = (
        ()
        if anchors is None
        else ("--anchors", save_table(directory / "anchors.csv", make_anchor_table(anchors)))
    )
    return "locate", save_table(directory / "log.csv", log), *known


def assert_at(fixes, positions, tolerance_m=0.02):
    np.testing.assert_allclose(
        fixes.select("x", "y").to_numpy(), np.array(positions)[:, :2], atol=tolerance_m
    )
