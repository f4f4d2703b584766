"""What the readers share: rows gathered in any order, and errors that name their place."""

import contextlib
import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any, TypeVar

import numpy as np

from trfkit._core.errors import InputError, at_line
from trfkit._io.formats import plain_name
from trfkit._io.output import replacing_compressed
from trfkit._io.records import read_records
from trfkit._io.text import ASCII_SPACE, Source, TextFile
from trfkit.asr._lists import IMPOSSIBLE, MAX_COLUMNS, MAX_HYPOTHESES, MAX_SCORE, NBestLists
from trfkit.asr._transcripts import tidy

Item = TypeVar("Item")
Output = Source | IO[bytes]

# What headers and manifests call an utterance's id, and its recording.
ID_NAMES = ("utt", "utt_id", "uttid", "utterance_id", "id", "utterance")
FILE_NAMES = (
    *("audio_filepath", "wav_filename", "audio_path", "audio_file", "file_name", "filename"),
    *("file", "path", "audio", "wav", "key"),
)


class ListBuilder:
    """Hypotheses on their way into `NBestLists`."""

    def __init__(self, source: str, columns: Sequence[str]) -> None:
        if len(columns) > MAX_COLUMNS:
            raise InputError(f"{source} has over {MAX_COLUMNS:,} score columns; drop some")
        self.source, self.columns = source, columns
        self.times: list[Any] = []  # For each row, its words' starts and ends, if they are known.
        self._ranked: dict[str, dict[int, int]] = {}
        self._texts: list[str] = []
        self._scores: list[float] = []

    def add(self, utterance: str, rank: int | None, text: str, scores: Iterable[float]) -> None:
        """Add a hypothesis. Without a rank, it goes to the end of its list."""
        ranked = self._ranked.setdefault(utterance, {})
        if rank is None:
            rank = len(ranked)
        if rank in ranked:
            raise InputError(f"{utterance} has rank {rank} twice; give each hypothesis its own")
        if len(ranked) == MAX_HYPOTHESES:
            raise InputError(f"{utterance} has over {MAX_HYPOTHESES:,} hypotheses; keep the best")
        ranked[rank] = len(self._texts)
        self._texts.append(text)
        self._scores += scores

    def finish(self, references: dict[str, str] | None = None) -> NBestLists:
        """The lists, each in order of rank."""
        if not self._texts:
            raise InputError(f"{self.source} holds no hypotheses; check the file and its format")
        scores = np.reshape(self._scores, (len(self._texts), len(self.columns)))
        rows = [[ranked[rank] for rank in sorted(ranked)] for ranked in self._ranked.values()]
        order = [row for some in rows for row in some]
        texts = ([self._texts[row] for row in some] for some in rows)
        try:
            lists = NBestLists(
                dict(zip(self._ranked, texts, strict=True)),
                dict(zip(self.columns, scores[order].T.copy(), strict=True)),
            )
        except InputError as error:
            raise InputError(f"{self.source}: {error}") from None
        lists.references = references or None
        if len(self.times) == len(order):
            lists._times = [self.times[row] for row in order]
        return lists


@contextlib.contextmanager
def located(name: str, numbered: Iterable[tuple[int, Item]]) -> Iterator[Iterator[Item]]:
    """The items without their line numbers. An error while one is in hand is given its line."""
    current = None

    def items() -> Iterator[Item]:
        nonlocal current
        for current, item in numbered:
            yield item
            current = None

    try:
        yield items()
    except InputError as error:
        raise error if current is None else at_line(name, current, str(error)) from None


def score(text: object, column: str, utterance: str, factor: float = 1.0) -> float:
    """A file's score as a number. `factor` turns its sign and base into ours."""
    try:
        if abs(value := factor * float(text)) <= MAX_SCORE:  # type: ignore[arg-type]
            return value
        if value == -math.inf:
            return IMPOSSIBLE
    except (TypeError, ValueError, OverflowError):
        pass
    raise InputError(
        f"{column} of {utterance} is {brief(text)}; a score must be a finite number like -12.5"
    )


def brief(value: object) -> str:
    """A user's value, short enough for a message."""
    text = repr(value)
    return text if len(text) <= 60 else f"{text[:57]}..."


def filled(file: TextFile) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, with their numbers."""
    return ((number, line) for number, line in file.lines() if line.strip(ASCII_SPACE))


def values_of(file: TextFile) -> Iterator[tuple[int, Any]]:
    """The file's JSON records, with their lines."""
    return ((record.line, record.value) for record in read_records(file.blocks, file.name))


def keyed(file: TextFile) -> dict[str, tuple[int, str]]:
    """A table of `KEY value` lines: each key's line number and value."""
    table: dict[str, tuple[int, str]] = {}
    for number, line in filled(file):
        key, _, value = tidy(line).partition(" ")
        if key in table:
            problem = f"{brief(key)} is also on line {table[key][0]}; give each line its own id"
            raise at_line(file.name, number, problem)
        table[key] = number, value
    return table


def base_name(path: Source) -> str:
    """The file's name without its folder and a compressor's suffix."""
    return plain_name(Path(path).name)


def suffix_of(output: Output) -> str:
    return "" if hasattr(output, "write") else Path(base_name(output)).suffix[1:].lower()


def write_lines(output: Output, lines: Iterable[str]) -> None:
    """Write to an open binary file, or replace the file at a path."""
    opened: Any = contextlib.nullcontext if hasattr(output, "write") else replacing_compressed
    with opened(output) as file:
        file.writelines(f"{line}\n".encode() for line in lines)
