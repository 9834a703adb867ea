"""From the bytes of a serial port to a live track."""
