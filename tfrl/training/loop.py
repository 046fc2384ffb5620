"""`fit`: epochs, logs, validation and Keras callbacks."""

import math
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import keras
import numpy as np

from tfrl.envs.collector import Episode
from tfrl.envs.seeds import episode_seed
from tfrl.training.callbacks import ProgressBar

if TYPE_CHECKING:
    from tfrl.agents.agent import Agent


def _next_multiple(count: int, interval: int | None) -> float:
    return math.inf if interval is None else (count // interval + 1) * interval


class Callbacks:
    """Stock Keras callbacks, driven with the agent as their model."""

    def __init__(self, agent: "Agent", callbacks: Sequence[Any], params: dict[str, Any]) -> None:
        # TensorBoard plots against the epoch number, so it is told the environment steps instead.
        boards = [one for one in callbacks if isinstance(one, keras.callbacks.TensorBoard)]
        others = [one for one in callbacks if one not in boards]
        self._agent = agent
        self.history = keras.callbacks.History()
        self._by_epoch = keras.callbacks.CallbackList([*others, self.history], model=agent, **params)
        self._by_step = keras.callbacks.CallbackList(boards, model=agent, **params)
        self.on_episode_end = [one.on_episode_end for one in others if hasattr(one, "on_episode_end")]
        self.on_block_end = [one.on_train_batch_end for one in others if _hears_batches(one)]

    def notify(self, event: str, logs: dict[str, float] | None, epoch: int | None = None) -> None:
        for callbacks, position in ((self._by_step, self._agent.steps), (self._by_epoch, epoch)):
            getattr(callbacks, event)(*(() if epoch is None else (position,)), logs)


def _hears_batches(callback: Any) -> bool:
    return any(
        getattr(getattr(callback, name), "__func__", None) is not getattr(keras.callbacks.Callback, name)
        for name in ("on_train_batch_end", "on_batch_end")
    )


def _episode_logs(episodes: list[Episode]) -> dict[str, float]:
    means = np.mean([episode[:3] for episode in episodes], axis=0).tolist() if episodes else [math.nan] * 3
    return dict(zip(("mean_return", "mean_length", "mean_final_reward"), means))


def fit(
    agent: "Agent",
    env: Any,
    *,
    steps: int | None,
    episodes: int | None,
    validation_env: Any,
    validation_episodes: int,
    epoch_steps: int | None,
    epoch_episodes: int | None,
    callbacks: Sequence[Any],
    verbose: int,
) -> keras.callbacks.History:
    trainer = agent.trainer
    last_step = math.inf if steps is None else agent.steps + steps
    last_episode = math.inf if episodes is None else agent.episodes + episodes
    agent.stop_training = False
    trainer.attach(env)
    epochs = math.ceil(steps / epoch_steps) if steps and epoch_steps else None
    params = {"verbose": verbose, "epochs": epochs, "steps": epoch_steps, "last_step": last_step}
    hooks = Callbacks(agent, [*callbacks, ProgressBar()] if verbose else callbacks, params)
    trainer.collector.keep_actions = bool(hooks.on_episode_end)
    hooks.notify("on_train_begin", None)
    logs: dict[str, float] = {}
    reported: list[Episode] = []
    try:
        while agent.steps < last_step and agent.episodes < last_episode and not agent.stop_training:
            epoch = trainer.epochs
            hooks.notify("on_epoch_begin", None, epoch)
            start_step, start_time = agent.steps, time.perf_counter()
            until_step = min(last_step, _next_multiple(agent.steps, epoch_steps))
            until_episode = min(last_episode, _next_multiple(agent.episodes, epoch_episodes))
            finished = trainer.play(env, until_step, until_episode, hooks.on_episode_end, hooks.on_block_end)
            if agent.steps == start_step:
                break  # Stopped as the epoch began: logging it would repeat the last row.
            reported = finished or reported  # An epoch in which no episode ends repeats the last figures.
            logs = {
                "steps": agent.steps,
                "episodes": agent.episodes,
                "updates": agent.updates,
                **_episode_logs(reported),
                **trainer.learner.pop_logs(),
                **agent.exploration.logs(agent.steps),
                "steps_per_second": (agent.steps - start_step) / (time.perf_counter() - start_time),
            }
            if validation_env is not None:
                result = agent.evaluate(
                    validation_env,
                    validation_episodes,
                    seed=episode_seed("validation", agent.seed, agent.steps),
                )
                logs["val_mean_return"] = result.mean_return
            trainer.epochs += 1
            hooks.notify("on_epoch_end", logs, epoch)
    except BaseException:
        for callback in callbacks:
            if isinstance(callback, keras.callbacks.CSVLogger | keras.callbacks.TensorBoard):
                callback.on_train_end(logs)  # Closes their files.
        raise
    hooks.notify("on_train_end", logs)
    return hooks.history
