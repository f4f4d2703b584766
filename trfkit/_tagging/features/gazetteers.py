"""Lists of phrases. A token's attributes say where it stands in a phrase of each list."""

import itertools
import logging
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from trfkit._core.errors import InputError, ParameterError, at_line
from trfkit._estimator import State
from trfkit._io.features import Rows
from trfkit._io.text import Source, name_of, read_blocks
from trfkit._native.templates import Index, mark_phrases, phrase_keys
from trfkit._tagging.features.source import FeatureSource, as_utf8
from trfkit._tagging.inputs.annotations import STARTS_AS_JSON, json_values
from trfkit._tagging.inputs.batch import TokenBatch

MAX_LISTS = 256
MAX_SPELLINGS = 1000  # Of one pattern.

# In the order of the bits of src_c/templates/phrases.h.
_PLACES = ("any", "first", "middle", "last", "whole", "capitalized")
_WORD_KEYS = ("orth", "text", "lower", "norm")
_BEGINNING = -1

Phrases = tuple[str, list[str]]  # A list's name, and some of its phrases.

_log = logging.getLogger("trfkit")


class Gazetteers(FeatureSource):
    """Only the phrases' hashes are kept, so the time to find one is not set by their number."""

    def __init__(self, names: list[str], keys: np.ndarray, lists: np.ndarray) -> None:
        self._names, self._lists, self._index = names, lists, Index(keys)

    @classmethod
    def open(cls, argument: Any) -> "Gazetteers":
        numbers: dict[str, int] = {}
        parts = []
        for name, phrases in _phrases(argument):
            keys, ends = phrase_keys([" ".join(phrase.split()) for phrase in phrases])
            if len(numbers) == MAX_LISTS and name not in numbers:
                raise InputError(
                    f"the gazetteers may have {MAX_LISTS} labels at most, and {name!r:.40} is one "
                    "more; check that what follows a phrase's tab is its kind, and not an id"
                )
            lists = np.full(len(keys), _BEGINNING, np.int16)
            lists[ends[ends > 0] - 1] = numbers.setdefault(name, len(numbers))
            parts.append((keys, lists))
        if not any(len(keys) for keys, _ in parts):
            raise ParameterError("gazetteer has no phrase; give some, or leave it out")
        keys, lists = map(np.concatenate, zip(*parts, strict=True))
        order = np.lexsort((lists, keys))
        keys, lists = keys[order], lists[order]
        is_new = np.append(True, (keys[1:] != keys[:-1]) | (lists[1:] != lists[:-1]))
        counts = np.bincount(lists[is_new] + 1, minlength=len(numbers) + 1)[1:]
        sizes = ", ".join(f"{name:.40} {counts[k]:,}" for name, k in numbers.items())
        _log.info(f"gazetteer phrases: {sizes:.200}")
        return cls(list(numbers), keys[is_new], lists[is_new])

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

    def name(self, attribute: int) -> str:
        number, place = divmod(attribute, len(_PLACES))
        return f"gazetteer:{self._names[number]}:{_PLACES[place]}"

    def state(self) -> State:
        return {"lists": self._names}, {"keys": self._index.keys(), "lists": self._lists}

    @classmethod
    def restore(cls, meta: dict[str, Any], arrays: dict[str, np.ndarray]) -> "Gazetteers":
        names, keys, lists = list(meta["lists"]), arrays["keys"], arrays["lists"]
        if (keys.dtype, lists.dtype, keys.ndim, keys.shape) != (
            np.uint64,
            np.int16,
            1,
            lists.shape,
        ):
            raise ValueError("the gazetteers' arrays do not fit together")
        if not 0 <= lists.max() < len(names) <= MAX_LISTS:
            raise ValueError("a phrase is in no gazetteer")
        return cls(names, keys, lists)


def _phrases(argument: Any) -> Iterator[Phrases]:
    expected = "gazetteer must be a file, a list of files, or a dict of lists of phrases"
    if isinstance(argument, Mapping):
        for name, given in argument.items():
            is_list = isinstance(given, Iterable) and not isinstance(given, str | Iterator)
            if not is_list or not all(isinstance(phrase, str) for phrase in given):
                raise ParameterError(f"{expected}; {name!r:.40} has {given!r:.40}")
            yield str(name), list(given)
        return
    for path in argument if isinstance(argument, list | tuple) else [argument]:
        if not isinstance(path, str | os.PathLike) or not (path == "-" or os.path.exists(path)):
            raise ParameterError(f"{expected}; there is no file {path!r:.80}")
        is_empty = True
        for name, phrases in _read(path):
            is_empty = False
            yield name, phrases
        if is_empty:
            raise InputError(f"{name_of(path)} has no phrase; put one on each line")


def _read(path: Source) -> Iterator[Phrases]:
    """A phrase on each line, perhaps with a tab and its label; or spaCy's patterns."""
    source, own = name_of(path), Path(path).name.partition(".")[0]
    filled = itertools.dropwhile(lambda block: block.data.isspace(), as_utf8(read_blocks(path)))
    if (first := next(filled, None)) is None:
        return
    blocks = itertools.chain([first], filled)
    if STARTS_AS_JSON.match(first.data):
        yield from _patterns(json_values(blocks, source), own)
        return
    for block in blocks:
        lines = block.data.decode().split("\n")
        if b"\t" not in block.data:
            yield own, lines
            continue
        by_label: dict[str, list[str]] = {}
        for number, line in enumerate(lines, block.first_line):
            phrase, *labels = (cell.strip() for cell in line.strip().split("\t"))
            if len(labels) > 1:
                raise at_line(source, number, "give a phrase, and at most a tab and its label")
            if phrase:
                by_label.setdefault(labels[0] if labels else own, []).append(phrase)
        yield from by_label.items()


def _patterns(runs: Iterable[list[tuple[str, Any]]], default: str) -> Iterator[Phrases]:
    unread: list[str] = []
    for run in runs:
        by_label: dict[str, list[str]] = {}
        for place, value in run:
            if not isinstance(value, dict) or not isinstance(value.get("pattern"), str | list):
                raise InputError(
                    f'{place}: write a pattern as {{"label": "ORG", "pattern": "Acme"}}'
                )
            if spellings := _spellings(value["pattern"]):
                by_label.setdefault(str(value.get("label", default)), []).extend(spellings)
            else:
                unread.append(place)
        yield from by_label.items()
    if unread:
        _log.warning(
            f"{unread[0]}: this pattern tests more than the words, and {len(unread):,} such are "
            f'left out; a gazetteer reads {", ".join(_WORD_KEYS).upper()}, with IN and "OP": "?"'
        )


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
