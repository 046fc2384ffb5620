"""The lines with which a run closes."""

from collections.abc import Iterator
from typing import Any

from tfrl.runs.folder import RunFolder
from tfrl.runs.scores import shown

_TRENDS = {
    True: "It was still improving: resume it with a larger budget",
    False: "It was no longer clearly improving",
    None: "It has too few validations to tell whether it was still improving",
}
_ENDINGS = {"score": ", until it reached the score to stop at", "time": ", until its time was up"}


def _score_lines(result: dict[str, Any]) -> Iterator[str]:
    target = result["target_score"]
    verdict = (
        "" if target is None else f" ({'solved' if result['solved'] else 'not solved'}: the target is {target:.12g})"
    )
    yield f"Mean return {shown(result['mean_return'], target)} over {result['test_episodes']} fresh episodes{verdict}"
    if "random_score" in result:
        yield f"A random player scores {shown(result['random_score'])}"


def closing_lines(folder: RunFolder) -> Iterator[str]:
    result = folder.result() or {}
    yield from _score_lines(result)
    ending = _ENDINGS.get(result.get("ended_by", ""), "")
    yield f"Trained for {result['steps']:,} steps in {result['seconds']:.1f} s{ending}"
    if "improving" in result and result["ended_by"] != "score":
        yield _TRENDS[result["improving"]]
    yield f"Results are in {folder.path}, and the policy in {folder.savedmodel}"
