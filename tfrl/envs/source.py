"""Where transitions come from in `fit`: Gymnasium environments, whose episodes go on between calls."""

import warnings
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from gymnasium.vector import SyncVectorEnv

from tfrl.envs.figures import info_keys
from tfrl.envs.group import Env, EnvGroup, Start, group
from tfrl.envs.journal import Journal
from tfrl.envs.seeds import episode_seed
from tfrl.envs.tripwire import Tripwire
from tfrl.errors import NonFiniteError
from tfrl.spaces.observations import Observed
from tfrl.spaces.reader import Reader
from tfrl.spaces.rows import Room, Rows, State

# Actions for the environments, the same in the networks' terms, and with memory the states that they came from.
Choice = tuple[np.ndarray, ...]
# Takes what the environments see, which of them begin an episode, and the number of steps so far.
Explore = Callable[[Observed, np.ndarray, int], Choice]


class Episode(NamedTuple):
    score: float
    length: int
    final_reward: float
    actions: list[np.ndarray]  # Empty unless `Source.keep_actions` is set.
    info: dict[str, float]  # `is_success` and the keys of `log_info`, where its last step had them.


class EpisodeRestartWarning(UserWarning):
    """The episode in progress could not be restored, so a new one began."""


class Source:
    plays = True

    def __init__(self, reader: Reader, seed: int, log_info: Sequence[str]) -> None:
        self._reader, self._seed, self.log_info = reader, seed, log_info
        self.keep_actions = False
        self.envs: EnvGroup
        self.observed: Observed
        self._first: np.ndarray
        self._scores: np.ndarray
        self._env: Env | None = None
        self._wire: Tripwire | None = None  # Set while the environment is lent out in a known state.
        self._in_step = False  # Whether the environment is where the journal ends.
        self._failure: Exception | None = None
        self._journal = Journal([])
        self._chosen: Choice | None = None  # For a step that has not ended well, and is to be taken again.
        self._held: Rows | None = None  # Taken from the environments, and not yet handed over.
        self._finished: list[Episode] = []

    def attach(self, env: Env, step: int) -> None:
        """Continues the episodes in progress on `env`, restoring them unless it is just as it was lent."""
        wire, self._wire, self._failure = self._wire, None, None
        if wire:
            wire.remove()
            if env is self._env and not wire.tripped:
                return
        self._in_step, self._env, self.envs = False, env, group(env, self._reader)
        self._restore(step)
        self._in_step = True

    def _restore(self, step: int) -> None:
        if self._journal.starts:
            found = self._journal.replay(self.envs)
            if found is not None and all(map(np.array_equal, found.leaves, self.observed.leaves)):
                return
            warnings.warn(
                f"The episode in progress at step {step} could not be restored, so a new episode begins. "
                "Training goes on, but will not match an uninterrupted run bit for bit.",
                EpisodeRestartWarning,
                stacklevel=5,
            )
        seed = episode_seed("training", self._seed, step)
        self.observed, self._chosen = self.envs.reset(seed), None
        self._journal = Journal([seed + row for row in range(self.envs.count)])
        self._first, self._scores = ~self.envs.nowhere, np.zeros(self.envs.count)

    def lend(self) -> None:
        """Others may play the environment from now until the next `attach`."""
        if self._env is not None and self._in_step and not self._wire:
            core = self._env.unwrapped
            members = core.envs if isinstance(core, SyncVectorEnv) else []
            self._wire = Tripwire([core, *(member.unwrapped for member in members)])

    def take(self, room: Room, step: int, explore: Explore, stopping: Callable[[], bool]) -> Rows | None:
        """Up to `room` transitions, the first of which is number `step`. It returns early where an episode ends."""
        if self._held is None:
            if self._failure:
                raise self._failure
            try:
                self._play(room.steps, step, explore, stopping)
            except BaseException as error:
                self._in_step = False
                if self._held is None or not isinstance(error, Exception):
                    raise
                self._failure = error  # The steps before it did happen, so they go first.
        rows, self._held = self._held, None
        if rows is not None and (count := room.fitting(rows)) < rows.size:
            rows, self._held = rows.select(slice(count)), rows.select(slice(count, None))
        return rows

    def pop_episodes(self, rows: Rows) -> list[Episode]:
        """Those that ended in `rows`, which `take` has just given."""
        if not self._finished:
            return []
        count = np.count_nonzero(rows["ended"])
        episodes, self._finished = self._finished[:count], self._finished[count:]
        return episodes

    def _play(self, wanted: float, step: int, explore: Explore, stopping: Callable[[], bool]) -> None:
        """The tight loop. Only a stretch's first step can begin an episode, and only its last can end one."""
        envs, record = self.envs, self._journal.record
        first, idle, nowhere, last = self._first, envs.idle, envs.nowhere, step + wanted
        seen, outcomes = [self.observed], []
        try:
            while True:
                self._chosen = choice = self._chosen or explore(self.observed, self._first, step)
                observed, rewards, terminated, ended = envs.step(choice[0])
                after = observed
                if ended is not nowhere:
                    # Nothing is recorded before the reset, so a failure in it leaves a journal that replays.
                    rows = ended.nonzero()[0]
                    starts, figures = envs.generators(rows), envs.figures(rows, info_keys(self.log_info))
                    observed = after.replace(rows, envs.restart(rows))
                record(choice[0])
                seen.append(after)
                outcomes.append((rewards, terminated, ended, *choice[1:]))
                self.observed, self._first, self._chosen = observed, ended, None
                self._scores += rewards
                step += envs.count
                if ended is not nowhere:
                    self._finish(rows, rewards, starts, figures)
                if ended is not nowhere or idle is not None or step >= last or stopping():
                    break
        except NonFiniteError as error:
            remedy = "Nothing was learned from it; fix the environment and resume."
            raise NonFiniteError(f"{error} at step {step + 1}. {remedy}") from None
        finally:
            if outcomes:
                self._hold(first, seen, outcomes, idle)

    def _hold(
        self,
        first: np.ndarray,
        seen: list[Observed],
        outcomes: Sequence[tuple[np.ndarray, ...]],
        idle: np.ndarray | None,
    ) -> None:
        count, envs, names = self.envs.count, self.envs.numbers, ("rewards", "terminated", "ended", "actions", "states")
        if len(outcomes) == 1:
            (before, after), columns = seen, dict(zip(names, outcomes[0]))
        else:
            joined = Observed.join(seen)
            before, after = joined.select(slice(-count)), joined.select(slice(count, None))
            columns = dict(zip(names, map(np.concatenate, zip(*outcomes))))
            first = np.concatenate([first, np.zeros(count * (len(outcomes) - 1), bool)])
            envs = np.arange(len(first)) % count
        rows = Rows.between(before, after, envs=envs, first=first, **columns)
        if idle is not None:
            waited = np.isin(envs, idle)
            self._first, self._scores[idle] = rows["ended"] | waited, 0
            self._journal.begin(idle, [None] * len(idle))
            rows = rows.select(~waited)
        self._held = rows if rows.size else None

    def _finish(
        self, rows: np.ndarray, rewards: np.ndarray, starts: list[Start], figures: list[dict[str, float]]
    ) -> None:
        journal, layout = self._journal, self._reader.actions
        for row, info in zip(rows.tolist(), figures):
            taken = journal.episode_actions(row) if self.keep_actions else []
            taken = list(layout.each(np.array(taken))) if layout.parts and taken else taken
            length = journal.ticks - journal.began[row]
            self._finished.append(Episode(float(self._scores[row]), length, float(rewards[row]), taken, info))
        self._scores[rows] = 0
        journal.begin(rows, starts)

    def get_state(self) -> State:
        finished = [one._replace(actions=[]) for one in self._finished]
        state: State = {"held": self._held, "chosen": self._chosen, "finished": finished}
        if self._journal.starts:
            state |= {"journal": self._journal.get_state(), "observed": self.observed._asdict()}
            state |= {"first": self._first, "scores": self._scores}
        return state

    def set_state(self, state: State) -> None:
        self._env, self._held, self._chosen = None, state["held"] and Rows(state["held"]), state["chosen"]
        self._finished = list(map(Episode._make, state["finished"]))
        if "journal" in state:
            self._journal, self.observed = Journal.from_state(state["journal"]), Observed(**state["observed"])
            self._first, self._scores = state["first"], state["scores"]
