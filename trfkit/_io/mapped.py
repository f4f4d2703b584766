"""Files that are read in place, and noticing when another program writes over one.

`cp` rewrites a file under every process that has mapped it. The kernel dates a change before it
makes it, so a result is sound if the file's size and date still stand after it was computed.
"""

import contextlib
import mmap
import os
import weakref
from collections.abc import Callable, Iterator
from typing import BinaryIO

from trfkit._errors import ModelFileError

_watched: list["weakref.WeakSet[MappedFile]"] = []


class MappedFile(mmap.mmap):
    """A read-only mapping. `is_intact`, given it, says whether the contents are still the same."""

    def __new__(cls, file: BinaryIO, is_intact: Callable[["MappedFile"], bool]) -> "MappedFile":
        return super().__new__(cls, file.fileno(), 0, access=mmap.ACCESS_READ)

    def __init__(self, file: BinaryIO, is_intact: Callable[["MappedFile"], bool]) -> None:
        self._name, self._is_intact = file.name, is_intact
        self._descriptor = os.dup(file.fileno())
        weakref.finalize(self, os.close, self._descriptor)
        self._set_date(os.fstat(self._descriptor).st_mtime_ns)
        for files in _watched:
            files.add(self)

    def __reduce__(self) -> tuple[type[None], tuple[()]]:
        """What is pickled has its own copy of the arrays, and so no file."""
        return type(None), ()

    def _set_date(self, date: int | None) -> None:
        self._date = date
        # For C: while this descriptor shows this size and date, `check` would pass.
        self.stamp = self._descriptor, -1 if date is None else len(self), date or 0

    def check(self) -> None:
        """Raise if the file has changed. One that was renamed, removed or touched has not."""
        now = os.fstat(self._descriptor)
        if now.st_mtime_ns == self._date and now.st_size == len(self):
            return
        if self._date is not None and now.st_size == len(self) and self._is_intact(self):
            self._set_date(now.st_mtime_ns)
            return
        self._set_date(None)  # For good, since what was read meanwhile may have been kept.
        raise ModelFileError(
            f"{self._name} was overwritten while it was in use; open it again. To replace a model "
            "that is in use, write the new one beside it and rename that with `mv`"
        )


@contextlib.contextmanager
def watching() -> Iterator[None]:
    """Promise to call `check_watched` before any result leaves the process, as commands do."""
    _watched.append(weakref.WeakSet())
    try:
        yield
        check_watched()
    finally:
        _watched.pop()


def is_watched() -> bool:
    return bool(_watched)


def check_watched() -> None:
    for files in _watched:
        for file in list(files):
            file.check()
