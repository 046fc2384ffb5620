"""Time to a good policy: tfrl's defaults beside the peers with RL Zoo's settings, each on one core."""

import argparse
import math
import statistics

import workloads
from speed import worker

LONGEST = 600  # Seconds that a run of tfrl may take.


def run(library, name, seed, limit):
    with worker(library, name, seed, limit) as ask:
        found = ask()
    verdict = "reached" if found["solved"] else f"had at best {found['best']:,.0f}"
    print(
        f"{name}, {library}, seed {seed}: {verdict} after {found['seconds']:,.0f} s, {found['steps']:,} steps",
        flush=True,
    )
    return found["seconds"] if found["solved"] else math.inf


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=workloads.SOLVE, default=list(workloads.SOLVE))
    parser.add_argument("--seeds", nargs="*", type=int, default=[0, 1, 2], help="tfrl's; a peer gets seed 0")
    parser.add_argument("--peers", nargs="*", default=["SBX", "SB3"])
    parser.add_argument("--limit", type=float, help="seconds at which a peer is stopped [ten times tfrl's median]")
    options = parser.parse_args()
    for name in options.only:
        ours = statistics.median([run("tfrl", name, seed, LONGEST) for seed in options.seeds] or [math.inf])
        limit = options.limit or 10 * min(ours, LONGEST)
        for peer in options.peers:
            limit = min(limit, run(peer, name, 0, limit))  # Only the faster peer counts.
