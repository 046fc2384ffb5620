"""Tuned and article settings, as ALGORITHM.ENVIRONMENT.PRESET.toml."""
