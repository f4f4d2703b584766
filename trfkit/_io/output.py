"""Writing a file so that a failure leaves the earlier one as it was."""

import contextlib
import errno
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import IO, BinaryIO

from trfkit._core.errors import InputError
from trfkit._io import formats
from trfkit._io.text import Source, start_of


def check_writable(path: Source, *, is_model: bool = False) -> None:
    """Refuse a path that cannot be written. A model replaces only a model or an empty file."""
    target = Path(path)
    if target.is_dir():
        raise InputError(f"{target} is a folder; give a file's name")
    if not target.parent.is_dir():
        raise InputError(f"cannot write {target}: there is no folder {target.parent}; create it")
    if _stream_at(target) is not None:
        return
    if not os.access(target.parent, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(target))
    start = start_of(target.absolute()) if is_model and target.exists() else b""
    if start and not formats.recognise("", start, formats.MODELS):
        raise InputError(
            f"{target} is no model, and the new one would replace it; give another name for the "
            "model, or delete that file"
        )


@contextlib.contextmanager
def replacing(path: Source, *, is_model: bool = False) -> Iterator[BinaryIO]:
    """A binary file that takes the place of `path` only once it is complete and on disk."""
    check_writable(path, is_model=is_model)
    if (stream := _stream_at(Path(path))) is not None:
        with open(stream, "wb", closefd=isinstance(stream, Path)) as file:
            yield file
        return
    target = Path(path).resolve()  # Write through a link, as `open` would.
    partial = target.with_name(f".trfkit-{os.urandom(6).hex()}.partial")
    try:
        with open(partial, "xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            partial.chmod(stat.S_IMODE(target.stat().st_mode))
        _put_in_place(partial, target)
    except OSError as error:
        if error.errno and error.filename in (None, str(partial)):
            error.filename = os.fspath(path)
        raise
    finally:
        partial.unlink(missing_ok=True)


@contextlib.contextmanager
def replacing_compressed(path: Source, *, is_model: bool = False) -> Iterator[IO[bytes]]:
    """Like `replacing`, for text: it is compressed if the name ends in .gz, .bz2, .xz or .zst."""
    suffix = Path(path).suffix[1:].lower()
    with replacing(path, is_model=is_model) as file:
        if suffix not in formats.COMPRESSIONS:
            yield file
            return
        from xopen import xopen

        # xopen may close what it is given, and `replacing` still has to sync the file.
        with (
            open(file.fileno(), "wb", closefd=False) as borrowed,
            xopen(borrowed, "wb", format=suffix, threads=0) as compressed,
        ):
            yield compressed


def _put_in_place(finished: Path, target: Path) -> None:
    """Windows refuses while a program has the target open. Hours of work must outlive that."""
    try:
        finished.replace(target)
    except PermissionError as error:
        kept = finished.rename(target.with_name(f"new-{os.urandom(3).hex()}-{target.name}"))
        problem = f"it is protected, or open in some program, so the new file is {kept}"
        raise PermissionError(error.errno, problem) from None


def _stream_at(path: Path) -> int | Path | None:
    """What to write to, where a rename would destroy a device, a pipe or a shell's redirection."""
    if not path.exists():
        return None
    for descriptor in [int(path.name)] if path.match("/dev/fd/[0-9]*") else [1, 2]:
        with contextlib.suppress(OSError):  # It may be closed.
            if os.path.samestat(path.stat(), os.fstat(descriptor)) and path.is_file():
                return descriptor
    return None if path.is_file() else path
