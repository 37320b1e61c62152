"""Paths as users type them, and folders that may not exist yet."""

import os
from pathlib import Path


def typed_path(text: str, base: Path) -> Path:
    """A relative path starts at `base`."""
    return base / os.path.expanduser(text)  # noqa: PTH111 (Path's own raises on a typing error such as ~models.)


def nearest_existing(folder: Path) -> Path:
    """The folder, or the parent in which it would be made."""
    return next(path for path in (folder, *folder.parents) if os.path.lexists(path))


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "pytest-jetson"
