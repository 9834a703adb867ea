"""Conversion of device messages to the rows of a measurement table."""

import math
from collections.abc import Sequence
from itertools import chain

import numpy as np

from firstpath.core.arrays import Array, Ints
from firstpath.core.measurements import Ids, Measurements
from firstpath.core.round_batch import RoundBatch
from firstpath.io.devices.base import RangeMessage
from firstpath.io.rounds.links import LinkKey

type MessageRound = Sequence[RangeMessage]
"""The stamped messages of one round, in order of arrival."""


def get_link_keys(message: RangeMessage) -> Sequence[LinkKey]:
    """Return the link of each of the message's rows, as `LinkTable.encode_rows` would find it."""
    numbers = message.numbers
    if message.reference_anchors is None and "toa_m" not in numbers:
        return message.anchors
    references = message.reference_anchors or [""] * len(message.anchors)
    if "range_m" not in numbers and "toa_m" not in numbers and all(references):
        return [*zip(message.anchors, references, strict=True)]
    missing = [math.nan] * len(message.anchors)
    rows = zip(
        message.anchors,
        references,
        numbers.get("range_m", missing),
        numbers.get("toa_m", missing),
        strict=True,
    )
    return [
        (anchor, None)
        if not math.isnan(toa_m)
        else (anchor, reference)
        if reference and math.isnan(range_m)
        else anchor
        for anchor, reference, range_m, toa_m in rows
    ]


def get_round_headers(rounds: RoundBatch) -> list[tuple[int, float, str]]:
    """Return the number, time and tag of each round that was assembled from messages."""
    rows, firsts = rounds.measurements, rounds.starts[:-1]
    numbers = rows.numbers["round"][firsts].astype(np.int64).tolist()
    times_s = np.maximum.reduceat(rows.numbers["time_s"], firsts).tolist()
    return list(zip(numbers, times_s, rows.ids["tag"].take(firsts).to_strings(), strict=True))


class MessageTabulator:
    """Numbers rounds from 0. A column that has appeared once is in every later table."""

    def __init__(self) -> None:
        self.round_count = 0
        self._column_names = {"range_m": None}  # an ordered set
        self._tap_count = 0

    def tabulate_rounds(self, rounds: Sequence[MessageRound]) -> tuple[Measurements, Ints]:
        """Return the rows of `rounds`, and the `starts` of a RoundBatch."""
        messages = list(chain.from_iterable(rounds))
        sizes = np.array([len(message.anchors) for message in messages])
        message_starts = np.concatenate(([0], sizes.cumsum()))
        starts = message_starts[np.cumsum([0, *map(len, rounds)])]
        row_count, round_sizes = int(starts[-1]), starts[1:] - starts[:-1]
        first, self.round_count = self.round_count, self.round_count + len(rounds)
        numbers = {
            "round": np.arange(first, self.round_count, dtype=np.float64).repeat(round_sizes),
            "time_s": np.array([message.time_s for message in messages], np.float64).repeat(sizes),
        }
        self._column_names |= dict.fromkeys(chain.from_iterable([message.numbers for message in messages]))
        for name in self._column_names:
            parts = [m.numbers[name] if name in m.numbers else [math.nan] * len(m.anchors) for m in messages]
            numbers[name] = np.fromiter(chain.from_iterable(parts), np.float64, row_count)
        tags = Ids.from_strings([messages[0].tag for messages in rounds])
        ids = {
            "tag": Ids(tags.codes.repeat(round_sizes), tags.names),
            "anchor": Ids.from_strings(chain.from_iterable([message.anchors for message in messages])),
        }
        if "tdoa_m" in numbers:
            references = [message.reference_anchors or [""] * len(message.anchors) for message in messages]
            ids["reference_anchor"] = Ids.from_strings(chain.from_iterable(references))
        return Measurements(numbers, ids, self._stack_waveforms(messages, message_starts)), starts

    def _stack_waveforms(self, messages: list[RangeMessage], starts: Ints) -> Array | None:
        waveforms = {index: message.cir for index, message in enumerate(messages) if message.cir is not None}
        self._tap_count = max([self._tap_count, *(taps.shape[1] for taps in waveforms.values())])
        if not self._tap_count:
            return None
        cir = np.zeros((starts[-1], self._tap_count), np.float32)
        for index, taps in waveforms.items():
            cir[starts[index] : starts[index + 1], : taps.shape[1]] = taps
        return cir
