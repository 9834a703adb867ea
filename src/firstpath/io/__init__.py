"""Tables, devices, transports and sinks."""
