"""The `posterior` method: a mixture of LOS and NLOS components."""
