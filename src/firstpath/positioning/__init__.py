"""Fixes from single rounds."""
