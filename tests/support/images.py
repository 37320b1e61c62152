"""An image for chat prompts."""

import struct
import zlib

import numpy as np


def write_red_circle(path, size=64):
    rows, columns = np.mgrid[:size, :size] - size / 2
    inside = (np.hypot(rows, columns) < size / 3)[..., None]
    pixels = np.where(inside, (255, 0, 0), (255, 255, 255)).astype(np.uint8)
    chunks = {
        b"IHDR": struct.pack(">IIBBBBB", size, size, 8, 2, 0, 0, 0),
        b"IDAT": zlib.compress(b"".join(b"\0" + row.tobytes() for row in pixels)),
        b"IEND": b"",
    }
    framed = (struct.pack(">I", len(d)) + k + d + struct.pack(">I", zlib.crc32(k + d)) for k, d in chunks.items())
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))
    return path
