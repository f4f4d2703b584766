"""Folders: their one walker, the presets that ship in them, and outputs that replace no input."""

import contextlib
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from trfkit._core.errors import InputError, ParameterError
from trfkit._io.output import check_writable
from trfkit._io.text import Source, name_of

_PACKAGE = Path(__file__).parents[1]
# A wheel carries data/ inside the package; a checkout has it alongside.
DATA = _PACKAGE / "_bundled" if (_PACKAGE / "_bundled").is_dir() else _PACKAGE.parent / "data"


def files_of(sources: Iterable[Source]) -> list[str]:
    """The sources, with each folder replaced by the files at any depth in it, sorted by name.

    Hidden files and folders are left out, since editors and version control put theirs there.
    """
    files = []
    for source in (os.fspath(each) for each in sources):
        found = list(_inside(Path(source))) if is_folder(source) else [source]
        if not found:
            raise InputError(f"the folder {source} holds no files")
        files += found
    return files


def is_folder(source: Source) -> bool:
    return os.fspath(source) != "-" and os.path.isdir(source)


def name_of_all(sources: Sequence[Source]) -> str:
    """What messages call several sources."""
    return name_of(os.fspath(sources[0])) + f" and {len(sources) - 1:,} more" * (len(sources) > 1)


def name_alone(path: Source) -> str:
    """What a saved model keeps of a path: no folder of its author's. A hub's name stays whole."""
    name = os.fspath(path)
    is_on_hub = name.startswith("hf:") and not os.path.isdir(name.removeprefix("hf:"))
    return name if is_on_hub else os.path.basename(os.path.abspath(name))


def check_outputs(
    outputs: Iterable[Source | None] = (),
    inputs: Iterable[Source | None] = (),
    *,
    models: Iterable[Source | None] = (),
) -> None:
    """Refuse, before any long work, outputs that cannot be written or that would lose data.

    None may replace another, an input, or a file in an input folder. Those in `models` may replace
    only a model or an empty file. `-` is standard input among the inputs, and is not checked among
    the outputs.
    """
    files, models = [*filter(None, outputs)], [*filter(None, models)]
    paths = [path for path in files + models if os.fspath(path) != "-"]
    if len(set(map(os.path.realpath, paths))) < len(paths):
        raise ParameterError("two outputs name the same file; give each its own")
    existing = {path: os.stat(path) for path in paths if os.path.isfile(path)}
    for source in filter(None, inputs if existing else ()):
        for found in _statuses(source):
            for path in (path for path in existing if os.path.samestat(existing[path], found)):
                where = f"in the input folder {source}" if is_folder(source) else "also an input"
                raise ParameterError(f"{path} is {where}; write to another file")
    for path in paths:
        check_writable(path, is_model=path in models)


def _inside(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[str]:
    if (real := folder.resolve()) not in above:  # A link back up holds nothing new.
        for entry in sorted(folder.iterdir()):
            if not entry.name.startswith("."):
                yield from _inside(entry, (*above, real)) if entry.is_dir() else [str(entry)]


def _statuses(source: Source) -> Iterator[os.stat_result]:
    """The status of each of a source's files. One that is missing is left to its reader."""
    with contextlib.suppress(AttributeError, OSError):
        if os.fspath(source) == "-":
            yield os.fstat(sys.stdin.fileno())
        else:
            files = _inside(Path(source)) if is_folder(source) else [source]
            yield from map(os.stat, filter(os.path.exists, files))


def presets(folder: str) -> dict[str, Path]:
    """The files of data/FOLDER, by name without the suffix."""
    return {path.stem: path for path in sorted((DATA / folder).iterdir())}
