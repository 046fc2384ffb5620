"""A subclassed keras.Model as DQN's network."""

import gymnasium
import keras

import tfrl


@keras.saving.register_keras_serializable("examples")
class ResidualQNetwork(keras.Model):
    def __init__(self, actions, width=64, **kwargs):
        super().__init__(**kwargs)
        self.actions, self.width = actions, width
        self.embed = keras.layers.Dense(width, "relu")
        self.refine = keras.layers.Dense(width, "relu")
        self.values = keras.layers.Dense(actions)

    def call(self, observations):
        hidden = self.embed(observations)
        return self.values(hidden + self.refine(hidden))

    def get_config(self):
        """Lets tfrl.load make the model again."""
        return {**super().get_config(), "actions": self.actions, "width": self.width}


def make_agent(env, **settings):
    network = ResidualQNetwork(int(env.action_space.n))
    return tfrl.DQN(env.observation_space, env.action_space, q_network=network, **settings)


if __name__ == "__main__":
    keras.utils.set_random_seed(0)  # The agent's seed does not reach layers that you make.
    env = gymnasium.make("CartPole-v1")
    agent = make_agent(env, seed=0)
    agent.fit(env, steps=20_000)
    print(agent.evaluate(env, episodes=20, seed=1).mean_return)
