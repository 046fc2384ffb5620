"""Runs the same work in tfrl, Stable-Baselines3 and SBX, and prints Markdown tables."""

import argparse
import contextlib
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import peers
import workloads
from matplotlib.figure import Figure

LIBRARIES = {"tfrl": "tfrl", "SB3": "stable_baselines3", "SBX": "sbx"}


@contextlib.contextmanager
def worker(library, name, seed=0):
    """Gives a function that sends the worker a line, if any, and returns its reply."""
    interpreter = sys.executable if library == "tfrl" else peers.python()
    command = [
        interpreter,
        Path(__file__).with_name("worker.py"),
        LIBRARIES[library],
        name,
        str(seed),
        str(time.time()),
    ]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(command, stderr=log, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}, **pipes) as process,
    ):

        def ask(request=None):
            if request:
                print(request, file=process.stdin, flush=True)
            for line in process.stdout:
                if line.startswith("result "):
                    return json.loads(line.removeprefix("result "))
            log.seek(0)
            raise RuntimeError(f"{library} failed on {name}:\n{log.read()}")

        yield ask


def throughput(name, repeats, seconds):
    """The libraries take turns, so that a slow spell of the machine hits them all."""
    with contextlib.ExitStack() as stack:
        workers, sizes = {}, {}
        for library in LIBRARIES:
            workers[library] = stack.enter_context(worker(library, name))
            sizes[library] = workers[library]()["parameters"]
            workers[library](f"{seconds / 4} 0")  # Warms up, and sizes the first window.
        windows = {("tfrl", 0): [], ("SB3", 1): [], ("SB3", 2): [], ("SBX", 0): []}
        for _ in range(repeats):
            for library, threads in windows:
                windows[library, threads].append(workers[library](f"{seconds} {threads}"))
    ratios = {
        library: {window["updates"] / window["steps"] for window in runs} for (library, _), runs in windows.items()
    }
    if len(set(sizes.values())) > 1 or len(set.union(*ratios.values())) > 1:
        raise RuntimeError(f"{name} is not the same work everywhere: parameters {sizes}, updates a step {ratios}")
    ranked = sorted(windows.items(), key=lambda item: median(window["rate"] for window in item[1]))
    best = {library: runs for (library, _), runs in ranked}
    rates = {library: [window["rate"] for window in best[library]] for library in LIBRARIES}
    ratio = median(rates["tfrl"]) / max(median(rates["SB3"]), median(rates["SBX"]))
    cells = [
        f"{median(values):,.0f} ±{(max(values) - min(values)) / 2 / median(values):.0%}" for values in rates.values()
    ]
    return ratio, [*cells, " / ".join(f"{best[library][-1]['megabytes']:,.0f}" for library in LIBRARIES)]


def time_to_solve(name, repeats):
    times = {library: [] for library in LIBRARIES}
    for seed in range(repeats):
        for library, values in times.items():
            with worker(library, name, seed) as ask:
                values.append(ask()["seconds"] or math.inf)
    ratio = min(median(times["SB3"]), median(times["SBX"])) / median(times["tfrl"])
    return ratio, [
        f"{median(values):.1f} ({', '.join(f'{one:.1f}' for one in values)})".replace("inf", "never")
        for values in times.values()
    ]


def draw(ratios, path):
    figure = Figure(figsize=(6, 3.8), dpi=130, layout="constrained")
    axes = figure.subplots()
    targets = [(workloads.THROUGHPUT | workloads.SOLVE)[name].target for name in ratios]
    axes.bar_label(axes.barh(list(ratios), list(ratios.values()), color="#56B4E9"), fmt="%.1fx", label_type="center")
    axes.plot(targets, list(ratios), "k|", markersize=14, label="target")
    axes.set_xlabel("tfrl's speed over the faster of Stable-Baselines3 and SBX")
    axes.spines[["top", "right"]].set_visible(False)
    axes.invert_yaxis()
    axes.legend(loc="center right")
    figure.savefig(path)


def main():
    everything = workloads.THROUGHPUT | workloads.SOLVE
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=everything, default=list(everything))
    parser.add_argument("--repeats", type=int, default=3, help="windows of a workload, and seeds of a task")
    parser.add_argument("--seconds", type=float, default=1.5, help="of each window")
    parser.add_argument("--chart", type=Path, help="a picture to write")
    options = parser.parse_args()
    ratios = {}
    tables = (
        (
            workloads.THROUGHPUT,
            "| steps a second | tfrl | SB3 | SBX | peak MB | ratio | target |",
            lambda name: throughput(name, options.repeats, options.seconds),
        ),
        (
            workloads.SOLVE,
            "| seconds to solve | tfrl | SB3 | SBX | ratio | target |",
            lambda name: time_to_solve(name, options.repeats),
        ),
    )
    for group, header, measure in tables:
        if names := [name for name in options.only if name in group]:
            print(f"\n{header}\n{'|---' * (header.count('|') - 1)}|")
        for name in names:
            ratios[name], cells = measure(name)
            print(
                f"| `{name}` | {' | '.join(cells)} | **{ratios[name]:.1f}x** | {group[name].target}x |",
                flush=True,
            )
    if options.chart:
        draw(ratios, options.chart)


if __name__ == "__main__":
    main()
