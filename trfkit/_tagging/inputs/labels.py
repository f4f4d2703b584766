"""Labels as numbers, those that are missing or uncertain included."""

import logging
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from numbers import Integral
from typing import Any

import numpy as np

from trfkit._core.errors import InputError, at_line
from trfkit._io.text import Source, name_of, read_lines, split_tokens
from trfkit._metrics.spans import Scheme

Label = str | int

MAX_LABELS = 8192
MISSING = -1
_STRAYS_NAMED = 3

_log = logging.getLogger("trfkit")


class LabelCoder:
    """Numbers labels in order of first sight. Candidate set k has the code -1 - k.

    Set 0 stands for a missing label, which may be any. Unless `grow`, a new label is an error.
    """

    def __init__(self, labels: Sequence[Label] = (), *, grow: bool = True) -> None:
        self.labels = list(labels)
        self.places: dict[Label, str] = {}  # Where each new label was first met.
        self.grows = grow
        self._codes: dict[Any, int] = {label: code for code, label in enumerate(labels)}
        self._codes[None] = MISSING
        self._sets: dict[frozenset[int], int] = {}

    def encode(self, labels: Any, length: int, place: str) -> list[int]:
        """One sequence's codes. Each label may be None or a set, and `labels` itself None."""
        if labels is None:
            return [MISSING] * length
        if isinstance(labels, str | bytes | Mapping | Set) or not isinstance(labels, Iterable):
            raise InputError(
                f"{place} must be a list with a label for each token, not {labels!r:.40}"
            )
        labels = labels.tolist() if isinstance(labels, np.ndarray) else list(labels)
        if len(labels) != length:
            raise InputError(f"{place} has {len(labels)} labels for {length} tokens; give one each")
        try:
            return list(map(self._codes.__getitem__, labels))
        except (KeyError, TypeError):
            return [self.code(label, f"{place}[{t}]") for t, label in enumerate(labels)]

    def code(self, label: Any, place: str) -> int:
        if isinstance(label, Set) and label:
            codes = frozenset(self.code(member, place) for member in sorted(label, key=str))
            if len(codes) == 1 or min(codes) < 0:
                return min(codes)
            return -2 - self._sets.setdefault(codes, len(self._sets))
        if label is None:
            return MISSING
        if not isinstance(label, str | Integral):
            raise InputError(
                f"{place} is {label!r:.40}; a label is a string, an int, None or a set of labels"
            )
        if label not in self._codes:
            self._add(str(label) if isinstance(label, str) else int(label), place)
        return self._codes[label]

    def decode(self, codes: np.ndarray) -> list[Any]:
        """The labels, sets and Nones that have those codes."""
        sets = [{self.labels[code] for code in members} for members in self._sets]
        return list(map([*self.labels, *sets[::-1], None].__getitem__, codes.tolist()))

    def candidates(self) -> np.ndarray:
        """bool [sets, labels]"""
        allowed = np.zeros((1 + len(self._sets), len(self.labels)), bool)
        allowed[0] = True
        for number, codes in enumerate(self._sets, 1):
            allowed[number, list(codes)] = True
        return allowed

    def allowed(self, codes: np.ndarray) -> np.ndarray:
        """bool [tokens, labels]: which labels each code leaves open."""
        singles = np.eye(len(self.labels), dtype=bool)
        return np.concatenate([singles, self.candidates()[::-1]])[codes]

    def name_strays(self, scheme: Scheme) -> None:
        """Warn of the labels that have no place in the scheme."""
        strays = [self.labels[number] for number in scheme.over(self.labels).strays(self.labels)]
        for label in strays[:_STRAYS_NAMED]:
            place = self.places.get(label, "the model")
            _log.warning(
                f"{place}: the label {label!r:.40} is outside the {scheme.name.upper()} scheme "
                "that the others follow; correct it"
            )
        if more := strays[_STRAYS_NAMED:]:
            _log.warning(f"{len(more):,} more labels are outside that scheme")

    def _add(self, label: Label, place: str) -> None:
        if not self.grows:
            raise InputError(f"{place} is {label!r:.40}, which is not among the model's classes_")
        if self.labels and type(label) is not type(self.labels[0]):
            raise InputError(f"{place} is {label!r:.40}; make the labels all strings or all ints")
        if len(self.labels) == MAX_LABELS:
            raise InputError(
                f"{place}: there may be {MAX_LABELS:,} different labels at most; "
                "check that the right column holds them"
            )
        self._codes[label], self.places[label] = len(self.labels), place
        self.labels.append(label)


def candidates(cell: str, missing: str | None) -> str | set[str] | None:
    """What a file's cell means where labels may be `missing`: one, a choice, or none."""
    if missing is None or cell == missing:
        return cell if missing is None else None
    members = [member.replace(r"\|", "|") for member in re.split(r"(?<!\\)\|", cell)]
    if len(members) == 1 or not all(members) or all("=" in member for member in members):
        return "|".join(members)  # As in Case=Nom|Number=Plur.
    return set(members)


def read_label_pairs(path: Source) -> Iterator[list[str | None]]:
    """A label and one that may follow it on each line. <s> and </s> are the sequence's ends."""
    for number, line in read_lines(path):
        labels = line.strip(" \t").split("\t") if "\t" in line.strip(" \t") else split_tokens(line)
        if len(labels) == 2:
            yield [None if label in ("<s>", "</s>") else label for label in labels]
        elif labels:
            raise at_line(name_of(path), number, "give a label and one that may follow it")
