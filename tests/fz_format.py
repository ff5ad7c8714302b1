"""A second FZ decoder, which follows docs/internals/fz-format.md and shares nothing with the first."""

import io
import struct
import zlib

import numpy as np


def bits(data):
    return np.unpackbits(np.frombuffer(data, "u1"), bitorder="little")


def sparse(block):
    data = block.read(4)
    for _ in range(2):
        present = bits(data).astype(bool)
        data = np.zeros(len(present), "u1")
        data[present] = np.frombuffer(block.read(present.sum()), "u1")
    return bits(data)


def decode(parameters, chunk):
    low, high, _, _, _, version, kind, _, _, count, row, plane = parameters
    size, (checksum, chunk_version, flags), body = kind & 0xFF, struct.unpack("<IBB", chunk[:6]), io.BytesIO(chunk[6:])
    assert version == chunk_version == 1 and flags < 16
    assert checksum == zlib.crc32(struct.pack("<6I", low, high, size, count, row, plane) + chunk[4:])
    if flags & 8:
        return np.frombuffer(body.read(), f"<f{size}")
    blocks, escapes = -(-count // 2048), {}
    words = np.zeros((blocks, 2048), f"u{size}")
    for number, length in enumerate(np.frombuffer(body.read(2 * blocks), "<u2")):
        block = io.BytesIO(body.read(length))
        first, whole = block.read(2) or (0, 0)
        for bit in range(first & 0x7F):
            words[number] |= (bits(block.read(256)) if bit < whole else sparse(block)).astype(words.dtype) << bit
        if first & 0x80:
            escaped, changes = np.cumsum(sparse(block)) % 2, sparse(block)
            for i in np.flatnonzero(escaped):
                escapes[2048 * number + i] = block.read(size) if changes[i] else next(reversed(escapes.values()))
        assert block.read() == b""
    codes = (words >> 1 ^ -(words & 1)).ravel()[:count]
    for axis, stride in enumerate([1, row, plane]):
        if flags >> axis & 1:
            codes = np.pad(codes, (0, -count % stride)).reshape(-1, stride).cumsum(0, dtype=codes.dtype).ravel()[:count]
    (bound,) = struct.unpack("<d", struct.pack("<2I", low, high))
    values = (codes.view(f"i{size}") * (bound * 1.984375)).astype(f"<f{size}")
    values.view(f"<u{size}")[list(escapes)] = np.frombuffer(b"".join(escapes.values()), f"<u{size}")
    return values
