"""Arrays that wait on disk, so that memory need not follow the size of a corpus.

Temporary files are in `tempfile`'s folder. The system removes them however the process ends.
"""

import errno
import mmap
import os
import threading
import weakref
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class Allowance:
    """The bytes that some spools may keep in memory between them."""

    def __init__(self, size: int) -> None:
        self._left, self._lock = size, threading.RLock()

    def admit(self, array: np.ndarray) -> bool:
        """Whether there is room. If so, the array has that room for as long as it lives."""
        if admitted := self._take(array.nbytes):
            weakref.finalize(array, self._take, -array.nbytes)
        return admitted

    def has_room(self, size: int) -> bool:
        return size <= self._left

    def _take(self, size: int) -> bool:
        with self._lock:
            if fits := size <= self._left:
                self._left -= size
            return fits


class _Written(NamedTuple):
    place: int
    shape: tuple[int, ...]
    dtype: np.dtype


class Spool:
    """A list of arrays. Those past the allowance go to a file, and are read there in place.

    Such an array takes memory only while it is kept, so take it anew for each use.
    """

    def __init__(self, allowance: Allowance, arrays: Iterable[np.ndarray] = ()) -> None:
        self._allowance, self._file = allowance, _File()
        self._items: list[np.ndarray | _Written] = []
        for array in arrays:
            self.append(array)

    def append(self, array: np.ndarray) -> int:
        """Add an array, and give its number."""
        if array.base is not None and self._allowance.has_room(array.nbytes):
            array = array.copy()  # A view would keep all that it is part of.
        is_kept = not array.size or self._allowance.admit(array)
        self._items.append(array if is_kept else self._file.write(array))
        return len(self._items) - 1

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, number: int) -> np.ndarray:
        item = self._items[number]
        return self._file.read(item) if isinstance(item, _Written) else item

    def __iter__(self) -> Iterator[np.ndarray]:
        return map(self.__getitem__, range(len(self)))

    def drain(self) -> Iterator[np.ndarray]:
        """Take the arrays out, the last first."""
        while self._items:
            yield self[-1]
            self._items.pop()
        self._file = _File()


def joined_on_disk(parts: Iterable[np.ndarray]) -> np.ndarray:
    """Like `np.concatenate`, with one part in memory at a time."""
    file = _File()
    written = list(map(file.write, parts))
    rows = sum(part.shape[0] for part in written)
    return file.read(written[0]._replace(shape=(rows, *written[0].shape[1:])))


class _File:
    """A temporary file of arrays, which is opened at the first write."""

    def __init__(self) -> None:
        self._descriptor, self._size = -1, 0

    def write(self, array: np.ndarray) -> _Written:
        import tempfile

        if self._descriptor < 0:
            file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            self._descriptor = file.fileno()
            weakref.finalize(self, file.close)
        place = self._size + -self._size % array.dtype.alignment
        data, written = np.ascontiguousarray(array).reshape(-1).view(np.uint8), 0
        try:
            os.lseek(self._descriptor, place, os.SEEK_SET)
            while written < len(data):
                written += os.write(self._descriptor, data[written:].data)
        except OSError as error:
            if error.errno not in _NO_ROOM:
                raise
            problem = "no room for temporary files; free some, or choose another folder for them"
            raise OSError(error.errno, problem, tempfile.gettempdir()) from None
        self._size = place + len(data)
        return _Written(place, array.shape, array.dtype)

    def read(self, written: _Written) -> np.ndarray:
        place, shape, dtype = written
        skipped, size = place % mmap.ALLOCATIONGRANULARITY, int(np.prod(shape)) * dtype.itemsize
        mapping = mmap.mmap(
            self._descriptor, skipped + size, access=mmap.ACCESS_READ, offset=place - skipped
        )
        return np.ndarray(shape, dtype, mapping, skipped)
