"""Spaces as JSON, for checkpoints and exports."""

from typing import Any

import numpy as np
from gymnasium import spaces

from tfrl.spaces.observations import is_text


def _bound(values: np.ndarray) -> float | str | list[float | str]:
    """One number where all are equal. Infinities become text, which strict JSON readers accept."""
    items = [str(item) if item in (np.inf, -np.inf) else item for item in values.ravel().tolist()]
    return items[0] if len(set(items)) == 1 else items


def space_to_config(space: Any) -> dict[str, Any]:
    if isinstance(space, spaces.Dict):
        return {"type": "Dict", "spaces": [[key, space_to_config(child)] for key, child in space.items()]}
    if isinstance(space, spaces.Tuple):
        return {"type": "Tuple", "spaces": [space_to_config(child) for child in space]}
    if is_text(space):
        return {"type": "Text"}
    array = {"shape": [int(size) for size in space.shape], "dtype": space.dtype.name}
    if isinstance(space, spaces.Box):
        return {"type": "Box", **array, "low": _bound(space.low), "high": _bound(space.high)}
    if isinstance(space, spaces.Discrete):
        return {"type": "Discrete", **array, "n": int(space.n), "start": int(space.start)}
    if isinstance(space, spaces.MultiDiscrete):
        return {"type": "MultiDiscrete", **array, "nvec": space.nvec.tolist(), "start": space.start.tolist()}
    # MultiBinary(4) and MultiBinary([4]) have one shape, and are unequal.
    return {"type": "MultiBinary", **array, "n": np.asarray(space.n).tolist()}


def space_from_config(config: dict[str, Any]) -> Any:
    match config["type"]:
        case "Dict":
            return spaces.Dict([(key, space_from_config(child)) for key, child in config["spaces"]])
        case "Tuple":
            return spaces.Tuple(map(space_from_config, config["spaces"]))
        case "Text":
            return spaces.Text(1)  # Only its place matters.
        case "Box":
            low, high = (np.resize(np.array(config[end], config["dtype"]), config["shape"]) for end in ("low", "high"))
            return spaces.Box(low, high, config["shape"], config["dtype"])
        case "Discrete":
            return spaces.Discrete(config["n"], start=config["start"], dtype=config["dtype"])
        case "MultiDiscrete":
            return spaces.MultiDiscrete(config["nvec"], config["dtype"], start=config["start"])
        case _:
            shape = config["shape"]
            return spaces.MultiBinary(config.get("n", shape[0] if len(shape) == 1 else shape))
