"""Gymnasium's classic tasks with their velocities hidden, as hidden:BlindCartPole-v0 and hidden:BlindPendulum-v0."""

import gymnasium
from gymnasium.wrappers import TransformObservation


def showing(env_id: str, shown: list[int], **arguments: object) -> gymnasium.Env:
    env = gymnasium.make(env_id, **arguments).unwrapped
    space = env.observation_space
    return TransformObservation(
        env, lambda seen: seen[shown], gymnasium.spaces.Box(space.low[shown], space.high[shown])
    )


gymnasium.register(
    "BlindCartPole-v0", showing, 475, max_episode_steps=500, kwargs={"env_id": "CartPole-v1", "shown": [0, 2]}
)
gymnasium.register(
    "BlindPendulum-v0", showing, max_episode_steps=200, kwargs={"env_id": "Pendulum-v1", "shown": [0, 1]}
)
