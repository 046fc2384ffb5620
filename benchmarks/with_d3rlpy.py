"""d3rlpy's side of the comparison."""

import d3rlpy
import numpy as np
import torch
import workloads


class Learner:
    def __init__(self, work, seed):
        encoders = dict.fromkeys(
            ("actor_encoder_factory", "critic_encoder_factory", "value_encoder_factory"),
            d3rlpy.models.VectorEncoderFactory(list(work.hidden)),
        )
        self.work, self.steps = work, 0
        self.model = d3rlpy.algos.IQLConfig(batch_size=work.batch, **encoders).create(device=False)
        observations, actions, rewards, terminated = workloads.logs(seed)
        self.data = d3rlpy.dataset.MDPDataset(observations, actions, rewards, np.float32(terminated))
        self.model.build_with_dataset(self.data)

    def use_threads(self, count):
        torch.set_num_threads(count)

    def train(self, steps):
        for _ in range(steps):  # What its fit does, without the logging.
            self.model.update(self.data.sample_transition_batch(self.work.batch))
        self.steps += steps

    def counts(self):
        return self.steps, self.steps

    def parameters(self):
        modules = self.model.impl.modules
        return sum(
            one.numel() for part in (modules.policy, modules.q_funcs, modules.value_func) for one in part.parameters()
        )
