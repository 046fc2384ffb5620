import os

import pytest
from hypothesis import settings

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture
def cli(capfd, tmp_path, monkeypatch):
    """Runs `tfrl ARGUMENTS` in this process, in an empty folder. Gives the exit status, stdout and stderr."""
    from tfrl.cli import main

    monkeypatch.chdir(tmp_path)

    def run(command, *more):
        capfd.readouterr()
        return main([*command.split(), *map(str, more)]), *capfd.readouterr()

    return run
