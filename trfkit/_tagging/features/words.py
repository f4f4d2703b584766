"""What is known of single words from outside the training data: classes and vectors."""

import logging
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from trfkit._core import checks
from trfkit._core.errors import InputError, ParameterError, at_line
from trfkit._estimator import State
from trfkit._io.classes import read_word_classes
from trfkit._io.features import Rows
from trfkit._io.text import Source, name_of, read_blocks, split_tokens
from trfkit._native.core import Lexicon
from trfkit._tagging import settings
from trfkit._tagging.features.source import FeatureSource, as_utf8, stored_names
from trfkit._tagging.inputs.batch import TokenBatch

_HEADER = re.compile(r"\s*(\d+)\s+(\d+)\s*")
_FRACTION = re.compile(r"-?\d*\.\d+([eE][-+]?\d+)?")
_FEW_KNOWN, _TOKENS_TO_JUDGE = 0.3, 100

_log = logging.getLogger("trfkit")


class WordTable(FeatureSource):
    """A row of `table` for each of some words. A word that is missing is tried in lower case."""

    kind: str

    def __init__(self, words: Lexicon, table: np.ndarray) -> None:
        self._words, self._table, self._is_surveyed = words, table, False

    def numbers(self, batch: TokenBatch, *, grow: bool) -> np.ndarray:
        """Each token's row, or -1."""
        types, find = Lexicon(), self._words.find
        tokens = batch.tokens.numbers(0, types)
        found = [n if (n := find(word)) >= 0 else find(word.lower()) for word in types]
        numbers = np.array(found, np.int32)[tokens]
        if grow and not self._is_surveyed and len(numbers) >= _TOKENS_TO_JUDGE:
            self._is_surveyed, share = True, np.mean(numbers >= 0)
            known = f"the {self.kind} cover {share:.0%} of the first {len(numbers):,} tokens"
            if share < _FEW_KNOWN:
                _log.warning(
                    f"{known}; check their language, and that each line starts with a word"
                )
            else:
                _log.info(known)
        return numbers

    def state(self) -> State:
        text, offsets = self._words.to_arrays()
        return {}, {"names": text, "name_offsets": offsets, "table": self._table}

    @classmethod
    def _stored(
        cls, arrays: dict[str, np.ndarray], dtype: Any, axes: int
    ) -> tuple[Lexicon, np.ndarray]:
        words, table = Lexicon.from_arrays(*stored_names(arrays)), arrays["table"]
        if (table.dtype, table.ndim, len(table)) != (dtype, axes, len(words)) or not table.size:
            raise ValueError(f"the {cls.kind} do not fit their words")
        return words, table

    @classmethod
    def _check_file(cls, argument: Any) -> None:
        if not isinstance(argument, str | os.PathLike):
            raise ParameterError(
                f"{cls.kind} must be a file or a dict by word, not {argument!r:.40}"
            )


class WordClasses(WordTable):
    """The class of the token and of each of its neighbours. Unknown words are one more class."""

    kind = "classes"

    def __init__(self, words: Lexicon, table: np.ndarray, labels: list[str], reach: int) -> None:
        super().__init__(words, table)
        self._labels, self._reach = labels, reach

    @classmethod
    def open(cls, argument: Any) -> "WordClasses":
        if not isinstance(argument, Mapping):
            cls._check_file(argument)
            [argument] = as_utf8(map(read_word_classes, [argument]))
        if not argument:
            raise InputError("classes has no word; give a word and its class on each line")
        by_word, labels = {str(word): str(x) for word, x in argument.items()}, Lexicon()
        table = np.fromiter(map(labels.add, by_word.values()), np.int32)
        return cls(Lexicon(by_word), table, list(labels), settings.CLASS_REACH)

    def __len__(self) -> int:
        return (2 * self._reach + 1) * (len(self._labels) + 1)

    def rows(self, batch: TokenBatch, *, grow: bool) -> Rows:
        numbers, count = self.numbers(batch, grow=grow), len(self._labels)
        classes = np.where(numbers < 0, count, self._table[numbers])
        slots = np.arange(2 * self._reach + 1)
        places = neighbours(batch.starts, slots - self._reach)
        return Rows.of_numbers(np.where(places < 0, -1, slots * (count + 1) + classes[places]))

    def name(self, attribute: int) -> str:
        slot, number = divmod(attribute, len(self._labels) + 1)
        label = self._labels[number] if number < len(self._labels) else "(unknown)"
        return f"class[{slot - self._reach}]:{label}"

    def state(self) -> State:
        return {"labels": self._labels, "reach": self._reach}, super().state()[1]

    @classmethod
    def restore(cls, meta: dict[str, Any], arrays: dict[str, np.ndarray]) -> "WordClasses":
        (words, table), labels = cls._stored(arrays, np.int32, 1), list(meta["labels"])
        if table.min() < 0 or table.max() >= len(labels):
            raise ValueError("a word is in no class")
        return cls(words, table, labels, checks.integer("reach", meta["reach"], 0, 32))


class WordVectors(WordTable):
    """The token's vector, centred and of a fixed length. Unknown words share one attribute."""

    kind = "vectors"

    @classmethod
    def open(cls, argument: Any) -> "WordVectors":
        if isinstance(argument, Mapping):
            blocks: Any = [_given_vectors(argument)]
        else:
            cls._check_file(argument)
            blocks = _read_vectors(argument)
        words, parts = Lexicon(), []
        for names, vectors in blocks:
            is_new = [len(words) == words.add(name) for name in names]
            parts.append(vectors[is_new])
        mean = sum(part.sum(0, np.float64) for part in parts) / len(words)
        for k, part in enumerate(parts):
            lengths = np.linalg.norm(part := part - mean, axis=1, keepdims=True)
            parts[k] = (settings.VECTOR_LENGTH * part / lengths.clip(min=1e-30)).astype(np.float16)
        return cls(words, np.concatenate(parts))

    def __len__(self) -> int:
        return self._table.shape[1] + 1

    def rows(self, batch: TokenBatch, *, grow: bool) -> Rows:
        numbers = self.numbers(batch, grow=grow)
        values = np.zeros((len(numbers), len(self)), np.float32)
        values[numbers >= 0, :-1], values[:, -1] = self._table[numbers[numbers >= 0]], numbers < 0
        return Rows.of_dense(values)

    def name(self, attribute: int) -> str:
        return f"vector:{attribute if attribute < len(self) - 1 else '(unknown)'}"

    @classmethod
    def restore(cls, meta: dict[str, Any], arrays: dict[str, np.ndarray]) -> "WordVectors":
        return cls(*cls._stored(arrays, np.float16, 2))


def neighbours(starts: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """[tokens, offsets]: the token that far from each, or -1 outside its sequence."""
    places = np.arange(starts[-1])[:, None] + offsets
    first, end = (np.repeat(bound, np.diff(starts))[:, None] for bound in (starts[:-1], starts[1:]))
    return np.where((first <= places) & (places < end), places, -1)


def _given_vectors(given: Mapping[Any, Any]) -> tuple[list[str], np.ndarray]:
    try:
        vectors = np.array(list(given.values()), np.float32)
    except (TypeError, ValueError):
        vectors = np.zeros(0, np.float32)
    if vectors.ndim != 2 or not vectors.size or not np.isfinite(vectors).all():
        raise ParameterError("vectors must give each word as many finite numbers")
    return list(map(str, given)), vectors


def _read_vectors(path: Source) -> Iterator[tuple[list[str], np.ndarray]]:
    """A word and its numbers on each line. word2vec starts with their counts; GloVe does not."""
    source, width, declared, count = name_of(path), 0, None, 0
    remedy = "save it as text in UTF-8, for word2vec's and fastText's binary files are not read"
    for block in as_utf8(read_blocks(path), remedy):
        text = block.data.decode().replace("\t", " ")
        lines = [(n, x.rstrip(" ")) for n, x in enumerate(text.split("\n"), block.first_line)]
        lines = [line for line in lines if line[1]]
        if lines and not width:
            if header := _HEADER.fullmatch(lines[0][1]):
                declared, width, lines = int(header[1]), int(header[2]), lines[1:]
            else:
                width = len(lines[0][1].strip(" ").partition(" ")[2].split())
        if lines:
            count += len(lines)
            yield _parsed(lines, width, source)
    if not count:
        raise InputError(f"{source} has no vector; give a word and its numbers on each line")
    if declared not in (None, count):
        raise InputError(
            f"{source} declares {declared:,} vectors and has {count:,}; if it was cut on purpose, "
            "correct or remove its first line"
        )


def _parsed(lines: list[tuple[int, str]], width: int, source: str) -> tuple[list[str], np.ndarray]:
    words, rests = [], []
    for _, line in lines:
        word, _, rest = line.lstrip(" ").partition(" ")
        if rest.count(" ") >= width:  # Some of GloVe's words hold spaces.
            fields = split_tokens(rest)
            more = fields[: max(len(fields) - width, 0)]
            if not any(map(_FRACTION.fullmatch, more)):
                word, rest = " ".join([word, *more]), " ".join(fields[len(more) :])
        words.append(word)
        rests.append(rest or "none")
    try:
        vectors = np.loadtxt(rests, np.float32, comments=None, ndmin=2)
        if vectors.shape == (len(words), width) and np.isfinite(vectors).all():
            return words, vectors
    except ValueError:
        pass
    for one in lines if len(lines) > 1 else ():
        _parsed([one], width, source)  # To find the line at fault.
    expected = f"{width:,} finite numbers" if width else "its numbers"
    raise at_line(source, lines[0][0], f"expected a word and {expected}, separated by spaces")
