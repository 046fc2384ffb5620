"""An export's policy.json, which also tells what tfrl wrote from what it did not. Nothing here imports TensorFlow."""

import json
from pathlib import Path
from typing import Any

from tfrl.errors import UsageError
from tfrl.saving.files import install_file, install_folder, is_empty, write_text

FORMAT_VERSION = 2
SUFFIXES = {"savedmodel": "", "litert": ".tflite", "onnx": ".onnx"}
INFO_PATH = Path("assets.extra", "policy.json")


def format_of(export: Path) -> str:
    return next((name for name, suffix in SUFFIXES.items() if suffix == export.suffix), "savedmodel")


def info_path(export: Path) -> Path:
    if format_of(export) == "savedmodel":
        return export / INFO_PATH
    beside = Path(f"{export}.json")
    return Path(f"{export.resolve()}.json") if export.is_symlink() and not beside.exists() else beside


def write_info(export: Path, info: dict[str, Any]) -> None:
    info_path(export).parent.mkdir(exist_ok=True)
    write_text(info_path(export), json.dumps(info, indent=1, default=repr) + "\n")


def read_info(export: Path) -> dict[str, Any]:
    try:
        info = json.loads(info_path(export).read_bytes())
        newer = info["format_version"] > FORMAT_VERSION
        if not newer and not {"observation_space", "action_space", "inputs"} <= info.keys():
            raise ValueError("it describes no policy")
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UsageError(f"{export} is no tfrl export: cannot read {info_path(export)} ({error}).") from error
    if newer:
        raise UsageError(
            f"{export} has format version {info['format_version']}, and this tfrl reads up to {FORMAT_VERSION}. "
            "Upgrade tfrl."
        )
    return info


def require_replaceable(target: Path) -> None:
    """Refuses a path that is taken by anything but an export of tfrl's."""
    is_file = format_of(target) != "savedmodel"
    if (not target.exists() and not info_path(target).exists()) if is_file else is_empty(target):
        return
    try:
        if is_file and target.is_dir():
            raise UsageError(f"{target} is a folder.")
        read_info(target)
    except UsageError as error:
        raise UsageError(
            f"{target} holds something that tfrl did not write, which exporting would destroy. Choose a new path."
        ) from error


def install_export(source: Path, target: Path) -> None:
    """Copies a finished export to `target`, where it replaces only the files of an earlier one."""
    require_replaceable(target)
    if format_of(target) != "savedmodel":
        install_file(info_path(source), info_path(target))
        install_file(source, target)
    else:
        install_folder(source, target, seal="saved_model.pb")
