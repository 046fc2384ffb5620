"""Encoders, networks, heads and the policy."""
