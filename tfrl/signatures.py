"""The parameters of users' functions."""

import inspect
from annotationlib import Format
from collections.abc import Callable
from typing import Any


def signature(function: Callable[..., Any]) -> inspect.Signature:
    """Its annotations may name what is imported only for type checkers."""
    return inspect.signature(function, annotation_format=Format.FORWARDREF)
