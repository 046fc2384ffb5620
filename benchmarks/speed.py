"""Runs the same work in tfrl and its peers, and prints a Markdown table."""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

import peers
import workloads
from matplotlib.figure import Figure

LIBRARIES = {"tfrl": "tfrl", "SB3": "stable_baselines3", "SBX": "sbx", "sb3-contrib": "sb3_contrib"}
TORCH = ("SB3", "sb3-contrib", "d3rlpy")  # These get the better of one and two threads.


@contextlib.contextmanager
def worker(library, name, seed=0, limit=0):
    """Gives a function that sends the worker a line, if any, and returns its reply."""
    interpreter = sys.executable if library == "tfrl" else peers.python(library)
    command = [
        interpreter,
        Path(__file__).with_name("worker.py"),
        LIBRARIES.get(library, library),
        name,
        f"{seed}",
        f"{limit}",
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
    libraries = ("tfrl", *workloads.THROUGHPUT[name].peers)
    with contextlib.ExitStack() as stack:
        workers, sizes = {library: stack.enter_context(worker(library, name)) for library in libraries}, {}
        for library in libraries:
            sizes[library] = workers[library]()["parameters"]
        for library in libraries:
            workers[library]("0.5 0")  # Warms up, and sizes the first window.
        windows = {(one, threads): [] for one in libraries for threads in ((1, 2) if one in TORCH else (0,))}
        for _ in range(repeats):
            for library, threads in windows:
                windows[library, threads].append(workers[library](f"{seconds} {threads}"))
    updates = {window["updates"] / window["steps"] for runs in windows.values() for window in runs}
    # A recurrent tfrl policy also sees its previous action, and d3rlpy's actor has a deviation.
    if not all(-0.001 < sizes["tfrl"] / size - 1 < 0.05 for size in sizes.values()) or len(updates) > 1:
        raise RuntimeError(f"{name} is not the same work everywhere: parameters {sizes}, updates a step {updates}")
    ranked = sorted(windows.items(), key=lambda item: median(window["rate"] for window in item[1]))
    return {library: runs for (library, _), runs in ranked}


def cell(runs):
    rates = [window["rate"] for window in runs]
    return f"{median(rates):,.0f} ±{(max(rates) - min(rates)) / 2 / median(rates):.0%}, {runs[-1]['megabytes']:,.0f} MB"


def draw(ratios, path):
    figure = Figure(figsize=(6, 4.6), dpi=130, layout="constrained")
    axes = figure.subplots()
    targets = [workloads.THROUGHPUT[name].target for name in ratios]
    axes.bar_label(axes.barh(list(ratios), list(ratios.values()), color="#56B4E9"), fmt="%.1fx", label_type="center")
    axes.plot(targets, list(ratios), "k|", markersize=14, label="target")
    axes.set_xlabel("tfrl's speed over the faster peer's")
    axes.spines[["top", "right"]].set_visible(False)
    axes.invert_yaxis()
    axes.legend(loc="center right")
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=workloads.THROUGHPUT, default=list(workloads.THROUGHPUT))
    parser.add_argument("--repeats", type=int, default=3, help="windows of a workload")
    parser.add_argument("--seconds", type=float, default=3.2, help="of each window")
    parser.add_argument("--chart", type=Path, help="a picture to write")
    options = parser.parse_args()
    ratios = {}
    print("| steps a second | tfrl | peers | ratio | target |\n|---|---|---|---|---|")
    for name in options.only:
        best, work = throughput(name, options.repeats, options.seconds), workloads.THROUGHPUT[name]
        rates = {library: median(window["rate"] for window in runs) for library, runs in best.items()}
        ratios[name] = rates["tfrl"] / max(rates[peer] for peer in work.peers)
        others = "; ".join(f"{peer} {cell(best[peer])}" for peer in work.peers)
        print(f"| `{name}` | {cell(best['tfrl'])} | {others} | **{ratios[name]:.2f}x** | {work.target}x |", flush=True)
    if options.chart:
        draw(ratios, options.chart)


if __name__ == "__main__":
    main()
