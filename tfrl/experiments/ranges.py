"""What a search tries."""

import numbers
from collections.abc import Collection
from typing import Any

from tfrl.errors import UsageError, unknown
from tfrl.runs.config import RunConfig

Span = tuple[float, float] | list[Any]

# A pair is a range, and a list holds choices. An algorithm is searched over those that it has.
SEARCH_SPACE: dict[str, Span] = {
    "learning_rate": (1e-4, 1e-2),
    "gamma": [0.95, 0.98, 0.99, 0.995, 0.999],
    "hidden_units": [64, 128, 256],
    "normalize_observations": [False, True],
    "batch_size": [32, 64, 128, 256],
    "n_step": [1, 3, 5, 8],
    "tau": (2e-3, 5e-2),
    "dueling": [False, True],
    "noise_scale": (0.05, 0.5),
    "entropy_bonus": (1e-4, 3e-2),
    "batch_episodes": [2, 5, 10],
    "gae_lambda": [0.9, 0.95, 0.98],
    "epochs": [4, 10, 20],
}


def with_choices(base: RunConfig, choices: dict[str, Any]) -> RunConfig:
    """A choice of `hidden_units` is the width of every layer."""
    if "hidden_units" in choices:
        choices = choices | {"hidden_units": [choices["hidden_units"]] * len(base.agent.hidden_units)}
    return base.replace(**choices)


def _require_span(base: RunConfig, name: str, span: Any) -> None:
    is_range = isinstance(span, tuple) and len(span) == 2 and all(isinstance(end, numbers.Real) for end in span)
    is_choices = isinstance(span, list) and all(isinstance(one, numbers.Real | str | None) for one in span)
    if not (span[0] <= span[1] if is_range else is_choices and span):
        raise UsageError(
            f"The search_space of {name} must be (low, high), a list of numbers or text, or None. Received: {span!r}"
        )
    for value in span:
        with_choices(base, {name: value})


def search_space(base: RunConfig, fixed: Collection[str]) -> dict[str, Span]:
    """`SEARCH_SPACE`, as the `search_space` of the agent's settings class and of its bases change it."""
    settings = base.agent.to_dict()
    spans = {name: span for name, span in SEARCH_SPACE.items() if name in settings}
    if settings.get("target_update", "soft") != "soft":
        del spans["tau"]
    if base.run.init:  # Its networks have their shape.
        fixed = {*fixed, "hidden_units", "normalize_observations", "dueling"}
    for cls in reversed(type(base.agent).__mro__):
        for name, span in vars(cls).get("search_space", {}).items():
            if name not in settings:
                raise unknown("setting in search_space", name, settings)
            if span is not None:
                _require_span(base, name, span)
            spans[name] = span
    return {name: span for name, span in spans.items() if span is not None and name not in fixed}


def suggest(trial: Any, name: str, span: Span) -> Any:
    """A range of positive numbers is on a log scale, and one of two integers gives integers."""
    if isinstance(span, list):
        return trial.suggest_categorical(name, span)
    is_whole = all(isinstance(end, int) for end in span)
    return (trial.suggest_int if is_whole else trial.suggest_float)(name, *span, log=span[0] > 0)
