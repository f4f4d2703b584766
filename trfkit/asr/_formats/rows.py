"""What the readers share: rows gathered in any order, and errors that name their place."""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from trfkit._core.errors import InputError, at_line
from trfkit._io.text import ASCII_SPACE, Source, name_of, read_lines
from trfkit.asr._lists import (
    IMPOSSIBLE,
    MAX_COLUMNS,
    MAX_HYPOTHESES,
    MAX_SCORE,
    NBestLists,
    Span,
    tidy,
)

Lines = Iterable[tuple[int, str]]

# What headers and manifests call an utterance's id, and its recording.
ID_NAMES = ("utt", "utt_id", "uttid", "utterance_id", "id", "utterance")
FILE_NAMES = (
    *("audio_filepath", "wav_filename", "audio_path", "audio_file", "file_name", "filename"),
    *("file", "path", "audio", "wav", "key"),
)


class Rows:
    """Hypotheses on their way into `NBestLists`."""

    def __init__(self, source: str, columns: Sequence[str]) -> None:
        if len(columns) > MAX_COLUMNS:
            raise InputError(f"{source} has over {MAX_COLUMNS:,} score columns; drop some")
        self.source, self.columns = source, columns
        self.times: list[list[Span]] = []  # A reader that knows them adds one entry for each row.
        self._ranked: dict[str, dict[int, int]] = {}
        self._texts: list[str] = []
        self._scores: list[float] = []

    def add(self, utterance: str, rank: int | None, text: str, scores: Iterable[float]) -> None:
        """Without a rank, the hypothesis goes to the end of its list."""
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

    def finish(self, *, rank_by: Sequence[str] = (), spare: Collection[str] = ()) -> NBestLists:
        """The lists in order of rank, or of the sum of the columns `rank_by`.

        The `spare` columns are no scores, unless a weight names them.
        """
        if not self._texts:
            raise InputError(f"{self.source} holds no hypotheses; check the file and its format")
        scores = np.reshape(self._scores, (len(self._texts), len(self.columns)))
        rows = [[ranked[rank] for rank in sorted(ranked)] for ranked in self._ranked.values()]
        if rank_by:
            costs = (-scores[:, np.isin(self.columns, rank_by)].sum(1)).tolist()
            rows = [sorted(some, key=costs.__getitem__) for some in rows]
        order = [row for some in rows for row in some]
        texts = ([self._texts[row] for row in some] for some in rows)
        try:
            lists = NBestLists(
                dict(zip(self._ranked, texts, strict=True)),
                dict(zip(self.columns, scores[order].T.copy(), strict=True)),
            )
        except InputError as error:
            raise InputError(f"{self.source}: {error}") from None
        lists._spare = {name: lists.scores.pop(name) for name in self.columns if name in spare}
        if len(self.times) == len(order):
            lists._times = [self.times[row] for row in order]
        return lists


def score(text: object, column: str, utterance: str, factor: float = 1.0) -> float:
    """`factor` turns the file's sign and base into ours."""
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


def has_digit(text: str) -> bool:
    """Most ids have one, and few words."""
    return any(map(str.isdigit, text))


def filled(lines: Lines) -> Iterator[tuple[int, str]]:
    """The lines that are not blank."""
    return ((number, line) for number, line in lines if line.strip(ASCII_SPACE))


def read_keyed(source: Source, encoding: str) -> dict[str, tuple[int, str]]:
    """A table of `KEY value` lines: each key's line number and value."""
    return keyed(name_of(source), read_lines(source, encoding))


def keyed(name: str, lines: Lines) -> dict[str, tuple[int, str]]:
    table: dict[str, tuple[int, str]] = {}
    for number, line in filled(lines):
        key, _, value = tidy(line).partition(" ")
        if key in table:
            problem = (
                f"{brief(key)} is also on line {table[key][0]}; begin each line with its own id"
            )
            raise at_line(name, number, problem)
        table[key] = number, value
    return table


def visible_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.is_file() and path.name[0] != ".")


def plain_name(path: Path) -> str:
    """The file's name without a compressor's suffix."""
    return path.stem if path.suffix in (".gz", ".bz2", ".xz") else path.name
