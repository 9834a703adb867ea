"""The sparse batch estimator, and the offline Smoother built on it."""
