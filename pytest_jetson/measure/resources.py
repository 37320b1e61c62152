"""The models and engines that a run has used."""

import os
from collections.abc import Callable
from pathlib import Path

from pytest_jetson.engines.choose import choose_engine
from pytest_jetson.engines.protocol import Engine
from pytest_jetson.models.companions import open_projector
from pytest_jetson.models.header import Header
from pytest_jetson.models.sources import ModelFile, open_model


class ResourceCache:
    def __init__(self, base: Path, progress: Callable[[str], None]) -> None:
        self.base, self._progress = base, progress
        self._engines: dict[str, Engine] = {}
        self._cached: ModelFile | None = None

    def engine(self, spec: str) -> Engine:
        if str(spec) not in self._engines:  # An engine remembers what its program said about itself.
            self._engines[str(spec)] = choose_engine(spec, self.base)
        return self._engines[str(spec)]

    def model(self, source: str | os.PathLike[str]) -> ModelFile:
        return open_model(source, self.base, self._progress)

    def projector(self, source: object) -> Header:
        return open_projector(source, self.base, self._progress)

    def make_room_for(self, model: ModelFile) -> None:
        """Drop our previous model from the page cache."""
        if self._cached and self._cached.path != model.path:
            self._cached.evict()
        self._cached = model
