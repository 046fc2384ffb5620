"""What each column of a table means."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from tfrl.errors import UsageError

_FORMULA = r"(?='*[=+\-@])"  # A spreadsheet runs a cell that begins so, unless an apostrophe comes first.
# Names of what is known only once the action is taken. As observations they would leak the future.
_OUTCOME = re.compile(
    r"(is_?)?(done|terminal|terminated|termination|truncated|truncation|timeout)s?|rewards?|episode(_return)?"
    r"|returns?_to_go|action.*|next(_.*|obs.*|state.*)|.*_next(_\d+)?"
)


class Choices(NamedTuple):
    """The columns that the user named."""

    episode_column: str | None = None
    reward_column: str | None = None
    terminated_column: str | None = None
    action_columns: Sequence[str] | None = None
    observation_columns: Sequence[str] | None = None
    ignore_columns: Sequence[str] | None = None


def _key(name: str) -> str:
    return re.sub(r"[\s_]+", "_", name.strip().casefold())


def as_text(name: str) -> str:
    return re.sub(f"^{_FORMULA}", "'", name)


def from_text(cell: str) -> str:
    return re.sub(f"^'{_FORMULA}", "", cell.strip())


def is_index(name: str, place: int) -> bool:
    """Whether pandas wrote this column for its index, now or before an earlier reading."""
    return (not name and not place) or bool(re.fullmatch(r"unnamed:_0(\.\d+)?", _key(name)))


def standard_header(observations: Sequence[str], actions: Sequence[str]) -> list[str]:
    """A header that `assign_roles` reads rightly with no choices."""
    wanted = ["episode"]
    for name in observations:
        misleading = not name or is_index(name, 0) or _OUTCOME.fullmatch(_key(name))
        wanted.append(f"observation_{name}_value" if misleading else name)
    for name in actions:
        wanted.append(name if _key(name).startswith("action") else f"action_{name}")
    header: dict[str, str] = {}
    for name in [*wanted, "reward", "terminated"]:
        while _key(name) in header:
            name += "_2"
        header[_key(name)] = as_text(name)
    return list(header.values())


def assign_roles(header: Sequence[str], choices: Choices) -> dict[str, list[int]]:
    """The places of the columns for each of the constructor's arguments."""
    keys = [_key(name) for name in header]
    free = {place for place, name in enumerate(header) if name and not is_index(name, place)}
    listed = ", ".join(repr(name[:40]) for name in header[:30])

    def take(option: str, defaults: Sequence[str] = ()) -> list[int]:
        chosen = getattr(choices, option, None)
        places = []
        for name in defaults if chosen is None else [chosen] if isinstance(chosen, str) else chosen:
            found = [place for place, key in enumerate(keys) if key == _key(name)]
            if not found:
                raise UsageError(
                    f"It has no column {name!r}. The first row must name the columns, and has: {listed}. "
                    f"Rename one, or choose with {option}."
                )
            if option != "ignore_columns" and len(found) > 1:
                numbers = " and ".join(str(place + 1) for place in found)
                raise UsageError(f"Columns {numbers} have the same name, {name!r}. Rename or remove one.")
            if option != "ignore_columns" and found[0] not in free:
                raise UsageError(f"The column {name!r} has two uses. Choose another with {option}.")
            free.difference_update(found)
            places += found
        return places

    def remaining(pattern: str) -> list[str]:
        return [header[place] for place in sorted(free) if re.fullmatch(pattern, keys[place], re.DOTALL)]

    take("ignore_columns")
    roles = {"episodes": take("episode_column", ["episode"]), "rewards": take("reward_column", ["reward"])}
    # What the user chose goes first, so that no default claims it.
    roles["observations"] = take("observation_columns")
    roles["terminated"] = take("terminated_column", remaining("terminated"))
    roles["truncated"] = take("truncated_column", remaining("truncated"))
    roles["actions"] = take("action_columns", remaining("action(?!_masks?(_\\d+)?$).*"))
    if not roles["actions"]:
        raise UsageError(f"No column's name begins with 'action'. It has: {listed}. Choose with action_columns.")
    if choices.observation_columns is None:
        if leaks := remaining(_OUTCOME.pattern):
            raise UsageError(
                f"As observations, {', '.join(map(repr, leaks))} would tell a policy what it cannot know when it acts. "
                "Leave them out with ignore_columns, name a flag for true endings with terminated_column, "
                "or list the observations with observation_columns."
            )
        roles["observations"] = take("observation_columns", remaining(".*"))
    if not roles["observations"]:
        raise UsageError(f"No column is left for the observation. It has: {listed}. Add what the policy should see.")
    return {role: places for role, places in roles.items() if places}
