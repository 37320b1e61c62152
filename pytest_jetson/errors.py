"""The one exception that users are meant to read."""

from collections.abc import Iterator
from contextlib import contextmanager


class JetsonError(Exception):
    """Bad input or an unusable file. The message is complete without a traceback."""


@contextmanager
def naming(what: object) -> Iterator[None]:
    """Say which option or file an error is about."""
    try:
        yield
    except JetsonError as error:
        raise JetsonError(f"{what}: {error}") from None
