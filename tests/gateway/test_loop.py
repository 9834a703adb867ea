import asyncio
import json
import logging
import math
import multiprocessing
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import firstpath as fp
from firstpath.gateway import loop
from firstpath.gateway.pipeline import MIN_REJECTION_ROUNDS
from firstpath.io.devices.registry import make_decoder
from firstpath.simulation.mock_device import MockDevice, Walk
from tests.gateway.helpers import (
    TIMEOUT_S,
    encode_jsonl_round,
    invoke_command,
    parse_json_lines,
    run_in_thread,
    send_walk_in_thread,
    wait_until,
    write_anchors,
)
from tests.io.devices.samples import AT_2_1, AT_5_3, ROOM, make_arduino_lines, make_mc_line

CEILING = {name: (*position, 2.5) for name, position in ROOM.items()}


@pytest.fixture
def write_capture(tmp_path):
    def write_lines(*lines):
        (tmp_path / "capture").write_bytes(b"".join(lines))
        return tmp_path / "capture"

    return write_lines


def collect_rounds(gateway):
    solved = []
    list(gateway.iter_records(solved.append))
    return solved


def compute_ranges(anchors, position):
    return [math.dist(anchor, position) for anchor in anchors.values()]


@pytest.mark.parametrize("is_completed", [True, False])
def test_drain_waits_for_an_open_round_up_to_a_limit(monkeypatch, is_completed):
    gateway, drained = fp.Gateway("udp://127.0.0.1:0", "jsonl", anchors=ROOM, window_s=10.0), []
    multiplexer, decoder = gateway.multiplexer, make_decoder("jsonl")
    monkeypatch.setattr(loop, "time", SimpleNamespace(monotonic=lambda: multiplexer.last_poll_s))

    def decode_parts(number):
        rows = [{"anchor": a, "range_m": m, "time_s": number} for a, m in zip(ROOM, AT_2_1, strict=True)]
        return decoder.feed("".join(f"{json.dumps(row)}\n" for row in rows).encode())

    def iter_messages():
        yield None
        *parts, last_part = decode_parts(1)
        yield decode_parts(0) + parts
        multiplexer.last_poll_s = loop.DRAIN_INTERVAL_S
        yield None
        assert not drained and not multiplexer.is_timer_requested
        if is_completed:
            yield [last_part]
            assert multiplexer.is_timer_requested
        else:
            multiplexer.last_poll_s += loop.MAX_DRAIN_DELAY_S
        yield None
        assert sum(solved.rounds.round_count for solved in drained) == 1 + is_completed

    monkeypatch.setattr(multiplexer, "iter_messages", iter_messages)
    assert sum(map(len, gateway.iter_records(drained.append))) == 2


def test_an_anchor_that_falls_silent_on_a_live_port():
    with (
        MockDevice("arduino") as device,
        run_in_thread(fp.Gateway(device.port, "arduino", anchors=ROOM, track=False)) as get_fix,
    ):
        device.send_bytes(make_arduino_lines(AT_2_1))
        assert get_fix().fix.position == pytest.approx((2, 1), abs=0.1)
        device.send_bytes(make_arduino_lines(AT_5_3[:3]))
        number, _, tag, fix = get_fix()
    assert (number, tag, fix.ranges_used) == (1, "tag", 3)
    assert fix.position == pytest.approx((5, 3), abs=0.1)


def test_silent_tag_coasts():
    with (
        MockDevice("trek") as device,
        run_in_thread(fp.Gateway(device.port, "trek", anchors=ROOM)) as get_fix,
    ):
        device.send_bytes(make_mc_line(AT_2_1, 100) + make_mc_line(AT_2_1, 200))
        _, measured, coasting = get_fix(), get_fix(), get_fix(include_coasting=True)
    assert (coasting.fix.status, coasting.fix.ranges_used) == ("coasting", 0)
    assert coasting.fix.position == pytest.approx((2, 1), abs=0.1)
    assert coasting.fix.radius95_m > measured.fix.radius95_m


def test_tracker_config_reaches_the_tracker(write_capture):
    capture = write_capture(
        *(make_mc_line(AT_2_1, ms) for ms in (100, 200, 300)), make_mc_line([2.2, 0, 0, 0], 1300)
    )
    configs = None, fp.TrackerConfig(coast_timeout_s=0.5)
    last_fixes = [list(fp.Gateway(capture, "trek", anchors=ROOM, tracker_config=c))[-1].fix for c in configs]
    assert [fix.status == "too_few" for fix in last_fixes] == [False, True]


def test_feed_gives_the_fixes_of_a_capture_however_it_is_split(write_capture):
    walk = Walk("linktrack", tags=2)
    data = b"".join(map(walk.encode_cycle, range(40)))
    options = {"anchors": walk.anchors, "height": walk.height_m}
    gateway = fp.Gateway(None, "linktrack", **options)
    fixes = [fix for start in range(0, len(data), 37) for fix in gateway.feed(data[start : start + 37])]
    expected = list(fp.Gateway(write_capture(data), "linktrack", **options))
    measured = [fix for fix in fixes + gateway.flush() if fix.fix.ranges_used]
    assert [(fix.time_s, fix.tag) for fix in measured] == [(fix.time_s, fix.tag) for fix in expected]
    np.testing.assert_allclose(
        [f.fix.position for f in measured], [f.fix.position for f in expected], atol=0.05
    )


def test_feed_takes_the_time_of_arrival_and_times_out_incomplete_rounds():
    gateway = fp.Gateway(None, "arduino", anchors=ROOM, window_s=0.01)
    fixes = gateway.feed(b"noise\n" + make_arduino_lines(AT_2_1[:3]), time_s=12.5)
    (fix,) = fixes or wait_until(lambda: gateway.feed(b""))
    assert (fix.time_s, fix.fix.ranges_used) == (12.5, 3)
    assert gateway.get_warnings() == ["Skipped 1 bad line or frame."]


def test_feed_and_iteration_exclude_each_other():
    for call, expected in (
        (lambda: fp.Gateway("loop://", "trek").feed(b""), "port=None"),
        (lambda: list(fp.Gateway(None, "trek")), "call feed"),
        (lambda: fp.Gateway(None, "trek").feed("text"), "data must be bytes"),
    ):
        with pytest.raises(fp.InputError, match=expected):
            call()


def test_to_dict_has_the_fields_of_the_json_line(write_capture, tmp_path):
    capture, anchors = write_capture(make_mc_line(AT_2_1, 100)), write_anchors(tmp_path / "anchors.csv", ROOM)
    (printed,) = parse_json_lines(
        invoke_command("run", capture, "--device", "trek", "--anchors", anchors).stdout
    )
    (fix,) = fp.Gateway(capture, "trek", anchors=ROOM)
    assert fix.to_dict() == pytest.approx(printed, abs=1e-5)


def test_async_iteration_of_a_capture_loses_nothing(write_capture):
    capture = write_capture(*(make_mc_line(AT_2_1, 100 * k) for k in range(15_000)))

    async def read_rounds():
        gateway, rounds = fp.Gateway(capture, "trek", anchors=ROOM), []
        async for fix in gateway:
            if not rounds:
                wait_until(lambda: gateway.multiplexer.is_paused)
            rounds.append(fix.round)
        return rounds

    assert asyncio.run(read_rounds()) == list(range(15_000))


def test_async_iteration_releases_the_port_and_raises_errors(tmp_path):
    async def read_first(gateway):
        async for fix in gateway:
            return fix

    with MockDevice("linktrack") as device, send_walk_in_thread(device, walk := Walk("linktrack")):
        gateway = fp.Gateway(device.port, "linktrack", anchors=walk.anchors)
        assert asyncio.run(read_first(gateway)).tag == "0"
        wait_until(lambda: not gateway.multiplexer.sources[0].transport.is_open)
    with pytest.raises(fp.InputError, match="there is no port"):
        asyncio.run(read_first(fp.Gateway(tmp_path / "missing", "trek")))


def test_parts_of_a_round_from_devices_with_different_clocks_make_one_fix():
    with MockDevice("trek") as trek, MockDevice("mauwb") as mauwb:
        sources = [trek.port, fp.SourceConfig(mauwb.port, "mauwb")]
        with run_in_thread(fp.Gateway(sources, "trek", anchors=ROOM, window_s=1000)) as get_fix:
            trek.send_bytes(make_mc_line([*AT_2_1[:2], 0, 0], 5_000_000))
            mauwb.send_bytes(b"AT+RANGE=tid:0,mask:03,seq:1,range:(500,361),ancid:(2,3)\r\n")
            fix = get_fix().fix
    assert (fix.ranges_used, fix.position.tolist()) == (4, pytest.approx([2, 1], abs=0.1))


def test_captures_are_merged_by_time(tmp_path):
    paths = [tmp_path / "first", tmp_path / "second"]
    for path, names in zip(paths, ("01", "23"), strict=True):
        anchors = {name: ROOM[name] for name in names}
        path.write_bytes(
            b"".join(encode_jsonl_round("T", (2, 1), anchors, time_s=k / 10) for k in range(3000))
        )
    assert [fix.fix.ranges_used for fix in fp.Gateway(paths, "jsonl", anchors=ROOM)] == [4] * 3000


def test_reconfigure_rejects_other_units_and_dimensions():
    gateway = fp.Gateway(None, "trek", anchors=ROOM, track=False)
    gateway.feed(b"".join(make_mc_line(AT_2_1, 100 * k) for k in range(40)))
    for anchors, expected in (
        ({name: np.multiply(p, 100) for name, p in ROOM.items()}, "centimetres"),
        (CEILING, "3D"),
    ):
        with pytest.raises(fp.InputError, match=expected):
            gateway.reconfigure(anchors, None)
    gateway.reconfigure({name: (x + 10, y) for name, (x, y) in ROOM.items()}, None)
    wait_until(lambda: gateway.feed(make_mc_line(AT_2_1))[0].fix.position[0] > 11.9)


@pytest.mark.parametrize("fault", ["moved while off", "outliers"])
def test_a_lost_track_is_right_again_within_a_few_rounds(write_capture, fault):
    hall = {name: (5 * x, 5 * y) for name, (x, y) in ROOM.items()}
    outliers = np.random.default_rng(0).uniform(1, 40, (20, 4)) if fault == "outliers" else np.zeros((20, 4))
    after = (4, 5) if fault == "outliers" else (24, 5)
    rounds = [compute_ranges(hall, (4, 5))] * 30 + outliers.tolist() + [compute_ranges(hall, after)] * 5
    *_, last = fp.Gateway(
        write_capture(*(make_mc_line(r, 100 * k) for k, r in enumerate(rounds))), "trek", anchors=hall
    )
    assert last.fix.position == pytest.approx(after, abs=0.2)


def test_heights_differ_by_tag(write_capture):
    positions = {0: (2, 1, 0.2), 1: (5, 3, 1.8), 2: (1, 3, 1.0)}
    capture = write_capture(
        *(make_mc_line(compute_ranges(CEILING, position), tag=tag) for tag, position in positions.items())
    )
    fixes = fp.Gateway(capture, "trek", anchors=CEILING, height={"0": 0.2, 1: 1.8, None: 1.0})
    np.testing.assert_allclose([result.fix.position for result in fixes], list(positions.values()), atol=0.1)


def test_a_jsonl_line_may_bring_its_anchors_and_height(write_capture):
    x, y, z = zip(*CEILING.values(), strict=True)
    line = {
        "anchor": list(CEILING),
        "range_m": compute_ranges(CEILING, (2, 1, 0.7)),
        "time_s": 12.5,
        "height_m": 0.7,
    }
    line |= {"anchor_x": x, "anchor_y": y, "anchor_z": z}
    (result,) = fp.Gateway(write_capture(json.dumps(line).encode()), "jsonl")
    assert result.time_s == 12.5
    assert result.fix.position == pytest.approx((2, 1, 0.7), abs=0.1)


def test_powers_are_passed_on_but_unused_by_the_default_model(write_capture):
    def locate_with_power(power_dbm):
        capture = write_capture(make_arduino_lines(AT_2_1).replace(b"-71.30", power_dbm))
        ((rounds, fixes),) = collect_rounds(fp.Gateway(capture, "arduino", anchors=ROOM))
        assert rounds.measurements.numbers["rx_power_dbm"].tolist() == [float(power_dbm)] * 4
        return fixes.values

    np.testing.assert_array_equal(locate_with_power(b"-40.00"), locate_with_power(b"-99.00"))


def test_without_anchors_there_are_rounds_but_no_fixes(write_capture, caplog):
    with caplog.at_level(logging.WARNING):
        ((rounds, fixes),) = collect_rounds(fp.Gateway(write_capture(make_mc_line(AT_2_1)), "trek"))
    assert (len(rounds.measurements), fixes) == (4, None)
    assert "--anchors" in caplog.text


def test_anchors_in_the_wrong_unit_are_refused(write_capture):
    in_cm = {name: (100 * x, 100 * y) for name, (x, y) in ROOM.items()}
    with pytest.raises(fp.InputError, match="centimetres"):
        list(fp.Gateway(write_capture(make_mc_line(AT_2_1)), "trek", anchors=in_cm))


@pytest.mark.parametrize("is_persistent", [False, True])
def test_live_device_is_not_refused_for_its_first_round_alone(is_persistent):
    in_mm = [1000 * range_m for range_m in AT_2_1]
    with (
        MockDevice("trek") as device,
        run_in_thread(fp.Gateway(device.port, "trek", anchors=ROOM, track=False)) as get_fix,
    ):
        device.send_bytes(make_mc_line(in_mm))
        assert get_fix().fix.status == "poor_fit"
        device.send_bytes(make_mc_line(in_mm if is_persistent else AT_2_1) * MIN_REJECTION_ROUNDS)
        with pytest.raises(fp.InputError, match="millimetres") if is_persistent else nullcontext():
            assert [get_fix().fix.status for _ in range(MIN_REJECTION_ROUNDS)] == [
                "ok"
            ] * MIN_REJECTION_ROUNDS


def test_device_with_coincident_anchors_is_refused(write_capture):
    line = b"".join(b"0A0%d[1.00,1.00,0.00]=2.24 " % k for k in range(4))
    with pytest.raises(fp.InputError, match="--anchors"):
        list(fp.Gateway(write_capture(line), "dwm1001"))


def test_height_from_the_device_needs_anchors_with_z(write_capture):
    line = json.dumps({"anchor": list(ROOM), "range_m": AT_2_1, "height_m": 1}).encode()
    with pytest.raises(fp.InputError, match="anchors with z"):
        list(fp.Gateway(write_capture(line), "jsonl", anchors=ROOM))


def test_repeats_go_through_the_models_prefilter(write_capture):
    model = fp.fit({"range_m": [1, 2, 4], "true_range_m": [1, 2, 4]}, prefilter="trimmed")
    lines = [b'{"anchor": "A", "round": 1, "range_m": %r}\n' % range_m for range_m in (2.0, 2.0, 2.6)]
    anchors = pd.DataFrame({"anchor": ["A", "B"], "x": [0, 6], "y": [0, 0]})
    (batch,) = collect_rounds(
        fp.Gateway(write_capture(*lines), "jsonl", anchors=anchors, model=model, track=False)
    )
    assert batch.rounds.measurements.range_m == pytest.approx([2.2])


def test_one_anchor_at_the_origin_is_not_taken_for_a_fault(write_capture):
    fixes = fp.Gateway(write_capture(make_arduino_lines([2.0]) * 40), "arduino", anchors=ROOM)
    assert {result.fix.status for result in fixes} == {"too_few"}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"anchors": np.eye(3)}, "names its anchors"),
        ({"anchors": {}}, "anchors"),
        ({"anchors": {"A": (0, 0), "B": (1, 1, 1)}}, "anchors"),
        ({"anchors": {"A": (0, math.nan)}}, "finite"),
        ({"anchors": {"A": (0, 0), "B": (0, 0)}}, "every anchor"),
        ({"anchors": ROOM, "height": 1.0}, "anchors with z"),
        ({"height": {"T": "high"}}, "height"),
        ({"model": "site.model"}, "model"),
        ({"window_s": 0}, "window_s"),
        ({"rate_hz": math.nan}, "rate_hz"),
        ({"baud": "fast"}, "baud"),
    ],
)
def test_bad_arguments_are_refused_before_the_port_opens(options, expected):
    with pytest.raises(fp.InputError, match=expected):
        fp.Gateway("loop://", "trek", **options)


def test_an_embedded_gateway_is_warm_when_its_port_opens_and_imports_little(write_capture):
    script = f"""
import sys, firstpath as fp
from numba.core.dispatcher import Dispatcher

def count_signatures():
    modules = [module for name, module in sys.modules.items() if name.startswith("firstpath.")]
    return sum(len(k.overloads) for m in modules for k in vars(m).values() if isinstance(k, Dispatcher))

gateway = fp.Gateway(sys.argv[1], "arduino", anchors={ROOM})
gateway.warm_up()
warm = count_signatures()
assert len(list(gateway)) == 40 and count_signatures() == warm > 0
assert not {{"polars", "matplotlib", "click", "rich", "osqp", "paho"}} & sys.modules.keys()
"""
    subprocess.run(
        [sys.executable, "-c", script, write_capture(make_arduino_lines(AT_2_1) * 40)],
        check=True,
        timeout=TIMEOUT_S,
    )


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")
def test_an_embedded_locator_is_shared_by_threads_and_survives_a_fork():
    site = fp.simulate(points=1, repeats=1, rounds=300)
    locator = fp.Locator(site.anchors, height=site.height_m)

    def locate_both_ways(_=None):
        return np.array([locator.locate(ranges).values for ranges in site.ranges]), locator.locate_many(
            site.ranges
        ).values

    alone = locate_both_ways()
    with ThreadPoolExecutor(4) as pool:
        for shared in pool.map(locate_both_ways, range(4)):
            np.testing.assert_array_equal(shared, alone)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: np.testing.assert_array_equal(locate_both_ways(), alone)
    )
    child.start()
    child.join(TIMEOUT_S)
    child.kill()
    assert child.exitcode == 0
