import atexit
import gc
import os

import pytest
from hypothesis import settings

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")  # Two workers share two cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# As the command line has it, so that its processes round as this one does.
os.environ.setdefault("XLA_FLAGS", "--xla_cpu_prefer_vector_width=512")
os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    gc.freeze()  # Else each collection goes through every graph that earlier tests traced.


@pytest.fixture(autouse=True, scope="session")
def convert_each_graph_once():
    """An acting graph takes its weights as inputs, so hundreds of the tests' agents convert the very same one."""
    from tfrl.compiled import litert

    convert, models = litert.convert, {}

    def remembered(function, owner=None):
        if owner is not None or function.captured_inputs:
            return convert(function, owner)
        graph = function.graph.as_graph_def().SerializeToString(deterministic=True)
        if graph not in models:
            models[graph] = convert(function)
        return models[graph]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(litert, "convert", remembered)
        yield


@pytest.fixture
def cli(capfd, tmp_path, monkeypatch):
    """Runs `tfrl ARGUMENTS` in this process, in an empty folder. Gives the exit status, stdout and stderr."""
    from tfrl.cli import main

    monkeypatch.chdir(tmp_path)

    def run(command, *more):
        capfd.readouterr()
        return main([*command.split(), *map(str, more)]), *capfd.readouterr()

    return run


def pytest_sessionfinish():
    atexit.register(gc.unfreeze)  # Else ALE reports leaks. Any sooner, and pytest would collect it all five times.
