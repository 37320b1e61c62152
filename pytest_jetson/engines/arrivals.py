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
from http.client import HTTPResponse
from typing import Any

# One whole HTTP chunk that holds one JSON event. The parser is spared these: the rest is well-formed without them.
_ONE_EVENT = re.compile(rb"[0-9a-fA-F]+\r\n(?:data: ?)?(\{.*\})\n\n?\r\n")
_END_OF_A_CHUNK = b"\n\r\n"
_MORE_FOLLOWS = (b"}\n\n\r\n", b"}\n\r\n")  # A chunked response cannot end so, and waiting for more is safe.
_BATCH_S = 0.5  # The supervisor hears of progress only this often.
_MOST_PIECES = 64


class Arrivals(io.RawIOBase):
    """Stands in for the socket of one response."""

    def __init__(self, connected: socket.socket) -> None:
        self._receive = connected.recv
        self._keep_open = connected.makefile("rb", buffering=0)  # http.client closes a socket that it will not reuse.
        self._pieces: deque[tuple[float, bytes]] = deque()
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
        self._is_between_chunks = data.endswith(_END_OF_A_CHUNK)
        buffer[: len(data)] = data
        return len(data)

    def _receive_batch(self) -> None:
        receive, keep, clock = self._receive, self._pieces.append, time.monotonic
        until_s = clock() + _BATCH_S if self.take_event else 0
        for _ in range(_MOST_PIECES):
            data = receive(4096)
            keep((now := clock(), data))
            if now > until_s or not data.endswith(_MORE_FOLLOWS) or b'error"' in data:
                return

    def close(self) -> None:
        self._keep_open.close()
        super().close()
