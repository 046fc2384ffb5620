"""Plays an exported policy with TensorFlow and Gymnasium alone. Run it from the repository's root."""

import gymnasium
import tensorflow as tf

model = tf.saved_model.load("savedmodels/dqn-cartpole/1")
env = gymnasium.make("CartPole-v1")
observation, _ = env.reset(seed=0)
score, done = 0.0, False
while not done:
    action = model.signatures["serving_default"](observation=observation[None])["action"]
    observation, reward, terminated, truncated, _ = env.step(action.numpy()[0])
    score, done = score + reward, terminated or truncated
print(score)
