"""A training run: its configuration, its folder and its results."""
