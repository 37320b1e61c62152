"""Notes when each piece of a response arrives, and reads the pieces in batches.

A thread that wakes for one token finds the CPU's caches cold, and parsing it then costs as much again as receiving it.
On a Jetson that time would come out of the server's.
"""

import io
import re
import socket
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from http.client import HTTPResponse
from ssl import SSLSocket
from typing import Any

from pytest_jetson.engines.napping import END_OF_A_CHUNK, MORE_FOLLOWS, NappingReader, Piece

# One whole HTTP chunk that holds one JSON event. The parser is spared these: the rest is well-formed without them.
_ONE_EVENT = re.compile(rb"[0-9a-fA-F]+\r\n(?:data: ?)?(\{.*\})\n\n?\r\n")
_BATCH_S = 0.5  # The supervisor hears of progress only this often.
_MOST_PIECES = 64


class Arrivals(io.RawIOBase):
    """Stands in for the socket of one response. With `n_chunks`, not every chunk needs a time of its own."""

    def __init__(self, connected: socket.socket, n_chunks: int = 0) -> None:
        self._receive: Callable[[], list[Piece]] = partial(_receive_at_once, connected)
        if n_chunks and not isinstance(connected, SSLSocket):
            self._receive = NappingReader(connected, n_chunks)
        self._keep_open = connected.makefile("rb", buffering=0)  # http.client closes a socket that it will not reuse.
        self._pieces: deque[Piece] = deque()
        self._is_between_chunks = False
        self.time_s = 0.0  # when the bytes that the parser was last given had arrived
        self.take_event: Callable[[float, bytes], None] | None = None  # Set it only for a chunked response.

    def response(self, _: socket.socket, *arguments: Any, **options: Any) -> HTTPResponse:
        """For a connection's `response_class`."""
        return HTTPResponse(self, *arguments, **options)  # type: ignore[arg-type]

    def makefile(self, _: str) -> io.BufferedReader:
        return io.BufferedReader(self)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        """The parser asks for more only once it has passed on all that it had, so events stay in order."""
        take = self.take_event if self._is_between_chunks else None
        while True:
            if not self._pieces:
                self._receive_batch()
            self.time_s, data = self._pieces.popleft()
            if not take or not (event := _ONE_EVENT.fullmatch(data)):
                break
            take(self.time_s, event[1])
        if len(data) > len(buffer):
            self._pieces.appendleft((self.time_s, data[len(buffer) :]))
            data = data[: len(buffer)]
        self._is_between_chunks = data.endswith(END_OF_A_CHUNK)
        buffer[: len(data)] = data
        return len(data)

    def _receive_batch(self) -> None:
        until_s = time.monotonic() + _BATCH_S if self.take_event else 0
        while len(self._pieces) < _MOST_PIECES:
            self._pieces += self._receive()
            time_s, data = self._pieces[-1]
            if time_s > until_s or not data.endswith(MORE_FOLLOWS) or b'error"' in data:
                return

    def close(self) -> None:
        self._keep_open.close()
        super().close()


def _receive_at_once(connected: socket.socket) -> list[Piece]:
    data = connected.recv(4096)
    return [(time.monotonic(), data)]
