"""What each interface and each kind of input costs. Name functions to run only those."""

import functools
import runpy
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import gymnasium
import keras
import numpy as np
from gymnasium import spaces

import tfrl
from tfrl.envs.group import env_spaces
from tfrl.runs.folder import RunFolder

ROOT = Path(__file__).parent.parent


def seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def step_costs(runs, steps):
    """Median microseconds a step of each `run(steps)`, taking turns after a warm-up."""
    times = [[seconds(lambda run=run: run(steps)) for run in runs.values()] for _ in range(4)][1:]
    return {name: median(column) / steps * 1e6 for name, column in zip(runs, zip(*times))}


def report(title, costs):
    first = next(iter(costs.values()))
    print(
        f"{title}: " + "; ".join(f"{name} {cost:,.1f} us ({cost / first:.2f}x)" for name, cost in costs.items()),
        flush=True,
    )


def fitting(env, algorithm=None, **settings):
    agent = (algorithm or tfrl.DQN)(*env_spaces(env), seed=0, **settings)
    return lambda steps: agent.fit(env, steps, verbose=0)


def collection():
    bare, env = gymnasium.make("LunarLander-v3"), gymnasium.make("LunarLander-v3")
    # With no learning, every loop sees episodes of an untrained policy.
    agent = tfrl.REINFORCE(*env_spaces(env), seed=0, learning_rate=0.0)

    def bare_loop(steps):
        bare.reset(seed=0)
        for action in np.random.default_rng(0).integers(4, size=steps).tolist():
            if any(bare.step(action)[2:4]):
                bare.reset()

    collecting = fitting(gymnasium.make("LunarLander-v3"), tfrl.REINFORCE, batch_episodes=1_000)
    runs = {"bare loop": bare_loop, "REINFORCE collection": collecting}
    costs = step_costs(runs | {"with its updates": lambda steps: agent.fit(env, steps, verbose=0)}, 10_000)
    results = []
    costs["evaluate"] = (
        seconds(lambda: results.append(agent.evaluate(bare, 150, seed=0))) / results[0].lengths.sum() * 1e6
    )
    report("LunarLander-v3", costs)


def interfaces():
    def cartpole():
        return gymnasium.make("CartPole-v1")

    env = cartpole()
    agent = tfrl.DQN(*env_spaces(env), seed=0)

    def own_loop(steps):
        observation, _ = env.reset()
        for _ in range(steps):
            action = agent.act(observation, explore=True)
            following, reward, terminated, truncated, _ = env.step(action)
            agent.observe(observation, action, reward, following, terminated, truncated)
            observation = env.reset()[0] if terminated or truncated else following

    class Subclassed(keras.Model):
        def __init__(self):
            super().__init__()
            self.stack = [
                keras.layers.Dense(64, "relu"),
                keras.layers.Dense(64, "relu"),
                keras.layers.Dense(2),
            ]

        def call(self, values):
            return self.stack[2](self.stack[1](self.stack[0](values)))

    soft_dqn = runpy.run_path(str(ROOT / "examples/custom_target.py"))["SoftDQN"]
    runs = {"fit": fitting(cartpole()), "own network": fitting(cartpole(), q_network=Subclassed())}
    costs = step_costs(runs | {"subclass": fitting(cartpole(), soft_dqn), "act and observe": own_loop}, 20_000)
    for name, algorithm in (("train.py", "dqn"), ("train.py with a subclass", "custom_target:SoftDQN")):
        with tempfile.TemporaryDirectory() as folder:
            flags = ["--preset", "defaults", "--seed", "0", "--steps", "60000", "--out", folder]
            command = [sys.executable, ROOT / "train.py", algorithm, "CartPole-v1", *flags]
            subprocess.run(command, check=True, capture_output=True, cwd=ROOT / "examples")
            rows = RunFolder(folder).metrics()
        costs[name] = 1e6 / median(row["steps_per_second"] for row in rows[2:])
        costs[f"{name}, validating"] = (rows[-1]["seconds"] - rows[1]["seconds"]) / 50_000 * 1e6
    report("Default DQN on CartPole-v1", costs)


class Idle(gymnasium.Env):
    """Costs next to nothing, so that the library's own cost shows."""

    action_space = spaces.Discrete(2)

    def __init__(self, space):
        self.observation_space, self.seen = space, [space.sample() for _ in range(100)]

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return self.seen[0], {}

    def step(self, action):
        self.time += 1
        return self.seen[self.time], 1.0, self.time == 99, False, {}


def inputs():
    def box(width):
        return spaces.Box(-1, 1, (width,))

    shapes = {
        "8 wide": box(8),
        "Dict of 4 by 2": spaces.Dict({key: box(2) for key in "abcd"}),
        "1,000 wide": box(1_000),
    }
    report("Observations", step_costs({name: fitting(Idle(space)) for name, space in shapes.items()}, 3_200))
    vectors = {count: gymnasium.vector.SyncVectorEnv([lambda: Idle(box(8))] * count) for count in (1, 8, 64)}
    report("Environments", step_costs({count: fitting(env) for count, env in vectors.items()}, 6_400))


def filled(env, capacity, **settings):
    """Trains on a replay that is already full."""
    agent = tfrl.DQN(*env_spaces(env), seed=0, replay_capacity=capacity, learning_starts=capacity, **settings)
    agent.fit(env, capacity, epoch_steps=capacity, verbose=0)
    return lambda steps: agent.fit(env, steps, verbose=0)


def capacity():
    for prioritized in (False, True):
        runs = {
            f"{size:,}": filled(gymnasium.make_vec("CartPole-v1", 32), size, prioritized=prioritized)
            for size in (10**4, 10**6)
        }
        report("Full prioritized replay" if prioritized else "Full replay", step_costs(runs, 6_400))


class Stacks(gymnasium.Env):
    """Stacks of frames that all differ, as a game's do, with no emulator to wait for."""

    observation_space, action_space = spaces.Box(0, 255, (4, 84, 84), np.uint8), spaces.Discrete(4)
    frames = np.random.default_rng(0).integers(256, size=(504, 84, 84), dtype=np.uint8)

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return self.frames[:4], {}

    def step(self, action):
        self.time += 1
        return self.frames[self.time : self.time + 4], 0.0, self.time == 500, False, {}


def frame_capacity():
    """Needs 8 GB of memory and a few minutes."""
    runs = {}
    for size in (20_000, 10**6):
        env = Stacks()
        agent = tfrl.DQN(
            *env_spaces(env),
            hidden_units=[512],
            batch_size=32,
            train_every=4,
            gradient_steps=1,
            replay_capacity=size,
            learning_starts=size,
        )
        observation, _ = env.reset()
        for _ in range(size):
            following, reward, terminated, truncated, _ = env.step(0)
            agent.observe(observation, 0, reward, following, terminated, truncated)
            observation = env.reset()[0] if terminated else following
        runs[f"{size:,} ({agent.replay.nbytes / size:,.0f} bytes each)"] = functools.partial(agent.fit, env, verbose=0)
    report("Full replay of frames", step_costs(runs, 400))


def start_up():
    def script(text):
        return median(
            float(
                subprocess.check_output(
                    [sys.executable, "-c", f"import time; t = time.time()\n{text}\nprint(time.time() - t)"],
                    stderr=subprocess.DEVNULL,
                )
            )
            for _ in range(3)
        )

    first = "import gymnasium, tfrl; e = gymnasium.make('CartPole-v1')\n"
    first += "tfrl.DQN(e.observation_space, e.action_space).fit(e, 512, verbose=0)"
    print(f"import tensorflow {script('import tensorflow'):.2f} s; to the first update {script(first):.2f} s")
    env = gymnasium.make("CartPole-v1")
    agent = tfrl.DQN(*env_spaces(env))
    agent.fit(env, 10_000, verbose=0)
    with tempfile.TemporaryDirectory() as folder:
        calls = {
            "save": lambda: agent.save(folder),
            "load": lambda: tfrl.load(folder),
            "export": lambda: agent.export(f"{folder}/1"),
        }
        print("; ".join(f"{name} {seconds(call):.2f} s" for name, call in calls.items()))


if __name__ == "__main__":
    for name in sys.argv[1:] or [
        "collection",
        "interfaces",
        "inputs",
        "capacity",
        "frame_capacity",
        "start_up",
    ]:
        globals()[name]()
