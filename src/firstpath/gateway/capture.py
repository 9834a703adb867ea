"""A saved capture, read through the same decoders as a live port."""

from collections.abc import Iterable, Iterator
from itertools import chain

from firstpath.core.errors import InputError
from firstpath.core.round_batch import RoundBatch
from firstpath.io.devices.base import RangeMessage
from firstpath.io.rounds.assembler import RoundAssembler
from firstpath.io.rounds.message_buffers import CaptureBuffer


def iter_capture_rounds(
    reads: Iterable[list[RangeMessage]], assembler: RoundAssembler, window_s: float, name: str
) -> Iterator[RoundBatch]:
    """Yield the rounds of the capture `name`, in batches of bounded size. `reads` has its stamped messages.

    Raises
    ------
    InputError
        If no anchor has a position, or a round is above the limit of anchors.
    """
    buffer = CaptureBuffer(assembler.links, window_s)
    for messages in chain(reads, [None]):
        if rounds := buffer.add_messages(messages or [], is_last=messages is None):
            try:
                batch = assembler.assemble_messages(rounds)
            except InputError as error:
                raise InputError(f"{name}: {error}") from None
            if not assembler.geometry.dimensions:
                raise InputError(f"{name}: {assembler.geometry.describe_missing_positions()}")
            yield batch
