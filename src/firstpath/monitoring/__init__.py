"""Residual statistics and configuration checks over many rounds."""
