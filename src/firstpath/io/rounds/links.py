"""Indices and state for tags and links. A link is a tag with an anchor or, for TDOA, a pair of anchors."""

from typing import NamedTuple

import numpy as np

from firstpath.core.arrays import Array, Ints
from firstpath.core.measurements import Ids, Measurements
from firstpath.core.round_validity import RANGE_LINK, TDOA_LINK, TOA_LINK
from firstpath.io.rounds.kernels import LINK_STATE, TAG_STATE

type LinkKey = str | tuple[str, str | None]
"""`anchor` for a range, `(anchor, reference_anchor)` for a difference, `(anchor, None)` for `toa_m`."""

INITIAL_CAPACITY = 64
MAX_DENSE_KEYS_PER_ROW = 4  # up to this, counting keys is faster than sorting them


class LinkState(NamedTuple):
    """The kernels' records. A new tuple replaces this one when an array grows."""

    tags: Array
    links: Array


class TagLinks(dict[LinkKey, int]):
    """One tag's link indices. Looking up a new key allocates a link."""

    __slots__ = ("_table", "index")

    def __init__(self, table: LinkTable, index: int) -> None:
        self._table, self.index = table, index

    def __missing__(self, key: LinkKey) -> int:
        self[key] = index = self._table.allocate_link(self.index, key)
        return index


class LinkTable(dict[str, TagLinks]):
    """`table[tag][key]` is an index into `table.state.links`. Looking up a new tag allocates it."""

    def __init__(self) -> None:
        self.state = LinkState(np.zeros(INITIAL_CAPACITY, TAG_STATE), np.zeros(INITIAL_CAPACITY, LINK_STATE))
        self.link_count = 0  # including the free ones
        self._free_tags: list[int] = []
        self._free_links: list[int] = []

    def __missing__(self, tag: str) -> TagLinks:
        index = self._free_tags.pop() if self._free_tags else len(self)
        if index == len(self.state.tags):
            self.state = self.state._replace(tags=_grow_records(self.state.tags))
        self[tag] = links = TagLinks(self, index)
        return links

    def allocate_link(self, tag_index: int, key: LinkKey) -> int:
        if self._free_links:
            index = self._free_links.pop()
        else:
            index, self.link_count = self.link_count, self.link_count + 1
            if index == len(self.state.links):
                self.state = self.state._replace(links=_grow_records(self.state.links))
        link = self.state.links[index]
        link["tag"] = tag_index
        link["kind"] = RANGE_LINK if isinstance(key, str) else TOA_LINK if key[1] is None else TDOA_LINK
        return index

    def release_tag(self, tag: str) -> None:
        """Free a tag and its links, and reset their state."""
        if (links := self.pop(tag, None)) is not None:
            self.state.tags[links.index] = 0
            self.state.links[list(links.values())] = 0
            self._free_tags.append(links.index)
            self._free_links += links.values()

    def encode_rows(self, rows: Measurements) -> Ints:
        """Return the link index of each row, shape (rows,)."""
        blank = Ids(np.zeros(len(rows), np.int64), ("",))
        tags, anchors = rows.ids.get("tag", blank), rows.ids["anchor"]
        references = rows.ids.get("reference_anchor", blank)
        reference_codes, reference_names = references.codes, (*references.names, "", None)
        if rows.has_time_differences:
            reference_codes = np.where(np.isnan(rows.range_m), reference_codes, len(references.names))
            reference_codes[~np.isnan(rows.get_column("toa_m"))] = len(references.names) + 1
        shape = len(tags.names), len(anchors.names), len(reference_names)
        keys, inverse = _find_unique((tags.codes * shape[1] + anchors.codes) * shape[2] + reference_codes)
        indices = []
        for tag, anchor, reference in np.transpose(np.unravel_index(keys, shape)).tolist():
            name, other = anchors.names[anchor], reference_names[reference]
            indices.append(self[tags.names[tag]][name if other == "" else (name, other)])
        return np.array(indices, np.int64)[inverse]

    def decode_links(self) -> dict[str, Ids]:
        """Return the `tag`, `anchor` and `reference_anchor` ids of every link; the inverse of encoding."""
        ids = [("", "", "")] * self.link_count
        for tag, links in self.items():
            for key, index in links.items():
                ids[index] = (tag, key, "") if isinstance(key, str) else (tag, key[0], key[1] or "")
        columns = map(Ids.from_values, zip(*ids, strict=True))
        return dict(zip(("tag", "anchor", "reference_anchor"), columns, strict=True))


def _grow_records(records: Array) -> Array:
    return np.concatenate([records, np.zeros_like(records)])


def _find_unique(keys: Ints) -> tuple[Ints, Ints]:
    """`np.unique` with the inverse, for non-negative keys."""
    if keys.max() > MAX_DENSE_KEYS_PER_ROW * len(keys):
        return np.unique(keys, return_inverse=True)
    is_present = np.bincount(keys) > 0
    return np.flatnonzero(is_present), (np.cumsum(is_present) - 1)[keys]
