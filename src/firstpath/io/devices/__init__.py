"""One decoder for each device: bytes in, messages out. Nothing here does I/O."""
