"""What is known from outside the training data: lists of phrases, word classes and vectors."""

import contextlib
import logging
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from trfkit._core import checks
from trfkit._core.errors import InputError, ParameterError, at_line
from trfkit._estimator import State
from trfkit._io.features import Rows
from trfkit._io.formats import plain_name
from trfkit._io.layout import Roles, TableOptions
from trfkit._io.records import Record, read_records
from trfkit._io.tables import Table, read_word_classes
from trfkit._io.text import Source, TextFile, name_of, read_blocks, split_tokens
from trfkit._native.core import Lexicon
from trfkit._native.templates import Index, mark_phrases, phrase_keys
from trfkit._tagging.features.source import FeatureSource, stored_names, utf8_only
from trfkit._tagging.inputs.batch import TokenBatch

MAX_LISTS = 256
MAX_SPELLINGS = 1000  # Of one pattern.
CLASS_REACH = 2  # The neighbours on each side whose classes a token sees.
# It sets how lightly a vector's weights are penalised beside those of attributes of the value 1.
VECTOR_LENGTH = 4.0

# In the order of the bits of src_c/templates/phrases.h.
_PLACES = ("any", "first", "middle", "last", "whole", "capitalized")
_BEGINNING = -1  # In place of a list's number, for a key that only begins a phrase.
_PHRASE_TABLE = Roles(
    {
        "word": ("phrase", "name", "term", "text", "word", "entity", "pattern"),
        "label": ("label", "type", "kind", "category", "class", "tag"),
    },
    {"word": 0, "label": 0},
    free_text=True,
)
_WORD_KEYS = ("orth", "text", "lower", "norm")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")

Phrases = dict[str, list[str]]  # By the name of their list.

_log = logging.getLogger("trfkit")


class Gazetteers(FeatureSource):
    """Where a token stands in a phrase of each list. Only the phrases' hashes are kept."""

    def __init__(self, names: list[str], keys: np.ndarray, lists: np.ndarray) -> None:
        self._names, self._lists, self._index = names, lists, Index(keys)
        self._lists_of: dict[str, list[str]] = {}  # Each file's, until training has read its data.

    @classmethod
    def open(cls, argument: Any) -> "Gazetteers":
        numbers: dict[str, int] = {}
        parts, found = [], dict(_all_phrases(argument))
        for name, phrases in (pair for lists in found.values() for pair in lists.items()):
            if len(numbers) == MAX_LISTS and name not in numbers:
                raise InputError(
                    f"the gazetteers may have {MAX_LISTS} labels at most, and {name!r:.40} is one "
                    "more; check that what follows a phrase's tab is its kind, and not an id"
                )
            # An accent may be part of its letter or follow it, here or in the text.
            accented = [phrase for phrase in phrases if not phrase.isascii()]
            phrases += (unicodedata.normalize(form, x) for form in ("NFC", "NFD") for x in accented)
            keys, ends = phrase_keys([" ".join(phrase.split()) for phrase in phrases])
            lists = np.full(len(keys), _BEGINNING, np.int16)
            lists[ends[ends > 0] - 1] = numbers.setdefault(name, len(numbers))
            parts.append((keys, lists))
        if not any(len(keys) for keys, _ in parts):
            raise ParameterError("gazetteer has no phrase; give some, or leave it out")
        keys, lists = map(np.concatenate, zip(*parts, strict=True))
        order = np.lexsort((lists, keys))
        keys, lists = keys[order], lists[order]
        is_new = np.append(True, (keys[1:] != keys[:-1]) | (lists[1:] != lists[:-1]))
        opened = cls(list(numbers), keys[is_new], lists[is_new])
        opened._lists_of = {source: list(lists) for source, lists in found.items()}
        return opened

    def __len__(self) -> int:
        return len(self._names) * len(_PLACES)

    def rows(self, batch: TokenBatch, *, grow: bool) -> Rows:
        table, count = batch.tokens, len(self._names)
        marks = mark_phrases(
            table.text, table.fields, table.starts, self._index, self._lists, count
        )
        cells = np.flatnonzero(marks.ravel() != 0)
        bits = np.flatnonzero(np.unpackbits(marks.ravel()[cells], bitorder="little").view(bool))
        tokens, lists = (part[bits >> 3] for part in np.divmod(cells, count))
        offsets = np.append(0, np.bincount(tokens, minlength=len(marks)).cumsum())
        return Rows(offsets, (lists * len(_PLACES) + (bits & 7)).astype(np.int32), None)

    def review(self, counts: np.ndarray, tokens: int) -> None:
        marked = dict(zip(self._names, counts[:: len(_PLACES)].tolist(), strict=True))
        shown = ", ".join(f"{name:.40} {count:,}" for name, count in marked.items())
        _log.info(f"tokens that the gazetteers mark, of {tokens:,}: {shown:.200}")
        for source, names in self._lists_of.items():
            if not any(map(marked.get, names)):
                raise InputError(
                    f"no phrase of the gazetteer {source} occurs in the training text, so it can "
                    "teach nothing; put a phrase on each line, with a tab before any label, or "
                    "leave it out"
                )

    def name(self, attribute: int) -> str:
        number, place = divmod(attribute, len(_PLACES))
        return f"gazetteer:{self._names[number]}:{_PLACES[place]}"

    def state(self) -> State:
        return {"lists": self._names}, {"keys": self._index.keys(), "lists": self._lists}

    @classmethod
    def restore(cls, meta: dict[str, Any], arrays: dict[str, np.ndarray]) -> "Gazetteers":
        names, keys, lists = list(meta["lists"]), arrays["keys"], arrays["lists"]
        if (keys.dtype, lists.dtype, keys.shape) != (np.uint64, np.int16, (lists.size,)):
            raise ValueError("the gazetteers' arrays do not fit together")
        if not 0 <= lists.max() < len(names) <= MAX_LISTS:
            raise ValueError("a phrase is in no gazetteer")
        return cls(names, keys, lists)


class WordTable(FeatureSource):
    """A row of `table` for each of some words. A word that is missing is tried in lower case."""

    kind: str

    def __init__(self, words: Lexicon, table: np.ndarray) -> None:
        self._words, self._table = words, table

    def numbers(self, batch: TokenBatch) -> np.ndarray:
        """Each token's row, or -1."""
        types, find = Lexicon(), self._words.find
        tokens = batch.tokens.numbers(0, types)
        found = [n if (n := find(word)) >= 0 else find(word.lower()) for word in types]
        return np.array(found, np.int32)[tokens]

    def review(self, counts: np.ndarray, tokens: int) -> None:
        known = tokens - counts[self._unknown()]
        if not known:
            raise InputError(
                f"the {self.kind} have no word of the training text; check their language, and "
                "that each line starts with a word"
            )
        level = logging.WARNING if known < 0.3 * tokens else logging.INFO
        _log.log(level, f"the {self.kind} cover {known / tokens:.0%} of the tokens")

    def _unknown(self) -> int:
        """The attribute of a token that is missing."""
        return len(self) - 1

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
            with utf8_only():
                argument = read_word_classes(argument)
        if not argument:
            raise InputError("classes has no word; give a word and its class on each line")
        by_word, labels = {str(word): str(x) for word, x in argument.items()}, Lexicon()
        table = np.fromiter(map(labels.add, by_word.values()), np.int32)
        return cls(Lexicon(by_word), table, list(labels), CLASS_REACH)

    def __len__(self) -> int:
        return (2 * self._reach + 1) * (len(self._labels) + 1)

    def rows(self, batch: TokenBatch, *, grow: bool) -> Rows:
        numbers, count = self.numbers(batch), len(self._labels)
        classes = np.where(numbers < 0, count, self._table[numbers])
        slots = np.arange(2 * self._reach + 1)
        places = _neighbours(batch.starts, slots - self._reach)
        return Rows.of_numbers(np.where(places < 0, -1, slots * (count + 1) + classes[places]))

    def _unknown(self) -> int:
        return (self._reach + 1) * (len(self._labels) + 1) - 1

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
        with utf8_only("save it as text, for word2vec's and fastText's binary files are not read"):
            for names, vectors in blocks:
                parts.append(vectors[[len(words) == words.add(name) for name in names]])
        mean = sum(part.sum(0, np.float64) for part in parts) / len(words)
        for k, part in enumerate(parts):
            lengths = np.linalg.norm(part := part - mean, axis=1, keepdims=True)
            parts[k] = (VECTOR_LENGTH * part / lengths.clip(min=1e-30)).astype(np.float16)
        return cls(words, np.concatenate(parts))

    def __len__(self) -> int:
        return self._table.shape[1] + 1

    def rows(self, batch: TokenBatch, *, grow: bool) -> Rows:
        numbers = self.numbers(batch)
        values = np.zeros((len(numbers), len(self)), np.float32)
        values[numbers >= 0, :-1], values[:, -1] = self._table[numbers[numbers >= 0]], numbers < 0
        rows = Rows.of_dense(values)
        # So that `review` can count them, only unknown words have the last attribute.
        return (
            rows.kept((rows.attributes < len(self) - 1) | (values.ravel() != 0)) if grow else rows
        )

    def name(self, attribute: int) -> str:
        return f"vector:{attribute if attribute < len(self) - 1 else '(unknown)'}"

    @classmethod
    def restore(cls, meta: dict[str, Any], arrays: dict[str, np.ndarray]) -> "WordVectors":
        return cls(*cls._stored(arrays, np.float16, 2))


def _neighbours(starts: np.ndarray, offsets: np.ndarray) -> np.ndarray:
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
    """Words and their vectors, in batches, from word2vec's or GloVe's text."""
    source, width, declared, count, odd = name_of(path), 0, None, 0, list[int]()
    # Published files have a few words that are cut inside a character, so each is decoded alone.
    for block in read_blocks(path, "latin-1"):
        text = block.data.decode().replace("\t", " ").removeprefix("\xef\xbb\xbf")
        lines = [(n, x.rstrip(" ")) for n, x in enumerate(text.split("\n"), block.first_line)]
        lines = [line for line in lines if line[1]]
        if lines and not width:
            if header := re.fullmatch(r" *([0-9]+) +([0-9]+)", lines[0][1]):
                declared, width, lines = int(header[1]), int(header[2]), lines[1:]
            else:
                width = len(split_tokens(lines[0][1])) - 1
        rows = [(number, *_word_and_numbers(line, width)) for number, line in lines]
        count, odd = count + len(rows), odd + [number for number, word, _ in rows if not word]
        if rows := [row for row in rows if row[1]]:
            yield [word for _, word, _ in rows], _parsed(rows, width, source)
    if count == len(odd):
        raise InputError(f"{source} has no vector; give a word and its numbers on each line")
    if odd:
        problem = (
            f"{len(odd):,} of {count:,} rows have a blank word, one that is not UTF-8, or too "
            "many numbers"
        )
        if len(odd) > 2 + count / 100:
            raise at_line(
                source, odd[0], f"{problem}; save it as text in UTF-8, and check its rows"
            )
        _log.warning(f"{source}, line {odd[0]}: {problem}, and are left out")
    if declared not in (None, count):
        raise InputError(
            f"{source} declares {declared:,} vectors and has {count:,}; if it was cut on purpose, "
            "correct or remove its first line"
        )


def _word_and_numbers(line: str, width: int) -> tuple[str, str]:
    """Split a row of vectors. The word is empty if the row is to be left out."""
    word, _, rest = line.lstrip(" ").partition(" ")
    if line[0] == " " and len(split_tokens(line)) == width:
        return "", ""
    if rest.count(" ") >= width and (more := (fields := split_tokens(rest))[:-width]):
        if _NUMBER.fullmatch(more[-1]):
            return "", ""
        word, rest = " ".join([word, *more]), " ".join(fields[-width:])  # As some of GloVe's.
    try:
        return word.encode("latin-1").decode(), rest or "none"
    except UnicodeDecodeError:
        return "", ""


def _parsed(rows: list[tuple[int, str, str]], width: int, source: str) -> np.ndarray:
    with contextlib.suppress(ValueError):
        vectors = np.loadtxt([rest for *_, rest in rows], np.float32, comments=None, ndmin=2)
        if vectors.shape == (len(rows), width) and np.isfinite(vectors).all():
            return vectors
    for row in rows if len(rows) > 1 else ():
        _parsed([row], width, source)  # To find the line at fault.
    expected = f"{width:,} finite numbers" if width else "its numbers"
    raise at_line(source, rows[0][0], f"expected a word and {expected}, separated by spaces")


def _all_phrases(argument: Any) -> Iterator[tuple[str, Phrases]]:
    """Each gazetteer's name for messages, and its lists."""
    expected = "gazetteer must be a file, a list of files, or a dict of lists of phrases"
    if isinstance(argument, Mapping):
        for name, given in argument.items():
            is_list = isinstance(given, Iterable) and not isinstance(given, str | Iterator)
            if not is_list or not all(isinstance(phrase, str) for phrase in given):
                raise ParameterError(f"{expected}; {name!r:.40} has {given!r:.40}")
        yield "that was given", {str(name): list(given) for name, given in argument.items()}
        return
    for path in argument if isinstance(argument, list | tuple) else [argument]:
        if not isinstance(path, str | os.PathLike) or not (path == "-" or os.path.exists(path)):
            raise ParameterError(f"{expected}; there is no file {path!r:.80}")
        with utf8_only():
            file, own = TextFile(path), Path(path).name.partition(".")[0]
            is_json = file.format(["jsonl", "lines"], "lines") == "jsonl"
            records = read_records(file.blocks, file.name)
            found = _patterns(records, own) if is_json else _listed_phrases(file, own)
        if not (count := sum(len(phrases) - phrases.count("") for phrases in found.values())):
            raise InputError(f"{file.name} has no phrase; put one on each line")
        if count >= 10 and len(found) > 0.7 * count:
            raise InputError(
                f"the gazetteer {file.name} has {len(found):,} labels for {count:,} phrases; put "
                "each phrase first, and then its kind or nothing"
            )
        yield file.name, found


def _listed_phrases(file: TextFile, default: str) -> Phrases:
    """The phrases of a list. Only a tab parts one from its label, unless the file is CSV."""
    is_csv = plain_name(file.name).lower().endswith(".csv")
    unquoted = re.sub('"[^"]*"', "", file.head.data.decode())
    mark = max(",;", key=unquoted.count) if is_csv else "\t"
    table, found = Table.of(file, _PHRASE_TABLE, TableOptions(mark)), Phrases()
    word, label = table.columns.get("word", 0), table.columns.get("label", 1)
    for block in file.blocks:
        if not (is_csv or table.layout.names) and b"\t" not in block.data:
            found.setdefault(default, []).extend(block.data.decode().split("\n"))
            continue
        for number, cells in table.rows([block]):
            kinds = cells[label : label + 1 if table.layout.names else None]
            # A number beside a phrase is its count or its id.
            if len(kinds := [x for x in kinds if x and not _NUMBER.fullmatch(x)]) > 1:
                raise at_line(file.name, number, "give a phrase, and at most a tab and its label")
            found.setdefault(kinds[0] if kinds else default, []).append(cells[word])
    return found


def _patterns(records: Iterable[Record], default: str) -> Phrases:
    """The phrases of spaCy's patterns."""
    found, unread = Phrases(), []
    for record in records:
        if not isinstance(pattern := record.get("pattern"), str | list):
            example = '{"label": "ORG", "pattern": "Acme"}'
            raise InputError(f"{record.place}: write a pattern as {example}")
        if spellings := _spellings(pattern):
            found.setdefault(str(record.get("label") or default), []).extend(spellings)
        else:
            unread.append(record.place)
    if unread:
        _log.warning(
            f"{unread[0]}: this pattern tests more than the words, and {len(unread):,} such are "
            f'left out; a gazetteer reads {", ".join(_WORD_KEYS).upper()}, with IN and "OP": "?"'
        )
    return found


def _spellings(pattern: str | list[Any]) -> list[str]:
    """Every phrase that the pattern matches; none if they cannot be listed."""
    tokens = [{"text": pattern}] if isinstance(pattern, str) else pattern
    phrases = [""]
    for token in tokens:
        tests = {key.lower(): x for key, x in token.items()} if isinstance(token, dict) else {}
        operator = tests.pop("op", "1")
        if len(tests) != 1 or tests.keys() - set(_WORD_KEYS) or operator not in ("1", "?"):
            return []
        [words] = tests.values()
        words = words.get("IN") if isinstance(words, dict) and len(words) == 1 else [words]
        if not isinstance(words, list) or not all(isinstance(word, str) for word in words):
            return []
        words = [word.encode(errors="replace").decode() for word in words] + [""] * (
            operator == "?"
        )
        if len(phrases) * len(words) > MAX_SPELLINGS:
            return []
        phrases = [f"{phrase} {word}" for phrase in phrases for word in words]
    return phrases
