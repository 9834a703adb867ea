"""Failed writes, signals and unsafe text, mostly through a real process."""

import logging
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from firstpath.cli import COMMANDS
from firstpath.cli.console import print_message, report_compilation
from tests.cli.helpers import (
    make_locate_arguments,
    make_log,
    make_positions,
    run_expecting_error,
    run_expecting_success,
    save_table,
)

FIRSTPATH = sys.executable, "-c", "from firstpath.cli import main; main()"
posix = pytest.mark.skipif(sys.platform != "linux", reason="needs signals and /dev/full")


def start_command(*arguments, **streams):
    return subprocess.Popen([*FIRSTPATH, *map(str, arguments)], stderr=subprocess.PIPE, **streams)


def test_help_imports_nothing_heavy():
    check = (
        "import sys; from firstpath.cli import main; main(['--help'], standalone_mode=False);"
        "assert not {'numpy', 'numba', 'polars', 'rich', 'matplotlib'} & set(sys.modules)"
    )
    shown = subprocess.run([sys.executable, "-c", check], capture_output=True, text=True, check=True).stdout
    assert all(f"\n  {name} " in shown for name in COMMANDS)


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_a_late_failure_leaves_the_old_output(tmp_path, monkeypatch, name):
    monkeypatch.setattr("firstpath.io.tables.delimited.BLOCK_BYTES", 1000)
    arguments = make_locate_arguments(tmp_path, make_log(make_positions(100)).write_csv() + "100,10,A,far\n")
    assert "row 402: range_m 'far'" in run_expecting_error(
        *arguments, "-o", save_table(tmp_path / name, "old")
    )
    assert (tmp_path / name).read_text() == "old"
    assert {path.name for path in tmp_path.iterdir()} == {"anchors.csv", "log.csv", name}


def test_an_output_never_replaces_an_input(tmp_path):
    arguments = make_locate_arguments(tmp_path, make_log(make_positions(2)))
    before = (tmp_path / "log.csv").read_text()
    (tmp_path / "alias.csv").symlink_to(tmp_path / "log.csv")
    for output in "log.csv", "alias.csv", "anchors.csv":
        assert "would replace" in run_expecting_error(*arguments, "-o", tmp_path / output)
    for verb in "correct", "fit":
        assert "would replace" in run_expecting_error(verb, tmp_path / "log.csv", "-o", tmp_path / "log.csv")
    assert "there is no directory" in run_expecting_error(*arguments, "-o", tmp_path / "absent" / "out.csv")
    assert (tmp_path / "log.csv").read_text() == before


@posix
@pytest.mark.parametrize("name", ["out.csv", "out.csv.gz", "out.parquet"])
def test_a_full_disk(tmp_path, name):
    (tmp_path / name).symlink_to("/dev/full")
    assert f"{name}: No space left" in run_expecting_error(
        *make_locate_arguments(tmp_path, make_log(make_positions(300))), "-o", tmp_path / name
    )


@posix
def test_a_full_disk_behind_standard_output(tmp_path):
    with Path("/dev/full").open("wb") as full:
        process = start_command("correct", save_table(tmp_path / "log.csv", "range_m\n1\n"), stdout=full)
    assert process.communicate()[1].splitlines()[-1] == b"Error: standard output: No space left on device"
    assert process.returncode == 1


@posix
def test_a_closed_pipe_ends_quietly(tmp_path):
    process = start_command(
        "correct", save_table(tmp_path / "log.csv", "range_m\n" + "1\n" * 50_000), stdout=subprocess.PIPE
    )
    process.stdout.readline()
    process.stdout.close()
    assert b"Error" not in process.communicate()[1]
    assert process.returncode == 128 + signal.SIGPIPE


@posix
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_leaves_the_old_output(tmp_path, number):
    process = start_command(
        "correct", "-", "-o", save_table(tmp_path / "out.csv", "old"), stdin=subprocess.PIPE
    )
    process.stdin.write(b"range_m\n" + b"1\n" * 1_000_000)  # returns once the command is reading its rows
    process.stdin.flush()
    assert len(list(tmp_path.iterdir())) == 2
    process.send_signal(number)
    assert b"Traceback" not in process.communicate()[1]
    assert process.returncode == 128 + number
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_compiling_is_announced_once(capsys):
    with report_compilation():
        for name in "ab":
            logging.getLogger("firstpath.compile").info("compiling %s", name)
    assert capsys.readouterr().err.count("Compiling") == 1


def test_a_files_text_cannot_control_the_terminal(tmp_path, capsys):
    print_message("a\x1b[2Jb")
    assert capsys.readouterr().err == "a\\x1b[2Jb\n"
    assert "\\x07" in run_expecting_error(
        "correct", save_table(tmp_path / "log.csv", "a\x07b,c\n" + "1,2\n" * 99)
    )


def test_after_a_warm_up_nothing_is_compiled(tmp_path):
    assert "ready" in run_expecting_success("warm-up")[1]
    process = start_command(
        *make_locate_arguments(tmp_path, make_log(make_positions(5)).drop("round")),
        "--track",
        stdout=subprocess.DEVNULL,
    )
    assert process.communicate()[1].startswith(b"5 rounds")
