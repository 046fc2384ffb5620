"""Storing transitions and sampling batches."""
