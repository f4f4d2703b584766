"""python-crfsuite's tagger."""

import contextlib
import math
import os
from functools import cached_property
from typing import Any

import numpy as np

from trfkit import _checks
from trfkit._errors import InputError, TrfkitError
from trfkit._io import crfsuite
from trfkit._io.features import RowReader
from trfkit._io.output import replacing
from trfkit._io.text import Source
from trfkit._tagging.chain.model import NO_PATH
from trfkit._tagging.chain.trellis import Posteriors, Trellis
from trfkit._tagging.crf import CRF
from trfkit._tagging.crfsuite_model import from_crfsuite
from trfkit._tagging.inputs.batch import AttributeSpec
from trfkit.compat.pycrfsuite import _dump
from trfkit.compat.pycrfsuite._items import plain_items, plain_label, plain_labels


class TaggerError(TrfkitError, RuntimeError, ValueError):
    """For a closed tagger or an unknown label, python-crfsuite raises one of these two."""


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
        self._current = _Sequence.of(self._opened.crf, xseq)

    def tag(self, xseq: Any = None) -> list[str]:
        """The likeliest labels of `xseq`, which becomes the current sequence, or of that one."""
        # Threads that share a tagger each get the labels of their own sequence.
        self._current = sequence = (
            self._sequence if xseq is None else _Sequence.of(self._opened.crf, xseq)
        )
        path = sequence.trellis.viterbi().tolist()
        if -1 in path:
            raise InputError(NO_PATH)
        return list(map(self._opened.labels.__getitem__, path))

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
            _checks.integer("pos", pos, 0, sequence.length - 1)
        return sequence.marginals[pos][self._number(y)]

    def info(self) -> _dump.ParsedDump:
        """The model's header, labels, attributes and weights."""
        return _dump.describe(self._opened.data)

    def dump(self, filename: Source | None = None) -> None:
        """Write `info` as CRFsuite's text, to a file or standard output."""
        text = _dump.text_of(self.info())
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
        model, current = state.get("_model"), state.get("_current")
        vars(self).update(state)
        if isinstance(model, bytes):
            self._model = _Model(model, "the pickled model")
        if current is not None:  # The first release pickled the whole sequence.
            trellis = Trellis(**current) if isinstance(current, dict) else current.lattice
            self._current = _Sequence(trellis)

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
        return self._current or _Sequence.of(self._opened.crf, [])

    def _number(self, label: Any) -> int:
        name = label if type(label) is str else plain_label(label, "the label")
        if (number := self._opened.numbers.get(name)) is None:
            raise TaggerError(f"the model has no label {label!r:.40}; labels() lists them")
        return number


class _Model:
    def __init__(self, data: bytes, name: str) -> None:
        stored = crfsuite.parse(data, name)
        self.data, self.crf, self.labels = data, from_crfsuite(stored, name), stored.labels
        self.numbers = {label: number for number, label in enumerate(self.labels)}


class _Sequence:
    """One sequence's scores, without `CRF.predict`, whose batching would cost more than they do."""

    def __init__(self, trellis: Trellis) -> None:
        self.trellis, self.length = trellis, len(trellis.scores)

    @classmethod
    def of(cls, crf: CRF, xseq: Any) -> "_Sequence":
        chain = crf._chain
        assert isinstance(chain.features.spec, AttributeSpec)
        reader = RowReader(chain.features.spec.lexicon, grow=False)
        reader.add(plain_items(xseq), "xseq")
        starts = np.array([0, len(reader)])
        return cls(chain.weights.trellis(reader.take(), starts))

    @cached_property
    def posteriors(self) -> Posteriors:
        result = self.trellis.posteriors(count_pairs=False)
        if not math.isfinite(result.log_z[0]):
            raise InputError(NO_PATH)
        return result

    @cached_property
    def marginals(self) -> list[list[float]]:
        return self.posteriors.marginals.clip(0, 1).tolist()
