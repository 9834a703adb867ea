import ctypes
import mmap
import sys
from unittest.mock import Mock

import numpy as np
import pytest

from firstpath.utils.huge_pages import HUGE_PAGE_BYTES, MADV_COLLAPSE, collapse_heap_pages, find_heap_pages

MAPS = b"""\
00400000-00a00000 rw-p 00000000 fe:00 4711                       /usr/bin/python3
013b0000-01800000 rw-p 00000000 00:00 0                          [heap]
01800000-01ab6000 rw-p 00000000 00:00 0                          [heap]
01ab6000-01e00000 rw-p 00000000 00:00 0                          [heap]
7f0000000000-7f0000200000 rw-p 00000000 00:00 0\x20
7f0000200000-7f0000800000 ---p 00000000 00:00 0\x20
7f0000800000-7f0000e00000 rw-s 00000000 00:01 12                 /dev/zero (deleted)
7ffc00000000-7ffc00800000 rw-p 00000000 00:00 0                  [stack]
"""


def test_heap_pages_are_those_within_one_private_anonymous_mapping():
    assert list(find_heap_pages(MAPS)) == [0x1400000, 0x1600000, 0x1800000, 0x1C00000, 0x7F0000000000]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux collapses pages")
def test_a_private_mapping_is_advised_and_a_shared_one_is_not(monkeypatch):
    # Not `np.ones`: what malloc returns may span two of the heap's mappings.
    private, shared = (
        np.frombuffer(mmap.mmap(-1, 3 * HUGE_PAGE_BYTES, flags))
        for flags in (mmap.MAP_PRIVATE, mmap.MAP_SHARED)
    )
    library = Mock()
    monkeypatch.setattr(ctypes, "CDLL", lambda name: library)
    collapse_heap_pages()
    calls = {call.args for call in library.madvise.call_args_list}
    for array, is_advised in ((private, True), (shared, False)):
        address = (array.ctypes.data // HUGE_PAGE_BYTES + 1) * HUGE_PAGE_BYTES
        assert ((address, HUGE_PAGE_BYTES, MADV_COLLAPSE) in calls) == is_advised
