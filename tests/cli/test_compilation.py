import logging
import subprocess
from unittest.mock import MagicMock, Mock

import pytest

from firstpath.cli import compilation


@pytest.fixture
def child(monkeypatch):
    """A stand-in for the child process, on a machine with two cores and an empty cache."""
    child = MagicMock()
    child.__enter__.return_value, child.__exit__.return_value = child, False
    monkeypatch.setenv("FIRSTPATH_THREADS", "2")
    monkeypatch.setattr(subprocess, "Popen", Mock(return_value=child))
    monkeypatch.setattr(compilation, "_compile_solver", lambda tdoa: report_cache_misses())
    return child


def report_cache_misses():
    for name in ("one", "two"):
        logging.getLogger("firstpath.compile").info("compiling %s", name)


@pytest.mark.parametrize("track", [False, True])
def test_one_child_is_started_and_its_job_runs(child, monkeypatch, track):
    other_job = Mock()
    compilation.compile_on_two_cores(track=track, tdoa=False, other_job=other_job)
    ((arguments, _),) = subprocess.Popen.call_args_list
    assert (child.wait.call_count, other_job.call_count) == (1, track)
    monkeypatch.undo()
    assert subprocess.run(arguments[0], check=False).returncode == 0


def test_child_is_killed_on_an_interrupt(child):
    with pytest.raises(KeyboardInterrupt):
        compilation.compile_on_two_cores(
            track=True, tdoa=False, other_job=Mock(side_effect=KeyboardInterrupt)
        )
    assert (child.kill.call_count, child.wait.call_count) == (1, 0)


def test_no_child_is_started_on_one_core_or_with_a_filled_cache(child, monkeypatch):
    monkeypatch.setenv("FIRSTPATH_THREADS", "1")
    compilation.compile_on_two_cores(track=True, tdoa=False, other_job=Mock())
    monkeypatch.setenv("FIRSTPATH_THREADS", "2")
    monkeypatch.setattr(compilation, "_compile_solver", Mock())
    compilation.compile_on_two_cores(track=True, tdoa=False, other_job=Mock())
    subprocess.Popen.assert_not_called()
