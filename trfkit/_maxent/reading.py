"""Training data as shards, in memory, on disk or on workers, and the signs that it is misread."""

import logging
import os
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, takewhile
from typing import Any

import numpy as np

from trfkit._core.errors import InputError
from trfkit._data.reading import read_shards
from trfkit._data.shards import Shard, Shards, Whole
from trfkit._io.documents import FORMATS
from trfkit._io.folders import files_of, name_of_all
from trfkit._io.layout import name_key
from trfkit._io.tables import Table
from trfkit._io.text import Source
from trfkit._maxent import examples
from trfkit._maxent.documents import RawTextFile, folder_labels, opened
from trfkit._maxent.examples import MIN_TO_JUDGE, Schema, are_too_many, unlabelled, weights_of
from trfkit._maxent.files import ROLES, ExampleFile, FileSettings, LabelledRows, sources_of
from trfkit._native.core import Lexicon

WHOLE_BYTES = 24 << 20  # Data up to this size stays in memory, where training needs ten times it.
_LABELS_SHOWN, _MIN_ROWS, _MAX_TITLE_LINES = 8, 4, 5
_RARER = 4  # So many times, for a label to be a misspelling of another and not its own class.

logger = logging.getLogger(__name__)


@dataclass
class ExampleCounter:
    """Reads files for `read_shards`. Labels are numbered in the order of `counts`."""

    sources: Iterable[ExampleFile | RawTextFile]
    schema: Schema
    files: list[str] = field(default_factory=list)
    on_worker: Any = None
    counts: Counter[str] = field(default_factory=Counter)
    places: dict[str, str] = field(default_factory=dict)  # Where each label first stands.
    entries: Counter[str] = field(default_factory=Counter)  # The features of each label's examples.

    @property
    def attributes(self) -> int:
        return len(self.schema.lexicon)

    def batches(self) -> Iterator[Shard]:
        numbers: dict[str, int] = {}
        for batch in (x for file in self.sources for x in file.batches(self.schema, grow=True)):
            self._count(batch)
            own = np.array([numbers.setdefault(x, len(numbers)) for x in batch.labels], np.int32)
            yield Shard.of(batch.rows, None, own[batch.gold], None)

    def delegate(self) -> Callable[[int, list[str]], "ExampleCounter"]:
        self.counts, self.entries = Counter(), Counter()  # A worker counts the first batch again.
        return self.on_worker

    def findings(self) -> Any:
        return self.schema.lexicon, self.counts, self.places, self.entries

    def merge(self, findings: Any) -> tuple[np.ndarray | None, np.ndarray]:
        lexicon, counts, places, entries = findings
        self.counts.update(counts)
        self.entries.update(entries)
        self.places = places | self.places
        numbers = {label: number for number, label in enumerate(self.counts)}
        labels = np.array([numbers[label] for label in counts], np.int32)
        attributes = np.fromiter(map(self.schema.lexicon.add, lexicon), np.int32)
        return None if self.schema.ngrams else attributes, labels

    def _count(self, batch: LabelledRows) -> None:
        _, firsts, counts = np.unique(batch.gold, return_index=True, return_counts=True)
        entries = np.bincount(batch.gold, np.diff(batch.rows.offsets))
        for at, label in enumerate(batch.labels):
            self.counts[label] += int(counts[at])
            self.entries[label] += int(entries[at])
            self.places.setdefault(label, f"{batch.source}, line {batch.lines[firsts[at]]}")


def read_training(
    X: Any, y: Any, sample_weight: Any, settings: FileSettings, general: bool, whole: bool
) -> tuple[Shards[Shard], Schema, list[Any]]:
    """The examples, how they were read, and the labels in sorted order.

    Unless it must be `whole`, the data of large files waits on disk.
    """
    if sources := sources_of(X, general, labelled=settings.labelled, y=y):
        return _read_files(sources, settings, sample_weight, whole)
    X, are_texts = examples.sorted_out(X, y, fields := settings.fields(None))
    if (are_texts or settings.wants_texts) and not general:
        texts, y = examples.texts_of(X, y, fields)
        schema = Schema(ngrams=settings.ngrams, fields=fields)
        shard = unlabelled(settings.ngrams.rows(texts))
    else:
        schema, shard = Schema.learn(X, general)
    shard, labels = examples.with_answers(shard, y, sample_weight, general)
    return Whole(shard), schema, labels


def _read_files(
    sources: list[Source], settings: FileSettings, sample_weight: Any, whole: bool
) -> tuple[Shards[Shard], Schema, list[Any]]:
    """Later files are read as a model trained on the first reads them."""
    name, paths = name_of_all(sources), files_of(sources)
    is_series = paths != [os.fspath(sources[0])]
    labels = folder_labels(sources, settings)
    # Files above the first example are dropped, so that a worker starts from the same one.
    while paths and (first := next(opened(paths[:1], settings, None, labels))).is_empty:
        del paths[0]
    if not paths:
        raise InputError(f"{name} has no examples; give at least one")
    trained = first.schema

    def on_worker(start: int, paths: list[str]) -> ExampleCounter:
        own = opened(paths[: not start], settings, None, labels)
        later = opened(paths[not start :], settings, trained, labels)
        return ExampleCounter(chain(own, later), replace(trained, lexicon=Lexicon()))

    files = chain([first], opened(paths[1:], settings, trained, labels))
    schema = replace(trained, lexicon=Lexicon())
    reader = ExampleCounter(files, schema, paths if is_series else [], on_worker)
    shards = read_shards(reader, WHOLE_BYTES, may_split=not whole and sample_weight is None)
    counts = reader.counts
    commonest = ", ".join(f"{y!r:.24} {n:,}" for y, n in counts.most_common(_LABELS_SHOWN))
    logger.info(
        f"{name}: {counts.total():,} examples ({first.describe()}); "
        f"{len(counts):,} labels: {commonest}{', ...' * (len(counts) > _LABELS_SHOWN)}"
    )
    if problem := next(_misreadings(first, reader, settings), None):
        raise InputError(problem)
    places = {label: place for place, label in enumerate(sorted(counts))}
    numbers = np.array([places[label] for label in counts], np.int32)
    data = shards.viewed(partial(_completed, numbers, sample_weight))
    return data, schema, list(places)


def _completed(numbers: np.ndarray, sample_weight: Any, shard: Shard) -> Shard:
    weights = weights_of(sample_weight, len(shard.gold))
    return unlabelled(shard.rows)._replace(gold=numbers[shard.gold], weights=weights)


def _misreadings(
    file: ExampleFile | RawTextFile, found: ExampleCounter, settings: FileSettings
) -> Iterator[str]:
    """The signs that the file is misread, the surest first, each with the option to allow it."""
    if isinstance(file, ExampleFile) and file.table:
        yield from _misread_columns(file, file.table, found)
    counts, kinds = found.counts, {isinstance(label, str) for label in found.counts}
    if len(kinds) > 1:
        yield f"{file.name} has both strings and numbers as labels; give all of one kind"
    if settings.options.label is None and file.format != "folders":
        place: object = file.table.columns["label"] if file.table else 0
        place = repr(file.schema.fields[1]) if file.format in FORMATS else place
        remedy = f"or give `label={place}` if the labels are right"
        if are_too_many(len(counts), counts.total()):
            yield (
                f"{file.name} has {len(counts):,} labels for {counts.total():,} examples; group "
                f"them into classes, {remedy}"
            )
        for label, problem in _stray_labels(found) if all(kinds) else ():
            yield f"{found.places[label]}: the label {label!a:.40} {problem}, {remedy}"


def _misread_columns(file: ExampleFile, table: Table, found: ExampleCounter) -> Iterator[str]:
    options, counts, total = file.settings.options, found.counts, found.counts.total()
    column, names, start = table.columns["label"], table.layout.names, file.first_labels[0]
    remedy = f"give `label={column}` if the labels are right"
    if options.header is None and not names and _starts_with_title(file.first_labels, counts):
        yield (
            f"{found.places[start]}: the first label, {start!r:.40}, occurs once and may be a "
            "header or a title; give `header=True` if so, or else `header=False`"
        )
    if options.label is None and not (names and name_key(names[column]) in ROLES.names["label"]):
        if _ends_with_label(file):
            problem = "the last column looks more like the label than the first"
            yield f"{file.name}: {problem}; give `label=-1`, or {remedy}"
        if len(counts) == 1 < total or are_too_many(len(counts), total) or _are_words(file):
            yield (
                f"{file.name} has {len(counts):,} label(s) for {total:,} examples; choose their "
                f"column with `label=` and the separator with `separator=`, or {remedy}"
            )
    is_judged = file.format == "text" and not file.settings.format and total >= 2 * MIN_TO_JUDGE
    if is_judged and 0 < found.attributes == found.entries.total():
        yield (
            f"no feature occurs twice in {file.name}; put white space between an example's "
            "features, or give `ngrams=2` for raw text, or `file_format='text'` if they are right"
        )
    if (
        file.format == "text"
        and found.attributes
        and options.header is None
        and _mixes_columns(file)
    ):
        yield (
            f"{file.name} has the same token in two columns; name them in a first row and give "
            "`header=True`, or give `header=False` to make it one feature"
        )


def _starts_with_title(labels: list[str], counts: Counter[str]) -> bool:
    """Whether the first row names a column, or the first few alone have labels that occur once."""
    leading = len(list(takewhile(lambda label: counts[label] == 1, labels[:_MAX_TITLE_LINES])))
    is_alone = leading == sum(count == 1 for count in counts.values())
    is_heading = name_key(labels[0]) in ROLES.names["label"] and counts.total() >= _MIN_ROWS
    return leading > 0 and (is_heading or (is_alone and counts.total() - leading >= _MIN_ROWS))


def _ends_with_label(file: ExampleFile) -> bool:
    """Whether the rows end in one of a few plain words that occur nowhere else."""
    rows = list(filter(None, file.first_rows))
    last = {row[-1] for row in rows}
    firsts = Counter(file.first_labels)
    are_fewer = len(last) < len(firsts) if 1 in firsts.values() else 2 * len(last) <= len(firsts)
    are_plain = all("=" not in token and token.strip(".?!\"')") for token in last)
    elsewhere = sum(not last.isdisjoint(row[:-1]) for row in rows)
    are_few = 2 <= len(last) <= len(rows) / 2
    return are_few and are_fewer and are_plain and 10 * elsewhere <= len(rows)


def _are_words(file: ExampleFile) -> bool:
    """Whether the labels are just first words: they are features too, and many occur only once."""
    firsts, words = Counter(file.first_labels), {x.lower() for row in file.first_rows for x in row}
    singles = sum(count == 1 for count in firsts.values())
    featured = sum(count for label, count in firsts.items() if label.lower() in words)
    return singles >= max(MIN_TO_JUDGE, len(firsts) / 2) and 2 * featured > firsts.total()


def _stray_labels(found: ExampleCounter) -> Iterator[tuple[str, str]]:
    """The labels that are likely to be slips, each with what is wrong."""
    commonest: dict[str, str] = {}
    for label, count in found.counts.most_common():
        # NFKC makes a no-break space, which joins a label to the next word, a plain one.
        key = unicodedata.normalize("NFKC", label).casefold().strip(" .,;:\"'")
        usual = commonest.setdefault(
            (key if " " in label else key.partition(" ")[0]) or label, label
        )
        if count * _RARER <= found.counts[usual]:
            yield label, f"is a class apart from {usual!a:.40}; spell them alike"
        elif count == 1 and not found.entries[label] and found.attributes:
            yield label, "occurs once, with no features; take out what is no example"


def _mixes_columns(file: ExampleFile) -> bool:
    """Whether a table without a header has a token in each cell, and columns that share some."""
    table, rows = file.table, file.first_rows
    if not table or table.layout.separator == " " or table.layout.names or "word" in table.columns:
        return False
    if set(map(len, rows)) != {table.layout.width - len(table.columns)}:
        return False
    values = [set(column) for column in zip(*rows, strict=True)]
    return sum(map(len, values)) > len(set().union(*values))
