"""The job that sweeps and searches run: finish a run's folder, here or on a Ray cluster."""

import contextlib
import io
import os
import subprocess
import sys
import zipfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from tfrl.errors import NOTE_PREFIX, UsageError, import_extra
from tfrl.machine import memory_bytes, usable_cores
from tfrl.runs.folder import RunFolder
from tfrl.saving.files import install_folder, scratch_folder, write_text

_running: set[subprocess.Popen[str]] = set()
_JOB_BYTES = 2**30  # About what a process needs for TensorFlow and a small agent.


class Failure(NamedTuple):
    reason: str
    by_signal: bool


def run_job(folder: Path, steps: int | None, threads: int) -> Failure | None:
    """Trains the configured run in `folder` to its end.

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
    write_text(folder / "error.log", output)
    if process.returncode < 0:
        return Failure(f"killed by signal {-process.returncode}", by_signal=True)
    lines = [line for line in output.splitlines() if line.strip() and not line.startswith(NOTE_PREFIX)]
    return Failure(lines[-1] if lines else f"exit status {process.returncode}", by_signal=False)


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
    with scratch_folder() as folder:
        _unpack(packed, folder)
        failure = run_job(folder, steps, threads=1)
        if failure and failure.by_signal:
            raise ChildProcessError(failure.reason)  # Ray tries again.
        return _pack(folder), failure.reason if failure else None


class Runner:
    """Runs jobs on this machine. Call `run` from the threads of `pool`."""

    def __init__(self, width: int | None) -> None:
        self.width = width or max(1, min(usable_cores(), memory_bytes() // _JOB_BYTES))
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
        """Returns why the job failed, or None."""
        if self.stopping:
            return "interrupted"
        failure = run_job(folder.path, steps, max(1, usable_cores() // self.width))
        return failure.reason if failure else None

    def stop(self) -> None:
        """Has each running job save and leave."""
        self.stopping = True
        for process in list(_running):
            process.terminate()


class RayRunner(Runner):
    def __init__(self, ray: ModuleType, width: int | None) -> None:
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
        with scratch_folder() as scratch:
            _unpack(packed, scratch)
            install_folder(scratch, folder.path, seal=folder.result_file.name)
        if not error:
            (folder.path / "error.log").unlink(missing_ok=True)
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
