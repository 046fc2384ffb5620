"""Reads a Minari dataset that is on this machine."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfrl.datasets.files import require_memory
from tfrl.errors import UsageError, import_extra
from tfrl.spaces.actions import ActionLayout
from tfrl.spaces.observations import ObservationLayout


def minari_folder(path: Path) -> Path | None:
    """The folder with the data, whether `path` is that or its parent."""
    return next((folder for folder in (path / "data", path) if (folder / "metadata.json").is_file()), None)


def read_minari(path: Path) -> dict[str, Any]:
    """The constructor's arguments, from a dataset's folder or id."""
    minari = import_extra("minari", "Reading a Minari dataset", "minari")
    try:
        folder = minari_folder(path)
        source = minari.MinariDataset(folder) if folder else minari.load_dataset(path.as_posix(), download=False)
        layout = ObservationLayout(source.observation_space)
        step_bytes = 8 * ActionLayout(source.action_space).size
        step_bytes += sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in layout.leaves)
        require_memory(2 * source.total_steps * step_bytes)
        episodes = [episode for episode in source.iterate_episodes() if len(episode)]
    except UsageError:
        raise
    except FileNotFoundError as error:
        raise UsageError(
            f"There is no such file or local Minari dataset. To fetch one, run: minari download {path.as_posix()}"
        ) from error
    except (ValueError, KeyError, OSError, ImportError) as error:
        raise UsageError(f"Minari cannot read it: {error}") from error
    if not episodes:
        raise UsageError("It has no episodes. A dataset needs at least one step.")
    return _arguments(episodes, layout) | {"observation_space": layout.space, "action_space": source.action_space}


def _arguments(episodes: Sequence[Any], layout: ObservationLayout) -> dict[str, Any]:
    # An episode has one more observation and info than it has steps.
    leaves = [[leaf.pick(episode.observations) for episode in episodes] for leaf in layout.leaves]
    masks = [(episode.infos or {}).get("action_mask") for episode in episodes]
    given = [mask[: len(episode)] for mask, episode in zip(masks, episodes) if mask is not None]
    return {
        "observations": layout.nest([np.concatenate([one[:-1] for one in leaf]) for leaf in leaves]),
        "final_observations": layout.nest([np.stack([one[-1] for one in leaf]) for leaf in leaves]),
        "actions": np.concatenate([episode.actions for episode in episodes]),
        "rewards": np.concatenate([episode.rewards for episode in episodes]),
        "terminated": np.concatenate([episode.terminations for episode in episodes]),
        "episodes": np.repeat(np.arange(len(episodes)), list(map(len, episodes))),
        "action_masks": np.concatenate(given) if len(given) == len(episodes) else None,
    }
