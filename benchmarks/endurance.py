"""Checks too long for the tests: `kills` and `memory`."""

import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import gymnasium
import numpy as np
import psutil

import tfrl
from tfrl.runs.folder import RunFolder


def kills(count=50):
    """Kills a run that saves all the time, loads what is left, and at the end compares with an unbroken run."""
    settings = [
        "dqn",
        "CartPole-v1",
        "--seed=0",
        "--epoch-steps=32",
        "--validation-episodes=1",
        "--checkpoint-seconds=0",
    ]
    train, moments = [sys.executable, "-m", "tfrl", "train", "--quiet"], random.Random(0)
    with tempfile.TemporaryDirectory() as scratch:
        run, mid_write = RunFolder(Path(scratch, "run")), 0
        partial, steps = run.checkpoint / ".agent.zip.partial", 0
        for index in range(count):
            logged = max((row["steps"] for row in run.metrics()), default=0)
            arguments = ["--resume", run.path] if index else [*settings, "--steps=10000000", "--out", run.path]
            with subprocess.Popen([*train, *arguments]) as process:
                while process.poll() is None and not any(row["steps"] > logged + 64 for row in run.metrics()):
                    time.sleep(0.05)
                time.sleep(moments.uniform(0, 1))
                # Writing is a small share of the time, so every other kill waits for it.
                while index % 2 and process.poll() is None and not partial.exists():
                    time.sleep(0.0005)
                assert process.poll() is None
                process.kill()
            mid_write += partial.exists()
            steps = tfrl.load(run.path).steps
        subprocess.run([*train, "--resume", run.path, f"--steps={steps + 1000}"], check=True)
        subprocess.run([*train, *settings[:3], f"--steps={steps + 1000}", f"--out={scratch}/straight"], check=True)
        same = all(
            map(
                np.array_equal,
                tfrl.load(run.path).get_weights(),
                tfrl.load(f"{scratch}/straight").get_weights(),
            )
        )
    print(
        f"{count} kills, {mid_write} in mid-write, over {steps:,} steps: all loaded; same weights as unbroken: {same}"
    )


def memory():
    """Two million steps after the replay is full. A new trace or compilation would show in memory and time."""
    env = gymnasium.make("CartPole-v1")
    agent = tfrl.DQN(env.observation_space, env.action_space, seed=0, gradient_steps=4)
    agent.fit(env, 200_000, verbose=0)
    block = agent.trainer.learner.block
    for _ in range(5):
        slowest = min(agent.fit(env, 400_000, epoch_steps=5_000, verbose=0).history["steps_per_second"])
        print(
            f"{agent.steps:,} steps: {psutil.Process().memory_info().rss / 1e6:.1f} MB, "
            f"slowest epoch {5_000 / slowest:.2f} s, same trace: {agent.trainer.learner.block is block}",
            flush=True,
        )


if __name__ == "__main__":
    for name in sys.argv[1:] or ["kills", "memory"]:
        globals()[name]()
