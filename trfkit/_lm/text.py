"""The forms in which a language model takes text, reduced to one: blocks of UTF-8 lines."""

import os
import reprlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Union, cast

from trfkit._core.errors import InputError
from trfkit._io import documents, formats
from trfkit._io.documents import DocumentReader, text_of
from trfkit._io.folders import files_of
from trfkit._io.text import MAX_LINE_BYTES, TextFile, is_stream, name_of

Sentence = str | Sequence[str]
Text = Union[os.PathLike[str], Sequence[os.PathLike[str]], Iterable[Sentence], "TextSource"]

FORMATS = "text", *documents.FORMATS
_BLOCK_BYTES = 1 << 18
# Lines that hold more than sentences, by their names in the registry, and what to do about each.
_NOT_SENTENCES = {
    "table": "give the sentences' column alone",
    "token-columns": "put each sentence's words on one line",
    "lines-with-ids": "take the ids off",
}


@dataclass(frozen=True)
class TextSource:
    """A text, and how its files are read. `Path("-")` is standard input."""

    text: Text
    encoding: str = "utf-8"
    format: str | None = None  # One of `FORMATS`. By default each file's first lines show it.
    field: str | None = None  # Where a document has its text, if not under "text".
    skip_bad: bool = False  # Whether to count bad documents and go on.

    @classmethod
    def of(cls, text: Text, **reading: Any) -> "TextSource":
        return text if isinstance(text, TextSource) else cls(text, **reading)

    @property
    def name(self) -> str:
        """What messages call the text."""
        return name_of(os.fspath(self._paths[0])) if len(self._paths) == 1 else "the text"

    @cached_property
    def files(self) -> list[str]:
        """The files of a text that is given as paths, with those in any folder. Otherwise none."""
        return files_of(self._paths)

    @property
    def has_documents(self) -> bool:
        """Whether the text is documents and not plain lines, going by its first file."""
        return bool(self.files) and self._first[1] != "text"

    def blocks(self, characters: bool, size: int | None = None) -> Iterator[bytes]:
        """Whole lines as they arrive: one for each sentence, or for each line of a document."""
        if self.files:
            for file in self.files[1:]:
                is_stream(file)  # A missing file is named at once, and not after hours of reading.
            first = vars(self).pop("_first", None)  # It can be read only once.
            files = enumerate(self.files)
            opened = (first if first and not n else self.open(x, size) for n, x in files)
            return (block for file, format in opened for block in self._lines(file, format))
        if isinstance(self.text, str | bytes) or not isinstance(self.text, Iterable):
            raise InputError(
                f"expected a list of sentences or a pathlib.Path, not {reprlib.repr(self.text)}; "
                "wrap a file's name in Path(...), or a single sentence in a list"
            )
        return sentence_blocks(self.text, characters, size)

    def open(self, path: str, block_bytes: int | None = None) -> tuple[TextFile, str]:
        """One of the files, and its format. One that is not sentences or documents is refused."""
        file = TextFile(path, self.encoding, skip_bad=self.skip_bad, block_bytes=block_bytes)
        format = file.format(FORMATS, "text", self.format)
        is_unsure = format == "text" and self.format is None
        if is_unsure and (found := formats.recognise("", file.head.data, _NOT_SENTENCES)):
            raise InputError(
                f"{file.name} is {formats.FORMATS[found].title}; {_NOT_SENTENCES[found]}, "
                "or else give `format='text'`"
            )
        return file, format

    @property
    def documents(self) -> DocumentReader[str]:
        """The reader of the documents' texts."""
        field = self.field or "text"
        return DocumentReader(partial(text_of, field), [field], self.skip_bad)

    def empty(self) -> InputError:
        return InputError(f"{self.name} holds no words; give text with one sentence a line")

    @cached_property
    def _first(self) -> tuple[TextFile, str]:
        return self.open(self.files[0])

    def _lines(self, file: TextFile, format: str) -> Iterator[bytes]:
        if format == "text":
            return (block.data for block in file.blocks)
        return map(lines_of_texts, self.documents.items(file, format))

    @property
    def _paths(self) -> Sequence[Any]:
        text = [self.text] if isinstance(self.text, os.PathLike) else self.text
        are_paths = isinstance(text, list | tuple) and all(isinstance(x, os.PathLike) for x in text)
        return cast(Sequence[Any], text) if are_paths else []


def lines_of_texts(texts: list[str]) -> bytes:
    """The lines of documents. Cut-off web text has halves of surrogate pairs, which become `?`."""
    return "\n".join([*texts, ""]).encode(errors="replace")


def sentence_blocks(
    sentences: Iterable[Any], characters: bool, block_bytes: int | None = None
) -> Iterator[bytes]:
    """A line for each sentence, which is a string or a list of words or characters."""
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
        if size >= (block_bytes or _BLOCK_BYTES):
            yield b"\n".join([*lines, b""])
            lines, size = [], 0
    if lines:
        yield b"\n".join([*lines, b""])
