"""The replay buffer: a ring in host memory that NumPy appends to and compiled code samples."""

import math
from typing import Any

import numpy as np
import psutil
import tensorflow as tf

from tfrl.envs.transitions import Transitions, link
from tfrl.errors import UsageError
from tfrl.math.returns import n_step_returns
from tfrl.replay.batch import Batch
from tfrl.replay.frames import FramePool, expected_bytes
from tfrl.replay.shared import Shared
from tfrl.spaces.actions import ActionLayout
from tfrl.spaces.observations import Leaf, channel_axis


def _require_memory(leaves: list[Leaf], actions: ActionLayout, capacity: int) -> None:
    each = 9 + 4 * actions.size
    for leaf in leaves:
        plain = channel_axis(leaf.space) is None
        each += 2 * math.prod(leaf.shape) * leaf.dtype.itemsize if plain else expected_bytes(leaf)
    memory = psutil.virtual_memory().total
    if each * capacity > 0.9 * memory:
        raise UsageError(
            f"A replay_capacity of {capacity:,} needs {each * capacity / 1e9:,.1f} GB, and this machine has "
            f"{memory / 1e9:.1f} GB. Lower replay_capacity below {int(0.9 * memory / each):,}."
        )


class ReplayBuffer:
    """Row `n % capacity` holds transition number n. `following` links each row to its episode's next one."""

    def __init__(self, leaves: list[Leaf], actions: ActionLayout, capacity: int) -> None:
        _require_memory(leaves, actions, capacity)
        self.capacity = capacity
        self.count = 0
        self._latest: dict[int, int] = {}
        self._leaf_count = len(leaves)
        self._pools = {
            index: FramePool(leaf, capacity)
            for index, leaf in enumerate(leaves)
            if channel_axis(leaf.space) is not None
        }
        rows: dict[str, tuple[tuple[int, ...], Any]] = {
            "actions": (actions.shape, actions.dtype),
            "rewards": ((), np.float32),
            "terminated": ((), bool),
            "following": ((), np.int32),
        }
        for index, leaf in enumerate(leaves):
            layout = ((self._pools[index].depth,), np.int32) if index in self._pools else (leaf.shape, leaf.dtype)
            rows[f"before_{index}"] = rows[f"after_{index}"] = layout
        self._mask_size = actions.mask_size
        self._columns = {name: Shared((capacity, *shape), dtype) for name, (shape, dtype) in rows.items()}

    def __len__(self) -> int:
        return min(self.count, self.capacity)

    @property
    def nbytes(self) -> int:
        """The memory that the stored transitions take."""
        columns = sum(column.array[: len(self)].nbytes for column in self._columns.values())
        return columns + sum(pool.frames.array[: pool.used].nbytes for pool in self._pools.values())

    def keep_masks(self) -> None:
        """Adds the mask columns. They mark what is illegal, so earlier rows allow everything."""
        for name in ("before_illegal", "after_illegal"):
            if name not in self._columns:
                self._columns[name] = Shared((self.capacity, self._mask_size), bool)

    def append(self, new: Transitions) -> None:
        count, start = len(new.envs), self.count % self.capacity
        if count > (room := self.capacity - start):
            self.append(new.select(slice(room)))
            self.append(new.select(slice(room, None)))
            return
        rows, columns = slice(start, start + count), self._columns
        columns["actions"].array[rows] = new.actions
        columns["rewards"].array[rows] = new.rewards
        columns["terminated"].array[rows] = new.terminated
        for index, (before, after) in enumerate(zip(new.before.leaves, new.after.leaves)):
            befores, afters = columns[f"before_{index}"].array, columns[f"after_{index}"].array
            if (pool := self._pools.get(index)) is None:
                befores[rows], afters[rows] = before, after
                continue
            for row, env, *images in zip(range(start, rows.stop), new.envs.tolist(), before, after):
                slots = pool.store(env, *images)
                if self.count >= self.capacity:
                    pool.release(befores[row])
                    pool.release(afters[row])
                befores[row], afters[row] = slots[: pool.depth], slots[pool.depth :]
        if "before_illegal" in columns:
            for name, masks in (("before_illegal", new.before.masks), ("after_illegal", new.after.masks)):
                columns[name].array[rows] = False if masks is None else ~masks

        # Memoryviews, whose single reads and writes are the cheapest.
        following, terminated = columns["following"].array.data, columns["terminated"].array.data
        oldest = max(0, self.count + count - self.capacity)
        for row, previous in enumerate(link(new, self._latest, self.count), start):
            following[row] = row
            # A lost life terminates without ending the episode, and n-step returns must stop there too.
            if previous >= oldest and not terminated[previous % self.capacity]:
                following[previous % self.capacity] = row
        self.count += count

    def tensors(self) -> dict[str, tf.Tensor]:
        """The storage, for `gather`. The tensors see later appends."""
        frames = {f"frames_{index}": pool.frames.tensor for index, pool in self._pools.items()}
        return {name: column.tensor for name, column in self._columns.items()} | frames

    def gather(
        self,
        storage: dict[str, tf.Tensor],
        rows: tf.Tensor,
        gamma: float,
        n_step: int,
    ) -> Batch:
        """The n-step transitions that start at `rows`. Observations are lists of leaves, as stored."""

        def observe(side: str, rows: tf.Tensor) -> tuple[Any, tf.Tensor | None]:
            # Gathering on the host keeps the storage off a GPU.
            with tf.device("CPU:0"):
                leaves = [tf.gather(storage[f"{side}_{index}"], rows) for index in range(self._leaf_count)]
                for index, pool in self._pools.items():
                    leaves[index] = pool.gather(storage[f"frames_{index}"], leaves[index])
                illegal = storage.get(f"{side}_illegal")
                masks = None if illegal is None else ~tf.gather(illegal, rows)
            return leaves, masks

        with tf.device("CPU:0"):
            actions = tf.gather(storage["actions"], rows)
            rewards, discounts, last_rows = n_step_returns(
                rows, storage["rewards"], storage["terminated"], storage["following"], gamma, n_step
            )
        (observations, masks), (next_observations, next_masks) = (
            observe("before", rows),
            observe("after", last_rows),
        )
        return Batch(
            observations,
            actions,
            rewards,
            next_observations,
            discounts,
            tf.ones_like(rewards),
            masks,
            next_masks,
        )

    def get_state(self) -> dict[str, Any]:
        return {
            "count": self.count,
            "latest": list(self._latest.items()),
            "columns": {name: column.array[: len(self)] for name, column in self._columns.items()},
            "pools": [pool.get_state() for pool in self._pools.values()],
        }

    def set_state(self, state: dict[str, Any]) -> None:
        """Arrays arrive unread and go straight to their place, so loading does not double the memory."""
        self.count, self._latest = state["count"], dict(state["latest"])
        for name, column in self._columns.items():
            state["columns"][name].read_into(column.array[: len(self)])
        for pool, saved in zip(self._pools.values(), state["pools"], strict=True):
            pool.set_state(saved)
