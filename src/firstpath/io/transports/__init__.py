"""Sources of bytes: files, pipes, serial ports, TCP, UDP and MQTT. Reading never blocks."""
