"""A real two-node Ray cluster on loopback. Run with `make test-cluster`."""

import json
import os
import threading
import time
from pathlib import Path

import psutil
import pytest
from run_kit import OWN_MODULE

pytestmark = pytest.mark.cluster
TINY = "--quiet --jit-compile false --test-episodes 2 --validation-episodes 1"


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    modules = tmp_path_factory.mktemp("installed")
    (modules / "on_every_node.py").write_text(OWN_MODULE)
    patch = pytest.MonkeyPatch()
    patch.setenv("PYTHONPATH", str(modules), prepend=os.pathsep)
    patch.syspath_prepend(modules)
    # With clustering off, Ray takes loopback for its address and does not look for another.
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_worker_niceness="0")
    from ray.cluster_utils import Cluster

    node = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 10**8}
    cluster = Cluster(initialize_head=True, head_node_args={**node, "include_dashboard": False})
    cluster.add_node(**node)
    yield cluster.address
    cluster.shutdown()
    patch.undo()


def kill_one_worker(killed, done):
    """Waits until a run of this test's cluster is training, then kills it and the Ray worker that holds it."""
    while not done.is_set():
        for process in psutil.Process().children(recursive=True):
            try:
                folders = [word.partition("=")[2] for word in process.cmdline() if word.startswith("--resume=")]
            except psutil.Error:
                continue
            if folders and Path(folders[0], "metrics.csv").exists():
                process.parent().kill()
                process.kill()
                killed.append(folders[0])
                return
        time.sleep(0.05)


def test_a_killed_worker_loses_no_result(address, cli, tmp_path):
    killed, done = [], threading.Event()
    killer = threading.Thread(target=kill_one_worker, args=(killed, done))
    killer.start()
    try:
        status, _, error = cli(f"sweep dqn CartPole-v1 --seeds 2 --steps 4000 --out sweep --ray {address} {TINY}")
    finally:
        done.set()
        killer.join()
    assert status == 0, error
    assert killed and not killed[0].startswith(str(tmp_path))
    runs = json.loads(Path("sweep/summary.json").read_text())["groups"]["dqn"]["runs"]
    assert [run["steps"] for run in runs] == [4_000, 4_000]
    assert all(Path("sweep", run["folder"], "savedmodel/saved_model.pb").exists() for run in runs)


def test_a_search_of_ones_own_agent_runs_on_the_cluster(address, cli):
    task = "on_every_node:Careful CartPole-v1 --q-network on_every_node:build"
    status, output, _ = cli(f"tune {task} --trials 2 --confirm-seeds 1 --steps 600 --out search --ray {address} {TINY}")
    assert status == 0 and "2 complete" in output and Path("search/best.toml").exists()
