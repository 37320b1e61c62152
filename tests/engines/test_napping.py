"""Napping through a reply, on a clock of the test's own and once on a real socket."""

import socket
import struct
import time
from collections import deque
from itertools import accumulate, pairwise
from types import SimpleNamespace

import pytest

from pytest_jetson.engines import napping
from pytest_jetson.engines.napping import NappingReader

CLOSING = b"0\r\n\r\n"


def chunk(index):
    return b'13\r\ndata: {"n": %05d}\n\n\r\n' % index


class Wire:
    """A socket and a clock. Chunks arrive after these gaps, and the server closes a millisecond after the last."""

    def __init__(self, monkeypatch, gaps_s, stamps=True, wall_ahead_s=0):
        self.sent = [(time_s, chunk(index)) for index, time_s in enumerate(accumulate(gaps_s))]
        self.closed_s = self.sent[-1][0] + 0.001
        self.due, self.now_s, self.reads, self.stamps = deque([*self.sent, (self.closed_s, CLOSING)]), 0.0, 0, stamps
        clock = SimpleNamespace(monotonic=lambda: self.now_s, time_ns=lambda: round((self.now_s + wall_ahead_s) * 1e9))
        monkeypatch.setattr(napping, "time", clock)
        monkeypatch.setattr(napping, "select", SimpleNamespace(poll=lambda: self, POLLRDHUP=0))

    def register(self, *_):
        pass

    setsockopt = register

    def poll(self, milliseconds):
        self.now_s = min(self.now_s + milliseconds / 1e3, self.closed_s)

    def recvmsg(self, *_):
        self.reads, self.now_s, data = self.reads + 1, max(self.now_s, self.due[0][0]), b""
        while self.due and self.due[0][0] <= self.now_s:
            time_s, piece = self.due.popleft()
            data += piece
        return data, [(0, 0, struct.pack("ll", *divmod(round(time_s * 1e9), 10**9)))] * self.stamps, 0, None

    def read(self, n_chunks=128):
        """The time of each piece."""
        reader, pieces = NappingReader(self, n_chunks), []
        while self.due:
            pieces += reader()
        assert b"".join(data for _, data in pieces) == b"".join(data for _, data in self.sent) + CLOSING
        return [time_s for time_s, _ in pieces]


def longest_gap_s(times_s):
    return max(after - before for before, after in pairwise(times_s))


@pytest.mark.parametrize("stall_at", [1, 4, 20, 57, 63, 110, 125, 127])
def test_the_ends_of_a_reply_and_a_stall_are_exact_with_a_quarter_of_the_reads(monkeypatch, stall_at):
    gaps_s = [0.008 + 0.001 * (index % 5) for index in range(128)]
    gaps_s[stall_at] = 0.101
    wire = Wire(monkeypatch, gaps_s)
    *tokens_s, _ = wire.read()
    assert len(tokens_s) == 128 and wire.reads <= 32
    assert (tokens_s[0], tokens_s[-1], longest_gap_s(tokens_s)) == pytest.approx((gaps_s[0], sum(gaps_s), 0.101))


def test_a_burst_after_a_pause_does_not_hide_the_pause(monkeypatch):
    wire = Wire(monkeypatch, [0.01] * 40 + [0.3, 0, 0, 0] + [0.01] * 84)
    assert longest_gap_s(wire.read()) == pytest.approx(0.3)


@pytest.mark.parametrize(("pace_s", "stamps"), [(0.04, True), (0.01, False)])
def test_a_slow_stream_or_a_kernel_without_times_has_each_chunk_timed(monkeypatch, pace_s, stamps):
    wire = Wire(monkeypatch, [pace_s] * 128, stamps)
    assert wire.read()[:-1] == pytest.approx([time_s for time_s, _ in wire.sent]) and wire.reads == 129


def test_a_reply_of_fewer_chunks_than_tokens_ends_the_nap_and_is_not_dated_early(monkeypatch):
    wire = Wire(monkeypatch, [0.01] * 40)
    assert wire.read()[-1] == pytest.approx(wire.closed_s) == wire.now_s


@pytest.mark.parametrize("wall_ahead_s", [-3600, 3600])
def test_setting_the_wall_clock_keeps_times_in_order_and_within_the_reply(monkeypatch, wall_ahead_s):
    wire = Wire(monkeypatch, [0.01] * 128, wall_ahead_s=wall_ahead_s)
    times_s = wire.read()
    assert all(after >= before - 1e-9 for before, after in pairwise([0, *times_s, wire.now_s]))


def test_the_kernel_says_when_a_chunk_arrived_however_late_it_is_read():
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.create_connection(listener.getsockname()) as ours:
        reader = NappingReader(ours, 1)
        with listener.accept()[0] as theirs:

            def is_dated_before_it_was_read():
                theirs.sendall(chunk(0))
                time.sleep(0.02)
                read_s = time.monotonic()
                return reader()[0][0] < read_s - 0.01

            # The kernel turns its stamps on in the background.
            assert any(is_dated_before_it_was_read() for _ in range(200))
