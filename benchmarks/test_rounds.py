"""From a CSV table to rounds with anchor positions, beside the same job in polars."""

import os
import subprocess
import sys

import numpy as np
import polars as pl
import pytest

from firstpath.error_models.model import DEFAULT_MODEL
from firstpath.io.tables.anchors import read_anchors
from firstpath.io.tables.ranges import open_ranges
from firstpath.io.tables.rounds import TableRounds

ANCHORS = pl.DataFrame({"anchor": list("ABCDE"), "x": [0.0, 10, 10, 0, 5], "y": [0.0, 0, 8, 8, -1]})
TAG_COUNT = 10
MEMORY_ROWS = int(os.environ.get("MEMORY_ROWS", 5_000_000))


def write_log(path, row_count, is_shuffled):
    rng, anchors = np.random.default_rng(0), ANCHORS.select("x", "y").to_numpy()
    distances_m = np.linalg.norm(
        rng.uniform(1, 7, (row_count // len(anchors), 1, 2)) - anchors, axis=2
    ).ravel()
    rows = rng.permutation(row_count) if is_shuffled else np.arange(row_count)
    numbers, tags = np.divmod(rows // len(anchors), TAG_COUNT)
    ranges_m = (distances_m[rows] + rng.normal(0, 0.05, row_count)).round(3)
    anchor_ids = ANCHORS["anchor"].gather(rows % len(anchors))
    pl.DataFrame(
        {"round": numbers, "time_s": numbers / 10, "tag": tags, "anchor": anchor_ids, "range_m": ranges_m}
    ).write_csv(path)
    return path


def count_rounds(path):
    anchors = read_anchors(ANCHORS)
    with open_ranges(path, anchors=anchors) as table:
        return sum(rounds.round_count for rounds, _ in TableRounds(table, DEFAULT_MODEL, anchors=anchors))


def count_rounds_with_polars(path):
    """Trusts the round numbers, and checks nothing."""
    rows = (
        pl.read_csv(path)
        .group_by("round", "tag", "anchor")
        .agg(pl.col("range_m").median(), pl.col("time_s").max())
    )
    return rows.join(ANCHORS, on="anchor").sort("round", "tag").select(pl.struct("round", "tag").rle()).height


@pytest.mark.parametrize(("row_count", "is_shuffled"), [(500, False), (1_000_000, False), (1_000_000, True)])
def test_table_to_rounds(compare_timings, tmp_path, row_count, is_shuffled):
    path = write_log(tmp_path / "log.csv", row_count, is_shuffled)
    round_count = compare_timings(
        f"{row_count:,} rows, {'shuffled' if is_shuffled else 'in order'}",
        lambda: count_rounds(path),
        {"polars group-by and join": (lambda: count_rounds_with_polars(path), row_count)},
        table="From CSV to rounds, a row",
        items=row_count,
        rounds=3,
        publish=False,
    )
    assert round_count == count_rounds_with_polars(path)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak resident size from /proc")
def test_shuffled_table_memory(benchmark, tmp_path):
    path = write_log(tmp_path / "log.csv", MEMORY_ROWS, is_shuffled=True)
    ANCHORS.write_csv(tmp_path / "anchors.csv")
    program = "import atexit; atexit.register(lambda: print(open('/proc/self/status').read()))\n"
    program += "from firstpath.cli import main; main()"
    command = [sys.executable, "-c", program, "locate", path, "--anchors", "anchors.csv", "-o", "fixes.csv"]
    status = benchmark.pedantic(lambda: subprocess.check_output(command, cwd=tmp_path, text=True), rounds=1)
    benchmark.extra_info.update(
        table="Memory",
        work=f"`locate`, a shuffled table of {MEMORY_ROWS:,} rows",
        seconds=benchmark.stats.stats.median,
        peers={},
        accuracy={},
        figures={"peak resident": f"{int(status.split('VmHWM:')[1].split()[0]) / 1024:.0f} MB"},
        publish=True,
    )
