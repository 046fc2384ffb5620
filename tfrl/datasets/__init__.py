"""Logged episodes and their file formats. Nothing here imports TensorFlow.

A format reads into the arguments of `Dataset` and writes from them, so every check is made once, by the constructor.
"""
