"""Folders of numbered exports."""

from pathlib import Path

from tfrl.saving.info import info_path


def last_number(folder: Path, suffix: str = "") -> int:
    """0 if there is no version yet."""
    return max((int(one.stem) for one in folder.glob("*") if one.stem.isdecimal() and one.suffix == suffix), default=0)


def latest(path: Path) -> Path:
    """The highest SavedModel in `path`, if it is such a folder, and else `path`."""
    version = path / str(last_number(path))
    return version if info_path(version).exists() and not info_path(path).exists() else path
