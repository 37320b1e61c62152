"""The baselines folder: one file a measurement, under BOARD/MODE/."""

import hashlib
import json
import os
import re
import tempfile
import unicodedata
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from pytest_jetson.atomic import write_text
from pytest_jetson.errors import JetsonError
from pytest_jetson.records.board import BoardState
from pytest_jetson.records.results import Measurement
from pytest_jetson.store.codec import FORMAT, from_json, read_bytes, readable_json, to_plain

FULL_ROUNDS = 5


def slug(text: str, longest: int) -> str:
    """Safe on any file system. The end is kept, as it tells test ids apart best."""
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    return re.sub(r"[^A-Za-z0-9_.-]+", "_", plain)[-longest:].strip("._-") or "_"


def read_baseline(path: Path) -> Measurement:
    try:
        return from_json(read_bytes(path), "baseline", Measurement)
    except JetsonError as error:
        raise JetsonError(f"cannot read {path}: {error}") from None


class Baselines:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def mode_folder(self, board: BoardState) -> Path:
        name = slug(board.name, 80)
        mode = re.sub("^MODE_", "", board.mode.upper()) if board.is_jetson else board.mode
        return self.folder / (f"sim-{name}" if board.simulated else name) / slug(mode, 80)

    def path(self, measurement: Measurement) -> Path:
        test, name, engine, locked = measurement.test, measurement.name, measurement.engine, measurement.board.locked
        # The words are for people. The hash keeps apart ids that read alike once shortened or folded.
        digest = hashlib.sha256(json.dumps([test, name, engine, locked]).encode()).hexdigest()[:10]
        words = [slug(test.rpartition(".py::")[2], 70), slug(name, 30), slug(engine, 16), *["locked"] * locked]
        return self.mode_folder(measurement.board) / ".".join([*words, digest, "json"])

    def load(self, like: Measurement) -> Measurement | None:
        path = self.path(like)
        return read_baseline(path) if os.path.lexists(path) else None

    def save(self, measurement: Measurement) -> Path:
        telemetry = measurement.telemetry and replace(measurement.telemetry, timeline=None)
        fields = to_plain(replace(measurement, telemetry=telemetry, budget=None))
        del fields["token_ms"]
        path = self.path(measurement)
        try:
            write_text(path, readable_json({"format": FORMAT, **fields}))
        except OSError as error:
            raise JetsonError(f"cannot write the baseline {path}: {error.strerror}") from None
        return path

    def files(self, board: BoardState | None = None) -> Iterator[Path]:
        return iter(sorted((self.mode_folder(board) if board else self.folder).rglob("*.json")))


def require_writable(folder: Path, what: str) -> None:
    """Fail before minutes of measuring, and leave nothing behind."""
    existing = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    try:
        with tempfile.TemporaryFile(dir=existing, buffering=0) as probe:
            probe.write(bytes(8192))
    except OSError as error:
        raise JetsonError(f"cannot write {what} in {folder}: {error.strerror}") from None
