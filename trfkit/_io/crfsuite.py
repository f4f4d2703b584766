"""CRFsuite's binary model file: a header, the features, two string tables and two indexes.

The file has no checksum and CRFsuite trusts its offsets. Here each is checked before it is used.

A string table is a CQDB, whose offsets count from its own start:

    head      tag, size, flags, byte-order mark, number of strings, offset of the index
    tables    256 times: offset, number of slots
    records   number, length, the string and a NUL
    slots     hash, record's offset; in table hash % 256, probed onward from slot hash >> 8
    index     each number's record's offset
"""

import struct
from typing import NamedTuple

import numpy as np

from trfkit._core.errors import InputError, ModelFileError
from trfkit._native.core import Lexicon

MAGIC = b"lCRF"

_HEADER = struct.Struct("<4sI4s9I")
_CHUNK = struct.Struct("<4s2I")
_VERSION = 100
_STATE, _TRANSITION = 0, 1
_FEATURE = np.dtype([("kind", "<u4"), ("source", "<u4"), ("label", "<u4"), ("weight", "<f8")])
_HEAD = struct.Struct("<4s5I")
_BYTE_ORDER = 0x62445371
_TABLES = 256
_FIRST_RECORD = _HEAD.size + 8 * _TABLES


class Header(NamedTuple):
    """The file's header, with the names of CRFsuite's dump. `num_features` is always 0."""

    magic: bytes
    size: int
    type: bytes
    version: int
    num_features: int
    num_labels: int
    num_attrs: int
    off_features: int
    off_labels: int
    off_attrs: int
    off_labelrefs: int
    off_attrrefs: int


class Features(NamedTuple):
    """Weights from an attribute, or from the previous label, to a label; sorted by both."""

    sources: np.ndarray
    labels: np.ndarray
    weights: np.ndarray


class StoredModel(NamedTuple):
    labels: list[str]
    attributes: Lexicon
    states: Features
    transitions: Features


def read_header(data: bytes) -> Header:
    return Header(*_HEADER.unpack_from(data))


def parse(data: bytes, name: str) -> StoredModel:
    """The model in `data`, which messages call `name`."""
    if not data.startswith(MAGIC):
        raise ModelFileError(f"{name} is not a CRFsuite model; give a file that CRFsuite saved")
    if len(data) < _HEADER.size or len(data) < (header := read_header(data)).size:
        raise ModelFileError(f"{name} is cut short; copy or train it again")
    if (header.type, header.version) != (b"FOMC", _VERSION):
        raise ModelFileError(
            f"{name} is a CRFsuite model of type {header.type!r} and version {header.version}; "
            f"only first-order chains of version {_VERSION} can be read"
        )
    try:
        return _parse(memoryview(data), header)
    except UnicodeError:
        raise ModelFileError(
            f"{name} has a label or attribute that is not UTF-8; train it again on UTF-8 data"
        ) from None
    except (ValueError, struct.error) as error:
        raise ModelFileError(f"{name} is damaged ({error}); copy or train it again") from None


def _parse(data: memoryview, header: Header) -> StoredModel:
    tag, size, count = _CHUNK.unpack_from(data, header.off_features)
    if tag != b"FEAT" or size != _CHUNK.size + count * _FEATURE.itemsize:
        raise ValueError("its features have a wrong head")
    features = np.frombuffer(data, _FEATURE, count, header.off_features + _CHUNK.size)
    labels = list(read_strings(data[header.off_labels :], header.num_labels))
    attributes = read_strings(data[header.off_attrs :], header.num_attrs)
    if not labels:
        raise ValueError("it has no labels")
    if np.any(features["kind"] > _TRANSITION) or not np.all(np.abs(features["weight"]) < 1e30):
        raise ValueError("a feature has an impossible kind or weight")
    states = _sorted(features[features["kind"] == _STATE], len(attributes), len(labels))
    transitions = _sorted(features[features["kind"] == _TRANSITION], len(labels), len(labels))
    return StoredModel(labels, attributes, states, transitions)


def _sorted(features: np.ndarray, sources: int, labels: int) -> Features:
    if np.any(features["source"] >= sources) or np.any(features["label"] >= labels):
        raise ValueError("a feature names an attribute or label that does not exist")
    codes = features["source"].astype(np.int64) * labels + features["label"]
    codes, order = np.unique(codes, return_index=True)
    if len(codes) < len(features):
        raise ValueError("a feature is listed twice")
    return Features(*np.divmod(codes, labels), features["weight"][order])


def serialize(model: StoredModel) -> bytes:
    """A file that CRFsuite itself opens."""
    states, transitions = len(model.states.weights), len(model.transitions.weights)
    features = np.empty(states + transitions, _FEATURE)
    features["kind"] = np.repeat([_STATE, _TRANSITION], [states, transitions])
    for field, *columns in zip(
        ("source", "label", "weight"), model.states, model.transitions, strict=True
    ):
        features[field] = np.concatenate(columns)
    labels, attributes = len(model.labels), len(model.attributes)
    # Each feature takes 24 bytes in all, and each attribute 37 beside its name.
    if 24 * len(features) + 37 * attributes + model.attributes.to_arrays()[0].size > 4e9:
        raise InputError("a CRFsuite model holds 4 GB at most; use fewer features, or trfkit.CRF")

    data, offsets = bytearray(_HEADER.size), []

    def append(chunk: bytes) -> None:
        offsets.append(len(data))
        data.extend(chunk)

    append(_CHUNK.pack(b"FEAT", _CHUNK.size + features.nbytes, len(features)) + features.tobytes())
    append(write_strings(Lexicon(model.labels)))
    append(write_strings(model.attributes))
    data.extend(bytes(-len(data) % 4))
    append(_index(b"LFRF", len(data), model.transitions.sources, labels, states, unused=2))
    append(_index(b"AFRF", len(data), model.states.sources, attributes, 0))
    _HEADER.pack_into(data, 0, MAGIC, len(data), b"FOMC", _VERSION, 0, labels, attributes, *offsets)
    return bytes(data)


def _index(
    tag: bytes, at: int, sources: np.ndarray, count: int, first_feature: int, unused: int = 0
) -> bytes:
    """For each source, the file offset of its list; then the lists: a length, and feature ids."""
    sizes = np.bincount(sources, minlength=count)
    firsts = np.cumsum(sizes) - sizes
    lists = np.insert(first_feature + np.arange(len(sources)), firsts, sizes)
    offsets = at + _CHUNK.size + 4 * (count + unused + firsts + np.arange(count))
    words = np.concatenate([offsets, np.zeros(unused, int), lists]).astype("<u4")
    return _CHUNK.pack(tag, _CHUNK.size + words.nbytes, count + unused) + words.tobytes()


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
