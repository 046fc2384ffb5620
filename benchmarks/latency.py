"""Microseconds a call for a 4-64-64-2 policy, in each form, beside Stable-Baselines3's predict."""

import subprocess
import sys
import tempfile
import timeit

import gymnasium
import numpy as np

BATCHES = [np.random.default_rng(0).normal(size=(size, 4)).astype(np.float32) for size in (1, 1_024)]


def microseconds(call):
    """The mean over three seconds or more."""
    call()
    elapsed, calls = 0.0, 0
    while elapsed < 3:
        elapsed, calls = elapsed + timeit.timeit(call, number=300), calls + 300
    return elapsed / calls * 1e6


def peer():
    import torch
    from stable_baselines3 import DQN

    model, times = DQN("MlpPolicy", gymnasium.make("CartPole-v1"), device="cpu"), []
    for threads in (1, 2):
        torch.set_num_threads(threads)
        times.append([microseconds(lambda batch=batch: model.predict(batch, deterministic=True)) for batch in BATCHES])
    print(*np.min(times, axis=0))


def litert_call(path, batch):
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(path)
    action = interpreter.get_signature_runner().get_output_details()["action"]["index"]
    observation = interpreter.get_input_details()[0]["index"]
    interpreter.resize_tensor_input(observation, batch.shape)
    interpreter.allocate_tensors()

    def call():
        interpreter.set_tensor(observation, batch)
        interpreter.invoke()
        return interpreter.get_tensor(action)

    return call


def main():
    import peers
    import tensorflow as tf
    from ai_edge_litert.interpreter import Interpreter
    from with_tfrl import TEXTBOOK

    import tfrl

    baseline = list(map(float, subprocess.check_output([peers.python(), __file__, "peer"]).split()))
    env = gymnasium.make("CartPole-v1")
    agent = tfrl.DQN(env.observation_space, env.action_space, hidden_units=(64, 64), **TEXTBOOK)
    with tempfile.TemporaryDirectory() as folder:
        for name in ("1", "policy.tflite", "policy.onnx"):
            agent.export(f"{folder}/{name}")
        import onnxruntime  # After tfrl, which switches its telemetry off.

        session = onnxruntime.InferenceSession(f"{folder}/policy.onnx")
        model, runner = (
            tf.saved_model.load(f"{folder}/1"),
            Interpreter(f"{folder}/policy.tflite").get_signature_runner(),
        )
        serve = model.signatures["serving_default"]
        forms = {
            "SavedModel, from Python": lambda batch: lambda: serve(observation=tf.constant(batch))["action"].numpy(),
            "LiteRT, signature runner": lambda batch: lambda: runner(observation=batch),
            "LiteRT, set_tensor and invoke": lambda batch: litert_call(f"{folder}/policy.tflite", batch),
            "ONNX": lambda batch: lambda: session.run(["action"], {"observation": batch}),
            "`agent.predict`": lambda batch: lambda: agent.predict(batch),
        }
        rows = {name: [microseconds(form(batch)) for batch in BATCHES] for name, form in forms.items()}
    one = BATCHES[0][0]
    rows |= {"`agent.act`": [microseconds(lambda: agent.act(one))], "Stable-Baselines3 `predict`": baseline}
    print("| microseconds | batch 1 | batch 1,024 | speed at batch 1 |\n|---|---|---|---|")
    for name, times in rows.items():
        print(f"| {name} | {times[0]:.1f} | {f'{times[1]:.0f}' if times[1:] else ''} | {baseline[0] / times[0]:.1f}x |")


if __name__ == "__main__":
    peer() if sys.argv[1:] == ["peer"] else main()
