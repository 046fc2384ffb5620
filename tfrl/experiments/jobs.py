"""The job that sweeps and searches run: finish a run's folder, here or on a Ray cluster."""

import contextlib
import io
import os
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import psutil

from tfrl.errors import UsageError, import_extra
from tfrl.runs.folder import RunFolder
from tfrl.saving.files import replacing_folder

_running: set[subprocess.Popen[str]] = set()


def usable_cores() -> int:
    process = psutil.Process()
    return len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count() or 1


def run_job(folder: Path, steps: int | None, threads: int) -> str | None:
    """Trains the configured run in `folder` to its end. Returns why it failed, or None.

    A process of its own keeps a crashing simulator from taking other runs with it.
    """
    command = [
        sys.executable,
        "-m",
        "tfrl",
        "train",
        f"--resume={folder}",
        "--quiet",
        *([f"--steps={steps}"] if steps else []),
    ]
    limits = dict.fromkeys(
        ("TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS", "OMP_NUM_THREADS", "NPROC"), str(threads)
    )
    with subprocess.Popen(
        command,
        env=os.environ | limits,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    ) as process:
        _running.add(process)
        output = process.communicate()[0]
        _running.discard(process)
    if process.returncode == 0:
        (folder / "error.log").unlink(missing_ok=True)
        return None
    (folder / "error.log").write_text(output, encoding="utf-8")
    lines = [line for line in output.splitlines() if line.strip() and not line.startswith("Saved at step")]
    return f"killed by signal {-process.returncode}" if process.returncode < 0 or not lines else lines[-1]


def _pack(folder: Path) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path in folder.rglob("*"):
            archive.write(path, path.relative_to(folder))
    return buffer.getvalue()


def _unpack(packed: bytes, folder: Path) -> None:
    with zipfile.ZipFile(io.BytesIO(packed)) as archive:
        archive.extractall(folder)


def _run_packed_job(packed: bytes, steps: int | None) -> tuple[bytes, str | None]:
    """`run_job` on a machine that shares no disk with the caller."""
    with tempfile.TemporaryDirectory() as scratch:
        _unpack(packed, folder := Path(scratch))
        error = run_job(folder, steps, threads=1)
        if error and error.startswith("killed"):
            raise ChildProcessError(error)  # Ray tries again.
        return _pack(folder), error


class Runner:
    """Runs jobs on this machine. Call `run` from the threads of `pool`."""

    def __init__(self, width: int | None) -> None:
        self.width = width or usable_cores()
        self.stopping = False

    @contextlib.contextmanager
    def pool(self) -> Iterator[ThreadPoolExecutor]:
        """Leaving waits for the jobs, so an exception stops them first."""
        with ThreadPoolExecutor(self.width) as threads:
            try:
                yield threads
            except BaseException:
                self.stop()
                raise

    def run(self, folder: RunFolder, steps: int | None = None) -> str | None:
        return "interrupted" if self.stopping else run_job(folder.path, steps, max(1, usable_cores() // self.width))

    def stop(self) -> None:
        """Has each running job save and leave."""
        self.stopping = True
        for process in list(_running):
            process.terminate()


class RayRunner(Runner):
    def __init__(self, ray: Any, width: int | None) -> None:
        super().__init__(width or max(1, int(ray.cluster_resources().get("CPU", 1))))
        self._ray, self._tasks = ray, []  # type: ignore[var-annotated]
        self._job = ray.remote(num_cpus=1, max_retries=3, retry_exceptions=[ChildProcessError])(_run_packed_job)

    def run(self, folder: RunFolder, steps: int | None = None) -> str | None:
        if self.stopping:
            return "interrupted"
        self._tasks.append(task := self._job.remote(_pack(folder.path), steps))
        try:
            packed, error = self._ray.get(task)
        except self._ray.exceptions.RayError as failure:
            return str(failure).strip().splitlines()[-1]
        finally:
            self._tasks.remove(task)
        with replacing_folder(folder.path) as place:
            _unpack(packed, place)
        return error

    def stop(self) -> None:
        self.stopping = True
        for task in list(self._tasks):
            self._ray.cancel(task)


@contextlib.contextmanager
def open_runner(ray_address: str | None, width: int | None) -> Iterator[Runner]:
    if ray_address is None:
        yield Runner(width)
        return
    ray = import_extra("ray", "--ray", "ray")
    try:
        ray.init(ray_address, logging_level="ERROR", log_to_driver=False)
    except (ConnectionError, ValueError) as error:
        raise UsageError(
            f"Cannot reach a Ray cluster at {ray_address}: {error} Start one with: ray start --head"
        ) from error
    try:
        yield RayRunner(ray, width)
    finally:
        ray.shutdown()
