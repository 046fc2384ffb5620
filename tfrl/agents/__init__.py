"""The base classes, then one file an algorithm."""
