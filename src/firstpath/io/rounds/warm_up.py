"""A synthetic round, which makes the assembler compile or load its kernels."""

from collections.abc import Collection, Sequence

import numpy as np

from firstpath.core.anchor_map import AnchorMap
from firstpath.core.round_batch import RoundBatch
from firstpath.io.devices.base import RangeMessage
from firstpath.io.rounds.assembler import RoundAssembler
from firstpath.io.rounds.message_buffers import CaptureBuffer


def assemble_synthetic_round(columns: Collection[str], part_count: int) -> RoundBatch:
    """Return a round of one anchor with these `columns`.

    It is sent whole if `part_count` is 0, and otherwise in parts; more than one make a burst.
    """
    numbers: dict[str, Sequence[float]] = {name: [1.0] for name in columns if name != "cir"}
    message = RangeMessage("", ("A",), numbers, 0.0, whole=not part_count)
    message.cir = np.ones((1, 8), np.float32) if "cir" in columns else None
    assembler = RoundAssembler(AnchorMap.from_mapping({"A": (0, 0)}))
    buffer = CaptureBuffer(assembler.links, 1.0)
    return assembler.assemble_messages(buffer.add_messages([message] * max(part_count, 1), is_last=True))
