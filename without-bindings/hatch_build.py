"""Fills in this folder's metadata from the project's own, so that the two cannot drift apart."""

from pathlib import Path
from typing import Any

from hatchling.metadata.core import load_toml
from hatchling.metadata.plugin.interface import MetadataHookInterface


class WithoutBindings(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        project = load_toml(str(Path(self.root).parent / "pyproject.toml"))["project"]
        project["dependencies"] = [name for name in project["dependencies"] if not name.startswith("llama-cpp-python")]
        metadata.update({field: project[field] for field in metadata["dynamic"]})
