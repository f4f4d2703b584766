"""The batch of tokens that every input gives, and the specs by which a model asks for it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from trfkit._io.columns import TokenTable
from trfkit._io.records import Record
from trfkit._io.tables import TrainingLayout
from trfkit._io.text import ASCII_SPACE
from trfkit._metrics.evaluation import Misfits
from trfkit._native.core import Lexicon
from trfkit._tagging.inputs.cutting import CorpusTokenizer
from trfkit._tagging.inputs.labels import LabelCoder
from trfkit._words import Tokenizer

# By 2·(whether a word starts at the character) + (whether one ends there).
_CHARACTER_LABELS = ("I", "E", "B", "S")


class Schema(NamedTuple):
    """What the training data's tokens looked like, so that later input is read alike."""

    columns: int  # How many there are besides the label.
    label: int  # Where the label stood among them.
    field: str | None = None  # If the file was CoNLL-U, the label's fields, with commas between.
    layout: TrainingLayout | None = None  # If it was a table.
    is_text: bool = False  # Whether it was raw text.
    is_open: bool = False  # Whether there may have been more columns. Other programs do not say.
    # Besides a treebank's tags, a model may give "lemmas", or "all" of CoNLL-U from raw text. With
    # "only lemmas", the tags serve for those, and are not written.
    task: str | None = None


class ColumnSpec(NamedTuple):
    """Asks for tokens as a `TokenTable` of their first `needed` columns."""

    schema: Schema
    needed: int
    characters: bool  # Whether the tokens are characters, whose labels mark the ends of words.
    tokenizer: Tokenizer | CorpusTokenizer | None = None  # How to cut raw text.
    by_document: bool = False  # Whether a batch must hold whole documents, and mark them.


@dataclass
class AttributeSpec:
    """Asks for tokens that name their own attributes, as `Rows` over the lexicon."""

    lexicon: Lexicon
    width: int | None = None  # The columns of the matrices that training saw, if any.


Spec = ColumnSpec | AttributeSpec


class Texts(NamedTuple):
    """The raw texts that a batch's sequences were cut from."""

    texts: Sequence[str]
    offsets: np.ndarray  # [tokens, 2]: the code points of each within its text
    misfits: Misfits | None = None
    lines: Sequence[int] = ()  # Where each stands in its file, if they have labels.


class Characters(NamedTuple):
    """Lines as sequences of characters, to segment. White space is no token; it marks a break."""

    table: TokenTable
    breaks: np.ndarray  # bool [tokens + 1]: whether white space comes before the character

    @classmethod
    def of(cls, text: bytes, first_line: int = 1) -> "Characters":
        data = np.frombuffer(text, np.uint8)
        bounds = np.append(np.flatnonzero(data & 0xC0 != 0x80), len(data))
        leads = data[bounds[:-1]]
        is_space = np.isin(leads, list(ASCII_SPACE.encode()))
        kept = np.flatnonzero(~is_space)
        fields = np.stack([bounds[kept], bounds[kept + 1]], 1).astype(np.uint32)[:, None]
        starts = np.append(0, np.searchsorted(kept, np.flatnonzero(leads == ord("\n"))))
        lines = first_line + np.repeat(np.arange(len(starts) - 1), np.diff(starts))
        breaks = np.append(np.append(True, is_space)[kept], True)
        return cls(TokenTable(text, fields, starts, lines), breaks)

    @classmethod
    def of_lines(cls, lines: Iterable[str]) -> "Characters":
        return cls.of("".join(line.replace("\n", " ") + "\n" for line in lines).encode())

    def batch(self, coder: LabelCoder | None, _: object = None) -> "TokenBatch":
        """With a coder, labelled by the breaks."""
        gold = None
        if coder is not None:
            codes = np.array([coder.code(x, "a label") for x in _CHARACTER_LABELS], np.int32)
            gold = codes[2 * self.breaks[:-1] + self.breaks[1:]]
        return TokenBatch(self.table, self.table.starts, gold, characters=self)

    def spaced(self, path: np.ndarray) -> bytes:
        """Each line with one space between the words that the labels on `path` mark."""
        table, breaks = self.table, self.breaks[1:].copy()
        breaks[:-1] |= (path[1:] >= 2) | (path[:-1] % 2 == 1)
        breaks[table.starts[table.starts > 0] - 1] = False
        data = np.frombuffer(table.text, np.uint8)
        ends = table.fields[breaks, 0, 1].astype(np.intp)
        text = np.insert(data, ends, 0xFF).tobytes()  # Never in UTF-8.
        return text.translate(None, ASCII_SPACE.replace("\n", "").encode()).replace(b"\xff", b" ")


class TokenBatch(NamedTuple):
    """Whole sequences, with what they were read from, for writing the answers back."""

    tokens: Any  # A TokenTable or Rows, as the spec asks.
    starts: np.ndarray
    gold: np.ndarray | None = None
    weights: np.ndarray | None = None
    text: TokenTable | None = None  # A file's lines, with all their columns.
    plan: Any = None  # That file's `ColumnPlan`.
    is_first: bool = False  # Whether the file starts here.
    characters: Characters | None = None
    documents: Texts | None = None
    records: Sequence[Record] = ()  # Each sequence's JSON.
    # The sequences that begin a document, if the spec asks for them and the input marks any.
    document_starts: np.ndarray | None = None

    def as_texts(self) -> Texts:
        """Raw text as it was; other tokens as their words, with a space after each."""
        if self.documents is not None:
            return self.documents
        words = self.tokens.column(0)
        lengths = np.fromiter(map(len, words), np.int64, len(words))
        firsts = np.append(0, (lengths + 1).cumsum())
        firsts = firsts[:-1] - np.repeat(firsts[self.starts[:-1]], np.diff(self.starts))
        texts = [" ".join(words[a:b]) for a, b in pairwise(self.starts.tolist())]
        return Texts(texts, np.stack([firsts, firsts + lengths], 1))

    def ready(self, _: Spec) -> "TokenBatch":
        """The job of a batch that is made already."""
        return self


# Makes a batch. It is given the spec, so that it can travel to a worker without a lexicon.
Job = Callable[[Any], TokenBatch]


class Input:
    """Python's sequences or a file. Either can be read only once."""

    name: str
    file: Any = None  # The first `TaggedFile`, if it has tokens.
    asks_for_lemmas = False  # Whether it is CoNLL-U, and its label has LEMMA or is "all".

    def describe(self, spec: Spec) -> str:
        """How labelled input is understood."""
        return "Python's sequences"

    def own_attributes(self) -> Lexicon | None:
        """A lexicon for the attributes that the tokens name. None if the tokens are words."""
        return None

    def schema(self, *, words_only: bool, characters: bool) -> Schema:
        """The tokens as columns. With `words_only`, a treebank's other fields are not offered."""
        return Schema(1, 1)

    def tokenizer(self) -> Tokenizer | None:
        """One that suits the annotations, if the input is raw text."""
        return None

    def treebank(self) -> bytes | None:
        """All of the input, if it is CoNLL-U. It is then held, and can still be read."""
        return None

    def jobs(self, spec: Spec, coder: LabelCoder | None, *, grow: bool) -> Iterator[Job]:
        """The work of making each batch. With no coder and no growth, threads may share it."""
        raise NotImplementedError
