"""Moves the heap to huge pages, so that code that runs after an idle period has fewer TLB misses."""

import contextlib
import ctypes
import re
import sys
from collections.abc import Iterator
from pathlib import Path

MADV_COLLAPSE = 25  # Linux 6.1; an older kernel rejects it
HUGE_PAGE_BYTES = 2 << 20
_HEAP_PATTERN = re.compile(rb"^([0-9a-f]+)-([0-9a-f]+) rw-p 0+ 00:00 0 *(?:\[heap\])?$", re.MULTILINE)


def collapse_heap_pages() -> None:
    """Ask Linux to back the anonymous memory that is in use with huge pages. Contents do not change."""
    if sys.platform != "linux":
        return
    advise = ctypes.CDLL(None).madvise
    advise.argtypes = ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int
    with contextlib.suppress(OSError):  # /proc is not mounted
        for address in find_heap_pages(Path("/proc/self/maps").read_bytes()):
            advise(address, HUGE_PAGE_BYTES, MADV_COLLAPSE)  # one at a time, since an unused page ends a call


def find_heap_pages(maps: bytes) -> Iterator[int]:
    """Yield the address of each huge page in a private anonymous mapping. None can span two mappings."""
    for start_text, stop_text in _HEAP_PATTERN.findall(maps):
        start = -(-int(start_text, 16) // HUGE_PAGE_BYTES) * HUGE_PAGE_BYTES
        yield from range(start, int(stop_text, 16) - HUGE_PAGE_BYTES + 1, HUGE_PAGE_BYTES)
