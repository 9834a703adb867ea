"""Compilation, threads, atomic writes and message formatting. Nothing here knows about ranging."""
