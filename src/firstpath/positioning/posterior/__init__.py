"""The posterior over position: modes, samples, covariance and status."""
