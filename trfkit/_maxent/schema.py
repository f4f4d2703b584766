"""How examples are read: what a model remembers of it, and what one call adds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from trfkit._core.errors import InputError
from trfkit._io.features import Rows
from trfkit._io.layout import TableOptions
from trfkit._io.tables import TrainingLayout
from trfkit._maxent.texts import NgramHasher
from trfkit._native.core import Lexicon

Job = Literal["train", "evaluate", "predict"]
LabelledText = tuple[Any, str, int]  # The label, the text and its line.

MIN_TO_JUDGE = 10  # Among fewer examples, every label or feature may well be new.
_MAX_LABEL_SHARE = 0.7  # With more labels for each example, most of them occur just once.


@dataclass(frozen=True)
class ExampleSchema:
    """A model's attributes, and what else it needs to read later examples as it did training's."""

    lexicon: Lexicon = field(default_factory=Lexicon)
    width: int | None = None  # Of a matrix, whose attributes are its columns' numbers.
    names: tuple[str, ...] = ()  # The columns of a data frame, or of a file with a header.
    layout: TrainingLayout | None = None
    format: str | None = None  # Of the training file.
    ngrams: NgramHasher | None = None  # Of a classifier of raw texts, which has no lexicon.
    fields: tuple[str, str] = ("text", "label")  # Of documents.

    def __post_init__(self) -> None:
        if self.names and self.width not in (None, len(self.names)):
            raise InputError("its columns do not fit their names")

    @property
    def size(self) -> int:
        """The number of attributes."""
        return self.ngrams.size if self.ngrams else len(self.lexicon)

    @cached_property
    def named_lexicon(self) -> Lexicon:
        """The attributes, with a matrix's numbers replaced by its columns' names."""
        if self.width is None or not self.names:
            return self.lexicon
        return Lexicon(self.names[int(column)] for column in self.lexicon)

    def keeping(
        self, kept: np.ndarray, counts: np.ndarray
    ) -> tuple["ExampleSchema", Callable[[Rows], Rows]]:
        """The schema with only these attributes, which occur so often, and its change to rows."""
        if self.ngrams:
            ngrams = self.ngrams.keeping(kept, counts)
            return replace(self, ngrams=ngrams), ngrams.restricted
        if len(kept) == (size := self.size):
            return self, lambda rows: rows
        lexicon = Lexicon(self.lexicon[attribute] for attribute in kept)
        return replace(self, lexicon=lexicon), lambda rows: rows.restricted(kept, size)

    def state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """As a model file holds it."""
        meta: dict[str, Any] = {"width": self.width, "columns": self.names, "format": self.format}
        meta["layout"] = self.layout and tuple(self.layout)
        if (own := self.ngrams) and own.buckets is not None:
            meta |= {"ngrams": (own.words, own.shortest, own.longest), "fields": self.fields}
            return meta, {"buckets": own.buckets, "idf": own.idf}
        text, offsets = self.lexicon.to_arrays()
        return meta, {"attribute_text": text, "attribute_offsets": offsets}

    @classmethod
    def restored(cls, meta: dict[str, Any], arrays: dict[str, np.ndarray]) -> "ExampleSchema":
        layout = TrainingLayout(*meta["layout"]) if meta["layout"] else None
        schema = cls(Lexicon(), meta["width"], tuple(meta["columns"]), layout, meta["format"])
        if "ngrams" in meta:
            (words, shortest, longest), (text, label) = meta["ngrams"], meta["fields"]
            ngrams = NgramHasher(words, shortest, longest, arrays["buckets"], arrays["idf"])
            return replace(schema, ngrams=ngrams, fields=(text, label))
        lexicon = Lexicon.from_arrays(arrays["attribute_text"], arrays["attribute_offsets"])
        return replace(schema, lexicon=lexicon)


@dataclass(frozen=True)
class ReadOptions:
    """How one call reads its input. In training, the first examples settle the schema."""

    job: Job
    schema: ExampleSchema
    text_schema: ExampleSchema  # The one to use if the input turns out to be raw texts.
    is_settled: bool
    is_general: bool
    classes: Sequence[Any]  # Of a fitted model.
    format: str | None
    encoding: str
    table: TableOptions
    has_labels: bool  # Unless the user says that files have none.
    fields: tuple[str, str]  # The keys of a document's text and of its label.
    skip_bad: bool
    threads: int

    @property
    def needs_labels(self) -> bool:
        return self.job != "predict"

    @cached_property
    def places(self) -> dict[str, int]:
        """Each class's place, by its spelling in a file."""
        return {spelt(label): at for at, label in enumerate(self.classes)}

    def settled(self, schema: ExampleSchema) -> "ReadOptions":
        return replace(self, schema=schema, text_schema=schema, is_settled=True)


class ExampleBatch(NamedTuple):
    """What every kind of input becomes. In the general form, each outcome is a row."""

    schema: ExampleSchema  # How it was read.
    rows: Rows
    labels: list[Any]
    gold: np.ndarray  # int32 [rows] A place in `labels`. Lines without labels leave it empty.
    source: str = "X"
    lines: Sequence[int] | np.ndarray | None = None  # [rows] In a file.
    starts: np.ndarray | None = None  # [examples + 1] In the general form.
    weights: np.ndarray | None = None  # [rows]
    file: Any = None  # The `ExampleFile`, if it is from lines or a table.

    @property
    def size(self) -> int:
        """The number of examples."""
        return len(self.rows.offsets if self.starts is None else self.starts) - 1


def hashed(schema: ExampleSchema, source: str, texts: list[LabelledText]) -> ExampleBatch:
    """A batch of a file's raw texts."""
    assert schema.ngrams is not None
    labels, strings, lines = zip(*texts, strict=True)
    return ExampleBatch(schema, schema.ngrams.rows(strings), *numbered(labels), source, lines)


def numbered(labels: Sequence[Any]) -> tuple[list[Any], np.ndarray]:
    """The different labels, and each one's place among those."""
    places = {label: place for place, label in enumerate(dict.fromkeys(labels))}
    return list(places), np.fromiter(map(places.get, labels), np.int32, len(labels))


def spelt(label: object) -> str:
    """A label as a file has it."""
    return repr(label + 0).removesuffix(".0") if isinstance(label, float) else str(label)


def are_too_many(labels: int, examples: int) -> bool:
    """Whether what was taken for classes is more like ids, words or measurements."""
    return examples >= MIN_TO_JUDGE and labels > _MAX_LABEL_SHARE * examples
