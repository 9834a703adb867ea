"""Cross-validation, experiments, Monte Carlo sweeps and reports."""
