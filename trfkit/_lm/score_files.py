"""Scoring files: a score for each line, or documents with their figures, perhaps filtered."""

import bisect
import json
import logging
import os
from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from trfkit._core import checks
from trfkit._core.errors import InputError, ParameterError
from trfkit._core.progress import Callback
from trfkit._data.answering import answer_documents, map_documents, map_files, twice
from trfkit._data.spool import Allowance, Spool
from trfkit._io.documents import Columns
from trfkit._io.folders import files_of, is_folder
from trfkit._io.text import Source, TextFile
from trfkit._lm.text import TextSource, lines_of_texts
from trfkit._native.sentences import printed_scores

_INFINITY_BITS = 0x7FF0 << 48  # Positive doubles are in the order of their bits.

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class FileScorer:
    """The arguments of `LanguageModel.score_files`, and the work that they ask for."""

    source: TextSource
    min_perplexity: float | None
    max_perplexity: float | None
    keep: float | None
    prefix: str
    unnormalized: bool
    per_word: bool
    as_json: bool

    def __post_init__(self) -> None:
        for name in "min_perplexity", "max_perplexity", "keep":
            if (value := getattr(self, name)) is not None and not checks.number(name, value):
                raise ParameterError(f"`{name}=` takes a number above 0")
        if (self.keep or 0) > 1:
            raise ParameterError(f"`keep=` takes a fraction, such as 0.3, not {self.keep:g}")
        if (self.min_perplexity or 0) > (self.max_perplexity or np.inf):
            raise ParameterError("`min_perplexity=` is above `max_perplexity=`; swap them")
        if self.per_word and self.unnormalized:
            raise ParameterError(
                "`per_word=True` splits the log probability; leave out `unnormalized=True`"
            )

    def run(self, model: Any, path: Source, output: Any, callback: Callback | None) -> Counter[str]:
        if note := model._evaluation_facts().get("note"):
            logger.warning(note)
        cuts: dict[str, _Cut] = {}
        if self.keep and is_folder(path):
            files = files_of([path])
            found = map_files(model, self._all_perplexities, files, callback, "ranking files")
            cuts = dict(zip(map(os.path.abspath, files), _cuts(found, self.keep), strict=True))

        def answer(model: Any, path: str) -> Iterator[bytes]:
            (file, format), cut = self._open(model, path), cuts.get(os.path.abspath(path))
            if self.keep and not cuts:
                first, file = twice(file)
                own = _cuts(self._perplexities(model, first, format), self.keep)
                cut = _Cut(own[0].perplexity, sum(each.ties for each in own)) if own else None
            return self._answer(model, file, format, cut)

        return sum(model.answer_files(answer, path, output, callback=callback), Counter[str]())

    def _open(self, model: Any, path: str) -> tuple[TextFile, str]:
        file, format = self.source.open(path, model._block_bytes())
        if format != "text" and (self.unnormalized or self.per_word):
            raise ParameterError(
                f"`unnormalized=True` and `per_word=True` are for plain text, not for {file.name}"
            )
        if format == "text" and (self._filters or self.prefix or self.source.field):
            if file.head.data:
                raise InputError(
                    f"{file.name} is plain text, and only documents are filtered or have keys; "
                    """make each line {"text": ...}, or if it is JSON give `format='jsonl'`"""
                )
            return file, "jsonl"
        return file, format

    @property
    def _filters(self) -> bool:
        return any([self.min_perplexity, self.max_perplexity, self.keep])

    def _answer(
        self, model: Any, file: TextFile, format: str, cut: "_Cut | None"
    ) -> Generator[bytes, None, Counter[str]]:
        if format == "text":
            yield from self._sentences(model, file)
            return Counter()
        own = None if cut is None else replace(cut)  # It counts down, and a task may be redone.

        def keep(figures: Columns) -> np.ndarray:
            perplexities = self._admitted(figures)
            return perplexities < np.inf if own is None else own.take(perplexities)

        return (
            yield from answer_documents(
                self.source.documents,
                file,
                format,
                lambda texts: figures_of(model, texts),
                model.threads,
                keep=keep if self._filters else None,
                prefix=self.prefix,
            )
        )

    def _admitted(self, figures: Columns) -> np.ndarray:
        """The perplexities, with infinity for a document that is out of bounds or has no words."""
        found = figures["perplexity"]
        least, most = self.min_perplexity or 0, self.max_perplexity or np.inf
        return np.where((least <= found) & (found <= most), found, np.inf)

    def _perplexities(self, model: Any, file: TextFile, format: str) -> Iterator[np.ndarray]:
        def work(parsed: Any) -> np.ndarray:
            return self._admitted(figures_of(model, parsed.items))

        return map_documents(self.source.documents, file, format, work, model.threads, report=False)

    def _all_perplexities(self, model: Any, path: str) -> np.ndarray:
        return np.concatenate([[], *self._perplexities(model, *self._open(model, path))])

    def _sentences(self, model: Any, file: TextFile) -> Iterator[bytes]:
        def render(lines: bytes) -> bytes:
            scores = model._score_lines(lines, self.unnormalized).log_probabilities
            if not (self.per_word or self.as_json):
                return printed_scores(scores)
            words = model._contributions(model._read(lines)) if self.per_word else []
            return (_json_items if self.as_json else _lines)(scores.tolist(), words).encode()

        printed = model._map_blocks(render, (block.data for block in file.blocks))
        return _json_object(printed) if self.as_json else printed


def figures_of(model: Any, texts: list[str]) -> Columns:
    """Each document's scores. A line is a sentence, unless it is blank, as in `evaluate`."""
    scores, lengths, oov = model._score_lines(lines_of_texts(texts))
    owners, filled = np.arange(len(texts)).repeat([t.count("\n") + 1 for t in texts]), lengths > 0
    total, tokens, unknown = (
        np.bincount(owners[filled], each[filled], len(texts)) for each in (scores, lengths + 1, oov)
    )
    entropy = -total / np.where(tokens > 0, tokens, np.nan)
    return {
        "log_probability": total.astype(np.float64),
        "perplexity": np.exp(np.minimum(entropy, 700)),
        "tokens": tokens.astype(np.int64),
        "oov": unknown.astype(np.int64),
    }


@dataclass
class _Cut:
    """Keeps what is below a perplexity, and the first few documents that have just that."""

    perplexity: float
    ties: int

    def take(self, perplexities: np.ndarray) -> np.ndarray:
        is_tied = perplexities == self.perplexity
        is_tied &= np.cumsum(is_tied) <= self.ties
        self.ties -= int(is_tied.sum())
        return (perplexities < self.perplexity) | is_tied


def _cuts(parts: Iterable[np.ndarray], fraction: float) -> list[_Cut]:
    """For each part of the documents, what keeps its share of the best fraction of them all."""
    runs = Spool(Allowance(1 << 22), map(np.sort, parts))

    def up_to(bits: int) -> np.ndarray:
        value = np.int64(bits).view(np.float64)
        return np.array([np.searchsorted(run, value, "right") for run in runs], np.int64)

    wanted = round(fraction * sum(map(len, runs)))
    bits = bisect.bisect_left(range(_INFINITY_BITS - 1), wanted, 1, key=lambda x: up_to(x).sum())
    below = up_to(bits - 1)
    ties = np.diff(np.cumsum(up_to(bits) - below).clip(max=wanted - below.sum()), prepend=0)
    return [_Cut(float(np.int64(bits).view(np.float64)), own) for own in ties.tolist()]


def _lines(scores: list[float], words: list[list[tuple[str, float]]]) -> str:
    return "".join(
        "\t".join([f"{total:.6f}", *(f"{word} {part:.6f}" for word, part in parts)]) + "\n"
        for total, parts in zip(scores, words, strict=True)
    )


def _json_items(scores: list[float], words: list[list[tuple[str, float]]]) -> str:
    items: list[Any] = scores
    if words:
        items = [{"score": s, "words": parts} for s, parts in zip(scores, words, strict=True)]
    return json.dumps(items, ensure_ascii=False)[1:-1]


def _json_object(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """One object, written as the scores come so that memory stays flat."""
    yield b'{"scores": [' + next(blocks, b"")
    yield from (b", " + block for block in blocks)
    yield b"]}\n"
