"""Burst prefilters and range regressions."""
