"""The lines with which a run closes."""

from collections.abc import Iterator
from typing import Any

from tfrl.runs.folder import RunFolder
from tfrl.runs.scores import shown
from tfrl.runs.settings import RETURN

_TRENDS = {
    True: "It was still improving: resume it with a larger budget",
    False: "It was no longer clearly improving",
    None: "It has too few validations to tell whether it was still improving",
}
_ENDINGS = {"score": ", until it reached the score to stop at", "time": ", until its time was up"}


def _score_lines(result: dict[str, Any]) -> Iterator[str]:
    def described(name: str, label: str, suffix: str = "") -> str:
        target = result["target_score"] if name == result["score_by"] else None
        verdict = (
            "" if target is None else f" ({'' if result['solved'] else 'not '}solved: the target is {target:.12g})"
        )
        return f"{label} {shown(result[name], target)}{suffix}{verdict}"

    yield described(RETURN, "Mean return", f" over {result['test_episodes']} fresh episodes")
    yield from (described(name, name) for name in result.get("figures", ()))
    if "random_score" in result:
        figure = "" if result["score_by"] == RETURN else f" in {result['score_by']}"
        yield f"A random player scores {shown(result['random_score'])}{figure}"
    if "logged_return" in result:
        yield f"The logs' own episodes have a mean return of {shown(result['logged_return'])}"
    if result.get("sampling_is_better"):
        yield (
            f"Sampling its actions gives a clearly better return, {shown(result['sampled_return'])}: "
            "use --sample, or the export's sample signature"
        )


def _held_out_lines(result: dict[str, Any]) -> Iterator[str]:
    yield "No episode was played, so the policy's return is unknown. With an environment: tfrl evaluate RUN --env ID"
    if count := result["held_out_episodes"]:
        figures = ", ".join(f"{name} {shown(result[name])}" for name in result["figures"])
        yield f"On {count:,} held-out episode{'s' * (count > 1)}: {figures}"
        yield "Agreement says how closely it follows the logs, and not how well it does"
    else:
        yield "The logs have too few episodes to hold any out"


def closing_lines(folder: RunFolder) -> Iterator[str]:
    result = folder.result() or {}
    yield from _score_lines(result) if result["test_episodes"] else _held_out_lines(result)
    ending = _ENDINGS.get(result.get("ended_by", ""), "")
    unit = "updates" if "logged_return" in result else "steps"
    yield f"Trained for {result['steps']:,} {unit} in {result['seconds']:.1f} s{ending}"
    if result.get("updates") == 0:
        yield "It ended before its first update, so nothing was learned: resume it with a larger budget"
    elif result.get("best_steps") == 0 and result["steps"]:
        yield "No policy validated as well as the one that it started from, so the export is that one"
    if "improving" in result and result["ended_by"] != "score":
        yield _TRENDS[result["improving"]]
    yield f"Results are in {folder.path}, and the policy in {folder.savedmodel}"
