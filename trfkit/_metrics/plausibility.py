"""Signs that the labels which were read are not the ones that the user meant."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple

_MIN_EXAMPLES = 10  # In fewer, every label may well differ.
_MAX_LABELS = 0.7  # As a share of the examples. With more, most labels occur just once.
_HEADINGS = frozenset(
    [
        "category",
        "chunk",
        "class",
        "entity",
        "gold",
        "intent",
        "label",
        "labels",
        "ner",
        "ner_tag",
        "ner_tags",
        "pos",
        "pos_tag",
        "sentiment",
        "tag",
        "tags",
        "target",
        "topic",
        "upos",
        "xpos",
        "y",
    ]
)


class Doubt(NamedTuple):
    """The remedy depends on the file's kind, so the caller adds it."""

    kind: Literal["many", "one", "header"]
    problem: str


def label_doubts(counts: Mapping[Any, int], first: Any, unit: str = "examples") -> Iterator[Doubt]:
    """`counts` says how many examples have each label, and `first` is the first example's."""
    labels, examples = sum(count > 0 for count in counts.values()), sum(counts.values())
    if examples >= _MIN_EXAMPLES and labels > _MAX_LABELS * examples:
        yield Doubt("many", f"there are {labels:,} different labels for {examples:,} {unit}")
    elif labels == 1 and examples > 1:
        only = max(counts, key=counts.__getitem__)
        yield Doubt("one", f"all {examples:,} {unit} have the one label {only!r:.40}")
    if examples > 2 and counts.get(first) == 1 and is_heading(first):
        yield Doubt("header", f"the first label, {first!r}, occurs once and looks like a header")


def is_heading(label: Any) -> bool:
    return str(label).casefold().replace(" ", "_").replace("-", "_") in _HEADINGS
