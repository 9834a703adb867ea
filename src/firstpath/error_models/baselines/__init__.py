"""The published methods, as error models with one component."""
