"""Compiled loops of the classifiers and regressors."""
