"""What happens to rows on their way into a memory: preprocessing, and the running statistics."""

import numpy as np
import tensorflow as tf

from tfrl.math.moments import Moments
from tfrl.math.rewards import REWARD_TRANSFORMS
from tfrl.models.encoder import Encoder, leaf_specs
from tfrl.settings import AgentSettings
from tfrl.spaces.rows import SIDES, Rows, State


class RewardScaler:
    """Divides rewards by the running deviation of the discounted return (Engstrom et al., 2020)."""

    def __init__(self, gamma: float) -> None:
        self._gamma = gamma
        self._returns: dict[int, float] = {}
        self._moments = Moments()

    def scale(self, new: Rows) -> np.ndarray:
        returns = []
        for env, first, reward in zip(new["envs"].tolist(), new["first"].tolist(), new["rewards"].tolist()):
            self._returns[env] = reward + (0.0 if first else self._gamma * self._returns.get(env, 0.0))
            returns.append(self._returns[env])
        self._moments.update(np.array(returns))
        return np.clip(new["rewards"] / np.sqrt(self._moments.variance + 1e-8), -10, 10)

    def get_state(self) -> State:
        return {"returns": list(self._returns.items()), "moments": self._moments.get_state()}

    def set_state(self, state: State) -> None:
        self._returns = dict(state["returns"])
        self._moments.set_state(state["moments"])


class Intake:
    """Statistics are kept in float64 on the host, and written to the encoder's variables."""

    def __init__(self, encoder: Encoder, settings: AgentSettings) -> None:
        self.encoder, self._transform = encoder, REWARD_TRANSFORMS.get(settings.reward_transform)
        self._scaler = RewardScaler(settings.gamma) if getattr(settings, "normalize_rewards", False) else None
        self._moments = {name: Moments(tuple(variable.shape[1:])) for name, variable in encoder.statistics.items()}
        specs = [leaf_specs(encoder.layout.leaves)]
        self._compact = tf.function(encoder.compact, input_signature=specs, autograph=False)

    def prepare(self, rows: Rows) -> Rows:
        """`rows` as they are stored: preprocessed, and with the rewards that are learned from."""
        if self._transform:
            rows = Rows(rows, rewards=self._transform(rows["rewards"]))
        if self._scaler:
            rows = Rows(rows, rewards=self._scaler.scale(rows))
        if self.encoder.preprocess is None:
            return rows
        sides = (rows.leaves(side, len(self.encoder.layout.leaves)) for side in SIDES)
        before, after = np.split(self._compact([np.concatenate(pair) for pair in zip(*sides)])[0].numpy(), 2)
        return Rows(rows, before_0=before, after_0=after)

    def count(self, stored: Rows) -> None:
        """Adds prepared rows to the statistics."""
        for index, leaf in enumerate(self.encoder.stored.leaves):
            if moments := self._moments.get(leaf.name):
                if not moments.count:
                    self._adopt(leaf.name)
                moments.update(stored[f"before_{index}"])
                statistics = np.stack([moments.mean, 1 / np.sqrt(moments.variance + 1e-8)])
                self.encoder.statistics[leaf.name].assign(statistics.astype(np.float32))

    def _adopt(self, name: str) -> None:
        """Statistics that came through `set_weights` are worth keeping: the networks were trained on them."""
        mean, precision = self.encoder.statistics[name].numpy().astype(float)
        if np.any(mean):
            self._moments[name].set_state({"count": 10_000, "mean": mean, "variance": precision**-2})

    def get_state(self) -> State:
        return {
            "observations": {name: moments.get_state() for name, moments in self._moments.items()},
            "returns": self._scaler and self._scaler.get_state(),
        }

    def set_state(self, state: State) -> None:
        for name, moments in self._moments.items():
            moments.set_state(state["observations"][name])
        if self._scaler:
            self._scaler.set_state(state["returns"])
