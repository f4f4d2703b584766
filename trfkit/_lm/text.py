"""The forms in which a language model takes text, reduced to one: blocks of UTF-8 lines."""

import os
import reprlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, cast

from trfkit._core.errors import InputError
from trfkit._io.folders import files_of
from trfkit._io.text import MAX_LINE_BYTES, is_stream, name_of, read_blocks
from trfkit._lm.plausibility import with_layout_check

Sentence = str | Sequence[str]
Text = os.PathLike[str] | Sequence[os.PathLike[str]] | Iterable[Sentence]

_BLOCK_BYTES = 1 << 18
_CHECKED_FILES = 8  # A folder of the wrong kind of file must not draw a warning for each.


def text_name(text: Text) -> str:
    """What messages call the text."""
    paths = _paths(text)
    return name_of(os.fspath(paths[0])) if len(paths) == 1 else "the text"


def text_files(text: Text) -> list[str]:
    """The files of a text that is given as paths, with those in any folder. Otherwise none."""
    return files_of(_paths(text))


def _paths(text: Text) -> Sequence[Any]:
    if isinstance(text, os.PathLike):
        return [text]
    are_paths = isinstance(text, list | tuple) and all(isinstance(x, os.PathLike) for x in text)
    return cast(Sequence[Any], text) if are_paths else []


def text_blocks(
    text: Text, encoding: str, characters: bool, *, check_lists: bool = False
) -> Iterator[bytes]:
    """Whole lines, one for each sentence, as they arrive. `Path("-")` is standard input.

    A file that does not look like sentences draws a warning, and with `check_lists` any text does.
    """
    if files := text_files(text):
        return _file_blocks(files, encoding)
    if isinstance(text, str | bytes) or not isinstance(text, Iterable):
        raise InputError(
            f"expected a list of sentences or a pathlib.Path, not {reprlib.repr(text)}; "
            "wrap a file's name in Path(...), or a single sentence in a list"
        )
    lines = _joined(text, characters)
    return with_layout_check(lines, text_name(text)) if check_lists else lines


def sentence_line(sentence: Sentence, characters: bool) -> bytes:
    """The block that holds one sentence."""
    return next(_joined([sentence], characters))


def _file_blocks(files: list[str], encoding: str) -> Iterator[bytes]:
    for file in files[1:]:
        is_stream(file)  # A missing file is named at once, and not after hours of reading.
    for number, file in enumerate(files):
        blocks = (block.data for block in read_blocks(file, encoding))
        yield from with_layout_check(blocks, name_of(file)) if number < _CHECKED_FILES else blocks


def _joined(sentences: Iterable[Any], characters: bool) -> Iterator[bytes]:
    separator = "" if characters else " "
    lines: list[bytes] = []
    size = 0
    for index, sentence in enumerate(sentences):
        try:
            string = sentence if isinstance(sentence, str) else separator.join(sentence)
            line = string.replace("\n", " ").encode()
        except (TypeError, UnicodeError):
            raise InputError(
                f"sentence {index} is {reprlib.repr(sentence)}; "
                "expected a string of Unicode text, or a list of such strings"
            ) from None
        if len(line) > MAX_LINE_BYTES:
            raise InputError(f"sentence {index} is over {MAX_LINE_BYTES >> 20} MiB; split it")
        lines.append(line)
        size += len(line) + 1
        if size >= _BLOCK_BYTES:
            yield b"\n".join([*lines, b""])
            lines, size = [], 0
    if lines:
        yield b"\n".join([*lines, b""])
