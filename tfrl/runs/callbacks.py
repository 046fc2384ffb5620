"""Choosing a run's best policy, and stopping at a score."""

import functools
import math

import numpy as np

from tfrl.agents.agent import Agent
from tfrl.envs.describe import env_spec
from tfrl.envs.group import Env
from tfrl.runs.scores import standard_error
from tfrl.runs.settings import AT_TARGET, RunSettings
from tfrl.training.callbacks import Logs, Validation


def target_score(env: Env, settings: RunSettings) -> float | None:
    """What solved means, if anyone says."""
    target = settings.target_score
    target = getattr(env_spec(env), "reward_threshold", None) if target is None else target
    return None if target is None else float(target)


def use_best_policy(agent: Agent) -> int:
    """Gives a run's agent the weights that validated best, and returns the step that they are from."""
    if "best" not in agent.notes:
        return agent.steps
    # A checkpoint gives a scalar weight back as a plain number.
    agent.policy.set_weights(list(map(np.asarray, agent.notes["best"]["weights"])))
    return agent.notes["best"]["steps"]


class BestPolicy(Validation):
    """Scores the greedy policy after each epoch, keeps the best in the agent's notes, and stops at the score."""

    def __init__(self, env: Env, settings: RunSettings) -> None:
        super().__init__(env, settings.validation_episodes, max_steps=settings.eval_max_steps)
        self._settings = settings
        stop = target_score(env, settings) if settings.stop_score == AT_TARGET else settings.stop_score
        self._stop_score = math.inf if settings.steps or stop is None else stop

    def _scores(self, steps: int, best: float) -> tuple[float, float, bool]:
        """The validation score of the policy of `steps`, the score that decides, and whether that ends the run."""
        settings, play = self._settings, functools.partial(self.play, steps)
        played = first = play(settings.validation_episodes, 0)
        # Sooner or later a few episodes are lucky, so more of them decide.
        if played.mean_return >= best and settings.rematch_episodes:
            played = play(settings.rematch_episodes, settings.validation_episodes)
        if played.mean_return >= self._stop_score and settings.confirm_episodes:
            played = play(settings.confirm_episodes, settings.validation_episodes + settings.rematch_episodes)
        reached = played.mean_return >= self._stop_score
        if reached and settings.stop_score == AT_TARGET:
            # A policy that only just reaches the target would miss it in the test every other time.
            reached = played.mean_return - 2 * standard_error(played.returns) >= self._stop_score
        return first.mean_return, played.mean_return, reached

    def validate(self) -> float:
        agent, notes = self.model, self.model.notes
        best = notes["best"]["score"] if "best" in notes else -math.inf
        first, score, reached = self._scores(agent.steps, best)
        if score >= best:
            notes["best"] = {"score": score, "steps": agent.steps, "weights": agent.policy.get_weights()}
        notes["reached_stop_score"] = reached
        notes["validated"] = {"steps": agent.steps, "episodes": agent.episodes}
        return first

    def rescore_best(self) -> bool:
        """Has the best policy play its episodes again, and says whether its score changed, and so the task.

        Comparing arguments would not do: a checkpoint holds none that is text, and the code may have changed.
        """
        agent = self.model
        if not (best := agent.notes.get("best")):
            return False
        latest, before = agent.policy.get_weights(), best["score"]
        try:
            best["score"] = self._scores(use_best_policy(agent), -math.inf)[1]
        finally:
            agent.policy.set_weights(latest)
        return best["score"] != before

    def is_owed(self, out_of_time: bool = False) -> bool:
        """Whether a run stopped after an epoch's last step, and before the end of its validation."""
        agent, settings = self.model, self._settings
        done = agent.notes.get("validated", {"steps": 0, "episodes": 0})
        if settings.epoch_episodes:
            ended = agent.episodes % settings.epoch_episodes == 0 and agent.episodes > done["episodes"]
        else:
            ended = agent.steps % settings.epoch_steps == 0
        return agent.steps > done["steps"] and (ended or out_of_time or 0 in settings.left(agent.steps, agent.episodes))

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        agent = self.model
        # Until the validation is over, a checkpoint carries the epoch's row.
        agent.notes["unvalidated_logs"] = {name: float(value) for name, value in logs.items()}
        if agent.stop_training:  # Interrupted: be quick.
            logs["val_mean_return"] = math.nan
            return
        logs["val_mean_return"] = self.validate()
        del agent.notes["unvalidated_logs"]
        if agent.notes["reached_stop_score"]:
            agent.stop_training = True
