"""The gentle beginning of a run that starts from a trained policy."""

import dataclasses

# Long enough for a replay to hold some episodes, and for a new critic to learn the policy's values.
STEPS = 5_000


@dataclasses.dataclass
class Settling:
    """While `active`, the policy that came acts unchanged and only values are learned.

    It ends with the first block of updates from step `until` on, which is 0 after a cold start.
    """

    until: int = 0
    active: bool = False
