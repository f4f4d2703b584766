"""Inputs that are named as several files or as folders."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from trfkit._core.errors import InputError
from trfkit._io.text import Source


def files_of(sources: Iterable[Source]) -> list[str]:
    """The sources, with each folder replaced by the files at any depth in it, sorted by name.

    Hidden files and folders are left out, since editors and version control put theirs there.
    """
    files = []
    for source in (os.fspath(each) for each in sources):
        is_folder = source != "-" and os.path.isdir(source)
        found = list(_inside(Path(source))) if is_folder else [source]
        if not found:
            raise InputError(f"the folder {source} holds no files")
        files += found
    return files


def _inside(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[str]:
    if (real := folder.resolve()) in above:
        raise InputError(f"{folder} is a link to a folder that holds it; remove the link")
    for entry in sorted(folder.iterdir()):
        if not entry.name.startswith("."):
            yield from _inside(entry, (*above, real)) if entry.is_dir() else [str(entry)]
