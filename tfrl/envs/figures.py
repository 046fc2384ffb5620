"""The user's own figures, from the `info` of each episode's last step."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from tfrl.errors import UsageError
from tfrl.spaces.observations import Raw

SUCCESS = "is_success"


def info_keys(log_info: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys([SUCCESS, *log_info]))


def as_numbers(values: Mapping[str, Raw]) -> dict[str, float]:
    """None stands for a figure that was not given. Nobody asked for `is_success`, so it may be anything."""
    numbers: dict[str, float] = {}
    for key, value in values.items():
        try:
            numbers |= {} if value is None else {key: float(np.asarray(value, float).reshape(()))}
        except TypeError, ValueError:
            if key != SUCCESS:
                raise UsageError(f"To be logged, info[{key!r}] must be one number. Received: {value!r}") from None
    return numbers


def means(figures: Sequence[Mapping[str, float]], log_info: Iterable[str]) -> dict[str, float]:
    """Each over the episodes that gave it, under its name in the logs. One of `log_info` that none gave is NaN."""
    logs = {}
    for key in info_keys(log_info):
        if (values := [one[key] for one in figures if key in one]) or key in log_info:
            logs["success_rate" if key == SUCCESS else f"mean_{key}"] = float(np.mean(values or np.nan))
    return logs
