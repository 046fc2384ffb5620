"""Image storage that keeps each frame once."""

import math

import numpy as np
import tensorflow as tf

from tfrl.errors import UsageError
from tfrl.machine import memory_bytes
from tfrl.memory.shared import Shared
from tfrl.spaces.observations import Leaf, channel_axis
from tfrl.spaces.rows import State


def frame_layout(leaf: Leaf) -> tuple[int, tuple[int, ...]]:
    """How many frames (or channels) an image has, and the shape of one."""
    if len(leaf.shape) == 2:
        return 1, leaf.shape
    return (leaf.shape[2], leaf.shape[:2]) if channel_axis(leaf.space) else (leaf.shape[0], leaf.shape[1:])


def expected_bytes(leaf: Leaf) -> int:
    """New bytes a transition brings: three channels are taken for colour, any other number for a stack."""
    count, shape = frame_layout(leaf)
    return (3 if count == 3 else 1) * math.prod(shape) * leaf.dtype.itemsize


class FramePool:
    """Holds frames by content, and names an image by its frames' slots.

    A frame equal to one in the same environment's previous transition is not stored again. That covers
    stacks of any depth and padding, and cannot mix up episodes, since only equal bytes are shared.
    """

    def __init__(self, leaf: Leaf, capacity: int) -> None:
        self.depth, self._frame_shape = frame_layout(leaf)
        self._image_shape = leaf.shape
        self._channels_last = bool(channel_axis(leaf.space))
        # Address space for the worst case. Freed slots are reused first, so only the need is ever touched.
        fits = int(0.9 * memory_bytes()) // (math.prod(self._frame_shape) * leaf.dtype.itemsize)
        slots = min(2 * self.depth * (capacity + 1), fits)
        self.frames = Shared((slots, *self._frame_shape), leaf.dtype)
        self._references = np.zeros(slots, np.int32)
        self._free: list[int] = []
        self._recent: dict[int, list[int]] = {}
        self.used = 0

    def store(self, env: int, before: np.ndarray, after: np.ndarray) -> list[int]:
        """The slots of both images' frames."""
        frames = self.frames.array
        known = {frames[slot].tobytes(): slot for slot in self._recent.get(env, ()) if self._references[slot]}
        slots = []
        for image in (before, after):
            planes = np.moveaxis(image, 2, 0) if self._channels_last else image.reshape(-1, *self._frame_shape)
            for frame in planes:
                content = frame.tobytes()
                if (slot := known.get(content)) is None:
                    slot = known[content] = self._allocate()
                    frames[slot] = frame
                self._references[slot] += 1
                slots.append(slot)
        self._recent[env] = slots[self.depth :]
        return slots

    def _allocate(self) -> int:
        if self._free:
            return self._free.pop()
        if self.used == len(self._references):
            raise UsageError("The replay's images have filled this machine's memory. Lower replay_capacity.")
        self.used += 1
        return self.used - 1

    def release(self, slots: np.ndarray) -> None:
        for slot in slots.tolist():
            self._references[slot] -= 1
            if not self._references[slot]:
                self._free.append(slot)

    def gather(self, frames: tf.Tensor, slots: tf.Tensor) -> tf.Tensor:
        """The images of `slots` [batch, depth], laid out as they were stored."""
        images = tf.gather(frames, slots)
        return (
            tf.transpose(images, [0, 2, 3, 1]) if self._channels_last else tf.reshape(images, [-1, *self._image_shape])
        )

    def get_state(self) -> State:
        return {
            "frames": self.frames.array[: self.used],
            "references": self._references[: self.used],
            "recent": list(self._recent.items()),
        }

    def set_state(self, state: State) -> None:
        self.used = state["frames"].shape[0]
        state["frames"].read_into(self.frames.array[: self.used])
        state["references"].read_into(self._references[: self.used])
        self._free = np.flatnonzero(self._references[: self.used] == 0).tolist()
        self._recent = dict(state["recent"])
