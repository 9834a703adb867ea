"""The tracks of all tags, in one array that the kernels index."""

from collections import OrderedDict

from firstpath.core.arrays import Array, allocate_aligned_zeros
from firstpath.tracking.kernels.state import TRACK


class TrackTable:
    """Maps tags to rows of `tracks`, and evicts the least recently used tag beyond `max_tags`.

    Attributes
    ----------
    tracks : ndarray of dtype TRACK
        Replaced by a larger array when it is full.
    """

    def __init__(self, max_tags: int) -> None:
        self.max_tags = max_tags
        self.tracks: Array = allocate_aligned_zeros(1, TRACK)
        self._index_by_tag: OrderedDict[str | None, int] = OrderedDict()  # least recently used first
        self._free_indices: list[int] = []

    def acquire_index(self, tag: str | None) -> int:
        """Return the row of a tag's track, or its bitwise complement if the tag is new."""
        index_by_tag = self._index_by_tag
        if tag in index_by_tag:
            index_by_tag.move_to_end(tag)
            return index_by_tag[tag]
        if len(index_by_tag) == self.max_tags:
            self._free_indices.append(index_by_tag.popitem(last=False)[1])
        index_by_tag[tag] = index = self._free_indices.pop() if self._free_indices else len(index_by_tag)
        if index == len(self.tracks):
            tracks, self.tracks = self.tracks, allocate_aligned_zeros(min(2 * index, self.max_tags), TRACK)
            self.tracks[:index] = tracks
        return ~index

    def find_index(self, tag: str | None) -> int | None:
        """Return the row of a tag's track, or None, without counting as a use."""
        return self._index_by_tag.get(tag)

    def remove_tag(self, tag: str | None) -> None:
        """Free a tag's row, if it has one."""
        if tag in self._index_by_tag:
            self._free_indices.append(self._index_by_tag.pop(tag))
