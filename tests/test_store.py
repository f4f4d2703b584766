import numpy as np
import pytest
import safetensors.numpy

from trfkit import ModelFileError
from trfkit._io import store

ARRAYS = {
    "strided": np.arange(12, dtype=np.float32).reshape(3, 4).T,
    "odd": np.arange(3, dtype=np.uint8),
    "empty": np.zeros((0, 2), np.int64),
    "wide": np.array([1.5, -2.0]),
}


@pytest.fixture
def path(tmp_path):
    store.write(tmp_path / "m", store.Contents("toy", {"name": "中\\"}, ARRAYS))
    return tmp_path / "m"


def test_round_trip_is_aligned_and_plain_safetensors(path):
    contents = store.read(path)
    assert (contents.kind, contents.meta) == ("toy", {"name": "中\\"})
    assert contents.arrays.keys() == ARRAYS.keys()
    for key, array in ARRAYS.items():
        np.testing.assert_array_equal(contents.arrays[key], array, strict=True)
        np.testing.assert_array_equal(safetensors.numpy.load_file(path)[key], array)
        assert contents.arrays[key].ctypes.data % 64 == 0


def test_every_altered_byte_and_every_truncation_is_refused(path):
    data = path.read_bytes()
    for at in range(len(data)):
        for harmed in (data[:at], data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]):
            path.unlink()
            path.write_bytes(harmed)
            with pytest.raises(ModelFileError):
                store.read(path)


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda data: data[:-20], "cut short"),
        (lambda data: data[:-20] + b"x" + data[-19:], "damaged"),
        (lambda data: b"some text\n" * 9, "not a trfkit model"),
        (lambda data: data.replace(b'_version":"3"', b'_version":"4"'), "upgrade trfkit"),
    ],
)
def test_each_fault_has_its_own_message(path, harm, message):
    path.write_bytes(harm(path.read_bytes()))
    with pytest.raises(ModelFileError, match=message):
        store.read(path)
