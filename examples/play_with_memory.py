"""Balances a pole without seeing velocities, with TensorFlow and Gymnasium alone. Run it from the repository's root."""

import gymnasium
import tensorflow as tf

model = tf.saved_model.load("savedmodels/ppo-blind-cartpole/1")
policy = model.signatures["serving_default"]
state = tf.zeros([1, policy.structured_input_signature[1]["state"].shape[1]])  # Zeros begin an episode.
env = gymnasium.make("CartPole-v1")
observation, _ = env.reset(seed=0)
score, done = 0.0, False
while not done:
    outputs = policy(observation=observation[None, [0, 2]], state=state)
    state = outputs["next_state"]
    observation, reward, terminated, truncated, _ = env.step(outputs["action"].numpy()[0])
    score, done = score + reward, terminated or truncated
print(score)
