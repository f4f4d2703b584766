"""Model files whose checksum is right and whose contents are not."""

import contextlib
import json
import struct

import numpy as np
import pytest
import xxhash

import trfkit
from tests.released import zoo
from trfkit._io import store

WRONG_VALUES = None, -1, 0, 2**40, float("nan"), "x", [], {}


def wrong_arrays(array):
    yield from (array[:0], array[:-1], array[::-1], array[None], np.zeros_like(array))
    yield array.astype(np.int8 if array.dtype.kind == "f" else np.float64)
    if array.dtype.kind in "iu":
        yield from (~array, array + 1, np.full_like(array, np.iinfo(array.dtype).max))
        yield np.where(np.arange(array.size).reshape(array.shape) == array.size - 1, ~array, array)
    elif array.dtype.kind == "f":
        yield from (np.full_like(array, value) for value in (np.nan, np.inf, -np.inf, 3e38))


def wrong_metas(value):
    """The value with one part wrong. Of a list, only the first item changes."""
    yield from WRONG_VALUES
    if isinstance(value, dict):
        for key, item in value.items():
            yield {name: other for name, other in value.items() if name != key}
            yield from (value | {key: wrong} for wrong in wrong_metas(item))
    elif isinstance(value, list) and value:
        yield from ([wrong, *value[1:]] for wrong in wrong_metas(value[0]))


def forgeries(saved):
    for meta in wrong_metas(saved.meta):
        yield meta, saved.arrays
    for name, array in saved.arrays.items():
        yield saved.meta, {key: other for key, other in saved.arrays.items() if key != name}
        yield from (
            (saved.meta, saved.arrays | {name: wrong})
            for wrong in wrong_arrays(np.atleast_1d(array))
        )


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", zoo.ZOO)
def test_a_forged_model_is_refused_or_does_no_harm(name, tmp_path, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda _: None)  # Thousands of files.
    saved, refused = store.read(zoo.PRESENT / f"{name}.model"), 0
    for meta, arrays in forgeries(saved):
        store.write(tmp_path / "forged", store.Contents(saved.kind, meta, arrays))
        refused += 1
        with contextlib.suppress(trfkit.TrfkitError):
            model = trfkit.load(tmp_path / "forged")
            model._describe()
            zoo.answers(name, model)
            refused -= 1
    assert refused > len(saved.arrays)


def test_a_forged_header_is_refused_or_changes_no_answer(tmp_path):
    path = zoo.PRESENT / "maxent.model"
    intact, data = zoo.answers("maxent", trfkit.load(path)), path.read_bytes()
    start = 8 + struct.unpack_from("<Q", data)[0]
    header, refused = json.loads(data[8:start]), 0
    endless = header | {"__metadata__": header["__metadata__"] | {"format_version": np.inf}}
    for number, wrong in enumerate([*wrong_metas(header), endless]):
        text = json.dumps(wrong, separators=(",", ":")).encode()
        text += b" " * (-len(text) % 8)
        body = struct.pack("<Q", len(text)) + text + data[start:-8]
        forged = tmp_path / f"{number}.model"
        forged.write_bytes(body + xxhash.xxh3_64_digest(body))
        try:
            model = trfkit.load(forged)
        except trfkit.ModelFileError:
            refused += 1
        else:
            np.testing.assert_equal(zoo.answers("maxent", model), intact)
    assert refused > len(header)


def test_arrays_that_are_not_aligned_are_refused(tmp_path):
    data = (zoo.PRESENT / "maxent.model").read_bytes()
    [size] = struct.unpack_from("<Q", data)
    body = struct.pack("<Q", size + 1) + data[8 : 8 + size] + b" " + data[8 + size : -8]
    (tmp_path / "forged").write_bytes(body + xxhash.xxh3_64_digest(body))
    with pytest.raises(trfkit.ModelFileError, match="not aligned"):
        trfkit.load(tmp_path / "forged")


@pytest.mark.parametrize(
    ("name", "array"),
    [("ngram", "vocabulary_text"), ("crf-dicts", "names"), ("maxent", "attribute_text")],
)
@pytest.mark.parametrize("split", [False, True])
def test_strings_that_are_not_utf8_are_refused_on_opening(name, array, split, tmp_path):
    saved = store.read(zoo.PRESENT / f"{name}.model")
    text = saved.arrays[array].copy()
    last = saved.arrays[array.removesuffix("_text").removesuffix("s") + "_offsets"][-2]
    text[last - 1 : last + 1] = list("é".encode()) if split else 0xFF
    forged = store.Contents(saved.kind, saved.meta, saved.arrays | {array: text})
    store.write(tmp_path / "forged", forged)
    with pytest.raises(trfkit.ModelFileError, match="damaged"):
        trfkit.load(tmp_path / "forged")
