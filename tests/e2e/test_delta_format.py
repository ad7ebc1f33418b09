"""A second decoder, written from docs/delta-format.md alone."""

import ctypes
from pathlib import Path

import pytest
from test_compression_format import NUMBERS, Reader, decode, decode_numbers

ROOT = Path(__file__).resolve().parents[2]
FIXTURES = sorted((ROOT / "tests/formats/delta-v1").glob("*.delta"))
TYPES = [(1, 4, 3), (2, 8, 7), (2, 5, 10), (4, 8, 23)]  # bytes, exponent bits, mantissa bits


class Hash128(ctypes.Structure):
    _fields_ = (("low", ctypes.c_uint64), ("high", ctypes.c_uint64))


def digest(data):
    xxh3 = ctypes.CDLL("libxxhash.so.0").XXH3_128bits
    xxh3.argtypes, xxh3.restype = [ctypes.c_char_p, ctypes.c_size_t], Hash128
    return xxh3(bytes(data), len(data)).low


def varint(reader):
    byte = reader.number(1)
    return byte if byte < 128 else byte - 128 + (varint(reader) << 7)


def counted(reader):
    return reader.take(varint(reader))


def zigzag(value):
    return -(value + 1) // 2 if value % 2 else value // 2


def held(value, highest):
    return max(0, min(value, highest))


class Bits:
    def __init__(self, data):
        self.rest, self.left = int.from_bytes(data, "little"), 8 * len(data)

    def field(self, width):
        assert width <= self.left
        self.rest, value = divmod(self.rest, 2**width)
        self.left -= width
        return value

    def zeros(self):
        count = 0
        while not self.field(1):
            count += 1
        return count

    def rice(self, k):
        return self.zeros() * 2**k + self.field(k)

    def exp_golomb(self, k):
        width = self.zeros() + k
        return 2**width + self.field(width) - 2**k

    def end(self):
        assert self.left < 8
        assert self.rest == 0


class Numbers:
    """A segment's numbers. `exponents` and `levels` stay those of the old ones."""

    def __init__(self, old, number_type, shift):
        self.size, self.exponent_bits, mantissa_bits = TYPES[number_type]
        assert shift <= mantissa_bits
        assert len(old) % self.size == 0
        assert len(old) // self.size <= 65536
        self.shift, self.kept_bits = shift, mantissa_bits - shift
        self.sign, self.highest_exponent = 2 ** (8 * self.size - 1), 2**self.exponent_bits - 1
        reader = Reader(old)
        self.values = [reader.number(self.size) for _ in range(len(old) // self.size)]
        self.exponents = [value % self.sign >> mantissa_bits for value in self.values]
        self.levels = [value % self.sign >> shift for value in self.values]

    def change(self, i, level, flips):
        assert 0 <= level << self.shift < self.sign
        self.values[i] ^= ((self.levels[i] ^ level) << self.shift) + flips * self.sign

    def __bytes__(self):
        return b"".join(value.to_bytes(self.size, "little") for value in self.values)


def apply_sparse(reader, numbers):
    low, pivot, bits = reader.number(1), reader.number(1), Bits(counted(reader))
    assert low + 5 <= numbers.highest_exponent
    classes = [[], [], [], []]
    for i, e in enumerate(numbers.exponents):
        classes[held((e - low + 1) // 2, 3)].append(i)
    for members in classes:
        n = bits.exp_golomb(3)
        if n == 0:
            continue
        form, rank, changed = bits.field(2), -1, []
        assert form <= 2
        order = max(0, ((len(members) - n) // n).bit_length() - 1)
        for _ in range(n):
            rank += 1 + bits.rice(order)
            changed.append(members[rank])
        for i in changed:
            b, k = bits.field(1), held(pivot - numbers.exponents[i], numbers.kept_bits)
            if form == 2:
                numbers.change(i, numbers.levels[i] + zigzag(bits.exp_golomb(k + 1)), b)
            else:
                step = bits.exp_golomb(k) + 1 if form else 1
                numbers.change(i, numbers.levels[i] + (-step if b else step), False)
    bits.end()


def apply_dense(reader, numbers):
    pivot = reader.number(1)
    symbols = decode_numbers(reader, len(numbers.values), *NUMBERS[2])
    bits = Bits(counted(reader))
    floor = held(pivot - numbers.kept_bits, numbers.highest_exponent) << numbers.kept_bits
    for i, (symbol, e) in enumerate(zip(symbols, numbers.exponents, strict=True)):
        k = held(pivot - max(e, 1), numbers.kept_bits) if e or numbers.exponent_bits < 8 else 0
        start = max(numbers.levels[i], floor) if e else numbers.levels[i]
        flips, u = divmod(symbol, 128)
        v = u * 2**k + bits.field(k) if u < 127 else bits.field(8 * numbers.size - numbers.shift)
        numbers.change(i, start + zigzag(v), flips)
    bits.end()


def read_old_bytes(reader, base, path, chunk_length):
    files = {digest(name.encode()): base[name] for name in base if name.endswith(".safetensors")}
    old, span_count = b"", varint(reader)
    assert span_count <= 4096
    for _ in range(span_count):
        gap, length = varint(reader), varint(reader)
        offset, named = divmod(varint(reader), 2)
        file = files[reader.number(8)] if named else base[path]
        assert offset + length <= len(file)
        old += bytes(gap) + file[offset : offset + length]
    assert len(old) <= chunk_length
    old = old.ljust(chunk_length, b"\0")
    assert reader.number(8) == digest(old)
    return old


def decode_segment(reader, way, number_type, old):
    assert way <= 4
    if way <= 2:
        assert number_type == 0
        if way == 0:
            return old
        return reader.take(len(old)) if way == 1 else decode(counted(reader), len(old))
    numbers = Numbers(old, number_type, shift=reader.number(1))
    (apply_sparse if way == 3 else apply_dense)(reader, numbers)
    return bytes(numbers)


def apply(delta, base, path, chunk_length):
    reader, new = Reader(delta), b""
    assert reader.number(1) == 1
    _same, _changed, body_size = varint(reader), varint(reader), varint(reader)
    old = read_old_bytes(reader, base, path, chunk_length)
    assert body_size == len(delta) - reader.tell()
    while len(new) < chunk_length:
        number_type, way = divmod(reader.number(1), 8)
        length = varint(reader)
        assert 1 <= length <= chunk_length - len(new)
        new += decode_segment(reader, way, number_type, old[len(new) : len(new) + length])
    assert not reader.read()
    return new


def test_there_are_fixtures():
    assert FIXTURES


@pytest.mark.parametrize("path", FIXTURES, ids=lambda path: path.stem)
def test_a_fixture_makes_its_new_bytes_out_of_its_old(path):
    base = {"old.safetensors": path.with_suffix(".old").read_bytes()}
    new = path.with_suffix(".new").read_bytes()
    assert apply(path.read_bytes(), base, "old.safetensors", len(new)) == new
