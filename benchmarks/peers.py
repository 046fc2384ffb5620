"""The peers' virtual environments. rejax and d3rlpy pin older versions of Gymnasium, so each has its own."""

import os
import subprocess
import venv
from pathlib import Path

FOLDER = Path(os.environ.get("TFRL_PEERS", Path(__file__).parent.parent / ".venv-peers"))
PACKAGES = {
    "baselines": [
        *("torch==2.16.0", "stable-baselines3==2.9.2", "sb3-contrib==2.9.2", "sbx-rl==0.28.0"),
        *("gymnasium[mujoco,box2d]", "ale-py", "opencv-python-headless"),
    ],
    "rejax": ["rejax==0.1.3", "gymnax==0.0.9"],
    "d3rlpy": ["torch==2.16.0", "d3rlpy==2.8.1"],
}


def python(peer="baselines"):
    """Its interpreter, installed on first use. Set PIP_EXTRA_INDEX_URL to PyTorch's CPU index for a small download."""
    name = peer if peer in PACKAGES else "baselines"
    interpreter = FOLDER / name / "bin" / "python"
    if not (FOLDER / name / "complete").exists():
        venv.create(FOLDER / name, with_pip=True)
        subprocess.run([interpreter, "-m", "pip", "install", "--quiet", *PACKAGES[name]], check=True)
        (FOLDER / name / "complete").touch()
    return interpreter
