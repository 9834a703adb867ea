"""Classifiers and regressors on plain arrays, in scikit-learn's style."""
