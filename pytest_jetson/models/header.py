"""Reads a GGUF header without building its vocabulary, which is what makes gguf's own reader slow."""

import math
import mmap
import re
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytest_jetson.errors import JetsonError
from pytest_jetson.models.quants import block_sizes

_SCALARS = {
    kind: struct.Struct("<" + code)
    for kind, code in {
        0: "B",
        1: "b",
        2: "H",
        3: "h",
        4: "I",
        5: "i",
        6: "f",
        7: "?",
        10: "Q",
        11: "q",
        12: "d",
    }.items()
}
_U32, _U64, _STRING, _ARRAY = _SCALARS[4], _SCALARS[10], 8, 9
_MOST_ENTRIES = 1 << 20
_MOST_STRINGS = 1 << 23
_LONGEST_KEPT = 4096  # Per-layer arrays are shorter than this, and vocabularies are only counted.
_SPLIT_NAME = re.compile(r"(.*)-\d{5}-of-(\d{5})\.gguf")


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[int, ...]
    size_bytes: int


@dataclass(frozen=True)
class Skipped:
    """Stands for an array or a string that was stepped over."""

    length: int


@dataclass(frozen=True)
class Header:
    metadata: dict[str, Any]
    tensors: tuple[Tensor, ...]
    files: tuple[Path, ...] = ()

    @property
    def weights_bytes(self) -> int:
        return sum(tensor.size_bytes for tensor in self.tensors)


def read_header(path: Path) -> Header:
    """Read a model's header. Any part of a split model stands for all of them."""
    header = _read_file(path)
    count = header.metadata.get("split.count", 1)
    if not isinstance(count, int) or count <= 1:
        return header
    match = _SPLIT_NAME.fullmatch(path.name)
    if not match or int(match[2]) != count:
        raise JetsonError(f"{path} is one of {count} parts, so its name must end like -00001-of-{count:05d}.gguf")
    files = tuple(path.with_name(name) for name in part_names(path.name))
    parts = [header if file == path else _read_file(file) for file in files]
    return Header(parts[0].metadata, tuple(tensor for part in parts for tensor in part.tensors), files)


def part_names(name: str) -> list[str]:
    """Every file of the model that a file name belongs to."""
    match = _SPLIT_NAME.fullmatch(name)
    if not match or int(match[2]) == 0:
        return [name]
    return [f"{match[1]}-{part:05d}-of-{match[2]}.gguf" for part in range(1, int(match[2]) + 1)]


def _read_file(path: Path) -> Header:
    try:
        if not path.is_file():
            raise JetsonError("it is not a file" if path.exists() else "there is no such file")
        if path.stat().st_size == 0:
            raise JetsonError("the file is empty. Download it again")
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            header = parse_header(data)
    except (JetsonError, OSError) as error:
        raise JetsonError(f"cannot use the model {path}: {getattr(error, 'strerror', error)}") from None
    return Header(header.metadata, header.tensors, (path,))


def parse_header(data: bytes | mmap.mmap) -> Header:
    if data[:23] == b"version https://git-lfs":
        raise JetsonError("it is a Git LFS pointer, not the model. Run `git lfs pull`")
    if data[:4] != b"GGUF":
        raise JetsonError(f"it is not a GGUF file: it starts with {data[:16]!r}")
    cursor = _Cursor(data)
    if (version := cursor.number(_U32)) not in (2, 3):
        raise JetsonError(f"its GGUF version is {version}; little-endian versions 2 and 3 are supported")
    n_tensors = cursor.count("tensors", 24, _MOST_ENTRIES)
    n_keys = cursor.count("metadata keys", 13, _MOST_ENTRIES)
    metadata = {str(cursor.string()): cursor.value(cursor.number(_U32)) for _ in range(n_keys)}
    entries = [cursor.tensor_entry() for _ in range(n_tensors)]
    alignment = metadata.get("general.alignment", 32)
    if not isinstance(alignment, int) or alignment <= 0:
        raise JetsonError(f"its header is damaged: the alignment is {alignment!r}")
    data_bytes = len(data) - -(-cursor.at // alignment) * alignment
    return Header(metadata, _sized(entries, data_bytes))


def _sized(entries: list[tuple[str, tuple[int, ...], int, int]], data_bytes: int) -> tuple[Tensor, ...]:
    known = block_sizes()
    entries = sorted(entries, key=lambda entry: entry[3])
    ends = [*(entry[3] for entry in entries[1:]), data_bytes]
    tensors = []
    needed = 0
    for (name, shape, kind, offset), end in zip(entries, ends, strict=False):
        # Forks add types, and reuse numbers. The gap to the next tensor sizes those, and the engine judges them.
        size = max(end - offset, 1)
        if kind in known:
            by_type = math.prod(shape) // known[kind][0] * known[kind][1]
            size = by_type if end == data_bytes else min(size, by_type)
        needed = max(needed, offset + size)
        tensors.append(Tensor(name, shape, size))
    if tensors and needed > data_bytes:
        raise JetsonError(
            f"the file is truncated: its tensors need {needed - data_bytes:,} more bytes. Download it again"
        )
    return tuple(tensors)


class _Cursor:
    def __init__(self, data: bytes | mmap.mmap) -> None:
        self._data = data
        self.at = 4

    def _advance(self, size: int) -> int:
        start, self.at = self.at, self.at + size
        if self.at > len(self._data):
            raise JetsonError("the file is truncated inside its header. Download it again")
        return start

    def number(self, form: struct.Struct) -> Any:
        return form.unpack_from(self._data, self._advance(form.size))[0]

    def count(self, what: str, least_bytes_each: int, most: float = math.inf) -> int:
        count: int = self.number(_U64)
        if count > most or count * least_bytes_each > len(self._data) - self.at:
            raise JetsonError(
                f"its header claims {count:,} {what} in a file of {len(self._data):,} bytes: it is truncated or damaged"
            )
        return count

    def string(self) -> str | Skipped:
        length = self.count("bytes of text", 1)
        start = self._advance(length)
        return Skipped(length) if length > _LONGEST_KEPT else self._data[start : self.at].decode(errors="replace")

    def value(self, kind: int) -> Any:
        if kind == _STRING:
            return self.string()
        if kind != _ARRAY:
            return self.number(self._form(kind))
        item_kind = self.number(_U32)
        if item_kind == _STRING:
            return self._skip_strings(self.count("strings", 8, _MOST_STRINGS))
        form = self._form(item_kind)
        count = self.count("array items", form.size)
        start = self._advance(count * form.size)
        if count > _LONGEST_KEPT:
            return Skipped(count)
        return [item for (item,) in form.iter_unpack(self._data[start : self.at])]

    def tensor_entry(self) -> tuple[str, tuple[int, ...], int, int]:
        name = str(self.string())
        if (n_dims := self.number(_U32)) > 4:
            raise JetsonError(f"its header is damaged: a tensor claims {n_dims:,} dimensions")
        return name, tuple(self.number(_U64) for _ in range(n_dims)), self.number(_U32), self.number(_U64)

    def _skip_strings(self, count: int) -> Skipped:
        at, data, unpack = self.at, self._data, _U64.unpack_from
        try:
            for _ in range(count):
                at += 8 + unpack(data, at)[0]
        except (struct.error, OverflowError):
            at = len(data) + 1
        self._advance(at - self.at)
        return Skipped(count)

    @staticmethod
    def _form(kind: int) -> struct.Struct:
        if kind not in _SCALARS:
            raise JetsonError(f"its header is damaged: {kind} is no type of value that llama.cpp reads")
        return _SCALARS[kind]
