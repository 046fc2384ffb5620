"""The logged episodes that a run learns from, as its data or as demonstrations."""

from collections.abc import Iterator, Sequence

import gymnasium

from tfrl.agents.agent import Agent
from tfrl.datasets.read import read_dataset
from tfrl.errors import UsageError
from tfrl.runs.scores import shown
from tfrl.runs.settings import COLUMNS, RunSettings


class LoggedEpisodes:
    def __init__(self, path: str, settings: RunSettings, spaces: Sequence[gymnasium.Space] | None) -> None:
        """Without an environment's `spaces`, some episodes are held out: the same ones for every seed."""
        options = {name: getattr(settings, name) for name in COLUMNS}
        options |= dict(zip(("observation_space", "action_space"), spaces or ()))
        whole = read_dataset(path, **options)
        self.path, self.fingerprint, self.spaces = (
            path,
            whole.fingerprint,
            (whole.observation_space, whole.action_space),
        )
        self.mean_return = float(whole.returns.mean())
        self.training, self.held_out = (whole, None) if spaces else whole.split()
        self._size, self._inferred = f"{len(whole):,} steps in {len(whole.lengths):,} episodes", whole.inferred

    def description(self) -> Iterator[str]:
        held_out = "" if self.held_out is None else f", and held out {len(self.held_out.lengths):,} of them"
        yield f"Read {self._size}{held_out}. Their mean logged return is {shown(self.mean_return)}"
        for role, space in zip(("observation", "action"), self.spaces):
            if f"{role}_space" in self._inferred:
                columns = f", from {', '.join(self.training.columns[role])}" if self.training.columns else ""
                yield f"Inferred the {role} space {space}{columns}"


def require_same_logs(agent: Agent, logs: LoggedEpisodes | None) -> None:
    """A checkpoint holds no dataset, so it can continue only with the one that it has learned from."""
    if agent.notes.get("data_fingerprint") != (logs and logs.fingerprint):
        cause = (
            f"{logs.path} is not the data that this run began with" if logs else "This run began with demonstrations"
        )
        raise UsageError(f"{cause}. Give it what it had then, or start a new run from it with --init.")
