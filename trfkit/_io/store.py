"""The one file that every model and checkpoint is saved in. See docs/model-format.md.

It is a safetensors file, so it holds no code. It is laid out here rather than by that library so
that arrays start on cache lines and are written without a copy; the library validates it.
"""

import json
import mmap
import os
import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from io import BufferedReader
from typing import Any

import numpy as np
import safetensors
import xxhash

from trfkit._core.errors import ModelFileError
from trfkit._io import formats
from trfkit._io.output import replacing
from trfkit._io.text import Source, is_stream

FORMAT_VERSION = 3

_ALIGNMENT = 64
_CHECKSUM_BYTES = 8
_PIECE_BYTES = 1 << 22
# A larger file of these kinds is mapped, since it may outgrow memory and processes can share it.
# Any other is copied, and then nothing can change it.
# Windows cannot replace a file that is mapped, so none is there.
_MAX_BYTES_COPIED = 32 << 20
_MAPPED_KINDS = ("trf", "ngram", "interpolated", "checkpoint") if os.name == "posix" else ()
_DTYPES = {
    "BOOL": "bool",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}
_DTYPE_CODES = {name: code for code, name in _DTYPES.items()}
_MALFORMED_HEADER = LookupError, OverflowError, RecursionError, TypeError, ValueError


@dataclass(frozen=True)
class Contents:
    """What a file holds: a kind, anything that JSON can say, and named arrays."""

    kind: str
    meta: Mapping[str, Any]
    arrays: Mapping[str, np.ndarray]


def write(path: Source, contents: Contents) -> None:
    checksum = xxhash.xxh3_64()
    with replacing(path, is_model=True) as file:
        for piece in _pieces(contents):
            checksum.update(piece)
            file.write(piece)
        file.write(checksum.digest())


def is_model_file(path: Source) -> bool:
    """Whether the file begins as trfkit's do."""
    if is_stream(path):
        return False
    with open(path, "rb") as file:
        return bool(formats.recognise("", file.read(64), ["trfkit"]))


def version_of(path: Source) -> int:
    """The format of a file that `read` has accepted."""
    with safetensors.safe_open(os.fspath(path), "numpy") as file:
        return int(file.metadata()["format_version"])


def read(path: Source) -> Contents:
    """Check the file and give its arrays, read-only."""
    name = os.fspath(path)
    if not is_model_file(path):
        raise ModelFileError(
            f"{name} is not a trfkit model; give a file as trfkit saved it, unpacked"
        )
    try:
        with open(path, "rb") as file:
            return _parse(name, file)
    except ModelFileError:
        raise
    except (safetensors.SafetensorError, *_MALFORMED_HEADER) as error:
        raise damaged(name, error) from None


def unmapped(array: np.ndarray) -> np.ndarray:
    """The array, moved from its file, if it has one, to large pages, where reads are faster."""
    if not isinstance(array.base, mmap.mmap):
        return array
    _release_pages(array)  # So that the copy adds nothing to the memory in use.
    copy = aligned_bytes(array.nbytes).view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def damaged(name: Source, cause: object) -> ModelFileError:
    return ModelFileError(f"{os.fspath(name)} is damaged ({cause}); copy or train it again")


def aligned_bytes(size: int) -> np.ndarray:
    room = np.empty(size + _ALIGNMENT, np.uint8)  # NumPy asks for large pages itself.
    return room[-room.ctypes.data % _ALIGNMENT :][:size]


def _release_pages(array: np.ndarray) -> None:
    """Give back the memory of an array that is mapped from a file, where the system lets us."""
    if isinstance(array.base, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
        array.base.madvise(mmap.MADV_DONTNEED)


def _parse(name: str, file: BufferedReader) -> Contents:
    size = os.fstat(file.fileno()).st_size
    start = 8 + struct.unpack("<Q", file.read(8))[0]
    cut_short = ModelFileError(f"{name} is cut short; copy or train it again")
    if start > size:
        raise cut_short
    header = json.loads(file.read(start - 8))
    metadata = header.pop("__metadata__")
    if (version := int(metadata["format_version"])) > FORMAT_VERSION:
        raise ModelFileError(
            f"{name} has format version {version}, newer than this release's {FORMAT_VERSION}; "
            "upgrade trfkit"
        )
    if start + header["_checksum"]["data_offsets"][1] > size:
        raise cut_short
    if size > _MAX_BYTES_COPIED and metadata["kind"] in _MAPPED_KINDS:
        data: Any = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    else:
        data = aligned_bytes(size)
        file.seek(0)
        file.readinto(data.data)
        data.flags.writeable = False
    if xxhash.xxh3_64_digest(memoryview(data)[:-_CHECKSUM_BYTES]) != bytes(data[-_CHECKSUM_BYTES:]):
        raise damaged(name, "its checksum is wrong")
    with safetensors.safe_open(name, "numpy"):
        pass
    arrays = {
        key: np.ndarray(
            entry["shape"], _DTYPES[entry["dtype"]], data, start + entry["data_offsets"][0]
        )
        for key, entry in header.items()
        if not key.startswith("_")
    }
    if not all(array.flags.aligned for array in arrays.values()):
        raise damaged(name, "an array is not aligned")
    return Contents(metadata["kind"], json.loads(metadata["meta"]), arrays)


def _pieces(contents: Contents) -> Iterator[bytes | memoryview]:
    """The file up to its checksum."""
    stored: dict[str, np.ndarray] = {}
    for key, array in contents.arrays.items():
        stored[key] = np.asarray(array, order="C")
        if gap := -array.nbytes % _ALIGNMENT:
            stored[f"_after_{key}"] = np.zeros(gap, np.uint8)

    metadata = {
        "format": "trfkit",
        "format_version": str(FORMAT_VERSION),
        "kind": contents.kind,
        "meta": json.dumps(contents.meta, default=plain),
    }
    header: dict[str, Any] = {"__metadata__": metadata}
    end = 0
    for key, array in {**stored, "_checksum": np.zeros(_CHECKSUM_BYTES, np.uint8)}.items():
        header[key] = {
            "dtype": _DTYPE_CODES[array.dtype.name],
            "shape": array.shape,
            "data_offsets": [end, end + array.nbytes],
        }
        end += array.nbytes
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-(8 + len(text)) % _ALIGNMENT)
    yield struct.pack("<Q", len(text)) + text
    for array in stored.values():
        data = array.reshape(-1).view(np.uint8).data
        for start in range(0, len(data), _PIECE_BYTES):
            yield data[start : start + _PIECE_BYTES]
            _release_pages(array)  # It may be larger than memory.


def plain(value: object) -> Any:
    """What JSON stores for the paths and NumPy values that users pass as parameters."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise TypeError(f"a {type(value).__name__} cannot be saved in a model")
