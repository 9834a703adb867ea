"""An asyncio service that reads a device over TCP and reports when a tag enters or leaves a zone.

The device is simulated, on loopback. For a real one, pass its serial port or URL and its `--device` name.
"""

import asyncio
import json
import math

import firstpath as fp

ZONE_CENTRE, ZONE_RADIUS_M = (8.0, 2.0), 2.0
site = fp.simulate(rounds=100)


async def send_simulated_rounds(_, writer):
    for time_s, ranges in zip(site.times_s.tolist(), site.ranges.tolist(), strict=True):
        record = {"tag": "cart", "time_s": time_s, "anchor": site.anchor_ids, "range_m": ranges}
        writer.write(json.dumps(record).encode() + b"\n")
        await asyncio.sleep(0.005)
    writer.close()


async def monitor_zone(gateway, end_time_s):
    tags_inside = set()
    async for _, time_s, tag, fix in gateway:
        clearance_m = math.dist(fix.position[:2], ZONE_CENTRE) - ZONE_RADIUS_M
        # The state changes only when the whole 95% circle is on one side of the boundary.
        is_certain = fix.status == "ok" and abs(clearance_m) > fix.radius95_m
        if is_certain and (clearance_m < 0) != (tag in tags_inside):
            tags_inside ^= {tag}
            print(f"{time_s:.1f} s: {tag} {'entered' if tag in tags_inside else 'left'} the zone")
        if time_s >= end_time_s:
            gateway.stop()


async def main():
    async with await asyncio.start_server(send_simulated_rounds, "127.0.0.1") as server:
        host, port = server.sockets[0].getsockname()
        anchors = dict(zip(site.anchor_ids, site.anchors, strict=True))
        gateway = fp.Gateway(f"socket://{host}:{port}", "jsonl", anchors=anchors, height=site.height_m)
        await monitor_zone(gateway, site.times_s[-1])


if __name__ == "__main__":
    asyncio.run(main())
