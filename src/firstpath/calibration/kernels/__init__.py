"""Compiled loops of the prefilters and regressions."""
