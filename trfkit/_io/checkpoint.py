"""Saving a training run as it goes, so that the same call resumes it to the same result.

A checkpoint holds only what training changes. The rest is worked out again from the data.
"""

import json
import os
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import xxhash

from trfkit._core.errors import ModelFileError
from trfkit._io import store
from trfkit._io.output import check_writable
from trfkit._io.text import Source

KIND = "checkpoint"
SECONDS_BETWEEN_SAVES = 60.0


class Checkpoint:
    """Each part of a run joins with a function that gives its state. With no path, none is kept.

    The settings and arrays are all that decides the result. A file from any other run is refused.
    `earlier` lists the settings by which earlier releases knew the same run. The arrays are taken
    one at a time, and only their bytes count, so a long one may come in pieces.
    """

    def __init__(
        self,
        path: Source | None = None,
        settings: object = None,
        arrays: Iterable[np.ndarray | None] = (),
        earlier: Iterable[object] = (),
    ) -> None:
        self._path = path
        self._parts: dict[str, Callable[[], Mapping[str, Any]]] = {}
        self._found: dict[str, dict[str, Any]] = {}
        self._saved_at = time.monotonic()
        if path is not None:
            check_writable(path)
            exists = os.path.exists(path)
            runs = _fingerprints([settings, *(earlier if exists else ())], arrays)
            self._run = runs[0]
            if exists:
                self._found = _read(path, runs)

    def join(self, name: str, state: Callable[[], Mapping[str, Any]]) -> dict[str, Any]:
        """What this part had when the run was cut short, or nothing. Arrays are read-only."""
        if self._path is not None:
            self._parts[name] = state
        return self._found.pop(name, {})

    def has(self, name: str) -> bool:
        """Whether the run had this part, which has not joined again yet."""
        return name in self._found

    def offer(self) -> None:
        """Say that every part could go on from here. It is saved if the last save is old."""
        if time.monotonic() - self._saved_at >= SECONDS_BETWEEN_SAVES:
            self.save()

    def save(self) -> None:
        if self._path is None:
            return
        parts = {name: dict(state()) for name, state in self._parts.items()}
        arrays = {
            f"{name}/{key}": part.pop(key)
            for name, part in parts.items()
            for key in list(part)
            if isinstance(part[key], np.ndarray)
        }
        store.write(self._path, store.Contents(KIND, {"run": self._run, "parts": parts}, arrays))
        self._saved_at = time.monotonic()


def fill(targets: Mapping[str, np.ndarray], saved: Mapping[str, Any]) -> None:
    for name, target in targets.items():
        target[...] = saved[name]


def _fingerprints(settings: list[object], arrays: Iterable[np.ndarray | None]) -> list[str]:
    """One for each of the settings, from one pass over the arrays."""
    texts = (json.dumps(each, sort_keys=True, default=store.plain) for each in settings)
    digests = [xxhash.xxh3_128(text.encode()) for text in texts]
    for array in arrays:
        if array is not None:
            data = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
            for digest in digests:
                digest.update(data)
    return [digest.hexdigest() for digest in digests]


def _read(path: Source, runs: list[str]) -> dict[str, dict[str, Any]]:
    contents = store.read(path)
    if contents.kind != KIND or contents.meta["run"] not in runs:
        raise ModelFileError(
            f"{os.fspath(path)} is not a checkpoint of this data and these settings; "
            "give the same ones to resume, or another file to start afresh"
        )
    parts = contents.meta["parts"]
    for key, array in contents.arrays.items():
        name, _, field = key.partition("/")
        parts[name][field] = array
    return parts
