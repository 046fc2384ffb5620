"""Choosing a run's best policy, and stopping at a score."""

import functools
import math
from typing import Any, NamedTuple

import keras

from tfrl.datasets.dataset import Dataset
from tfrl.envs.describe import env_spec
from tfrl.envs.group import Env
from tfrl.errors import UsageError
from tfrl.runs.scores import standard_error
from tfrl.runs.settings import AT_TARGET, RETURN, RunSettings
from tfrl.saving.best import use_best_policy
from tfrl.training.callbacks import Logs, as_validation, figures_of, play_validation
from tfrl.training.evaluation import Evaluation


def target_score(env: Env, settings: RunSettings) -> float | None:
    """What solved means, if anyone says."""
    target = settings.target_score
    if target is None and settings.score_by == RETURN:
        target = getattr(env_spec(env), "reward_threshold", None)
    return None if target is None else float(target)


class _Verdict(NamedTuple):
    figures: Logs
    score: float  # What decides. Higher is better, whatever the figure.
    ends_run: bool = False


class Selection(keras.callbacks.Callback):
    """Judges the policy after each epoch, and keeps the best in the agent's notes. Of equals, the latest is best."""

    def __init__(self, settings: RunSettings, measure: str) -> None:
        super().__init__()
        self._settings, self._measure = settings, measure

    def _judge(self, steps: int, best: float) -> _Verdict:
        """On the policy of `steps`, where the score to beat is `best`."""
        raise NotImplementedError

    def validate(self) -> Logs:
        agent, notes = self.model, self.model.notes
        best = notes["best"]["score"] if "best" in notes else -math.inf
        verdict = self._judge(agent.steps, best)
        if verdict.score >= best:
            notes["best"] = {"score": verdict.score, "steps": agent.steps, "weights": agent.policy.get_weights()}
        notes["reached_stop_score"] = verdict.ends_run
        notes["validated"] = {"steps": agent.steps, "episodes": agent.episodes}
        return verdict.figures

    def rescore_best(self) -> bool:
        """Judges the best policy again, and says whether its score changed, and so the task.

        Comparing arguments would not do: a checkpoint holds none that is text, and the code may have changed.
        """
        agent = self.model
        if not (best := agent.notes.get("best")):
            return False
        latest, before = agent.policy.get_weights(), best["score"]
        try:
            best["score"] = self._judge(use_best_policy(agent), -math.inf).score
        finally:
            agent.policy.set_weights(latest)
        return best["score"] != before

    def is_owed(self, out_of_time: bool = False) -> bool:
        """Whether a run stopped after an epoch's last step, and before the end of its validation."""
        agent, settings = self.model, self._settings
        if settings.init and "validated" not in agent.notes:
            return True  # The policy that it starts from is a candidate too.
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
            logs[f"val_{self._measure}"] = math.nan
            return
        logs.update(as_validation(self.validate()))
        del agent.notes["unvalidated_logs"]
        if agent.notes["reached_stop_score"]:
            agent.stop_training = True


class BestPolicy(Selection):
    """Judges by greedy episodes, and stops at the score."""

    def __init__(self, env: Env, settings: RunSettings) -> None:
        super().__init__(settings, settings.score_by)
        stop = target_score(env, settings) if settings.stop_score == AT_TARGET else settings.stop_score
        self._env, self._stop_score = env, math.inf if settings.steps or stop is None else settings.sign * stop

    def _play(self, steps: int, episodes: int, offset: int) -> Evaluation:
        return play_validation(self.model, self._env, steps, episodes, offset, max_steps=self._settings.eval_max_steps)

    def _score(self, played: Evaluation) -> float:
        """NaN, which beats nothing, if no episode gave the figure."""
        return self._settings.sign * figures_of(played).get(self._measure, math.nan)

    def require_measurable(self) -> None:
        if self._measure != RETURN and math.isnan(self._score(self._play(self.model.steps, 1, 0))):
            key = "is_success" if self._measure == "success_rate" else self._measure.removeprefix("mean_")
            raise UsageError(
                f"score_by is {self._measure}, but an episode's last info has no {key!r}. "
                "Have the environment put it there, or score by another figure."
            )

    def _judge(self, steps: int, best: float) -> _Verdict:
        settings, play = self._settings, functools.partial(self._play, steps)
        played = first = play(settings.validation_episodes, 0)
        # Sooner or later a few episodes are lucky, so more of them decide.
        if self._score(played) >= best and settings.rematch_episodes:
            played = play(settings.rematch_episodes, settings.validation_episodes)
        if self._score(played) >= self._stop_score and settings.confirm_episodes:
            played = play(settings.confirm_episodes, settings.validation_episodes + settings.rematch_episodes)
        reached = (score := self._score(played)) >= self._stop_score
        if reached and settings.stop_score == AT_TARGET and self._measure == RETURN:
            # A policy that only just reaches the target would miss it in the test every other time.
            reached = score - 2 * standard_error(played.returns) >= self._stop_score
        return _Verdict(figures_of(first), score, reached)


def held_out_figures(agent: Any, held_out: Dataset | None) -> Logs:
    return {"action_agreement": math.nan} if held_out is None else dict(agent.compare(held_out))


class BestOnLogs(Selection):
    """Judges by held-out episodes. Unless `by_agreement`, their figures are only logged and the last policy wins."""

    def __init__(self, held_out: Dataset | None, settings: RunSettings, by_agreement: bool) -> None:
        super().__init__(settings, "action_agreement")
        self._held_out, self._by_agreement = held_out, by_agreement and held_out is not None

    def _judge(self, steps: int, best: float) -> _Verdict:
        figures = held_out_figures(self.model, self._held_out)
        return _Verdict(figures, figures[self._measure] if self._by_agreement else 0.0)
