"""What a gateway yields."""

from typing import Any, NamedTuple

from firstpath.core.fixes import Fix


class TagFix(NamedTuple):
    """A tag's fix. `round` counts the gateway's fixes, over all tags."""

    round: int
    time_s: float
    tag: str
    fix: Fix

    def to_dict(self) -> dict[str, Any]:
        """Return the fields of the fix's JSON line."""
        return {"round": self.round, "time_s": self.time_s, "tag": self.tag, **self.fix.to_dict()}


class TrackedTagFix(TagFix):
    """Has the velocity fields even while the track has no velocity yet."""

    __slots__ = ()

    def to_dict(self) -> dict[str, Any]:
        return {"round": self.round, "time_s": self.time_s, "tag": self.tag, **self.fix.to_dict(True)}
