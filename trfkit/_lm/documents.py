"""Scoring documents that come as JSON lines, to filter them by perplexity."""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from trfkit._core.errors import InputError, at_line
from trfkit._io.text import Block
from trfkit._lm.corpus import Corpus
from trfkit._lm.vocabulary import Vocabulary

FIGURES = ("log_probability", "perplexity", "tokens", "oov")


class Scored(NamedTuple):
    lines: bytes
    documents: int
    kept: int
    words: int
    unknown: int
    replaced: bool  # Whether a document had a key of its own among `FIGURES`.
    error: InputError | None  # The lines above it are still answered.


@dataclass(frozen=True)
class DocumentScorer:
    """Each line of a document's text is a sentence, and as in `evaluate`, blank ones are not."""

    vocabulary: Vocabulary
    sentence_scores: Callable[[Corpus], np.ndarray]
    name: str
    field: str
    max_perplexity: float | None

    def __call__(self, block: Block) -> Scored:
        read, error = [], None
        for number, line in enumerate(block.data.split(b"\n"), block.first_line):
            try:
                if line := line.strip():
                    read.append((line, self._parse(line, number)))
            except InputError as fault:
                error = fault
                break
        log_probabilities, sentences, words, unknown = self._totals(
            [d[self.field] for _, d in read]
        )
        printed, replaced = [], False
        columns = log_probabilities.tolist(), (sentences + words).tolist(), unknown.tolist()
        for (line, document), total, tokens, oov in zip(read, *columns, strict=True):
            perplexity = math.exp(min(-total / tokens, 700)) if tokens else None
            if self.max_perplexity is None or (perplexity or math.inf) <= self.max_perplexity:
                figures = dict(zip(FIGURES, (total, perplexity, tokens, oov), strict=True))
                printed.append(_with_figures(line, document, figures))
                replaced |= not document.keys().isdisjoint(FIGURES)
        counts = len(read), len(printed), int(words.sum()), int(unknown.sum())
        return Scored(b"".join(printed), *counts, replaced, error)

    def _parse(self, line: bytes, number: int) -> dict[str, Any]:
        remedy = f'give one object a line, such as {{"{self.field}": "a sentence"}}'
        try:
            document = json.loads(line.decode())
        except (RecursionError, ValueError) as error:
            is_syntax = isinstance(error, json.JSONDecodeError)
            cause = str(error).replace("line 1 ", "") if is_syntax else "it is too deep or too long"
            raise at_line(self.name, number, f"this is not JSON ({cause}); {remedy}") from None
        if not isinstance(document, dict):
            raise at_line(self.name, number, f"this is not a JSON object; {remedy}")
        if not isinstance(document.get(self.field), str):
            texts = [key for key, value in document.items() if isinstance(value, str)]
            problem = f"this object has no string under {self.field!r}; name its text with --field"
            raise at_line(self.name, number, f"{problem} (it has strings under {texts!r:.200})")
        return document

    def _totals(self, texts: list[str]) -> list[np.ndarray]:
        """For each text: its log probability, sentences, words and unknown words."""
        # Half of a surrogate pair, as cut-off web text has, makes an unknown word.
        lines = "\n".join([*texts, ""]).encode(errors="surrogatepass")
        corpus = self.vocabulary.encode_block(lines)
        owners = np.arange(len(texts)).repeat([text.count("\n") + 1 for text in texts])
        owners, corpus = owners[corpus.lengths > 0], corpus.without_empty()
        scores = self.sentence_scores(corpus) if len(corpus) else np.zeros(0)
        counted = None, corpus.lengths, corpus.count(self.vocabulary.unknown)
        counts = [np.bincount(owners, each, len(texts)).astype(np.int64) for each in counted]
        return [np.bincount(owners, scores, len(texts)).astype(np.float64), *counts]


def _with_figures(line: bytes, document: dict[str, Any], figures: dict[str, Any]) -> bytes:
    """The line stays as it was written, unless some of its keys must give way."""
    if document.keys().isdisjoint(figures):
        return b"%s, %s\n" % (line[:-1], json.dumps(figures)[1:].encode())
    text = json.dumps(document | figures, ensure_ascii=False)
    return text.encode(errors="backslashreplace") + b"\n"
