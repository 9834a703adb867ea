"""Commands from file to file on simulated logs, against a user's script, and their first run."""

import json
import os
import subprocess
import sys
import time

import numpy as np
import polars as pl
import pytest

import firstpath as fp
from benchmarks.peers import solve_blocked_numpy, solve_leastsq
from firstpath.cli import main
from firstpath.utils.formatting import format_count

TABLE = "Commands"
WALK_ROUNDS = 1000
MAX_LEASTSQ_ROWS = 6000
ROW_COUNTS = [600, 60_000, 600_000]


@pytest.fixture(scope="module")
def site():
    return fp.simulate(rounds=WALK_ROUNDS)


def write_log(site, path, rows, tags=1, numbered=True):
    """Write the same walk repeatedly, for tags that alternate round by round."""
    size = len(site.anchors)
    rounds, row = np.arange(rows) // size, np.arange(rows)
    tag_round = rounds // tags
    source = tag_round % WALK_ROUNDS * size + row % size
    columns = {
        "round": tag_round % 256,
        "time_s": (tag_round / 10 + row % size / 1000).round(3),
        "tag": rounds % tags,
        "anchor": pl.Series(site.anchor_ids).gather(row % size),
        **{
            name: site.walk.numbers[name][source].round(3)
            for name in ("range_m", "rx_power_dbm", "fp_power_dbm")
        },
    }
    pl.DataFrame(columns).drop([] if numbered else ["round"]).write_csv(path)
    return path


def write_anchors(site, directory):
    columns = {"anchor": site.anchor_ids, **dict(zip("xyz", site.anchors.T, strict=True))}
    pl.DataFrame(columns).write_csv(directory / "anchors.csv")
    return ["--anchors", directory / "anchors.csv", "--height", site.height_m]


def make_command(*arguments):
    return lambda: main(list(map(str, arguments)), standalone_mode=False)


def run_process(*arguments, **environment):
    """Run a command in a new process, and return its peak resident memory as a figure."""
    script = "from firstpath.cli import main; main(standalone_mode=False)"
    script += "; print(open('/proc/self/status').read())" * (sys.platform == "linux")
    command = [sys.executable, "-c", script, *map(str, arguments)]
    output = subprocess.check_output(command, text=True, env=os.environ | environment)
    _, has_peak, remainder = output.partition("VmHWM:")
    return {"peak memory": f"{int(remainder.split()[0]) // 1024} MB"} if has_peak else {}


def locate_with_numpy(site, log, output):
    ranges = pl.read_csv(log, columns=["range_m"]).to_numpy().reshape(-1, len(site.anchors))
    positions = solve_blocked_numpy(site.anchors, ranges, height=site.height_m)
    pl.DataFrame(positions, schema=["x", "y"], orient="row").write_csv(output)


def locate_with_leastsq(site, log, output):
    ranges = pl.read_csv(log, columns=["range_m"]).to_numpy().reshape(-1, len(site.anchors))
    horizontal_m = np.sqrt(np.maximum(ranges**2 - (site.anchors[:, 2] - site.height_m) ** 2, 0.0))
    positions = [solve_leastsq(site.anchors[:, :2], round_ranges) for round_ranges in horizontal_m]
    pl.DataFrame(np.array(positions), schema=["x", "y"], orient="row").write_csv(output)


def compute_mean_error_m(site, path):
    positions = pl.read_csv(path, columns=["x", "y"], n_rows=WALK_ROUNDS).to_numpy()
    return np.linalg.norm(positions - site.path[: len(positions), :2], axis=1).mean()


@pytest.mark.parametrize("row_count", ROW_COUNTS)
def test_locate(compare_timings, site, tmp_path, row_count):
    log, sample_count = write_log(site, tmp_path / "log.csv", row_count), min(row_count, MAX_LEASTSQ_ROWS)
    sample = write_log(site, tmp_path / "sample.csv", sample_count)
    names = "firstpath", "polars and blocked NumPy", "polars and SciPy leastsq"
    outputs = {name: tmp_path / f"output{index}.csv" for index, name in enumerate(names)}
    arguments = "locate", log, *write_anchors(site, tmp_path), "-o", outputs["firstpath"]
    peers = {
        names[1]: (lambda: locate_with_numpy(site, log, outputs[names[1]]), row_count),
        names[2]: (lambda: locate_with_leastsq(site, sample, outputs[names[2]]), sample_count),
    }
    accuracy, figures = {}, {}
    compare_timings(
        f"`locate`, {row_count:,} rows, a row", make_command(*arguments), peers, table=TABLE, items=row_count,
        rounds=3, accuracy=accuracy, figures=figures, publish=row_count != ROW_COUNTS[1],
    )  # fmt: skip
    errors_m = {name: compute_mean_error_m(site, path) for name, path in outputs.items()}
    accuracy |= {name: f"{error_m:.2f} m" for name, error_m in errors_m.items()}
    figures |= run_process(*arguments) if row_count == ROW_COUNTS[-1] else {}
    assert min(errors_m, key=errors_m.get) == "firstpath"


@pytest.mark.parametrize("options", [[], ["--track"]], ids=["rounds", "tracks"])
def test_locate_many_tags_by_time(compare_timings, site, tmp_path, options):
    row_count, output = 120_000, tmp_path / "output.csv"
    log = write_log(site, tmp_path / "log.csv", row_count, tags=1000, numbered=False)
    command = make_command("locate", log, *write_anchors(site, tmp_path), "-o", output, *options)
    work = f"`{' '.join(['locate', *options])}`, {row_count:,} rows of 1,000 tags, a row"
    compare_timings(work, command, table=TABLE, items=row_count, rounds=2, publish=False)
    assert len(pl.read_csv(output)) == row_count // len(site.anchors)


@pytest.mark.parametrize("row_count", ROW_COUNTS)
def test_correct(compare_timings, site, tmp_path, row_count):
    log = write_log(site, tmp_path / "log.csv", row_count)

    def copy_with_polars():
        added = {name: (pl.col("range_m") * 0.987).round(6) for name in ("p_nlos", "corrected_m", "sigma_m")}
        pl.read_csv(log).with_columns(**added).write_csv(tmp_path / "peer.csv")

    compare_timings(
        f"`correct`, {row_count:,} rows, a row",
        make_command("correct", log, "-o", tmp_path / "output.csv"),
        {"polars, only reading and writing": (copy_with_polars, row_count)},
        table=TABLE,
        items=row_count,
        rounds=3,
        publish=row_count == ROW_COUNTS[-1],
    )
    ours, expected = (pl.read_csv(tmp_path / name) for name in ("output.csv", "peer.csv"))
    assert ours.columns == expected.columns
    assert ours["range_m"].equals(expected["range_m"])


@pytest.mark.parametrize("core_count", [1, 2])
@pytest.mark.parametrize("command", ["locate", "run"])
def test_first_run(compare_timings, site, tmp_path, command, core_count):
    """A new process with an empty kernel cache, and then one with that cache filled."""
    if command == "locate":
        arguments = write_log(site, tmp_path / "log.csv", 600), "-o", tmp_path / "output.csv"
    else:
        messages = ({"anchor": list(site.anchor_ids), "range_m": row.tolist()} for row in site.ranges[:100])
        lines = (json.dumps(message | {"time_s": k / 10}) + "\n" for k, message in enumerate(messages))
        (tmp_path / "capture.jsonl").write_text("".join(lines))
        arguments = tmp_path / "capture.jsonl", "--device", "jsonl"
    arguments, figures = (command, *arguments, *write_anchors(site, tmp_path)), {}

    def run_command():
        return run_process(
            *arguments, NUMBA_CACHE_DIR=str(tmp_path / "cache"), FIRSTPATH_THREADS=str(core_count)
        )

    work = f"First `{command}`, with an empty kernel cache, on {format_count(core_count, 'core')}"
    compare_timings(work, run_command, table=TABLE, figures=figures, is_cold=True)
    start_s = time.perf_counter()
    run_command()
    figures["later runs"] = f"{time.perf_counter() - start_s:.1f} s"
    assert any((tmp_path / "cache").glob("*.nbc"))
