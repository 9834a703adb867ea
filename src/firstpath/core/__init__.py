"""Measurements, rounds, anchors and fixes: the data types that every other package shares."""
