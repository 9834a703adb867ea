"""From transports to stamped messages."""
