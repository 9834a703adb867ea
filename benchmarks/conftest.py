"""The benchmark harness: firstpath and its peers are timed alternately, on one core and the same inputs."""

import itertools
import os
import time
from statistics import median

import pytest
from threadpoolctl import threadpool_limits

WARM_UP_S = 0.02  # a shorter call is dominated by cache misses after a peer has run, so it is repeated first
TIME_BUDGET_S = 1.5  # slow comparisons get fewer repetitions


def time_call(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def warm_up(function):
    """Call `function` repeatedly for WARM_UP_S, and return the duration of the first call."""
    first_s = elapsed_s = time_call(function)
    while elapsed_s < WARM_UP_S:
        elapsed_s += time_call(function)
    return first_s


def time_warm_call(function):
    first_s = warm_up(function)
    return time_call(function) if first_s < WARM_UP_S else first_s


@pytest.fixture(autouse=True)
def single_core(monkeypatch):
    monkeypatch.setenv("FIRSTPATH_THREADS", "1")
    with threadpool_limits(1):
        yield


@pytest.fixture
def compare_timings(benchmark):
    """Time `ours` and each peer, record a row for docs/benchmarks.md, and return the result of `ours`.

        compare_timings("l2 fix", ours, {"leastsq": (peer, 200)}, table="Fixes", items=20_000)

    peers: {name: (function, the number of items that one call processes)}. Times are per item.
    rounds: the maximum number of repetitions; the environment variable ROUNDS sets an exact number.
    accuracy: {"firstpath" or a peer's name: text}, printed beside each time, such as "RMSE 0.12 m".
    figures: other results, such as {"p99": "31 µs"}. Both dictionaries may be filled after the call.
    publish: whether the row appears in docs/benchmarks.md as well as in the full report.
    is_cold: time a single call of `ours`, with no call before it.
    """

    def run_comparison(
        work,
        ours,
        peers=None,
        *,
        table,
        items=1,
        rounds=5,
        accuracy=None,
        figures=None,
        publish=True,
        is_cold=False,
    ):
        peers = peers or {}
        peer_times_s = {name: [] for name in peers}

        def time_peers():
            for name, (peer, item_count) in peers.items():
                peer_times_s[name].append(time_warm_call(peer) / item_count)

        def prepare_repetition():
            if next(repetition_indices):  # the peers' first repetition has already run
                time_peers()
            if our_time_s < WARM_UP_S:
                warm_up(ours)

        rounds = 1 if is_cold else rounds
        our_time_s = TIME_BUDGET_S if is_cold else time_call(ours)  # compiles, or loads the cache
        our_time_s = time_call(ours) if rounds > 1 else our_time_s
        repetition_s = our_time_s + time_call(time_peers)
        repetition_indices = itertools.count()
        rounds = int(os.environ.get("ROUNDS", min(rounds, max(1, round(TIME_BUDGET_S / repetition_s)))))
        benchmark.extra_info["table"] = table
        result = benchmark.pedantic(ours, setup=prepare_repetition, rounds=rounds)
        benchmark.extra_info.update(
            work=work,
            seconds=benchmark.stats.stats.median / items,
            peers={name: median(times_s) for name, times_s in peer_times_s.items()},
            accuracy={} if accuracy is None else accuracy,
            figures={} if figures is None else figures,
            publish=publish,
        )
        return result

    return run_comparison
