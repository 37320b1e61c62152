"""Writes that leave either the old file or the new one, even across a power cut."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a scratch path that takes the place of `path` if the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        yield scratch
        _flush(scratch)
        scratch.replace(path)
        _flush(path.parent)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str, mode: int | None = None) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")
        if mode is not None:
            scratch.chmod(mode)


def is_stream(path: Path) -> bool:
    """Such as /dev/null or /dev/stdout."""
    return path.is_char_device() or path.is_fifo()


def write_output(path: Path, text: str) -> None:
    """For a path that the user named, where a link or a device must not be replaced."""
    if is_stream(path):
        path.write_text(text, encoding="utf-8", errors="backslashreplace")
    else:
        write_text(path.resolve(), text)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
