"""What every input gives, and how a model tells it what to give."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from trfkit._io.columns import TokenTable
from trfkit._metrics.evaluation import Misfits
from trfkit._native.core import Lexicon
from trfkit._tagging.inputs.characters import Characters
from trfkit._tagging.inputs.labels import LabelCoder
from trfkit._tagging.inputs.tokenizer import Tokenizer


class Schema(NamedTuple):
    """What the training data's tokens looked like, so that later input is read alike."""

    columns: int  # How many there are besides the label.
    label: int  # Where the label stood among them.
    field: str | None = None  # The label's field, if the file was CoNLL-U.
    spaced_tokens: bool = False  # Whether only tabs separated the columns.
    # If the file had columns that are not read, a letter for each of its columns: "w" for the word
    # and those after it, "l" for the label, "i" for the id, and "-" for the rest.
    roles: str | None = None
    is_open: bool = False  # Whether there may have been more columns. Other programs do not say.


class ColumnSpec(NamedTuple):
    """Asks for tokens as a `TokenTable` of their first `needed` columns."""

    schema: Schema
    needed: int
    characters: bool  # Whether the tokens are characters, whose labels mark the ends of words.
    tokenizer: Tokenizer | None = None  # How training cut raw text, if it read any.


@dataclass
class AttributeSpec:
    """Asks for tokens that name their own attributes, as `Rows` over the lexicon."""

    lexicon: Lexicon
    width: int | None = None  # The columns of the matrices that training saw, if any.


Spec = ColumnSpec | AttributeSpec


class Documents(NamedTuple):
    """The raw texts that a batch's sequences were cut from."""

    records: Sequence[Mapping[str, Any]]  # Their objects, for writing back.
    texts: Sequence[str]
    offsets: np.ndarray  # [tokens, 2]: the code points of each within its text
    misfits: Misfits | None = None


class TokenBatch(NamedTuple):
    """Whole sequences. A file's also come with their text, for writing back."""

    tokens: Any  # A TokenTable or Rows, as the spec asks.
    starts: np.ndarray
    gold: np.ndarray | None = None
    weights: np.ndarray | None = None
    text: TokenTable | None = None
    plan: Any = None  # The file's `Plan`, if it has columns.
    characters: Characters | None = None
    is_first: bool = False  # Whether the file starts here.
    documents: Documents | None = None

    @classmethod
    def of_characters(cls, characters: Characters, coder: LabelCoder | None) -> "TokenBatch":
        gold = None if coder is None else characters.gold(coder)
        return cls(characters.table, characters.table.starts, gold, characters=characters)


# Makes a batch. It is given the spec, so that it can travel to a worker without a lexicon.
Job = Callable[[Any], TokenBatch]


class Input(Protocol):
    """Python's sequences or a file. Either can be read only once."""

    name: str

    def describe(self, spec: Spec) -> str:
        """How labelled input is understood."""

    def own_attributes(self) -> Lexicon | None:
        """A lexicon for the attributes that the tokens name. None if the tokens are words."""

    def schema(self, *, words_only: bool, characters: bool) -> Schema:
        """The tokens as columns. With `words_only`, a treebank's other fields are not offered."""

    def tokenizer(self) -> Tokenizer | None:
        """One that suits the annotations, if the input is raw text."""

    def jobs(self, spec: Spec, coder: LabelCoder | None, *, grow: bool) -> Iterator[Job]:
        """The work of making each batch. With no coder and no growth, threads may share it."""
