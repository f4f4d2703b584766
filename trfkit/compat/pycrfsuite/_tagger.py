"""python-crfsuite's tagger, and the forms in which it takes sequences of features and labels."""

import contextlib
import copy
import math
import os
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from trfkit import _migrations
from trfkit._core import checks
from trfkit._core.errors import InputError, TrfkitError
from trfkit._io import crfsuite
from trfkit._io.features import RowReader, Rows, read_rows
from trfkit._io.output import replacing
from trfkit._io.text import Source
from trfkit._native.core import Lexicon
from trfkit._native.rows import RowStore, read_plain
from trfkit._tagging.chain.model import NO_PATH, best_paths
from trfkit._tagging.chain.trellis import Posteriors, Trellis
from trfkit._tagging.imported import from_crfsuite
from trfkit._tagging.inputs.batch import AttributeSpec

_PLAIN_ITEMS = frozenset([dict, list])


class TaggerError(TrfkitError, RuntimeError, ValueError):
    """A closed tagger or an unknown label. python-crfsuite's users catch either builtin error."""


@dataclass(repr=False)
class ParsedDump:
    """A model's contents, as `Tagger.info` gives them.

    Ids and the header's values are strings, and weights have six decimals, as in a dump.
    """

    header: dict[str, str]
    labels: dict[str, str]
    attributes: dict[str, str]
    transitions: dict[tuple[str, str], float]
    state_features: dict[tuple[str, str], float]


class Tagger:
    """Tags with a CRFsuite model. `probability` and `marginal` are about the latest sequence."""

    _model: "_Model | None" = None
    _current: "_Sequence | None" = None

    def open(self, name: Source) -> contextlib.closing["Tagger"]:
        """Open a model file. The result, used in a `with`, closes it."""
        with open(name, "rb") as file:
            return self._open(file.read(), os.fspath(name))

    def open_inmemory(self, value: bytes) -> contextlib.closing["Tagger"]:
        """Like `open`, from a model file's bytes."""
        return self._open(bytes(value), "the model in memory")

    def close(self) -> None:
        self._model = self._current = None

    def labels(self) -> list[str]:
        return list(self._opened.labels)

    def set(self, xseq: Any) -> None:
        """Make this sequence of features the current one."""
        self._current = _Sequence(self._opened, xseq)

    def tag(self, xseq: Any = None) -> list[str]:
        """The likeliest labels of `xseq`, which becomes the current sequence, or of that one."""
        model = self._model or self._opened
        # Threads that share a tagger each get the labels of their own sequence.
        self._current = sequence = self._sequence if xseq is None else _Sequence(model, xseq)
        if sequence.store is None:
            path = best_paths([replace(sequence.trellis, scores=sequence.trellis.scores.copy())])
            return [model.labels[label] for label in path]
        if (labels := model.scorer.labels(sequence.store, model.labels)) is None:
            raise InputError(NO_PATH)
        return labels

    def probability(self, yseq: Any) -> float:
        """p(yseq | the current sequence)."""
        sequence = self._sequence
        path = list(map(self._number, plain_labels(yseq, "yseq")))
        if len(path) != sequence.length:
            raise InputError(
                f"yseq has {len(path)} labels for {sequence.length} tokens; give one each"
            )
        [score] = sequence.trellis.path_scores(np.array([path], int), 0)
        return math.exp(min(score - sequence.posteriors.log_z[0], 0))

    def marginal(self, y: str, pos: int) -> float:
        """The probability that the current sequence has the label `y` at position `pos`."""
        sequence = self._sequence
        if type(pos) is not int or not 0 <= pos < sequence.length:  # This is called in tight loops.
            checks.integer("pos", pos, 0, sequence.length - 1)
        return sequence.marginals[pos][self._number(y)]

    def info(self) -> ParsedDump:
        """The model's header, labels, attributes and weights."""
        return _describe(self._opened.data)

    def dump(self, filename: Source | None = None) -> None:
        """Write `info` as CRFsuite's text, to a file or standard output."""
        text = _dump_text(self.info())
        if filename is None:
            print(text, end="")
            return
        with replacing(filename) as file:
            file.write(text.encode())

    def __getstate__(self) -> dict[str, Any]:
        """The model as its file's bytes, and the current sequence as its scores."""
        model, current = self._model, self._current
        plain = {"_model": model and model.data, "_current": current and vars(current.trellis)}
        return vars(self) | plain

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state := _migrations.upgraded_crfsuite_tagger(state))
        if state["_model"] is not None:
            self._model = _Model(state["_model"], "the pickled model")
        if state.get("_current") is not None:
            self._current = _Sequence.scored(Trellis(**state["_current"]))

    def _open(self, data: bytes, name: str) -> contextlib.closing["Tagger"]:
        self._model, self._current = _Model(data, name), None
        return contextlib.closing(self)

    @property
    def _opened(self) -> "_Model":
        if self._model is None:
            raise TaggerError("this tagger has no model; call open first")
        return self._model

    @property
    def _sequence(self) -> "_Sequence":
        return self._current or _Sequence(self._opened, [])

    def _number(self, label: Any) -> int:
        name = label if type(label) is str else plain_label(label, "the label")
        if (number := self._opened.numbers.get(name)) is None:
            raise TaggerError(f"the model has no label {label!r:.40}; labels() lists them")
        return number


class _Model:
    """An open model: its file's bytes, and the `trfkit.CRF` that they amount to."""

    def __init__(self, data: bytes, name: str) -> None:
        stored = crfsuite.parse(data, name)
        self.data, self.crf, self.labels = data, from_crfsuite(stored, name), stored.labels
        self.numbers = {label: number for number, label in enumerate(self.labels)}
        self.chain = self.crf._chain
        assert isinstance(self.chain.features.spec, AttributeSpec)
        self.attributes, self.scorer = self.chain.features.spec.lexicon, self.chain.scorer


class _Sequence:
    """One sequence's attributes. Its scores and marginals are computed only if asked for."""

    store: RowStore | None = None  # A pickle holds only the trellis.

    def __init__(self, model: _Model, xseq: Any) -> None:
        self._model, self.store = model, read_plain(xseq, model.attributes)
        if self.store is None:
            reader = RowReader(model.attributes, grow=False)
            reader.add(plain_items(xseq), "xseq")
            self.store = reader.store

    @classmethod
    def scored(cls, trellis: Trellis) -> "_Sequence":
        sequence = cls.__new__(cls)
        sequence.trellis = trellis
        return sequence

    @cached_property
    def trellis(self) -> Trellis:
        assert self.store is not None
        return self._model.chain.trellis(Rows(*self.store.copy()), np.array([0, len(self.store)]))

    @cached_property
    def length(self) -> int:
        return len(self.trellis.scores)

    @cached_property
    def posteriors(self) -> Posteriors:
        result = self.trellis.posteriors(count_pairs=False)
        if not math.isfinite(result.log_z[0]):
            raise InputError(NO_PATH)
        return result

    @cached_property
    def marginals(self) -> list[list[float]]:
        return self.posteriors.marginals.clip(0, 1).tolist()


def _describe(data: bytes) -> ParsedDump:
    stored = crfsuite.parse(data, "the model")
    labels, attributes = stored.labels, list(stored.attributes)

    def named(features: crfsuite.Features, sources: list[str]) -> dict[tuple[str, str], float]:
        rows = zip(*(column.tolist() for column in features), strict=True)
        return {(sources[a], labels[b]): round(weight, 6) for a, b, weight in rows}

    header = crfsuite.read_header(data)._asdict()
    return ParsedDump(
        {name: _spelt(name, value) for name, value in header.items()},
        {name: str(number) for number, name in enumerate(labels)},
        {name: str(number) for number, name in enumerate(attributes)},
        named(stored.transitions, labels),
        named(stored.states, attributes),
    )


def _dump_text(info: ParsedDump) -> str:
    def weights(features: dict[tuple[str, str], float], kind: int) -> Iterator[str]:
        return (f"({kind}) {a} --> {b}: {weight:f}" for (a, b), weight in features.items())

    sections = {
        "FILEHEADER": (f"{name}: {value}" for name, value in info.header.items()),
        "LABELS": (f"{number:>5}: {name}" for name, number in info.labels.items()),
        "ATTRIBUTES": (f"{number:>5}: {name}" for name, number in info.attributes.items()),
        "TRANSITIONS": weights(info.transitions, 1),
        "STATE_FEATURES": weights(info.state_features, 0),
    }
    return "".join(
        f"{title} = {{\n" + "".join(f"  {line}\n" for line in lines) + "}\n\n"
        for title, lines in sections.items()
    )


def _spelt(name: str, value: int | bytes) -> str:
    if isinstance(value, bytes):
        return value.decode()
    return f"0x{value:X}" if name.startswith("off_") else str(value)


class LabelTypeError(InputError, TypeError):
    """A label is no string. It is a TypeError too, as python-crfsuite's users expect."""


class ItemSequence:
    """A checked copy of one sequence's features."""

    def __init__(self, pyseq: Any) -> None:
        items = plain_items(pyseq)
        RowReader(Lexicon(), grow=False).add(items, "xseq")
        self._items = list(map(_copied, items))

    def items(self) -> list[dict[str, float]]:
        """For each token, its attributes' names and values."""
        lexicon = Lexicon()
        rows, names = read_rows(self._items, lexicon, grow=True), list(lexicon)
        # Going through text gives back the 0.1 that single precision would show as 0.100000001.
        values = map(float, rows.explicit_values().astype(str))
        entries = list(zip(rows.attributes.tolist(), values, strict=True))
        tokens: list[dict[str, float]] = [{} for _ in self._items]
        for token, (first, last) in zip(tokens, pairwise(rows.offsets.tolist()), strict=True):
            for attribute, value in entries[first:last]:
                token[names[attribute]] = token.get(names[attribute], 0.0) + value
        return tokens

    def __iter__(self) -> Iterator[dict[str, float]]:
        return iter(self.items())

    def __len__(self) -> int:
        return len(self._items)

    def __repr__(self) -> str:
        return f"<ItemSequence of size {len(self)}>"


def _copied(item: Any) -> Any:
    if isinstance(item, dict | list):
        values = item.values() if isinstance(item, dict) else item
        if set(map(type, values)) <= {str, float, int, bool}:
            return item.copy()  # A deep copy is far slower.
    if isinstance(item, Mapping):  # Some cannot be copied as they are, such as a read-only view.
        return {key: _copied(value) for key, value in item.items()}
    return copy.deepcopy(item)


def plain_items(xseq: Any) -> Any:
    """The sequence as `RowReader` takes it. Anything else is left for that to refuse."""
    if type(xseq) is list and _PLAIN_ITEMS.issuperset(map(type, xseq)):
        return xseq
    if isinstance(xseq, ItemSequence):
        return xseq._items
    is_matrix = getattr(xseq, "ndim", 1) != 1
    if is_matrix or isinstance(xseq, str | bytes | Mapping) or not isinstance(xseq, Iterable):
        return xseq
    items = list(xseq)
    return items if _PLAIN_ITEMS.issuperset(map(type, items)) else list(map(_plain_item, items))


def _plain_item(item: Any) -> Any:
    if isinstance(item, str) and len(item) > 1:
        warnings.warn(
            "a token's features are one string, so each character is an attribute, as in "
            "python-crfsuite; for a single attribute, put the string in a list",
            stacklevel=1,  # One place, so it is shown once.
        )
    is_names = isinstance(item, Collection) and not isinstance(item, bytes | Mapping | set)
    return list(item) if is_names else item


def plain_labels(yseq: Any, place: str) -> list[str]:
    if not isinstance(yseq, (list, Iterable)):
        raise LabelTypeError(f"{place} must be a list of labels, not {yseq!r:.40}")
    labels = list(yseq)
    if set(map(type, labels)) <= {str}:
        return labels
    return [plain_label(label, f"{place}[{t}]") for t, label in enumerate(labels)]


def plain_label(label: Any, place: str) -> str:
    if not isinstance(label, str | bytes):
        raise LabelTypeError(f"{place} is {label!r:.40}; a label must be a string, so use str()")
    return label.decode() if isinstance(label, bytes) else str.__str__(label)
