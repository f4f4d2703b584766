"""How examples are read: what a model remembers of it, and what one call adds.

Raw texts become hashed word and character n-grams, by the loops in src_c/maxent/ngrams.c.
"""

import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple

import numpy as np

from trfkit._core import checks
from trfkit._core.errors import InputError, ParameterError
from trfkit._data.cluster import Portable
from trfkit._io.features import Rows
from trfkit._io.layout import TableOptions
from trfkit._io.tables import TrainingLayout
from trfkit._native import maxent as native
from trfkit._native.core import Lexicon

_BATCH_CHARACTERS = 1 << 15  # So that a batch's rows stay in the cache until they are scored.
Job = Literal["train", "evaluate", "predict"]
LabelledText = tuple[Any, str, int]  # The label, the text and its line.

MIN_TO_JUDGE = 10  # Among fewer examples, every label or feature may well be new.
_MAX_LABEL_SHARE = 0.7  # With more labels for each example, most of them occur just once.


@dataclass(frozen=True, eq=False)
class NgramHasher(Portable):
    """Turns texts into rows. Once it has `buckets`, those are the attributes, in that order."""

    words: int = 2  # The longest word n-gram.
    shortest: int = 1  # Of the character n-grams. Both are 0 for none.
    longest: int = 4
    buckets: np.ndarray | None = None  # int32, rising
    idf: Any = None  # float32 [buckets] 1 + ln(texts / those that have it)

    def __post_init__(self) -> None:
        checks.integer("ngrams", self.words, 1, native.MAX_NGRAM)
        checks.integer("char_ngrams", self.longest, 0, native.MAX_NGRAM)
        checks.integer("char_ngrams", self.shortest, min(self.longest, 1), self.longest)
        if self.buckets is not None:
            steps = np.diff(self.buckets, prepend=-1, append=native.BUCKETS)
            if self.buckets.dtype != np.int32 or steps.ndim != 1 or steps.min() <= 0:
                raise InputError("its n-grams are out of order")
            is_sound = self.idf.dtype == np.float32 and self.idf.shape == self.buckets.shape
            if not (is_sound and np.all((self.idf >= 1) & (self.idf < 100))):
                raise InputError("its n-grams' frequencies do not fit them")

    @classmethod
    def of(cls, ngrams: Any, char_ngrams: Any) -> "NgramHasher":
        """From `MaxEnt`'s arguments."""
        lengths = (cls.shortest, cls.longest) if char_ngrams is None else char_ngrams or (0, 0)
        if not isinstance(lengths, tuple | list) or len(lengths) != 2:
            raise ParameterError(f"char_ngrams must be (shortest, longest) or 0, not {lengths!r}")
        return cls(cls.words if ngrams is None else ngrams, *lengths)

    @property
    def size(self) -> int:
        return native.BUCKETS if self.buckets is None else len(self.buckets)

    def keeping(self, buckets: np.ndarray, counts: np.ndarray) -> "NgramHasher":
        """The hasher with only these buckets, and an idf from how many texts have each."""
        idf = 1 + np.log(counts.max(initial=1) / counts)
        return replace(self, buckets=buckets.astype(np.int32), idf=idf.astype(np.float32))

    def rows(self, texts: Sequence[str]) -> Rows:
        """A row for each text. Before there are `buckets`, it has every bucket, and no idf."""
        # Normal forms make a text the same however it was typed. A NUL ends each for C.
        clean = [*map(partial(unicodedata.normalize, "NFKC"), texts), ""]
        if (joined := "\0".join(clean)).count("\0") > len(texts):
            joined = "\0".join(text.replace("\0", " ") for text in clean)
        data, lengths = joined.casefold().encode(errors="replace"), (self.shortest, self.longest)
        rows = Rows(*native.hash_ngrams(data, self.words, *lengths, self._numbers))
        return rows if self.buckets is None else self._weighed(rows)

    def restricted(self, rows: Rows) -> Rows:
        """Rows that were hashed before there were `buckets`, as `rows` would now give them."""
        assert self._numbers is not None
        return self._weighed(rows.renumbered(self._numbers))

    def _weighed(self, rows: Rows) -> Rows:
        offsets, attributes, values = rows.offsets, rows.attributes, rows.explicit_values()
        return Rows(offsets, attributes, native.weigh_ngrams(offsets, attributes, values, self.idf))

    @cached_property
    def _numbers(self) -> np.ndarray | None:
        """Each bucket's attribute, or -1."""
        if self.buckets is None:
            return None
        numbers = np.full(native.BUCKETS, -1, np.int32)
        numbers[self.buckets] = np.arange(len(self.buckets))
        return numbers


def runs_of(texts: list[str]) -> list[slice]:
    """Runs of the texts that are of about equal size; at least one, which may be empty."""
    ends = np.cumsum(np.fromiter(map(len, texts), np.int64, len(texts)) + 1)
    cuts = (np.flatnonzero(np.diff(ends // _BATCH_CHARACTERS)) + 1).tolist()
    return list(map(slice, [0, *cuts], [*cuts, len(texts)]))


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
