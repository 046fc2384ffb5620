"""An agent's several optimizers, as the one that Keras callbacks expect."""

from typing import Any

import keras
from keras.optimizers.schedules import LearningRateSchedule as Schedule

from tfrl.errors import UsageError


class OptimizerGroup:
    """Reads as its first member. Setting `learning_rate` moves every member's, in proportion."""

    def __init__(self, *optimizers: keras.Optimizer) -> None:
        self.optimizers: list[keras.Optimizer] = []
        self._first_rates: list[float] = []
        for optimizer in optimizers:
            self.add(optimizer)

    def add(self, optimizer: keras.Optimizer) -> None:
        self.optimizers.append(optimizer)
        self._first_rates.append(float(optimizer.learning_rate))

    def __getattr__(self, name: str) -> Any:
        # SwapEMAWeights would take one member's inner optimizer for all there is.
        return super().__getattribute__(name) if name == "inner_optimizer" else getattr(self.optimizers[0], name)

    @property
    def learning_rate(self) -> keras.Variable:
        return self.optimizers[0].learning_rate

    @learning_rate.setter
    def learning_rate(self, rate: float | Schedule) -> None:
        rates = [float(optimizer.learning_rate) for optimizer in self.optimizers]
        rates = rates if rates[0] else self._first_rates  # A rate of 0 has lost the proportions.
        self.optimizers[0].learning_rate = rate
        for optimizer, own in zip(self.optimizers[1:], rates[1:]):
            ratio = own / rates[0] if rates[0] else 1.0
            if schedule_of(optimizer) is None or isinstance(rate, Schedule):
                optimizer.learning_rate = Scaled(rate, ratio) if isinstance(rate, Schedule) else float(rate) * ratio


@keras.saving.register_keras_serializable("tfrl")
class Scaled(Schedule):
    def __init__(self, schedule: Schedule | dict[str, Any], ratio: float) -> None:
        self.schedule = keras.saving.deserialize_keras_object(schedule) if isinstance(schedule, dict) else schedule
        self.ratio = ratio

    def __call__(self, step: keras.Variable) -> keras.KerasTensor:
        return self.schedule(step) * self.ratio

    def get_config(self) -> dict[str, Any]:
        return {"schedule": keras.saving.serialize_keras_object(self.schedule), "ratio": self.ratio}


def copied(optimizer: keras.Optimizer | str) -> keras.Optimizer:
    """A new one with the same configuration."""
    try:
        return keras.optimizers.deserialize(keras.optimizers.serialize(keras.optimizers.get(optimizer)))
    except (NotImplementedError, TypeError) as error:
        raise UsageError(
            f"This agent needs several optimizers, and cannot copy the one given: {error} Register it and its "
            "schedule with Keras, with get_config; or pass actor_optimizer and critic_optimizer."
        ) from error


def innermost(optimizer: keras.Optimizer) -> keras.Optimizer:
    """Without the LossScaleOptimizer that may stand around it."""
    return getattr(optimizer, "inner_optimizer", optimizer)


def schedule_of(optimizer: keras.Optimizer) -> Schedule | None:
    return next((value for value in vars(innermost(optimizer)).values() if isinstance(value, Schedule)), None)
