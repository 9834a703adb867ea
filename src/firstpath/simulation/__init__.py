"""Simulated sites, radio channels and devices."""
