"""Every agent setting, declared once. This module imports no TensorFlow."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tfrl.errors import UsageError
from tfrl.fields import (
    CONVOLUTION,
    COUNT,
    FRACTION,
    INITIALIZER,
    LAYER,
    NATURAL,
    SIZE,
    SWITCH,
    Checked,
    choice,
    number,
    optional,
    schedule,
    sequence,
    setting,
)
from tfrl.math.schedules import Linear, Rate

# What the settings that 0.1 did not store amount to for its agents.
REVISION_1: dict[str, Any] = {"revision": 1}


@dataclass(frozen=True, kw_only=True)
class AgentSettings(Checked):
    seed: int | None = setting(
        None, optional(number(0, 2**63 - 1, whole=True)), "fixes every random draw; none picks one"
    )
    gamma: float = setting(0.99, FRACTION, "discount per step")
    learning_rate: Rate = setting(1e-3, schedule(SIZE), "Adam's step size")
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
    preprocess: Any = setting(None, optional(LAYER), "a stateless layer, run before storage")
    normalize_observations: bool = setting(False, SWITCH, "standardises Box inputs by running statistics")
    reward_transform: str = setting("raw", choice("raw", "clip", "sqrt"), "what is learned from; scores stay raw")
    run_eagerly: bool = setting(False, SWITCH, "compiles nothing, for debugging")
    jit_compile: bool | str = setting("auto", choice("auto", True, False), "whether updates use XLA")
    revision: int = setting(2, number(1, 2, whole=True), "of the details that have no setting; stored runs keep theirs")


@dataclass(frozen=True, kw_only=True)
class OffPolicySettings(AgentSettings):
    batch_size: int = setting(64, COUNT, "transitions in an update")
    replay_capacity: int = setting(100_000, number(1, 2**31 - 1, whole=True), "transitions kept")
    learning_starts: int = setting(500, NATURAL, "environment steps before the first update")
    n_step: int = setting(3, number(1, 100, whole=True), "rewards summed before the bootstrap")
    train_every: int = setting(32, COUNT, "environment steps between blocks of updates")
    gradient_steps: int | None = setting(None, optional(COUNT), "updates in a block; none means train_every")
    overlap_updates: bool = setting(True, SWITCH, "with convolutions, steps the environment while a block runs")
    tau: float = setting(0.02, FRACTION, "how far a soft update moves a target network")
    prioritized: bool = setting(False, SWITCH, "samples by TD error, with importance weights")
    priority_exponent: float = setting(0.6, FRACTION, "0 samples uniformly, 1 in proportion to the error")
    importance_exponent: float = setting(0.5, FRACTION, "1 corrects the sampling bias in full")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.replay_capacity < self.train_every:
            raise UsageError(
                f"replay_capacity ({self.replay_capacity}) must hold one block: "
                f"raise it to train_every ({self.train_every}) or more."
            )


@dataclass(frozen=True, kw_only=True)
class DQNSettings(OffPolicySettings):
    learning_rate: Rate = 5e-4
    n_step: int = 5
    tau: float = 0.01
    double: bool = setting(True, SWITCH, "the online network picks the bootstrap action")
    dueling: bool = setting(False, SWITCH, "separate value and advantage outputs")
    epsilon: Rate = setting(Linear(1.0, 0.05, 5_000), schedule(FRACTION), "chance of a random action")
    target_update: str = setting("soft", choice("hard", "soft", "none"), "how the target network follows")
    target_update_every: int = setting(500, COUNT, "environment steps between hard copies")
    loss: str = setting("mse", choice("huber", "mse"), "penalty on the TD error")

    @classmethod
    def with_implied(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        modes = [mode for name, mode in (("tau", "soft"), ("target_update_every", "hard")) if name in values]
        return {"target_update": modes[0], **values} if modes else dict(values)


@dataclass(frozen=True, kw_only=True)
class ActorCriticSettings(OffPolicySettings):
    critic_learning_rate: Rate | None = setting(None, optional(schedule(SIZE)), "none means learning_rate")


@dataclass(frozen=True, kw_only=True)
class DDPGSettings(ActorCriticSettings):
    noise: str = setting("gaussian", choice("gaussian", "ou"), "independent, or Ornstein-Uhlenbeck")
    noise_scale: Rate = setting(0.15, schedule(SIZE), "deviation, in half action ranges")
    noise_theta: float = setting(0.15, FRACTION, "how fast Ornstein-Uhlenbeck noise returns to 0")


@dataclass(frozen=True, kw_only=True)
class TD3Settings(DDPGSettings):
    policy_delay: int = setting(2, COUNT, "critic updates per actor and target update")
    target_noise: float = setting(0.2, SIZE, "deviation of the target action's smoothing")
    target_noise_clip: float = setting(0.5, SIZE, "limit of that smoothing")


@dataclass(frozen=True, kw_only=True)
class SACSettings(ActorCriticSettings):
    n_step: int = 1
    initial_temperature: float = setting(0.2, number(1e-8), "the entropy weight's starting value")
    target_entropy: float | None = setting(None, optional(number()), "none means minus the action size")


@dataclass(frozen=True, kw_only=True)
class OnPolicySettings(AgentSettings):
    activation: str = "tanh"
    entropy_bonus: float = setting(0.0, SIZE, "weight of the policy's entropy in the objective")
    normalize_rewards: bool = setting(False, SWITCH, "divides rewards by the return's running deviation")
    distribution: str = setting("auto", choice("auto", "bernoulli"), "bernoulli: one logit for two actions")


@dataclass(frozen=True, kw_only=True)
class EpisodeSettings(OnPolicySettings):
    batch_episodes: int = setting(5, COUNT, "whole episodes in an update")


@dataclass(frozen=True, kw_only=True)
class REINFORCESettings(EpisodeSettings):
    learning_rate: Rate = 5e-3
    weighting: str = setting(
        "advantage",
        choice("episode_return", "reward_to_go", "discounted", "advantage"),
        "what weights an action's log-probability",
    )
    standardize: bool = setting(True, SWITCH, "standardises the weights over the batch")


@dataclass(frozen=True, kw_only=True)
class RolloutSettings(OnPolicySettings):
    rollout_steps: int = setting(512, COUNT, "steps per environment between updates")
    epochs: int = setting(10, COUNT, "passes over a rollout")
    batch_size: int = setting(128, COUNT, "transitions in an update")


@dataclass(frozen=True, kw_only=True)
class PPOSettings(RolloutSettings):
    max_gradient_norm: float | None = 0.5
    gae_lambda: float = setting(0.95, FRACTION, "0 trusts the critic, 1 the rewards")
    clip_range: float = setting(0.2, SIZE, "how far the probability ratio may move from 1")


ALGORITHMS: dict[str, type[AgentSettings]] = {
    "dqn": DQNSettings,
    "reinforce": REINFORCESettings,
    "ddpg": DDPGSettings,
    "td3": TD3Settings,
    "sac": SACSettings,
    "ppo": PPOSettings,
}
