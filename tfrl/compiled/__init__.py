"""The fast path: blocks of updates in one call, and acting outside TensorFlow."""
