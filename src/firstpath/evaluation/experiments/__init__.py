"""The papers' experiments on ranges."""
