"""Fuzz the decoders, and the stages behind them: `python -m tools.fuzz_decoders [SECONDS] [SEED]`.

Records of every dialect are mutated and fed in random chunks. A stream fails if it raises, decodes
differently when chunked, outgrows a buffer, hides the records after it, or takes long for its size.
"""

import random
import re
import sys
import time
import traceback
import warnings
from itertools import count, pairwise

from firstpath.gateway.clocks import CaptureClock
from firstpath.io.rounds.assembler import RoundAssembler
from firstpath.io.rounds.message_buffers import CaptureBuffer
from firstpath.io.sinks.json_lines import format_range_lines
from firstpath.io.sinks.recording import tabulate_rounds
from tests.io.devices.samples import RECORDS, append_checksum, check_invariants, decode_stream, get_ranges

MAX_S_PER_BYTE = 1 / 92_160  # the rate of the fastest serial port
TOKENS = [
    *(b"nan", b"NaN", b"-Infinity", b"1e999", b"1e17", b"9" * 400, b"9" * 5000, b"-0", b"", b"-", b"."),
    *(b"null", b"true", b"[]", b"{}", b"[[]]", b"[[1,2]]", b'""', b'"\\ud800"', b"-9223372036854775808"),
    *(b"\xb2", b"\x85", b"\xa0", b"1_0", b"\r", b"\n", b"\x55\x00", b"\x55\x04", b"(1,2)"),
    *(b'"cir"', b'"cir_0"', b'"round"', b'"time_s"', b'"anchor_x"', b'"anchor_y"', b'"height_m"', b"rssi"),
    *(b'"tdoa_m"', b'"toa_ns"', b'"reference_anchor"', b"[10:00:00] "),
]
WORD_PATTERN = re.compile(rb'"\w*"|\[[^\[\]]*\]|\([^()]*\)|[\w.]+')


def mutate_record(rng, record, others):
    data = bytearray(record)
    for _ in range(rng.randint(1, 4)):
        start = rng.randint(0, len(data))
        stop = min(len(data), start + rng.choice((1, 1, 3, 30, 1000)))
        match rng.randrange(6):
            case 0:
                data[start:stop] = rng.randbytes(stop - start)
            case 1:
                del data[start:stop]
            case 2:
                data[start:stop] = (data[start:stop] * rng.choice((2, 3, 70, 900)))[:20_000]
            case 3:
                data[start:start] = rng.choice(others)[rng.randrange(30) :][: rng.randrange(200)]
            case _ if words := [word.span() for word in WORD_PATTERN.finditer(bytes(data))]:
                data[slice(*rng.choice(words))] = rng.choice(TOKENS)
    return append_checksum(data[:-1]) if record[0] == 0x55 and rng.random() < 0.5 else bytes(data)


def check_stream(rng, device, stream, record, expected):
    start_s = time.process_time()
    whole, one = decode_stream(device, stream)
    assert time.process_time() - start_s < 0.02 + MAX_S_PER_BYTE * len(stream), "slow"
    check_invariants(whole)
    cuts = sorted(rng.choices(range(len(stream) + 1), k=rng.randrange(10)))
    chunked, other = decode_stream(device, *(stream[a:b] for a, b in pairwise([0, *cuts, len(stream)])))
    assert (repr(whole), one.error_count) == (repr(chunked), other.error_count), "chunking matters"
    after = get_ranges(decode_stream(device, stream, record, record)[0])
    assert after[-len(expected) :] == expected, "no resynchronisation"
    if whole:
        CaptureClock(10.0, one.SEQUENCE_PERIOD, one.IS_USER_DEFINED).assign_times(whole, 0.0)
        assembler = RoundAssembler(None, live=True)
        rounds = assembler.assemble_messages(
            CaptureBuffer(assembler.links, 0.5).add_messages(whole, is_last=True)
        )
        "".join(format_range_lines(rounds)).encode()
        tabulate_rounds(rounds)


def main(seconds=120.0, seed=0):
    warnings.simplefilter("error")
    rng, failures = random.Random(seed), set()
    for streams in count():
        if time.process_time() > seconds:
            print(f"{streams:,} streams, {len(failures)} kinds of failure")
            return len(failures)
        device = rng.choice(sorted({entry[0] for entry in RECORDS.values()}))
        entries = [entry for entry in RECORDS.values() if entry[0] == device]
        records = [entry[1] for entry in entries]
        stream = b"".join(mutate_record(rng, rng.choice(records), records) for _ in range(rng.randint(1, 3)))
        try:
            check_stream(rng, device, stream, *rng.choice(entries)[1:])
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            if (kind := (device, frame.filename, frame.lineno)) not in failures:
                failures.add(kind)
                print(f"{device}: {error!r} in {frame.name}, from {len(stream)} bytes: {stream[:600]!r}")


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
