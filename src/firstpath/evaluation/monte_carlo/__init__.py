"""Monte Carlo sweeps of position errors."""
