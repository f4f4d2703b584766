"""CQDB, the table of numbered strings inside a CRFsuite model. Offsets count from its start.

head      tag, size, flags, byte-order mark, number of strings, offset of the index
tables    256 times: offset, number of slots
records   number, length, the string and a NUL
slots     hash, record's offset; in table hash % 256, probed onward from slot hash >> 8
index     each number's record's offset
"""

import struct

import numpy as np

from trfkit._native.core import Lexicon

_HEAD = struct.Struct("<4s5I")
_BYTE_ORDER = 0x62445371
_TABLES = 256
_FIRST_RECORD = _HEAD.size + 8 * _TABLES


def read_strings(data: memoryview, count: int) -> Lexicon:
    """The `count` strings of the table that `data` starts with.

    Raises UnicodeError if one is not UTF-8, and ValueError if the table is damaged.
    """
    tag, size, _, byte_order, listed, index = _HEAD.unpack_from(data)
    if (tag, byte_order, listed) != (b"CQDB", _BYTE_ORDER, count) or size > len(data):
        raise ValueError("a table of strings has a wrong head")
    table = np.frombuffer(data, np.uint8, size)
    records = np.frombuffer(table, "<u4", count, index).astype(np.int64)
    if np.any((records < _FIRST_RECORD) | (records + 8 > size)):
        raise ValueError("a string lies outside its table")
    numbers, lengths = table[records[:, None] + np.arange(8)].view("<u4").astype(np.int64).T
    ends = records + 8 + lengths
    # Records that overlapped could ask for far more memory than the file takes.
    if np.any((lengths < 1) | (ends > size)) or lengths.sum() > size:
        raise ValueError("a string lies outside its table")
    if np.any(numbers != np.arange(count)) or table[ends - 1].any():
        raise ValueError("a string's record is wrong")
    offsets = np.r_[0, np.cumsum(lengths - 1)]
    return Lexicon.from_arrays(table[_places(records + 8, offsets)], offsets)


def write_strings(strings: Lexicon) -> bytes:
    text, offsets = strings.to_arrays()
    count, lengths = len(strings), np.diff(offsets) + 1
    records = _FIRST_RECORD + offsets + 9 * np.arange(count + 1)
    records, end = records[:-1], records[-1]
    body = np.zeros(end, np.uint8)
    heads = np.column_stack([np.arange(count), lengths]).astype("<u4")
    body[records[:, None] + np.arange(8)] = heads.view(np.uint8)
    body[_places(records + 8, offsets)] = text

    hashes = _lookup3(body, records + 8, lengths)
    sizes = 2 * np.bincount(hashes % _TABLES, minlength=_TABLES)
    firsts = np.cumsum(sizes) - sizes
    slots = np.zeros((2 * count, 2), "<u4")
    slots[_probe(hashes, firsts, sizes)] = np.column_stack([hashes, records])
    tables = np.column_stack([(end + 8 * firsts) * (sizes > 0), sizes]).astype("<u4")
    index = end + slots.nbytes
    head = _HEAD.pack(b"CQDB", index + 4 * count, 0, _BYTE_ORDER, count, index if count else 0)
    parts = tables, body[_FIRST_RECORD:], slots, records.astype("<u4")
    return head + b"".join(part.tobytes() for part in parts)


def _places(starts: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Where each byte of the joined strings lies, given where each string starts."""
    return np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], np.diff(offsets))


def _probe(hashes: np.ndarray, firsts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """A slot for each hash. All try at once, and those that find theirs taken move one on."""
    chosen = np.empty(len(hashes), np.int64)
    owner = np.full(sizes.sum(), -1)
    waiting, tries = np.arange(len(hashes)), 0
    while len(waiting):
        table = hashes[waiting] % _TABLES
        chosen[waiting] = slots = firsts[table] + ((hashes[waiting] >> 8) + tries) % sizes[table]
        free = owner[slots] < 0
        owner[slots[free]] = waiting[free]
        waiting, tries = waiting[owner[slots] != waiting], tries + 1
    return chosen


def _lookup3(data: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Bob Jenkins's `hashlittle` with seed 0, of many keys at once, twelve bytes at a time."""
    state = np.tile((0xDEADBEEF + lengths).astype(np.uint32), (3, 1))
    keys, done = np.arange(len(starts)), 0
    while len(keys):
        places = done + np.arange(12)
        block = data.take(starts[keys, None] + places, mode="clip") * (places < lengths[keys, None])
        state[:, keys] += block.view("<u4").T
        done += 12
        keys = keys[lengths[keys] > done]
        words = state[:, keys]
        for step, bits in enumerate((4, 6, 8, 16, 19, 4)):
            a, b, c = (words[(step + k) % 3] for k in range(3))
            a[:] = (a - c) ^ _rotated(c, bits)
            c += b
        state[:, keys] = words
    for step, bits in enumerate((14, 11, 25, 16, 4, 14, 24)):
        changed, other = state[(step + 2) % 3], state[(step + 1) % 3]
        changed[:] = (changed ^ other) - _rotated(other, bits)
    return state[2].astype(np.int64)


def _rotated(words: np.ndarray, bits: int) -> np.ndarray:
    return (words << bits) | (words >> (32 - bits))
