"""rejax's side of the comparison. Its environment, gymnax's CartPole, is compiled together with the whole run."""

import jax
import rejax


class Learner:
    def __init__(self, work, seed):
        self.block, self.steps = work.envs * work.steps, 0
        self.algorithm = rejax.PPO.create(
            env=work.env,
            num_envs=work.envs,
            num_steps=work.steps,
            num_epochs=work.updates,
            num_minibatches=self.block // work.batch,
            agent_kwargs={"hidden_layer_sizes": work.hidden, "activation": "tanh"},
        )
        self.state = self.algorithm.init_state(jax.random.PRNGKey(seed))
        self.run = jax.jit(lambda state, count: jax.lax.fori_loop(0, count, self._iteration, state))

    def _iteration(self, _, state):
        return self.algorithm.train_iteration(state)

    def train(self, steps):
        self.state = jax.block_until_ready(self.run(self.state, steps // self.block))
        self.steps += steps

    def counts(self):
        return self.steps, int(self.state.critic_ts.step)

    def parameters(self):
        return sum(leaf.size for leaf in jax.tree.leaves([self.state.actor_ts.params, self.state.critic_ts.params]))
