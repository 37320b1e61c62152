"""Reads a quick stream without waking for each token, which is most of what a client costs.

A request's figures rest on its first token, its last one and its longest pause. So we sleep through the middle in
short naps, and the kernel says when the last bytes of each nap arrived. A pause longer than a nap is still exact.
"""

import select
import socket
import struct
import time
from contextlib import suppress

NAP_S = 0.1
END_OF_A_CHUNK = b"\n\r\n"
MORE_FOLLOWS = (b"}\n\n\r\n", b"}\n\r\n")  # A chunked response cannot end so, and waiting for more is safe.
_FIRST_CHUNKS = 4  # Headers, a role and control tokens can come before the first text.
_FEWEST_CHUNKS_A_NAP = 3
_SO_TIMESTAMPNS = 35  # Linux's, which Python does not name
_TIMESPEC = struct.Struct("ll")

Piece = tuple[float, bytes]  # with its time of arrival


class NappingReader:
    """For a plain TCP socket, on which about `n_chunks` HTTP chunks are due and then the server's close."""

    def __init__(self, connected: socket.socket, n_chunks: int) -> None:
        self._socket, self._n_chunks, self._seen = connected, n_chunks, 0
        self._last_s, self._pace_s = time.monotonic(), 0.0
        self._until_closed = select.poll()
        self._until_closed.register(connected, select.POLLRDHUP)
        with suppress(OSError):  # Without the kernel's times there are no naps.
            connected.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)

    def __call__(self) -> list[Piece]:
        woke_s = 0.0
        if nap_s := self._nap_s():
            self._until_closed.poll(max(self._last_s + nap_s - time.monotonic(), 0) * 1e3)
            woke_s = time.monotonic()
        data, notes, _, _ = self._socket.recvmsg(65536, socket.CMSG_SPACE(_TIMESPEC.size))
        time_s = time.monotonic()
        if notes:
            seconds, nanoseconds = _TIMESPEC.unpack(notes[0][2])
            age_s = (time.time_ns() - seconds * 10**9 - nanoseconds) / 1e9  # That is the wall clock, which may be set.
            time_s = max(time_s - max(age_s, 0), self._last_s)
        if not data.endswith(MORE_FOLLOWS):
            self._seen += data.count(END_OF_A_CHUNK)
            self._last_s, self._pace_s = time_s, 0.0
            return [(time_s, data)]
        chunks = data.split(END_OF_A_CHUNK)[:-1]
        pace_s = (time_s - self._last_s) / len(chunks)
        self._seen += len(chunks)
        self._last_s, self._pace_s = time_s, pace_s if notes else 0.0
        # Even spacing never overstates a pause. Chunks that we were awake for did come together.
        step_s = pace_s if time_s <= woke_s else 0.0
        return [(time_s + step_s * back, chunk + END_OF_A_CHUNK) for back, chunk in enumerate(chunks, 1 - len(chunks))]

    def _nap_s(self) -> float:
        """Naps get shorter towards the end, so that we are awake for it even if the server doubles its pace."""
        nap_s = min(NAP_S, (self._n_chunks - self._seen) * self._pace_s / 2)
        return nap_s if self._seen >= _FIRST_CHUNKS and nap_s > _FEWEST_CHUNKS_A_NAP * self._pace_s else 0
