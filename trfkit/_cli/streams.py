"""Standard streams that may be closed or full: a lost result is an error, a lost message is not."""

import contextlib
import errno
import io
import os
import sys
from typing import Any


def prepare() -> None:
    # A closed stream's number would go to the next file opened, which might be the model.
    # Its stand-in is open in the wrong direction, so that using it still fails.
    for number, mode in enumerate((os.O_WRONLY, os.O_RDONLY, os.O_RDONLY)):
        try:
            os.fstat(number)
        except OSError:
            os.open(os.devnull, mode)
    # Always with a buffer: it finishes a short write, which PYTHONUNBUFFERED would let pass.
    results, messages = _Results(1, "w", closefd=False), _Messages(2, "w", closefd=False)
    sys.stdout = io.TextIOWrapper(io.BufferedWriter(results), "utf-8", line_buffering=True)
    encoding = sys.stderr.encoding if sys.stderr else "utf-8"
    sys.stderr = io.TextIOWrapper(
        io.BufferedWriter(messages), encoding, "backslashreplace", line_buffering=True
    )


class _Results(io.FileIO):
    _failed = False

    def write(self, data: Any) -> int:
        if self._failed:  # It has been reported, and the flush at exit would report it again.
            return len(data)
        try:
            return os.write(self.fileno(), data)
        except OSError as error:
            self._failed, error.filename = True, "standard output"
            if error.errno == errno.EBADF:
                error.strerror = "it is closed; to discard the results, send them to /dev/null"
            raise


class _Messages(io.FileIO):
    def write(self, data: Any) -> int:
        with contextlib.suppress(OSError):
            return os.write(self.fileno(), data)
        return len(data)
