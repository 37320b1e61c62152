"""Headers that are larger than any model's, written here byte by byte."""

import struct
import tracemalloc

import pytest

from pytest_jetson.errors import JetsonError
from pytest_jetson.models.cursor import LIMITS
from pytest_jetson.models.header import parse_header, read_header
from pytest_jetson.records.units import MIB

U8, U32, STRING, ARRAY = 0, 4, 8, 9


def text(value):
    return struct.pack("<Q", len(value)) + value


def key(name, kind, payload):
    return text(str(name).encode()) + struct.pack("<I", kind) + payload


def array(name, kind, count, payload):
    return key(name, ARRAY, struct.pack("<IQ", kind, count) + payload)


def header(keys, n_tensors=0):
    """Each tensor is 24 zero bytes: no name, no dimensions."""
    return b"GGUF" + struct.pack("<IQQ", 3, n_tensors, len(keys)) + b"".join(keys) + bytes(24 * n_tensors + 64)


TOO_MANY = {
    "metadata keys": lambda: header([key("k", U8, b"0")] * 40_000),
    "tensors": lambda: header([], n_tensors=70_000),
    "strings in arrays": lambda: header(
        [array(n, STRING, count, bytes(8 * count)) for n, count in [(0, 9), (1, 1_999_999)]]
    ),
    "numbers in short arrays": lambda: header([array(n, U32, 4096, b"many" * 4096) for n in range(2500)]),
    "bytes of names and short strings": lambda: header([key(n, STRING, text(b"\xff" * 4096)) for n in range(3000)]),
    "bytes of header": lambda: header([array("k", STRING, 100, text(bytes(MIB)) * 100)]),
}


@pytest.mark.parametrize("what", LIMITS)
def test_a_header_past_a_limit_is_refused_before_it_takes_memory(what):
    data = TOO_MANY[what]()
    tracemalloc.start()
    try:
        with pytest.raises(JetsonError, match=f"more than {LIMITS[what]:,} {what}"):
            parse_header(data)
        assert tracemalloc.get_traced_memory()[1] < 32 * MIB
    finally:
        tracemalloc.stop()


def test_the_parts_of_a_model_share_the_limits(tmp_path):
    keys = [key("split.count", U32, struct.pack("<I", 2)), *(array(n, U8, 4096, bytes(4096)) for n in range(40))]
    for part in (1, 2):
        (path := tmp_path / f"m-0000{part}-of-00002.gguf").write_bytes(header(keys))
    with pytest.raises(JetsonError, match=r"00001-of-00002.gguf: .* numbers in short arrays"):
        read_header(path)


def test_the_number_of_parts_is_limited(tmp_path):
    (path := tmp_path / "m-00001-of-99999.gguf").write_bytes(
        header([key("split.count", U32, struct.pack("<I", 99999))])
    )
    with pytest.raises(JetsonError, match="99,999 parts, and our limit is 4,096"):
        read_header(path)
