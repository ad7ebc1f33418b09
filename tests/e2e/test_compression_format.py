"""A second decoder, written from docs/compression-format.md alone."""

import ctypes
import io
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
FIXTURES = sorted((ROOT / "tests/formats/compression-v1").glob("*.coded"))
NUMBERS = {  # kind: (size, a number's plain bytes from its byte of each plane)
    2: (1, lambda p0: [p0]),
    3: (1, lambda p0: [(p0 >> 1) + (p0 << 7)]),
    4: (2, lambda p0, p1: [(p0 & 127) + (p1 << 7), (p0 & 128) + (p1 >> 1)]),
    5: (4, lambda p0, p1, p2, p3: [p0, p1, (p2 & 127) + (p3 << 7), (p2 & 128) + (p3 >> 1)]),
}


class Reader(io.BytesIO):
    def take(self, size):
        data = self.read(size)
        assert len(data) == size
        return data

    def number(self, size):
        return int.from_bytes(self.take(size), "little")

    def packed(self, n, width):
        columns = (n + 7) // 8
        data = self.take(width * columns)
        numbers = [int.from_bytes(data[c::columns], "little") for c in range(columns)]
        return [(numbers[i % columns] >> (width * (i // columns))) % 2**width for i in range(n)]


def decode_plane(reader, count):
    low_bits, tier_count = divmod(reader.number(1), 16)
    assert low_bits <= 4
    assert tier_count <= 7
    lows = reader.packed(count, low_bits)
    tiers = []
    for _ in range(tier_count):
        width = reader.number(1)
        symbols, escapes = reader.take(2**width), reader.number(3)
        assert width <= 4
        assert width > 0 or escapes == 0
        codes = reader.packed(count, width)
        escape = 2**width - 1 if escapes else None
        assert codes.count(escape) == escapes
        tiers.append((symbols, escape, codes))
        count = escapes
    values = reader.take(count)
    for symbols, escape, codes in reversed(tiers):
        old = iter(values)
        values = [next(old) if code == escape else symbols[code] for code in codes]
    return [(value >> low_bits << low_bits) + low for value, low in zip(values, lows, strict=True)]


def decode_numbers(reader, length, size, join):
    count, raw = length // size, reader.number(1)
    assert length % size == 0
    assert length <= 65536
    assert raw >> size == 0
    stored = {p: reader.take(count) for p in range(size) if (raw >> p) & 1}
    planes = [stored[p] if p in stored else decode_plane(reader, count) for p in range(size)]
    return bytes(byte & 255 for number in map(join, *planes) for byte in number)


def decode_zstd(frame, length):
    decompress = ctypes.CDLL("libzstd.so.1").ZSTD_decompress
    decompress.argtypes = [ctypes.c_char_p, ctypes.c_size_t, ctypes.c_char_p, ctypes.c_size_t]
    decompress.restype = ctypes.c_size_t
    plain = ctypes.create_string_buffer(length)
    assert decompress(plain, length, frame, len(frame)) == length
    return plain.raw


def decode(coded, chunk_length):
    reader, plain = Reader(coded), b""
    assert reader.number(1) == 1
    while len(plain) < chunk_length:
        kind, length = reader.number(1), reader.number(4)
        assert 1 <= length <= chunk_length - len(plain)
        if kind == 0:
            plain += reader.take(length)
        elif kind == 1:
            plain += decode_zstd(reader.take(reader.number(4)), length)
        else:
            plain += decode_numbers(reader, length, *NUMBERS[kind])
    assert not reader.read()
    return plain


def test_there_are_fixtures():
    assert FIXTURES


@pytest.mark.parametrize("path", FIXTURES, ids=lambda path: path.stem)
def test_a_fixture_decodes_to_its_plain_bytes(path):
    plain = path.with_suffix(".plain").read_bytes()
    assert decode(path.read_bytes(), len(plain)) == plain


def test_the_example_on_the_page_decodes_to_its_plain_bytes():
    page = (ROOT / "docs/compression-format.md").read_text(encoding="utf-8")
    prose, block = page.split("## An example")[1].split("```")[:2]
    plain = bytes.fromhex(re.search(r"`([0-9a-f]{2}(?:\s[0-9a-f]{2})+)`", prose)[1])
    coded = bytes.fromhex("".join(re.findall(r"^(?:[0-9a-f]{2} )+", block, re.MULTILINE)))
    assert decode(coded, len(plain)) == plain
