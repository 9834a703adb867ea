"""From a measurement to the likelihood of each true distance."""
