"""What happens to rows on their way into a memory: preprocessing, and the running statistics."""

import keras
import numpy as np
import tensorflow as tf

from tfrl.math.moments import Moments
from tfrl.math.rewards import REWARD_TRANSFORMS
from tfrl.models.encoder import Encoder, leaf_specs
from tfrl.settings import AgentSettings
from tfrl.spaces.rows import SIDES, Rows, State

_ADOPTED_COUNT = 10_000  # The weight of statistics that came with trained networks, through `set_weights`.
_WARM_COUNT = 1_000_000  # After a warm start, when the policy is too good to have its inputs shifted.


class Returns:
    """The size of the discounted return, gathered backwards in time as in Engstrom et al. (2020)."""

    def __init__(self, gamma: float) -> None:
        self._gamma = gamma
        self._running: dict[int, float] = {}
        self.moments = Moments()
        self.largest = 0.0

    def update(self, rows: Rows, across_time_limits: bool) -> None:
        """A value bootstraps through a time limit, so it can be far above any one episode's return."""
        returns, running, gamma = [], self._running, self._gamma
        stops = rows["terminated" if across_time_limits else "first"].tolist()
        for env, stop, reward in zip(rows["envs"].tolist(), stops, rows["rewards"].tolist()):
            total = reward + (0.0 if stop and not across_time_limits else gamma * running.get(env, 0.0))
            running[env] = 0.0 if stop and across_time_limits else total
            returns.append(total)
        self.moments.update(np.array(returns))
        self.largest = max(self.largest, max(returns), -min(returns))

    @property
    def scale(self) -> float:
        """0 until a reward has come."""
        return max(float(self.moments.variance) ** 0.5, self.largest / 4)

    def get_state(self) -> State:
        return {"returns": list(self._running.items()), "moments": self.moments.get_state(), "largest": self.largest}

    def set_state(self, state: State) -> None:
        self._running, self.largest = dict(state["returns"]), state["largest"]
        self.moments.set_state(state["moments"])


class Intake:
    """Statistics are kept in float64 on the host, and written to the encoder's variables and to `value_scale`."""

    def __init__(self, encoder: Encoder, settings: AgentSettings, value_scale: keras.Variable | None) -> None:
        self.encoder, self._transform = encoder, REWARD_TRANSFORMS.get(settings.reward_transform)
        self._moments = {name: Moments(tuple(variable.shape[1:])) for name, variable in encoder.statistics.items()}
        self._returns, self._value_scale = Returns(settings.gamma) if settings.normalize_rewards else None, value_scale
        self.counted: list[str] = []  # The fingerprints of the datasets that the statistics include.
        specs = [leaf_specs(encoder.layout.leaves)]
        self._compact = tf.function(encoder.compact, input_signature=specs, autograph=False)

    @property
    def is_blank(self) -> bool:
        """Whether observations are to be standardised, and nothing is known of them yet."""
        return any(not (moments.count or self._is_given(name)) for name, moments in self._moments.items())

    def transformed(self, rewards: np.ndarray) -> np.ndarray:
        return self._transform(rewards) if self._transform else rewards

    def prepare(self, rows: Rows, counting: bool = True) -> Rows:
        """`rows` as they are stored: preprocessed, and with the rewards that are learned from, which it counts."""
        if self._transform:
            rows = Rows(rows, rewards=self._transform(rows["rewards"]))
        if self._returns and counting:
            rows = self._count_rewards(rows, self._returns)
        if self.encoder.preprocess is None:
            return rows
        sides = (rows.leaves(side, len(self.encoder.layout.leaves)) for side in SIDES)
        before, after = np.split(self._compact([np.concatenate(pair) for pair in zip(*sides)])[0].numpy(), 2)
        return Rows(rows, before_0=before, after_0=after)

    def _count_rewards(self, rows: Rows, returns: Returns) -> Rows:
        if self._value_scale is None:  # Revision 1 scales the rewards, and not the values.
            returns.update(rows, across_time_limits=False)
            return Rows(rows, rewards=np.clip(rows["rewards"] / np.sqrt(returns.moments.variance + 1e-8), -10, 10))
        if not returns.moments.count and (given := float(self._value_scale)) != 1:
            returns.largest = 4 * given
        returns.update(rows, across_time_limits=True)
        self._value_scale.value.assign(np.float32(returns.scale or 1.0), read_value=False)
        return rows

    def allow_for(self, size: float) -> None:
        """Returns of this size are learned from too."""
        if self._returns:
            self._returns.largest = max(self._returns.largest, size)

    def adopt(self) -> None:
        """Goes on from the statistics that the variables hold now."""
        for name in self._moments:
            self._adopt(name, _WARM_COUNT)

    def _adopt(self, name: str, count: int) -> None:
        mean, variance = self.encoder.get_moments(name)
        self._moments[name].set_state({"count": count, "mean": mean, "variance": variance})

    def count_observations(self, stored: Rows) -> None:
        for index, leaf in enumerate(self.encoder.stored.leaves):
            if moments := self._moments.get(leaf.name):
                if not moments.count and self._is_given(leaf.name):
                    self._adopt(leaf.name, _ADOPTED_COUNT)
                moments.update(stored[f"before_{index}"])
                self.encoder.set_moments(leaf.name, moments.mean, moments.variance)

    def count_leaf(self, name: str, values: np.ndarray) -> None:
        """Values that a leaf takes only in learning."""
        if moments := self._moments.get(name):
            moments.update(values)

    def _is_given(self, name: str) -> bool:
        return bool(np.any(self.encoder.get_moments(name)[0]))

    def get_state(self) -> State:
        observations = {name: moments.get_state() for name, moments in self._moments.items()}
        returns = self._returns and self._returns.get_state()
        return {"observations": observations, "returns": returns, "counted": self.counted}

    def set_state(self, state: State) -> None:
        self.counted = state["counted"]
        for name, moments in self._moments.items():
            moments.set_state(state["observations"][name])
        if self._returns:
            self._returns.set_state(state["returns"])
