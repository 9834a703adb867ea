"""Run every file-producing command with two executables, and list the outputs that differ.

    python tools/compare_outputs.py OLD_FIRSTPATH NEW_FIRSTPATH WORK_DIRECTORY [--only WORD]

The old executable's outputs are the golden ones. They are recorded once, in WORK_DIRECTORY/golden, and both
executables read the old one's simulated inputs and model files, so a stored model is checked as well.
"""

import argparse
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl

TIMING_COLUMNS = ("fit_ms", "speed_up")
TOLERANCE = 2e-3  # outputs are rounded, and single-precision kernels may be vectorised differently
SURVEY = "../golden/site/survey.csv"
WALK = "../golden/site/walk.csv --anchors ../golden/site/anchors.csv"
METHODS = ("posterior", "adaptive", "hybrid", "global-gpr")


def list_commands() -> list[str]:
    """Arguments of each command. The last one is its output."""
    commands = ["simulate --points 40 --rounds 200 -o site"]
    for method in METHODS:
        commands += [
            f"fit {SURVEY} --method {method} -o {method}.model",
            f"correct {SURVEY} --model {method}.model -o fit-{method}.csv",
            f"locate {WALK} --height 1 --model ../golden/{method}.model -o locate-{method}.csv",
        ]
    return [
        *commands,
        f"correct {SURVEY} --burst --model ../golden/posterior.model -o burst.csv",
        f"locate {WALK} -o locate-3d.csv",
        f"locate {WALK} --height 1 -o locate-default.csv",
        f"locate {WALK} --height 1 --track -o track-default.csv",
        f"locate {WALK} --track --model ../golden/posterior.model -o track-3d.csv",
        f"sweep {SURVEY} --trials 300 --p-nlos 0.2,0.6 --folds 2 -o sweep",
        f"evaluate {SURVEY} --folds 2 -o evaluate",
    ]


def run_command(executable: Path, command: str, directory: Path) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    result = subprocess.run(
        [executable, *shlex.split(command)], cwd=directory, capture_output=True, text=True
    )
    if result.returncode:
        sys.exit(f"{executable} {command}: {result.stderr}")


def find_differing_columns(expected_path: Path, actual_path: Path) -> list[str]:
    expected, actual = (pl.read_csv(path, infer_schema_length=None) for path in (expected_path, actual_path))
    if expected.columns != actual.columns or len(expected) != len(actual):
        return ["header or row count"]
    return [
        column.name
        for column, other in zip(expected, actual, strict=True)
        if column.name not in TIMING_COLUMNS
        and not (
            np.allclose(column.to_numpy(), other.to_numpy(), TOLERANCE, TOLERANCE, equal_nan=True)
            if column.dtype.is_numeric() and other.dtype.is_numeric()
            else column.equals(other)
        )
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("old", "new", "work_directory"):
        parser.add_argument(name, type=lambda text: Path(text).absolute())
    parser.add_argument("--only", default="", help="run only the commands that contain this text")
    arguments = parser.parse_args()
    golden, current = arguments.work_directory / "golden", arguments.work_directory / "current"
    shutil.rmtree(current, ignore_errors=True)
    differences = 0
    for command in list_commands():
        output = command.split()[-1]
        if not (golden / output).exists():
            run_command(arguments.old, command, golden)
        if arguments.only not in command:
            continue
        run_command(arguments.new, command, current)
        for path in [*(golden / output).glob("*.csv"), *golden.glob(output)]:
            name = path.relative_to(golden)
            if path.suffix == ".csv" and (columns := find_differing_columns(path, current / name)):
                differences += 1
                print(f"{name} differs in {', '.join(columns)}")
    print(f"{differences} outputs differ")
    sys.exit(bool(differences))


if __name__ == "__main__":
    main()
