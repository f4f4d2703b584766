"""The signs that a file is misread. Each refusal names the option that lets the file through."""

import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

import numpy as np

from trfkit._core.errors import InputError
from trfkit._io.documents import FORMATS
from trfkit._io.layout import TOTALS, name_key
from trfkit._io.tables import Table
from trfkit._maxent.files import ROLES, ExampleFile
from trfkit._maxent.schema import MIN_TO_JUDGE, ExampleBatch, ReadOptions, are_too_many

_MIN_ROWS, _MAX_TITLE_LINES = 4, 5
_RARER = 4  # So many times, for a label to be a misspelling of another and not its own class.


@dataclass
class LabelCensus:
    """For each label: its examples, their features, and where it first stands."""

    counts: Counter[Any] = field(default_factory=Counter)
    entries: Counter[Any] = field(default_factory=Counter)
    places: dict[Any, str] = field(default_factory=dict)

    def add(self, batch: ExampleBatch) -> None:
        entries = np.bincount(batch.gold, np.diff(batch.rows.offsets))
        found = np.unique(batch.gold, return_index=True, return_counts=True)
        for at, first, count in np.transpose(found).tolist():
            self.counts[label := batch.labels[at]] += count
            self.entries[label] += int(entries[at])
            if batch.lines is not None:
                self.places.setdefault(label, f"{batch.source}, line {batch.lines[first]}")

    def merge(self, later: "LabelCensus") -> None:
        self.counts.update(later.counts)
        self.entries.update(later.entries)
        self.places = later.places | self.places


def check_later_file(file: ExampleFile) -> None:
    """Refuse a file whose first rows do not suit the fitted model."""
    options, lexicon = file.options, file.lexicon
    features = [x for x in file.first_labels if x not in options.places and lexicon.find(x) >= 0]
    if options.table.label is None and 2 * len(features) > len(file.first_labels):
        raise InputError(
            f"{file.name}: what is read as the label, such as {features[0]!r:.40}, is mostly one "
            "of the model's features; give `label=False` if there is none, or its column, as in "
            "`label=0`"
        )
    is_judged = file.format == "text" and not options.format and len(lexicon)
    is_known = (lexicon.find(token) >= 0 for row in file.first_rows for token in row)
    if is_judged and len(file.first_rows) >= MIN_TO_JUDGE and not any(is_known):
        raise InputError(
            f"{file.name} starts with no feature that the model knows; give it the columns and "
            "the spelling that training had, or `file_format='text'` to go on"
        )


def misreadings(first: ExampleBatch, found: LabelCensus, options: ReadOptions) -> Iterator[str]:
    """The signs that the training files are misread, the surest first."""
    table, schema = first.file and first.file.table, first.schema
    if table:
        yield from _misread_columns(first.file, table, found)
    counts, kinds = found.counts, {isinstance(label, str) for label in found.counts}
    if len(kinds) > 1:
        yield f"{first.source} has both strings and numbers as labels; give all of one kind"
    if options.table.label is None and schema.format != "folders":
        place = table.columns["label"] if table else 0
        place = repr(schema.fields[1]) if schema.format in FORMATS else place
        remedy = f"or give `label={place}` if the labels are right"
        if are_too_many(len(counts), counts.total()):
            yield (
                f"{first.source} has {len(counts):,} labels for {counts.total():,} examples; group "
                f"them into classes, {remedy}"
            )
        for label, problem in _stray_labels(found) if all(kinds) else ():
            yield f"{found.places[label]}: the label {label!a:.40} {problem}, {remedy}"


def _misread_columns(file: ExampleFile, table: Table, found: LabelCensus) -> Iterator[str]:
    options, counts, total = file.options.table, found.counts, found.counts.total()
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
    if file.format != "text" or not len(file.lexicon):
        return
    is_judged = not file.options.format and total >= 2 * MIN_TO_JUDGE
    if is_judged and len(file.lexicon) == found.entries.total():
        yield (
            f"no feature occurs twice in {file.name}; put white space between an example's "
            "features, or give `ngrams=2` for raw text, or `file_format='text'` if they are right"
        )
    if options.header is None and _mixes_columns(file, table):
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
    are_rare = 2 * sum(count == 1 for count in firsts.values()) > len(firsts)
    are_fewer = len(last) < len(firsts) if are_rare else 2 * len(last) <= len(firsts)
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


def _stray_labels(found: LabelCensus) -> Iterator[tuple[str, str]]:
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
        elif count == 1 and TOTALS.fullmatch(label):
            yield label, "starts a row of totals; take out what is no example"
        elif count == 1 and not found.entries[label] and found.entries.total():
            yield label, "occurs once, with no features; take out what is no example"


def _mixes_columns(file: ExampleFile, table: Table) -> bool:
    """Whether a table without a header has a token in each cell, and columns that share some."""
    rows = file.first_rows
    if table.layout.separator == " " or table.layout.names or "word" in table.columns:
        return False
    if set(map(len, rows)) != {table.layout.width - len(table.columns)}:
        return False
    values = [set(column) for column in zip(*rows, strict=True)]
    return sum(map(len, values)) > len(set().union(*values))
