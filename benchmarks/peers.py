"""The peers' virtual environment."""

import os
import subprocess
import venv
from pathlib import Path

FOLDER = Path(os.environ.get("TFRL_PEERS", Path(__file__).parent.parent / ".venv-peers"))
PACKAGES = [
    "torch==2.13.0",
    "stable-baselines3==2.9.2",
    "sbx-rl==0.28.0",
    "gymnasium[mujoco]",
    "ale-py",
    "opencv-python-headless",
]


def python():
    """Its interpreter, installed on first use. Set PIP_EXTRA_INDEX_URL to PyTorch's CPU index for a small download."""
    interpreter = FOLDER / "bin" / "python"
    if not (FOLDER / "complete").exists():
        venv.create(FOLDER, with_pip=True)
        subprocess.run([interpreter, "-m", "pip", "install", "--quiet", *PACKAGES], check=True)
        (FOLDER / "complete").touch()
    return interpreter
