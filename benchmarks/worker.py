"""One library on one workload, in a process of its own: worker.py LIBRARY WORKLOAD SEED LIMIT."""

import importlib
import json
import os
import resource
import sys
import time

import gymnasium
import numpy as np
import workloads


def reply(**values):
    print("result", json.dumps(values), flush=True)


def make_learner(library, work, seed):
    if library in ("tfrl", "rejax", "d3rlpy"):
        return importlib.import_module(f"with_{library}").Learner(work, seed)
    return importlib.import_module("with_peer").Learner(work, seed, library)


def serve_windows(learner, work):
    """Times one window of training for each line of input, which gives its seconds and a thread count."""
    block = work.steps * work.envs
    learner.train(-(-(workloads.LEARNING_STARTS + 16) // block) * block + block)  # Compiles.
    start = time.perf_counter()
    learner.train(size := block * max(1, 16 // block))
    rate = size / (time.perf_counter() - start)
    reply(parameters=learner.parameters())
    for line in sys.stdin:
        seconds, threads = line.split()
        if int(threads):
            learner.use_threads(int(threads))
        before, start = learner.counts(), time.perf_counter()
        learner.train(block * max(1, round(rate * float(seconds) / block)))
        elapsed = time.perf_counter() - start
        steps, updates = np.subtract(learner.counts(), before).tolist()
        rate = steps / elapsed
        reply(
            rate=rate,
            steps=steps,
            updates=updates,
            megabytes=resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
        )


def score(learner, envs, seed):
    observations, _ = envs.reset(seed=seed)
    returns, playing = np.zeros(envs.num_envs), np.ones(envs.num_envs, bool)
    while playing.any():
        observations, rewards, terminated, truncated, _ = envs.step(learner.act(observations))
        returns += rewards * playing
        playing &= ~(terminated | truncated)
    return returns.mean()


def solve(learner, task, limit, library):
    """Processor seconds from the start, without evaluation, until 5 episodes reach the score and 20 more confirm it."""
    few, many = (gymnasium.make_vec(task.env, count, "sync") for count in (5, 20))
    found = {"seconds": 0.0, "solved": False, "best": -np.inf}
    paused = 0.0

    def keep_going(*_):
        nonlocal paused
        steps = learner.agent.steps if library == "tfrl" else learner.model.num_timesteps
        if steps % task.every == 0:
            learner.counts()  # Waits for work that is still queued.
            start = time.process_time()
            if (mean := score(learner, few, 10**6 + steps)) >= task.score:
                mean = score(learner, many, 2 * 10**6 + steps)
            found.update(
                seconds=start - paused, steps=steps, solved=bool(mean >= task.score), best=max(found["best"], mean)
            )
            paused += time.process_time() - start
        return not found["solved"] and found["seconds"] < limit

    if library == "tfrl":
        learner.train(task.every)
        while keep_going():
            learner.train(task.every)
    else:
        learner.train(workloads.MOST_STEPS, keep_going)  # One call, since their schedules follow its length.
    reply(**found)


if __name__ == "__main__":
    library, name, seed, limit = sys.argv[1:]
    if name in workloads.SOLVE:
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
        solve(make_learner(library, workloads.SOLVE[name], int(seed)), workloads.SOLVE[name], float(limit), library)
    else:
        serve_windows(make_learner(library, workloads.THROUGHPUT[name], int(seed)), workloads.THROUGHPUT[name])
