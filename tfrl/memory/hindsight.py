"""Hindsight replay (Andrychowicz et al., 2017): each row also has goals that its episode went on to reach."""

import numpy as np
import tensorflow as tf

from tfrl.envs.goals import Judge, judges
from tfrl.envs.group import Env
from tfrl.errors import UsageError
from tfrl.memory.base import Inputs, Layout, Plan
from tfrl.memory.batch import Batch
from tfrl.memory.replay import Replay
from tfrl.memory.shared import Shared
from tfrl.settings import OffPolicySettings
from tfrl.spaces.rows import Rows, State

_GOALS = 8  # For each row. The environment judges them once, so that sampling stays compiled.
_RELABELLED = 0.8  # The share of a batch.
_LONGEST = 1_000  # An episode that has gone on so long gets its goals without waiting for its end.
# For each goal: the row that reached it, or -1 while there is none yet; then what `n_step_returns` would give.
_COLUMNS = {"goal_rows": np.int32, "goal_rewards": np.float32, "goal_discounts": np.float32, "goal_last": np.int32}


class Hindsight(Replay):
    def __init__(self, layout: Layout, settings: OffPolicySettings) -> None:
        super().__init__(layout, settings)
        places = {leaf.path: index for index, leaf in enumerate(self._leaves) if index not in self._images}
        self._achieved, self._desired = (places.get((key,), -1) for key in ("achieved_goal", "desired_goal"))
        if min(self._achieved, self._desired) < 0 or len({self._leaves[one].shape for one in self._goal_leaves}) > 1:
            raise UsageError(
                "hindsight needs Dict observations with achieved_goal and desired_goal, of one shape and no images. "
                f"Received: {self.intake.encoder.stored.space}"
            )
        self._columns |= {name: Shared((self.capacity, _GOALS), dtype) for name, dtype in _COLUMNS.items()}
        self._waiting: dict[int, list[int]] = {}  # For each environment, the transitions that have no goals yet.
        self._judges: tuple[Judge, Judge | None] | None = None
        self._env: Env | None = None

    @property
    def _goal_leaves(self) -> tuple[int, int]:
        return self._achieved, self._desired

    def _row_bytes(self) -> int:
        return super()._row_bytes() + 4 * _GOALS * len(_COLUMNS)

    def meet(self, env: Env) -> None:
        if env is not self._env:
            self._judges, self._env = judges(env, self.intake.encoder.stored.examples(6)[self._achieved]), env

    def plan(self, random: np.random.Generator, updates: int) -> Plan:
        if self._judges is None:
            raise UsageError("hindsight needs the environment's compute_reward. Call fit(env, 0) before observe.")
        if self.count < _LONGEST:
            rows = Rows.concatenate(self._pending)
            computed = self._judges[0](rows[f"after_{self._achieved}"], rows[f"before_{self._desired}"])
            # Rounding a goal may move a single step across a threshold.
            if np.sum(wrong := ~np.isclose(computed, rows["rewards"], 1e-3, 1e-6)) > rows.size // 10:
                raise UsageError(
                    f"A step paid {rows['rewards'][wrong][0]:g} where compute_reward says {computed[wrong][0]:g}, so "
                    "hindsight would mix two kinds of reward. Make them agree, in any wrapper too."
                )
        return super().plan(random, updates)

    def _store(self, rows: Rows, random: np.random.Generator) -> None:
        numbers = range(self.count, self.count + rows.size)
        self.intake.count_leaf(self._leaves[self._desired].name, rows[f"after_{self._achieved}"])
        super()._store(rows, random)
        self._columns["goal_rows"].array[np.array(numbers) % self.capacity] = -1
        for number, env, first, ended in zip(numbers, *(rows[name].tolist() for name in ("envs", "first", "ended"))):
            if first:
                self._relabel(self._waiting.pop(env, []), random)
            self._waiting.setdefault(env, []).append(number)
            if ended or len(self._waiting[env]) == _LONGEST:
                self._relabel(self._waiting.pop(env), random)

    def _relabel(self, numbers: list[int], random: np.random.Generator) -> None:
        """Gives goals to consecutive steps of one episode."""
        rows = np.array([number for number in numbers if number >= self.count - self.capacity], int) % self.capacity
        if not len(rows) or self._judges is None:
            return
        (pay, ends), gamma = self._judges, self._settings.gamma
        columns = {name: column.array for name, column in self._columns.items()}
        achieved, failed = columns[f"after_{self._achieved}"][rows], columns["terminated"][rows]
        if ends:  # An ending that the real goal does not explain would have come with any goal.
            failed = failed & (ends(achieved, columns[f"before_{self._desired}"][rows]) == 0)
        now = np.repeat(np.arange(len(rows)), _GOALS)
        reached = random.integers(now, len(rows))
        totals, discounts, last = np.zeros(len(now)), np.ones(len(now)), now.copy()
        for step in range(self._n_step):
            # What came after reaching a goal was not aimed at it, so the sum stops there.
            if not len(going := np.flatnonzero((now + step <= reached) & (discounts > 0))):
                break
            last[going] = at = now[going] + step
            rewards = self.intake.transformed(pay(achieved[at], achieved[reached[going]]))
            over = failed[at] | (ends(achieved[at], achieved[reached[going]]) > 0 if ends else False)
            totals[going] += discounts[going] * rewards
            discounts[going] *= gamma * ~over
            self.intake.allow_for(float(np.max(np.abs(rewards) / np.where(over, 1, max(1 - gamma, 1e-3)))))
        for name, values in zip(_COLUMNS, (rows[reached], totals, discounts, rows[last])):
            columns[name][rows] = values.reshape(-1, _GOALS)

    def _sampled(self, inputs: Inputs, rows: tf.Tensor, draws: tf.Tensor) -> Batch:
        with tf.device("CPU:0"):
            # The last digits of a draw played no part in choosing its row.
            choices = tf.cast(draws * 2**36 % 1 * (_GOALS / _RELABELLED), tf.int32)
            places = tf.stack([rows, tf.minimum(choices, _GOALS - 1)], 1)
            goal_rows, *others = (tf.gather_nd(inputs[name], places) for name in _COLUMNS)
            used = (choices < _GOALS) & (goal_rows >= 0)
            returns = tuple(tf.where(used, *pair) for pair in zip(others, self._returns(inputs, rows)))
            batch = self._transitions(inputs, rows, returns)
            goals = tf.gather(inputs[f"after_{self._achieved}"], tf.maximum(goal_rows, 0))
            used = tf.reshape(used, [-1, *[1] * (goals.shape.rank - 1)])
            for leaves in (batch.observations, batch.next_observations):
                real = leaves[self._desired]  # type: ignore[index]
                leaves[self._desired] = tf.where(used, tf.cast(goals, real.dtype), real)  # type: ignore[index]
        return batch

    def get_state(self) -> State:
        return {**super().get_state(), "waiting": list(self._waiting.items())}

    def set_state(self, state: State) -> None:
        super().set_state(state)
        self._waiting = dict(state["waiting"])
