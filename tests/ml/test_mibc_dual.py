import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize

from firstpath.ml.mibc_dual import GAP_TOLERANCE, approximate_primal, solve_dual


def compute_primal(Z, C, w):
    return 0.5 * w @ w + C * np.maximum(1.0 - Z @ w, 0.0).sum()


@given(
    st.integers(0, 2**32),
    st.integers(1, 400),
    st.integers(1, 10),
    st.sampled_from([1e-4, 0.01, 1, 100, 1e5]),
    st.sampled_from([0.0, 1.0, 5.0]),
    st.booleans(),
)
def test_dual_meets_the_primal(seed, rows, features, C, separation, with_copies):
    rng = np.random.default_rng(seed)
    Z = rng.normal(separation, 1.0, (rows, features))
    if with_copies:
        Z = Z[rng.integers(0, 1 + rows // 20, rows)]
    w, dual, gap = solve_dual(Z, C)
    assert 0.0 <= dual.min() <= dual.max() <= C
    bound = dual.sum() - 0.5 * np.square(Z.T @ dual).sum()
    assert 1.0 - bound / compute_primal(Z, C, w) == pytest.approx(gap, abs=1e-9)
    assert -1e-9 <= gap <= GAP_TOLERANCE


@pytest.mark.parametrize("C", [0.01, 1.0])
def test_agrees_with_eq_7_solved_directly(C):
    Z = np.random.default_rng(0).normal(1.0, 1.0, (30, 3))
    direct = minimize(
        lambda v: 0.5 * v[:3] @ v[:3] + C * v[3:].sum(),
        np.ones(33),
        method="SLSQP",
        bounds=[(None, None)] * 3 + [(0, None)] * 30,
        constraints={"type": "ineq", "fun": lambda v: Z @ v[:3] - 1.0 + v[3:]},
        options={"ftol": 1e-12},
    )
    np.testing.assert_allclose(solve_dual(Z, C).w, direct.x[:3], atol=3e-3)


def test_approximate_primal_is_near_the_optimum():
    Z = np.random.default_rng(0).normal(1.0, 1.0, (100, 4))
    for C in (0.002, 0.02, 2.0):
        optimum = compute_primal(Z, C, solve_dual(Z, C).w)
        assert compute_primal(Z, C, approximate_primal(Z, C)) == pytest.approx(optimum, rel=0.01)


INTERRUPT_SCRIPT = """
import os, signal, sys, threading, time
import numpy as np, osqp, scipy.sparse
from firstpath.ml.mibc_dual import run_osqp

def solve(time_limit_s):
    rng, solver = np.random.default_rng(0), osqp.OSQP()
    matrix = scipy.sparse.csc_matrix(rng.normal(size=(40, 20)))
    solver.setup(None, rng.normal(size=20), matrix, -np.ones(40), np.ones(40), verbose=False,
                 check_termination=0, max_iter=10**9, time_limit=time_limit_s)
    run_osqp(solver)

signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    if sys.argv[1] == "after_threads":
        threads = [threading.Thread(target=solve, args=(limit_s,)) for limit_s in (0.1, 0.2)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    if sys.argv[1] == "main_thread":
        solve(20.0)
    if sys.argv[1] == "worker_thread":
        threading.Thread(target=solve, args=(20.0,), daemon=True).start()
    for _ in range(200):
        time.sleep(0.05)
except KeyboardInterrupt:
    os._exit(130)
"""


@pytest.mark.parametrize("scenario", ["main_thread", "worker_thread", "after_threads"])
def test_sigint_raises_keyboard_interrupt(scenario):
    process = subprocess.run([sys.executable, "-c", INTERRUPT_SCRIPT, scenario], capture_output=True)
    assert process.returncode == 130, process.stderr
