"""The first run's compilation, shared with a child process: Numba compiles on one core only."""

import contextlib
import subprocess
import sys
from collections.abc import Callable
from subprocess import DEVNULL

import numpy as np

from firstpath.cli.console import forward_log_messages
from firstpath.core.fix_layout import FIX_SIZE
from firstpath.core.fixes import Fixes
from firstpath.error_models.model import DEFAULT_MODEL
from firstpath.error_models.range_likelihood import LIKELIHOOD_SIZE
from firstpath.io.rounds.warm_up import assemble_synthetic_round
from firstpath.monitoring.residual_monitor import ResidualMonitor
from firstpath.positioning.locator import Locator
from firstpath.utils.parallel import get_core_count


def compile_on_two_cores(*, track: bool, tdoa: bool, other_job: Callable[[], object]) -> None:
    """If the solver is not in the cache, compile it while a child process compiles other kernels.

    With `track`, the child takes the tracker, and this process also runs `other_job`. Otherwise the child
    takes the kernels for rows. Any kernel that is still missing afterwards is compiled on its first call.
    """
    if get_core_count() < 2:
        return
    child_job = _compile_tracker if track else compile_row_kernels
    command = [sys.executable, "-P", "-c", f"from {__name__} import {child_job.__name__} as job; job()"]
    with contextlib.ExitStack() as stack:
        children: list[subprocess.Popen[bytes]] = []

        def start_child(_: str) -> None:
            if not children:
                child = subprocess.Popen(command, stdin=DEVNULL, stdout=DEVNULL, stderr=DEVNULL)
                children.append(stack.enter_context(child))
                stack.callback(child.kill)  # after an error or a signal

        with forward_log_messages(start_child, "firstpath.compile"):
            _compile_solver(tdoa)
        if children and track:
            other_job()
        for child in children:
            child.wait()


def compile_row_kernels() -> None:
    """Those that group and check rows, and give their likelihoods and residuals."""
    rounds = assemble_synthetic_round(DEFAULT_MODEL.needs, 1)
    DEFAULT_MODEL.predict_likelihoods(rounds.measurements)
    ResidualMonitor().add_batch(rounds, Fixes(np.zeros((1, FIX_SIZE)), 2))


def _compile_solver(tdoa: bool) -> None:
    anchors, likelihoods = np.zeros((0, 3)), np.zeros((0, LIKELIHOOD_SIZE))
    Locator().locate_likelihoods(
        np.zeros(1, np.int64), anchors, np.zeros(0), likelihoods, reference_anchors=anchors if tdoa else None
    )


def _compile_tracker() -> None:
    """On a round without rows, which needs no other kernel."""
    from firstpath.tracking.tracker import Tracker

    values, vectors, likelihoods = np.zeros(0), np.zeros((0, 3)), np.zeros((0, LIKELIHOOD_SIZE))
    arrays = np.zeros(2, np.int64), vectors, vectors, np.zeros(1), values, likelihoods, np.zeros(FIX_SIZE)
    Tracker().bind_round(*arrays)(None)
