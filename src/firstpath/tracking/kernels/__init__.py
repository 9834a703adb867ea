"""The Tracker's compiled filter."""
