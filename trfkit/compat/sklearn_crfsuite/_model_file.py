"""`CRF.modelfile`: the model as a file, for programs that copy it or open it elsewhere."""

import os
import tempfile
import weakref
from pathlib import Path

from trfkit._io.text import Source


class ModelFile:
    """`name` is the user's file, or else a temporary one that is written when first asked for."""

    def __init__(self, path: Source | None, data: bytes | None, keep: bool) -> None:
        self._path, self._data, self._keep = path, data, keep

    @property
    def name(self) -> Source | None:
        if self._path is None and self._data is not None:
            descriptor, path = tempfile.mkstemp(".crfsuite", "model")
            if not self._keep:
                weakref.finalize(self, _remove, Path(path), os.getpid())
            with open(descriptor, "wb") as file:
                file.write(self._data)
            self._path = path
        return self._path


def _remove(path: Path, owner: int) -> None:
    if os.getpid() == owner:  # A forked child must leave its parent's file.
        path.unlink(missing_ok=True)
