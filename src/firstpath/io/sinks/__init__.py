"""Destinations of fixes and recordings."""
