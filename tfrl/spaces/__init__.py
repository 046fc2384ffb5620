"""Gymnasium spaces as arrays. Nothing here imports TensorFlow."""
