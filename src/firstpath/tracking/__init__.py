"""Fixes that use the history of each tag."""
