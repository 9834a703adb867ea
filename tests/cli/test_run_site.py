"""One `firstpath run` process as a site's service, with every kind of source and sink at once."""

import json
import os
import re
import signal
import threading
from collections import Counter
from contextlib import ExitStack

import pandas as pd
import pytest

from firstpath.io.sinks.mqtt import OFFLINE, ONLINE
from firstpath.io.sinks.queue_worker import MAX_QUEUED_FIXES
from firstpath.simulation.mock_device import MockDevice
from tests.gateway.helpers import (
    Process,
    connect_udp,
    encode_jsonl_round,
    parse_json_lines,
    read_metrics,
    wait_until,
    write_anchors,
)
from tests.gateway.mosquitto import Mosquitto
from tests.io.devices.samples import AT_2_1, ROOM, make_mc_line

STATUS_TOPIC = "site/$gateway/status"
UDP_TAG_COUNT = 100
SHIFT_M = 0.25


class Site:
    """Tag 1 is on a TREK port, 2 on a MaUWB port, `mqtt` on the broker, and udp0... on UDP.

    Tag `split` has half of each round on UDP, and half on the broker.
    """

    def __init__(self, run, trek, mauwb, broker, sender, metrics_url):
        self.run, self.trek, self.mauwb, self.broker, self.sender = run, trek, mauwb, broker, sender
        self.metrics_url, self.sent_counts, self.message_count = metrics_url, Counter(), 0

    def get_metric(self, name, *labels):
        values = read_metrics(self.metrics_url)[f"firstpath_{name}"]
        return values[labels] if labels else sum(values.values())

    def send_udp_rounds(self, datagram_count=1):
        tags = [f"udp{index}" for index in range(UDP_TAG_COUNT)]
        for _ in range(datagram_count):
            self.sender.send(b"".join(self._encode_round(tag, ROOM) for tag in tags))
            self.sent_counts.update(tags)
        self._wait_until_read([], datagram_count * len(tags))

    def send_serial_rounds(self):
        self.trek.send_bytes(make_mc_line(AT_2_1, tag=1))
        self.mauwb.send_bytes(b"AT+RANGE=tid:2,mask:0F,range:(224,412,500,361),ancid:(0,1,2,3)\r\n")
        self._wait_until_read(["1", "2"], 2)

    def send_all_rounds(self):
        self.send_udp_rounds()
        self.send_serial_rounds()
        first, second = (self._encode_round("split", {k: ROOM[k] for k in names}) for names in ("01", "23"))
        self.sender.send(first)
        self.broker.publish_message("ranges", second + self._encode_round("mqtt", ROOM))
        self._wait_until_read(["split", "mqtt"], 3)

    def _encode_round(self, tag, anchors):
        return encode_jsonl_round(tag, (2, 1), anchors, round=self.sent_counts[tag])

    def _wait_until_read(self, tags, message_count):
        self.sent_counts.update(tags)
        self.message_count += message_count
        self.run.wait_until(lambda: self.get_metric("source_messages_total") == self.message_count)


def parse_counts(pattern, text):
    return [int(count.replace(",", "")) for count in re.search(pattern, text).groups()]


def test_every_round_is_accounted_for_through_a_stall_a_broker_restart_and_reloads(tmp_path):
    pytest.importorskip("prometheus_client")
    broker, anchors = Mosquitto(tmp_path), write_anchors(tmp_path / "anchors.csv", ROOM)
    reading, writing = os.pipe()
    with ExitStack() as stack:
        output, first_broker_run = stack.enter_context(os.fdopen(reading)), stack.enter_context(ExitStack())
        first_broker_run.enter_context(broker)
        trek, mauwb = (stack.enter_context(MockDevice(device)) for device in ("trek", "mauwb"))
        (tmp_path / "site.toml").write_text(f"""
            sources = [
                {{address = "{trek.port}", device = "trek"}},
                {{address = "{mauwb.port}", device = "mauwb"}},
                "udp://127.0.0.1:0",
                "{broker.url}/ranges",
            ]
            device = "jsonl"
            anchors = "anchors.csv"
            window = 1000  # a loaded machine must not split a round
            mqtt = "{broker.url}/site"
            record = "site.csv.gz"
            rotate = "20kB"
            metrics = 0
        """)
        run = stack.enter_context(Process("run", "--config", tmp_path / "site.toml", stdout=writing))
        os.close(writing)
        for pattern, count in (("Opened", 2), ("Subscribed", 1), ("Publishing", 1)):
            run.wait_for_message(pattern, count)
        sender = stack.enter_context(connect_udp(run.wait_for_message(r"udp://[\d.]+:\d+")))
        site = Site(run, trek, mauwb, broker, sender, run.wait_for_message(r"http://127.0.0.1:\S+"))

        # Nothing reads standard output, until its pipe and its queue have overflowed.
        site.send_all_rounds()
        while not site.get_metric("sink_fixes_total", "dropped", "stdout"):
            site.send_udp_rounds(5)
        site.send_all_rounds()
        assert site.sent_counts.total() > MAX_QUEUED_FIXES
        consumer = threading.Thread(target=run.out.extend, args=(output,))
        consumer.start()

        first_broker_run.close()
        run.wait_for_message("Trying again", 2)
        site.send_udp_rounds()
        site.send_serial_rounds()
        stack.enter_context(broker)
        for pattern in ("Subscribed", "Publishing"):
            run.wait_for_message(pattern, 2)
        messages = stack.enter_context(broker.subscribe_to_topics("site/#"))
        run.wait_until(lambda: (STATUS_TOPIC, ONLINE) in messages)

        anchors.write_text("anchor,x,y\n0,0,0\n1,six,0\n")
        run.child.send_signal(signal.SIGHUP)
        run.wait_for_message("previous anchors and model stay in use")
        site.send_all_rounds()
        write_anchors(anchors, {name: (x + SHIFT_M, y) for name, (x, y) in ROOM.items()})
        run.child.send_signal(signal.SIGHUP)
        run.wait_for_message("Reloaded")
        for _ in range(20):
            site.send_all_rounds()
        metrics = read_metrics(site.metrics_url)

        assert run.wait_for_exit(signal.SIGTERM) == 0
        consumer.join()
        wait_until(lambda: (STATUS_TOPIC, OFFLINE) in messages)

    summary, printed = "".join(run.err), parse_json_lines("".join(run.out))
    (fix_count,) = parse_counts(r"([\d,]+) rounds\.", summary)
    written_count, dropped_count = parse_counts(
        r"Standard output: ([\d,]+) written, ([\d,]+) dropped", summary
    )
    assert (len(printed), written_count + dropped_count) == (written_count, fix_count)
    assert [fix["round"] for fix in printed] == sorted({fix["round"] for fix in printed})
    assert sum(parse_counts(r"MQTT \S+ ([\d,]+) delivered, ([\d,]+) dropped", summary)) == fix_count

    paths = sorted(tmp_path.glob("site-*.csv.gz"))
    recorded = pd.concat(pd.read_csv(path, dtype={"tag": str}) for path in paths)
    range_counts = recorded.dropna(subset="range_m").groupby(["tag", "round"]).size()
    assert len(paths) > 1
    assert recorded["round"].unique().tolist() == list(range(fix_count))
    assert set(range_counts) == {4}
    assert range_counts.groupby("tag").size().to_dict() == site.sent_counts

    last_fixes = {fix["tag"]: fix for fix in printed if fix["ranges_used"]}
    published = {payload for _, payload in messages}
    assert last_fixes.keys() == site.sent_counts.keys()
    for fix in last_fixes.values():
        assert (fix["x"], fix["y"]) == pytest.approx((2 + SHIFT_M, 1), abs=0.1)
    assert {json.loads(payload).get("round") for payload in published} >= {
        f["round"] for f in last_fixes.values()
    }
    assert metrics["firstpath_reloads_total"] == {("success",): 1, ("failure",): 1}
    assert metrics["firstpath_anchor_residual_meters"].keys() == {(name,) for name in ROOM}
    assert metrics["firstpath_latency_seconds_count"][()] > MAX_QUEUED_FIXES


def test_broker_publishes_the_last_will_of_a_killed_gateway(tmp_path):
    with Mosquitto(tmp_path) as broker, broker.subscribe_to_topics(STATUS_TOPIC) as messages:
        with Process("run", "udp://127.0.0.1:0", "--device", "jsonl", "--mqtt", f"{broker.url}/site") as run:
            run.wait_until(lambda: messages == [(STATUS_TOPIC, ONLINE)])
        wait_until(lambda: messages[-1] == (STATUS_TOPIC, OFFLINE))
        with broker.subscribe_to_topics(STATUS_TOPIC) as retained:
            assert wait_until(lambda: retained) == [(STATUS_TOPIC, OFFLINE)]
