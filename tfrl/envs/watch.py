"""Environments that show themselves, in a window or a video file."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import SyncVectorEnv, VectorEnv

from tfrl.envs import atari
from tfrl.envs.imports import Wrapping
from tfrl.envs.make import make_env, resolve_wrappers, wrap
from tfrl.errors import UsageError, import_extra

_GIF_RATE = 25  # Viewers slow down faster GIFs.


class _VisibleGame(gymnasium.Env):
    """ALE's vector environment cannot render. A twin in full colour gets the same seed and actions."""

    def __init__(self, game: VectorEnv, twin: VectorEnv) -> None:
        self._game, self._twin = game, twin
        self.observation_space, self.action_space = game.single_observation_space, game.single_action_space
        self.metadata, self.render_mode = {"render_modes": ["rgb_array"], "render_fps": 15}, "rgb_array"

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        self._screen = self._twin.reset(seed=seed)[0][0, -1]
        return self._game.reset(seed=seed)[0][0], {}

    def step(self, action: Any) -> Any:
        self._screen = self._twin.step(np.array([action]))[0][0, -1]
        return (*(column[0] for column in self._game.step(np.array([action]))[:4]), {})

    def render(self) -> Any:
        return self._screen

    def close(self) -> None:
        # ALE complains at exit about any emulator that is still referred to.
        vars(self).update(_game=None, _twin=None)


class _Recorder(gymnasium.Wrapper):
    def __init__(self, env: gymnasium.Env, write: Callable[[Any], None], stride: int) -> None:
        super().__init__(env)
        self._write, self._stride, self._steps = write, stride, 0

    def step(self, action: Any) -> Any:
        if self._steps % self._stride == 0:
            self._write(self.env.render())
        self._steps += 1
        return self.env.step(action)


def _visible_game(env_id: str, env_args: dict[str, Any], wrappers: Sequence[Wrapping]) -> gymnasium.Env:
    arguments = {**env_args, **atari.WHOLE_GAMES, "autoreset_mode": "NextStep"}
    colour = {**arguments, "grayscale": False, "img_height": 210, "img_width": 160, "stack_num": 1}
    game = _VisibleGame(make_env(env_id, env_args=arguments, wrappers=wrappers), make_env(env_id, env_args=colour))
    return gymnasium.wrappers.TimeLimit(game, atari.LONGEST_GAME)


@contextlib.contextmanager
def watched_env(
    env_id: str, env_args: dict[str, Any], wrappers: Sequence[Wrapping], video: Path | None
) -> Iterator[gymnasium.Env | VectorEnv]:
    """An environment that draws each step into the .gif or .mp4 file `video`, or else in a window."""
    imageio = import_extra("imageio.v2", "Playing", "video")
    import_extra("pygame", "Playing", "video")
    inner, outer = resolve_wrappers(wrappers)
    if env_id.rpartition(":")[2].startswith("ALE/"):
        env, outer = _visible_game(env_id, env_args, wrappers), []
    else:
        env = make_env(env_id, env_args={**env_args, "render_mode": "rgb_array"}, wrappers=wrappers[: len(inner)])
    with contextlib.closing(env), contextlib.ExitStack() as cleanup:
        if "rgb_array" not in env.metadata.get("render_modes", ()):
            raise UsageError(f"{env_id} cannot draw itself. Give it the render mode 'rgb_array'.")
        if video is None:
            shown: gymnasium.Env = gymnasium.wrappers.HumanRendering(env)
        else:
            rate, is_gif = env.metadata.get("render_fps", 30), video.suffix.lower() == ".gif"
            stride = -(-rate // _GIF_RATE) if is_gif else 1
            how = {"duration": 1000 * stride / rate, "loop": 0} if is_gif else {"fps": rate, "macro_block_size": 2}
            shown = _Recorder(env, cleanup.enter_context(imageio.get_writer(video, **how)).append_data, stride)
        yield wrap(SyncVectorEnv([lambda: shown]), outer) if outer else shown
