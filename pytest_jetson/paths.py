"""Paths as users type them."""

import os
from pathlib import Path


def typed_path(text: str, base: Path) -> Path:
    """A relative path starts at `base`."""
    return base / os.path.expanduser(text)  # noqa: PTH111 (Path's own raises on a typing error such as ~models.)
