"""Notes when each piece of a response arrives, and hands the pieces to the HTTP parser in batches.

A thread that wakes for one token finds the CPU's caches cold, and parsing it then costs twice what receiving it does.
On a Jetson that time would come out of the server's.
"""

import io
import socket
import time
from collections import deque
from http.client import HTTPResponse
from typing import Any

_BATCH_S = 0.25
_MOST_PIECES = 64
# The ends of a chunk that holds a JSON event. The response cannot end with one, so waiting for more is safe.
_MORE_FOLLOWS = (b"}\n\n\r\n", b"}\r\n\r\n\r\n", b"}\n\r\n")


class Arrivals(io.RawIOBase):
    """Stands in for the socket of one response."""

    def __init__(self, connected: socket.socket) -> None:
        self._receive = connected.recv
        self._keep_open = connected.makefile("rb", buffering=0)  # http.client closes a socket that it will not reuse.
        self._pieces: deque[tuple[float, bytes]] = deque()
        self.reads_ahead = False  # only for a chunked response
        self.time_s = 0.0  # when the bytes that were last handed over had arrived

    def response(self, _: socket.socket, *arguments: Any, **options: Any) -> HTTPResponse:
        """For a connection's `response_class`."""
        return HTTPResponse(self, *arguments, **options)  # type: ignore[arg-type]

    def makefile(self, _: str) -> io.BufferedReader:
        return io.BufferedReader(self)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self._pieces:
            self._receive_batch()
        self.time_s, data = self._pieces.popleft()
        if len(data) > len(buffer):
            self._pieces.appendleft((self.time_s, data[len(buffer) :]))
            data = data[: len(buffer)]
        buffer[: len(data)] = data
        return len(data)

    def close(self) -> None:
        self._keep_open.close()
        super().close()

    def _receive_batch(self) -> None:
        receive, keep, clock = self._receive, self._pieces.append, time.monotonic
        until_s = clock() + _BATCH_S if self.reads_ahead else 0
        for _ in range(_MOST_PIECES):
            data = receive(4096)
            keep((now := clock(), data))
            if now > until_s or not data.endswith(_MORE_FOLLOWS) or b'error"' in data:
                return
