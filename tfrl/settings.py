"""Every agent setting, declared once. This module imports no TensorFlow."""

import numbers
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from tfrl.errors import UsageError
from tfrl.fields import (
    CELL,
    CONVOLUTION,
    COUNT,
    FRACTION,
    INITIALIZER,
    LAYER,
    NATURAL,
    SIZE,
    SWITCH,
    TEXT,
    Checked,
    choice,
    number,
    optional,
    schedule,
    sequence,
    setting,
)
from tfrl.math.schedules import Linear, Rate

# With these three and no value_bins, an agent is the textbook one: the rest of `TEXTBOOK` is implied.
_SWITCHED_OFF = {"normalize_observations": False, "normalize_rewards": False, "normalize_layers": False}
TEXTBOOK: dict[str, Any] = _SWITCHED_OFF | {
    "value_bins": None,
    "dueling": False,
    "updates_per_step": 1.0,
    "learning_rate_decay": None,
    "noise_hold": 1,
    "pessimism": 1.0,
    "warm_up_hold": 1,
    "entropy_per_action": -1.0,
}
# What the settings that 0.1 did not store amount to for its agents. Its TD3 did store policy_delay.
REVISION_1: dict[str, Any] = TEXTBOOK | {"policy_delay": 1, "revision": 1}


@dataclass(frozen=True, kw_only=True)
class AgentSettings(Checked):
    textbook: ClassVar[dict[str, Any]] = {}  # What this algorithm adds to `TEXTBOOK`.
    with_memory: ClassVar[dict[str, Any]] = {}  # Its other defaults for a recurrent policy.

    seed: int | None = setting(
        None, optional(number(0, 2**63 - 1, whole=True)), "fixes every random draw; none picks one"
    )
    gamma: float = setting(0.99, FRACTION, "discount per step")
    learning_rate: Rate = setting(1e-3, schedule(SIZE), "Adam's step size")
    learning_rate_decay: int | None = setting(
        20_000, optional(COUNT), "the default Adam's step falls as 1 / sqrt(1 + steps / this); a schedule implies none"
    )
    max_gradient_norm: float | None = setting(None, optional(SIZE), "clips each network's gradient")
    hidden_units: tuple[int, ...] = setting((64, 64), sequence(COUNT), "widths of the dense layers")
    activation: str = setting("relu", choice("relu", "tanh", "elu", "silu"), "of the dense layers")
    kernel_initializer: Any = setting("glorot_uniform", INITIALIZER, "a Keras initializer")
    bias_value: float = setting(0.0, number(), "what biases start at")
    conv_layers: tuple[tuple[int, ...], ...] | None = setting(
        None, optional(sequence(CONVOLUTION)), "filters, size and stride of each; none picks by the image's size"
    )
    conv_padding: str = setting(
        "valid", choice("valid", "same"), "of the convolutions, except the default ones on small images"
    )
    center_pixels: bool = setting(False, SWITCH, "scales pixels to [-1, 1] and not [0, 1]")
    code_bits: bool | None = setting(
        None, optional(SWITCH), "a grid of small whole numbers also gives their bits; none: to built-in networks"
    )
    preprocess: Any = setting(None, optional(LAYER), "a stateless layer, run before storage")
    normalize_observations: bool = setting(True, SWITCH, "standardises Box inputs by running statistics")
    normalize_rewards: bool = setting(True, SWITCH, "learns values in units of the return's running size")
    normalize_layers: bool = setting(False, SWITCH, "RMS norm in the dense layers, and weights of length 1")
    reward_transform: str = setting("raw", choice("raw", "clip", "sqrt"), "what is learned from; scores stay raw")
    recurrent_units: int | None = setting(None, optional(COUNT), "gives the policy a memory of this width")
    recurrent_cell: Any = setting("gru", CELL, "gru, lstm, or a Keras cell, which has a width of its own")
    sequence_steps: int = setting(16, COUNT, "with memory, how many steps back a gradient reaches")
    log_info: tuple[str, ...] = setting((), sequence(TEXT), "keys of an episode's last info, logged as mean_KEY")
    run_eagerly: bool = setting(False, SWITCH, "compiles nothing, for debugging")
    jit_compile: bool | str = setting("auto", choice("auto", True, False), "whether updates use XLA")
    revision: int = setting(4, number(1, 4, whole=True), "of the details that have no setting; stored runs keep theirs")

    def __post_init__(self) -> None:
        super().__post_init__()
        if taken := {"return", "length", "final_reward", "value"} & set(self.log_info):
            raise UsageError(f"log_info cannot take {min(taken)!r}, whose mean_ name is tfrl's own. Rename that key.")
        if self.recurrent_cell == "lstm" and not self.recurrent_units:
            raise UsageError("recurrent_cell='lstm' needs its width. Set recurrent_units, to 64 for example.")

    def left_to_spaces(self, action_size: int, has_codes: bool) -> dict[str, Any]:
        """The values of those settings that were given as none, and that an agent keeps as it has settled them."""
        settled = {"gamma": 0.995 if action_size < 3 else 0.99, "code_bits": has_codes}
        return {name: value for name, value in settled.items() if getattr(self, name) is None}

    def wants_code_bits(self, own_networks: bool) -> bool:
        """A user's network was made for the grid's own channels, unless a memory stands before it."""
        if self.code_bits is not None:
            return self.code_bits
        return self.revision > 3 and self.normalize_observations and (self.is_recurrent or not own_networks)

    @property
    def is_recurrent(self) -> bool:
        return bool(self.recurrent_units) or not isinstance(self.recurrent_cell, str)

    @classmethod
    def with_implied(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        declared, implied = cls.declared(), dict[str, Any]()
        if values.get("normalize_rewards") is False:
            implied["value_bins"] = None
        if not isinstance(values.get("learning_rate", 0), numbers.Real):
            implied["learning_rate_decay"] = None
        if values.get("revision") == 1 or all(values.get(name, getattr(cls, name)) is False for name in _SWITCHED_OFF):
            implied = TEXTBOOK | cls.textbook
        has_width = values.get("recurrent_units") not in (None, "none")
        if has_width or not isinstance(values.get("recurrent_cell", ""), str):
            implied |= cls.with_memory
        return {name: value for name, value in implied.items() if name in declared} | dict(values)


@dataclass(frozen=True, kw_only=True)
class StoredSettings(AgentSettings):
    """Of agents that learn from stored transitions: a replay's, or a dataset's."""

    hidden_units: tuple[int, ...] = (128, 128)
    normalize_layers: bool = True
    value_bins: int | None = setting(
        51, optional(number(2, whole=True)), "a built-in network's values are distributions over this many bins"
    )
    batch_size: int = setting(128, COUNT, "transitions in an update")
    n_step: int | None = setting(
        3, optional(number(1, 100, whole=True)), "rewards before the bootstrap; none: 3, or 1 from 4 action dimensions"
    )
    tau: float = setting(0.02, FRACTION, "how far a soft update moves a target network")
    burn_in: int = setting(4, NATURAL, "with memory, steps that refresh a stored state before a sequence")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.value_bins and not self.normalize_rewards:
            raise UsageError("value_bins needs normalize_rewards, which puts the returns in their range.")


@dataclass(frozen=True, kw_only=True)
class OffPolicySettings(StoredSettings):
    # A sequence's rows are much alike, so a batch needs more of them.
    with_memory: ClassVar[dict[str, Any]] = {"batch_size": 256, "updates_per_step": 0.25}

    replay_capacity: int | None = setting(
        None, optional(number(1, 2**31 - 1, whole=True)), "transitions kept; none: a million, or what fits in 2 GB"
    )
    learning_starts: int = setting(500, NATURAL, "environment steps before the first update")
    warm_up_hold: int = setting(32, COUNT, "till then, a random Box action lasts up to this / its size squared steps")
    noise_hold: int = setting(16, COUNT, "the most steps that exploration's noise or random action lasts")
    train_every: int = setting(32, COUNT, "environment steps between blocks of updates")
    gradient_steps: int | None = setting(None, optional(COUNT), "updates in a block; none: by updates_per_step")
    updates_per_step: float = setting(1.0, SIZE, "updates for each environment step, and at least one a block")
    overlap_updates: bool = setting(True, SWITCH, "steps the environment while a long block runs")
    hindsight: bool = setting(False, SWITCH, "also learns as if what was reached later had been the goal")
    prioritized: bool = setting(False, SWITCH, "samples by TD error, with importance weights")
    priority_exponent: float = setting(0.6, FRACTION, "0 samples uniformly, 1 in proportion to the error")
    importance_exponent: float = setting(0.5, FRACTION, "1 corrects the sampling bias in full")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.hindsight and self.is_recurrent:
            raise UsageError("hindsight changes the goals that a memory's stored states depend on. Use one of the two.")
        if self.replay_capacity and self.replay_capacity < self.train_every:
            raise UsageError(
                f"replay_capacity ({self.replay_capacity}) must hold one block: "
                f"raise it to train_every ({self.train_every}) or more."
            )


@dataclass(frozen=True, kw_only=True)
class DQNSettings(OffPolicySettings):
    # A policy that sees its previous action must see many that it would not have chosen.
    with_memory: ClassVar[dict[str, Any]] = OffPolicySettings.with_memory | {
        "epsilon": Linear(1.0, 0.3, 5_000),
        "noise_hold": 1,
        "gamma": 0.99,
        "n_step": 1,
        "tau": 0.06,
        "learning_rate_decay": 2_000,
    }

    gamma: float = 0.995
    batch_size: int = 64
    updates_per_step: float = 0.5
    double: bool = setting(True, SWITCH, "the online network picks the bootstrap action")
    dueling: bool | None = setting(None, optional(SWITCH), "separate value and advantage outputs; none: if built in")
    epsilon: Rate = setting(Linear(1.0, 0.03, 10_000), schedule(FRACTION), "chance of a random action")
    target_update: str = setting("soft", choice("hard", "soft", "none"), "how the target network follows")
    target_update_every: int = setting(500, COUNT, "environment steps between hard copies")
    loss: str = setting("mse", choice("huber", "mse"), "penalty on the TD error")

    @classmethod
    def with_implied(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        modes = [mode for name, mode in (("tau", "soft"), ("target_update_every", "hard")) if name in values]
        implied: dict[str, Any] = {"target_update": modes[0]} if modes else {}
        return implied | super().with_implied(values)


@dataclass(frozen=True, kw_only=True)
class ActorCriticSettings(OffPolicySettings):
    textbook: ClassVar[dict[str, Any]] = {"policy_delay": 1, "gamma": 0.99}

    gamma: Any = setting(None, optional(FRACTION), "discount per step; none: 0.995, or 0.99 from 3 action dimensions")
    learning_rate_decay: int | None = 50_000
    learning_starts: int = 2_000
    tau: float = 0.01
    critic_learning_rate: Rate | None = setting(None, optional(schedule(SIZE)), "none means learning_rate")
    policy_delay: int = setting(2, COUNT, "critic updates per actor update, and in TD3 per target update")
    pessimism: float = setting(0.5, FRACTION, "of twin critics, 1 takes the lower value and 0 their mean")


@dataclass(frozen=True, kw_only=True)
class DDPGSettings(ActorCriticSettings):
    noise: str = setting("gaussian", choice("gaussian", "ou"), "independent, or Ornstein-Uhlenbeck")
    noise_scale: Rate = setting(0.3, schedule(SIZE), "deviation, in half action ranges")
    noise_theta: float = setting(0.15, FRACTION, "how fast Ornstein-Uhlenbeck noise returns to 0")


@dataclass(frozen=True, kw_only=True)
class TD3Settings(DDPGSettings):
    textbook: ClassVar[dict[str, Any]] = {"gamma": 0.99}

    tau: float = 0.02
    target_noise: float = setting(0.2, SIZE, "deviation of the target action's smoothing")
    target_noise_clip: float = setting(0.5, SIZE, "limit of that smoothing")


@dataclass(frozen=True, kw_only=True)
class SACSettings(ActorCriticSettings):
    textbook: ClassVar[dict[str, Any]] = ActorCriticSettings.textbook | {
        "n_step": 1,
        "initial_temperature": 0.2,
        "learning_starts": 2_000,
    }

    learning_starts: Any = setting(
        None, optional(NATURAL), "steps before the first update; none: 2,000, or 10,000 with 5 to 7 action dimensions"
    )
    n_step: int | None = None
    noise_hold: int = 1
    initial_temperature: float = setting(0.01, number(1e-8), "the entropy weight's starting value, in value scales")
    target_entropy: float | None = setting(None, optional(number()), "none: entropy_per_action times their number")
    entropy_per_action: float = setting(-0.5, number(), "the entropy that each dimension of the action aims for")

    def left_to_spaces(self, action_size: int, has_codes: bool) -> dict[str, Any]:
        # With several joints, a policy that starts from few random steps settles on a poor gait. With more, the
        # longer start did worse.
        start = {"learning_starts": 10_000 if 5 <= action_size <= 7 else 2_000} if self.learning_starts is None else {}
        return super().left_to_spaces(action_size, has_codes) | start


@dataclass(frozen=True, kw_only=True)
class OnPolicySettings(AgentSettings):
    gamma: float = 0.995
    activation: str = "tanh"
    entropy_bonus: float = setting(0.0, SIZE, "weight of the policy's entropy in the objective")
    distribution: str = setting("auto", choice("auto", "bernoulli"), "bernoulli: one logit for two actions")


@dataclass(frozen=True, kw_only=True)
class EpisodeSettings(OnPolicySettings):
    batch_episodes: int = setting(5, COUNT, "whole episodes in an update")


@dataclass(frozen=True, kw_only=True)
class REINFORCESettings(EpisodeSettings):
    learning_rate: Rate = 5e-3
    learning_rate_decay: int | None = 200_000
    max_gradient_norm: float | None = 1.0
    batch_episodes: int = 3
    weighting: str = setting(
        "advantage",
        choice("episode_return", "reward_to_go", "discounted", "advantage"),
        "what weights an action's log-probability",
    )
    standardize: bool = setting(True, SWITCH, "standardises the weights over the batch")


@dataclass(frozen=True, kw_only=True)
class RolloutSettings(OnPolicySettings):
    rollout_steps: int = setting(2_048, COUNT, "steps per environment between updates")
    epochs: int = setting(10, COUNT, "passes over a rollout")
    batch_size: int = setting(128, COUNT, "transitions in an update")


@dataclass(frozen=True, kw_only=True)
class PPOSettings(RolloutSettings):
    with_memory: ClassVar[dict[str, Any]] = {"gamma": 0.98}

    max_gradient_norm: float | None = 0.5
    gae_lambda: float = setting(0.95, FRACTION, "0 trusts the critic, 1 the rewards")
    clip_range: float = setting(0.2, SIZE, "how far the probability ratio may move from 1")
    target_kl: float | None = setting(None, optional(SIZE), "a rollout's updates end once approx_kl is 1.5 times this")


@dataclass(frozen=True, kw_only=True)
class OfflineSettings(StoredSettings):
    batch_size: int = 256
    n_step: int | None = 1
    learning_rate_decay: int | None = 5_000


@dataclass(frozen=True, kw_only=True)
class IQLSettings(OfflineSettings):
    gamma: Any = setting(None, optional(FRACTION), "discount per step; none: 0.995, or 0.99 from 3 action dimensions")
    batch_size: int = 128
    n_step: int | None = 3
    expectile: float = setting(0.7, number(0.5, 0.999), "0.5 values the logged behaviour, and near 1 its best actions")
    selectivity: float = setting(3.0, SIZE, "0 copies every action alike; more prefers those with a high advantage")


ALGORITHMS: dict[str, type[AgentSettings]] = {
    "dqn": DQNSettings,
    "reinforce": REINFORCESettings,
    "ddpg": DDPGSettings,
    "td3": TD3Settings,
    "sac": SACSettings,
    "ppo": PPOSettings,
    "bc": OfflineSettings,
    "iql": IQLSettings,
}
