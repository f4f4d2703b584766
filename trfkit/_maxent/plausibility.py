"""Saying what was read from a file of examples, and where that is unlikely to be what was meant."""

import logging
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import takewhile

import numpy as np

from trfkit._maxent.files import INDEXED_VALUE, NUMBER, EncodedBatch, ExampleBatch, ExampleFile
from trfkit._metrics.plausibility import is_heading, label_doubts
from trfkit._native.core import Lexicon

_SAMPLE = 500  # Rows: the features are judged by the first so many.
_MIN_ROWS = 4
_MIN_TO_REPEAT = 20
_RARER = 4  # So many times, for a label to be a misspelling of another and not its own class.
_LABELS_SHOWN = 8
_MAX_TITLE_LINES = 5
_MEASURED = re.compile(rb"[^=]+=-?[0-9]+\.[0-9]+")
_COLUMN_REMEDY = "choose the label's column with --label, or the separator with --separator"

logger = logging.getLogger(__name__)


@dataclass
class Census:
    """What the files of examples hold, gathered a batch at a time."""

    counts: Counter[str] = field(default_factory=Counter)
    places: dict[str, str] = field(default_factory=dict)  # Where each label first stands.
    bare: dict[str, None] = field(default_factory=dict)  # The labels of examples without features.
    entries: int = 0

    def add(self, name: str, batch: EncodedBatch) -> None:
        self.counts.update(labels := batch.labels)
        if len(self.counts) > len(self.places):
            firsts = dict(zip(labels[::-1], batch.lines[::-1].tolist(), strict=True))
            for label in firsts.keys() - self.places.keys():
                self.places[label] = f"{name}, line {firsts[label]}"
        empty = np.flatnonzero(np.diff(batch.rows.offsets) == 0).tolist()
        self.bare |= dict.fromkeys(map(labels.__getitem__, empty))
        self.entries += len(batch.rows.attributes)

    def merge(self, later: "Census") -> None:
        self.counts.update(later.counts)
        self.places, self.bare = later.places | self.places, self.bare | later.bare
        self.entries += later.entries


def report_training(name: str, file: ExampleFile, census: Census, attributes: int) -> None:
    """`file` is the first that has an example."""
    counts, columns, first = census.counts, file.table, file.first
    assert first is not None
    commonest = ", ".join(f"{y!r:.24} {n:,}" for y, n in counts.most_common(_LABELS_SHOWN))
    logger.info(
        f"{name}: {counts.total():,} examples, {_described(file)}; {attributes:,} attributes; "
        f"{len(counts):,} labels: {commonest}{', ...' * (len(counts) > _LABELS_SHOWN)}"
    )
    problems = [*_label_problems(file, first, first.labels, counts)][:1]
    if not problems and (stray := next(_stray_labels(census), None)):
        logger.warning(f"{census.places[stray[0]]}: {stray[1]}")
    if attributes == census.entries and counts.total() >= _MIN_TO_REPEAT and not problems:
        problems.append("no feature occurs twice; put white space between an example's features")
    if file.format == "text":
        problems += _value_problems(first.features[:_SAMPLE])
    if columns and not problems and _mixes_columns(file, first):
        problems.append(
            "the same token in two columns is one feature; to tell the columns apart, name them in "
            "a first row and give --header"
        )
    if columns and "word" in columns.columns and "word" not in columns.layout.options.columns:
        problems += [
            f"the column {name!r} is not read; to read it, rename the text's column, and to leave "
            "it out quietly, name the text's with --word"
            for name in [
                columns.layout.names[at] for at in columns.others[:1] if columns.layout.names
            ]
        ]
    for problem in problems:
        logger.warning(f"{file.name}, line {first.lines[0]}: {problem}")


def check_labels(
    file: ExampleFile, batch: ExampleBatch, known: Collection[str], attributes: Lexicon
) -> None:
    """Warn if a later file's labels, which prediction passes over, are rather features."""
    labels = batch.labels[:_SAMPLE]
    features = sum(label not in known and attributes.find(label) >= 0 for label in labels)
    if 2 * features > len(labels):
        logger.warning(
            f"{file.name}, line {batch.lines[0]}: what is read as the label is mostly one of the "
            "model's features; give --no-label if there is none, or its column with --label"
        )


def _described(file: ExampleFile) -> str:
    if (columns := file.table) is None:
        return "as svmlight"
    where = {role: f"column {at!r}" for role, at in columns.remembered().columns.items()}
    features = where.get("word") or "the others" + ", by name" * bool(file.names)
    ids = f", ids in {where['id']}" if "id" in where else ""
    return (
        f"in {columns.layout.describe()}; labels in {where['label']}{ids}, features in {features}"
    )


def _label_problems(
    file: ExampleFile, first: ExampleBatch, labels: Sequence[str], counts: Counter[str]
) -> Iterator[str]:
    """The surest first."""
    is_table = file.table is not None
    options = file.table.layout.options if file.table else None
    if labels[0].startswith(('{"', '[{"')):
        yield "this is JSON; write the label and the features of each example as a row of a table"
    doubts = {doubt.kind: doubt.problem for doubt in label_doubts(counts, labels[0])}
    if options and options.header is None and _starts_with_title(labels, counts):
        problem = (
            f"the first label, {labels[0]!r:.40}, occurs once and looks like a header or title"
        )
        yield f"{problem}; take the line out, or give --header, or --no-header if it is an example"
    if options and options.label is None and file.format == "text" and _ends_with_label(first):
        yield "the last column looks more like the label than the first; choose with --label -1"
    for kind in ("many", "one"):
        if kind in doubts:
            yield f"{doubts[kind]}; {_COLUMN_REMEDY if is_table else 'put the label first'}"


def _stray_labels(census: Census) -> Iterator[tuple[str, str]]:
    """Labels that are likely to be slips, each with what to say of it."""
    counts = census.counts
    commonest: dict[str, str] = {}
    for label, count in counts.most_common():
        # NFKC makes a no-break space, which joins a label to the next word, a plain one.
        key = unicodedata.normalize("NFKC", label).casefold().strip(" .,;:\"'")
        joined = key.partition(" ")[0] if " " not in label else key
        usual = commonest.setdefault(joined or label, label)
        if count * _RARER <= counts[usual]:
            yield (
                label,
                f"the label {label!a:.40} is a class apart from {usual!a:.40}; spell them alike",
            )
    for label in census.bare:
        if counts[label] == 1:
            yield (
                label,
                f"{label!r:.40} is read as a label, with no features; take out what is no example",
            )


def _starts_with_title(labels: Sequence[str], counts: Counter[str]) -> bool:
    """Whether the first row names a column, or the first few alone have labels that occur once."""
    leading = len(list(takewhile(lambda label: counts[label] == 1, labels[:_MAX_TITLE_LINES])))
    if not leading or counts.total() < _MIN_ROWS:
        return False
    singles = sum(count == 1 for count in counts.values())
    is_alone = leading == singles and counts.total() - leading >= _MIN_ROWS
    return is_alone or is_heading(labels[0])


def _ends_with_label(batch: ExampleBatch) -> bool:
    """Whether the rows end in one of a few plain words that occur nowhere else."""
    rows = [row for row in batch.features[:_SAMPLE] if row]
    last = Counter(row[-1] for row in rows)
    if len(rows) < _MIN_ROWS or not 2 <= len(last) <= len(set(batch.labels[:_SAMPLE])) / 2:
        return False
    plain = all(b"=" not in token and token.strip(b".?!\"')") for token in last)
    elsewhere = sum(not last.keys().isdisjoint(row[:-1]) for row in rows)
    return plain and 10 * elsewhere <= len(rows)


def _mixes_columns(file: ExampleFile, batch: ExampleBatch) -> bool:
    """Whether a table without a header has a token in each cell, and columns that share some."""
    columns, rows = file.table, batch.features[:_SAMPLE]
    if not columns or columns.layout.separator == " " or columns.layout.names:
        return False
    cells = columns.layout.width - 1 - ("id" in columns.columns)
    if file.format != "text" or "word" in columns.columns or set(map(len, rows)) != {cells}:
        return False
    values = [set(column) for column in zip(*rows, strict=True)]
    return sum(map(len, values)) > len(set().union(*values))


def _value_problems(rows: list[list[bytes]]) -> list[str]:
    tokens = [token for row in rows for token in row]
    if tokens and all(map(INDEXED_VALUE.fullmatch, tokens)):
        return [
            "this looks like svmlight, but each INDEX:VALUE is being read as a name; "
            "train with --format svmlight (file_format= in Python)"
        ]
    numbers = defaultdict(list)
    for token in tokens:
        name, _, number = token.rpartition(b"=" if _MEASURED.fullmatch(token) else b":")
        if NUMBER.fullmatch(number) and not name[:1].isdigit():  # 10:30 is a time.
            numbers[name].append(token)
    bare = [token for token in numbers.pop(b"", []) if b"." in token]
    valued = [token for each in numbers.values() for token in each]
    varied = any(len(set(each)) > 2 or b"." in each[0] for each in numbers.values())
    if varied and 2 * len(valued) > len(rows):
        example = valued[0]
    elif 2 * len(bare) > len(tokens):
        example = bare[0]
    else:
        return []
    return [
        f"features such as {example.decode()!r:.40} are being read as names; if their numbers are "
        "values, write NAME:NUMBER and train with --format values (file_format= in Python)"
    ]
