"""Calibration without ground truth: the error model and the anchor positions."""
