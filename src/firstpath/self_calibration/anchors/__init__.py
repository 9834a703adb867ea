"""Anchor positions from ranges between anchors, from a tag's log, or from both."""
