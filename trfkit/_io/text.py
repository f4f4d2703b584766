"""Text files as people save them, turned into clean UTF-8 lines.

Every reader starts here, so compression, encodings, byte-order marks, line ends and the limit on
a line's length are dealt with once.
"""

import codecs
import contextlib
import io
import itertools
import os
import re
import stat
import sys
from collections.abc import Collection, Iterator
from functools import cached_property
from typing import Any, NamedTuple

from trfkit._core.errors import InputError, ParameterError, at_line
from trfkit._io import formats

Source = str | os.PathLike[str]

MAX_LINE_BYTES = 16 << 20
ASCII_SPACE = " \t\n\v\f\r"
HEAD_BYTES = 1 << 16  # Enough lines to show a format or a layout, and few enough to read twice.
_BLOCK_BYTES = 1 << 18
_TOKEN = re.compile(f"[^{ASCII_SPACE}]+")
_LATER_MARK = re.compile(rb"^\xef\xbb\xbf(?![ \t])", re.MULTILINE)
_ENCODING_REMEDY = "give the file's encoding with `encoding=`, such as"
_SPOILER = "\x01"

codecs.register_error("trfkit.spoil", lambda error: (_SPOILER, getattr(error, "end", 0)))


class Block(NamedTuple):
    """Whole lines as UTF-8, each ending in a line feed, and the number of the first."""

    data: bytes
    first_line: int


class TextFile:
    """A source that is read once, after a look at its first lines. `-` is standard input."""

    def __init__(
        self,
        source: Source,
        encoding: str = "utf-8",
        enough: bytes = rb"\S",
        *,
        skip_bad: bool = False,
        block_bytes: int | None = None,
    ) -> None:
        """A pipe's writer may wait for an answer, so there the head ends at `enough`.

        `skip_bad` is for documents: bytes that are not text then spoil only their line's JSON.
        """
        self.source, self.name, self._enough = source, name_of(source), enough
        self.encoding, self._skip_bad = encoding, skip_bad
        self.blocks = read_blocks(source, encoding, block_bytes, spoil=skip_bad)

    def reopened(self) -> "TextFile":
        """The same file from its start. It must not be a stream."""
        return TextFile(self.source, self.encoding, self._enough, skip_bad=self._skip_bad)

    @cached_property
    def head(self) -> Block:
        """The first lines from the first block that has text. `blocks` still gives them."""
        read, data = [], b""
        for block in self.blocks:
            read.append(block)
            data += block.data if data or block.data.strip() else b""
            if len(data) >= HEAD_BYTES or (
                is_stream(self.source) and re.search(self._enough, data)
            ):
                break
        self.blocks = itertools.chain(read, self.blocks)
        first_line = next((block.first_line for block in read if block.data.strip()), 1)
        end = data.find(b"\n", len(data) - len(data.lstrip()) + HEAD_BYTES)
        return Block(data[: end + 1 or None], first_line)

    def format(
        self,
        reads: Collection[str],
        default: str,
        given: str | None = None,
        argument: str = "format",
    ) -> str:
        """Which of the formats that a job `reads` this is. See `formats.choose`."""
        if not given and "parquet" in reads and _is_parquet(self.source):
            return "parquet"
        head = b"" if given else self.head.data
        found = formats.choose(self.name, head, reads, default, given, argument)
        if self._skip_bad and found not in ("jsonl", "parquet"):
            self.blocks = map(self._unspoilt, self.blocks)
        return found

    def lines(self) -> Iterator[tuple[int, str]]:
        """Each line's number, from 1, and its text without the line end."""
        return itertools.chain.from_iterable(map(lines_of, self.blocks))

    def _unspoilt(self, block: Block) -> Block:
        if (at := block.data.find(_SPOILER.encode())) >= 0:
            line = block.first_line + block.data.count(b"\n", 0, at)
            problem = f"this is not {self.encoding} text, and only documents can be skipped"
            raise at_line(self.name, line, f"{problem}; {_ENCODING_REMEDY} latin-1")
        return block


def lines_of(block: Block) -> Iterator[tuple[int, str]]:
    return enumerate(block.data.decode().split("\n")[:-1], block.first_line)


def name_of(source: Source) -> str:
    """What messages call the source."""
    return "standard input" if os.fspath(source) == "-" else os.fspath(source)


def is_stream(source: Source) -> bool:
    """Whether the source can be read only once, as a pipe can."""
    return os.fspath(source) == "-" or stat.S_IFMT(os.stat(source).st_mode) not in (
        stat.S_IFREG,
        stat.S_IFDIR,
    )


def start_of(source: Source) -> bytes:
    """The first bytes of a file, decompressed, which show its format. A stream has none."""
    if is_stream(source):
        return b""
    with contextlib.ExitStack() as stack, as_damage(source):
        return _open(source, stack).read(HEAD_BYTES)


def split_tokens(line: str) -> list[str]:
    """Split at ASCII white space only: U+00A0 and its kin are parts of tokens."""
    return line.split() if line.isprintable() else _TOKEN.findall(line)  # The first is faster.


def read_lines(source: Source, encoding: str = "utf-8") -> Iterator[tuple[int, str]]:
    """Each line's number, from 1, and its text without the line end."""
    return TextFile(source, encoding).lines()


def read_blocks(
    source: Source, encoding: str = "utf-8", size: int | None = None, *, spoil: bool = False
) -> Iterator[Block]:
    """The text in blocks for a C parser, as it arrives. `-` is standard input.

    With `spoil`, a NUL or an undecodable byte is no error, and becomes a character that JSON bars.
    """
    name = name_of(source)
    decoder = io.IncrementalNewlineDecoder(_decoder(encoding, spoil), translate=True)
    line, unfinished = 1, b""
    for number, chunk in enumerate(_read_chunks(source, size or _BLOCK_BYTES)):
        if number == 0 and b"\0" in chunk:
            _refuse_binary(name, chunk)
        try:
            data = unfinished + decoder.decode(chunk, final=not chunk).encode()
        except UnicodeError as error:
            if number == 0:
                _refuse_binary(name, chunk)
            if isinstance(error, UnicodeDecodeError):
                line += error.object[: error.start].decode(encoding, "replace").count("\n")
            problem = f"this is not {encoding} text; {_ENCODING_REMEDY} latin-1 or utf-16"
            raise at_line(name, line, problem) from None
        if line == 1:
            data = data.removeprefix(codecs.BOM_UTF8)
        data = data.replace(b"\0", _SPOILER.encode()) if spoil else data
        _check_text(data, name, line)
        if data and not chunk and not data.endswith(b"\n"):
            data += b"\n"
        end = data.rfind(b"\n") + 1
        unfinished = data[end:]
        if end:
            yield Block(_without_marks(data[:end]), line)
            line += count_lines(data)


def count_lines(data: bytes) -> int:
    import numpy as np  # Several times as fast as `bytes.count`, but `--help` must not load it.

    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")))


def _is_parquet(source: Source) -> bool:
    return formats.recognise("", start_of(source), ["parquet"]) is not None


def _decoder(encoding: str, spoil: bool) -> codecs.IncrementalDecoder:
    try:
        "".encode(encoding)  # Unlike a look-up, this refuses codecs that are not for text.
    except (LookupError, UnicodeError):
        raise ParameterError(f"unknown encoding {encoding!r}; try utf-8 or latin-1") from None
    return codecs.getincrementaldecoder(encoding)("trfkit.spoil" if spoil else "strict")


def _without_marks(lines: bytes) -> bytes:
    """The lines without the byte-order marks of joined files. One on its own is a token."""
    marked = codecs.BOM_UTF8[:1] in lines and codecs.BOM_UTF8 in lines  # One byte is found faster.
    return _LATER_MARK.sub(b"", lines) if marked else lines


def _refuse_binary(name: str, start: bytes) -> None:
    if found := formats.recognise(name, start, {*formats.BINARY, *formats.MODELS} - {"arpa"}):
        raise InputError(formats.refusal(name, found))


def _check_text(data: bytes, name: str, line: int) -> None:
    if (nul := data.find(b"\0")) >= 0:
        problem = f"a NUL character; if this is text, {_ENCODING_REMEDY} utf-16-le"
        raise at_line(name, line + data.count(b"\n", 0, nul), problem)
    # Only a block's first line can be longer than a chunk.
    if len(data) > MAX_LINE_BYTES and data.find(b"\n", 0, MAX_LINE_BYTES + 1) < 0:
        raise at_line(name, line, f"a line may hold {MAX_LINE_BYTES >> 20} MiB at most; split it")


def _read_chunks(source: Source, size: int) -> Iterator[bytes]:
    """The decompressed bytes, then an empty chunk."""
    with contextlib.ExitStack() as stack:
        file = _open(source, stack)
        while True:
            with as_damage(source):
                chunk = file.read1(size)
            yield chunk
            if not chunk:
                return


@contextlib.contextmanager
def as_damage(source: Source) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Each decompressor has error classes of its own.
        if isinstance(error, OSError) and error.errno:
            raise
        problem = f"cannot be read to its end ({error}); it may be cut short or damaged"
        raise InputError(f"{name_of(source)}: {problem}") from None


def _open(source: Source, stack: contextlib.ExitStack) -> Any:
    if os.fspath(source) != "-":
        file: Any = stack.enter_context(open(source, "rb"))  # noqa: SIM115
    elif sys.stdin is None:
        raise InputError("standard input is closed; give a file's name")
    elif not hasattr(file := sys.stdin.buffer, "peek"):
        return file
    if not (compression := formats.recognise("", file.peek(10), formats.COMPRESSIONS)):
        return file
    from xopen import xopen

    return stack.enter_context(xopen(file, "rb", format=compression, threads=0))
