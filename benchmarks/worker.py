"""One library on one workload, in a process of its own: worker.py LIBRARY WORKLOAD SEED STARTED."""

import json
import resource
import sys
import time

import gymnasium
import numpy as np
import workloads


def reply(**values):
    print("result", json.dumps(values), flush=True)


def make_learner(library, work, seed):
    if library == "tfrl":
        import with_tfrl

        return with_tfrl.Learner(work, seed)
    import with_peer

    return with_peer.Learner(work, seed, library)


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


def solve(learner, task, started, library):
    """Seconds from the process's start to the first 20 episodes at the score, without the time they take."""
    envs, paused, solved_at = gymnasium.make_vec(task.env, 20, "sync"), 0.0, None

    def keep_going(*_):
        nonlocal paused, solved_at
        steps = learner.agent.steps if library == "tfrl" else learner.model.num_timesteps
        if steps % workloads.EVALUATE_EVERY == 0:
            learner.counts()  # Waits for work that is still queued.
            start = time.time()
            if score(learner, envs, 10**6 + steps) >= task.score:
                solved_at = start - started - paused
            paused += time.time() - start
        return solved_at is None

    if library == "tfrl":
        while learner.agent.steps < task.budget and solved_at is None:
            learner.train(workloads.EVALUATE_EVERY)
            keep_going()
    else:
        learner.train(task.budget, keep_going)  # One call, since their schedules follow its length.
    reply(seconds=solved_at, steps=learner.counts()[0])


if __name__ == "__main__":
    library, name, seed, started = sys.argv[1:]
    work = (workloads.THROUGHPUT | workloads.SOLVE)[name]
    learner = make_learner(library, work, int(seed))
    if name in workloads.SOLVE:
        solve(learner, work, float(started), library)
    else:
        serve_windows(learner, work)
