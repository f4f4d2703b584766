"""Spans, as labels such as B-PER and I-PER mark them."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

OUTSIDE, BEGIN, INSIDE, END, SINGLE = range(5)

# BILOU and BMES are BIOES under other names.
_ROLES = {"B": BEGIN, "I": INSIDE, "M": INSIDE, "E": END, "L": END, "S": SINGLE, "U": SINGLE}
_SPAN_LABEL = re.compile(r"([BIMELSU])(?:[-_](.*))?", re.DOTALL)


class Spans(NamedTuple):
    """Span k has the tokens from `starts[k]` up to `ends[k]`."""

    starts: np.ndarray
    ends: np.ndarray
    types: np.ndarray


class Scheme(NamedTuple):
    """What each label says about spans. One that is not of that form is outside them."""

    roles: np.ndarray
    types: np.ndarray  # Places in `type_names`; -1 outside.
    type_names: list[str]
    describes_spans: bool

    @classmethod
    def of(cls, labels: Sequence[object]) -> "Scheme":
        matches = [_SPAN_LABEL.fullmatch(str(label)) for label in labels]
        names = sorted({match[2] or "" for match in matches if match})
        roles = np.array([_ROLES[match[1]] if match else OUTSIDE for match in matches], int)
        types = np.array([names.index(match[2] or "") if match else -1 for match in matches], int)
        regular = all(match or label == "O" for match, label in zip(matches, labels, strict=True))
        return cls(roles, types, names, regular and bool(names))

    @property
    def marks_ends(self) -> bool:
        return bool(np.isin(self.roles, (END, SINGLE)).any())

    def continues(self, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        """Whether two labels in a row belong to one span."""
        is_open = (self.roles == BEGIN) | (self.roles == INSIDE)
        goes_on = (self.roles == INSIDE) | (self.roles == END)
        return is_open[before] & goes_on[after] & (self.types[before] == self.types[after])

    def spans(self, labels: np.ndarray, starts: np.ndarray, *, strict: bool = False) -> Spans:
        """The spans in sequences of label numbers.

        As in conlleval, any label but O can open a span. If `strict`, only well-formed ones count.
        """
        joined = np.zeros(len(labels) + 1, bool)
        joined[1:-1] = self.continues(labels[:-1], labels[1:])
        joined[starts] = False
        roles = self.roles[labels]
        first = np.flatnonzero((roles != OUTSIDE) & ~joined[:-1])
        last = np.flatnonzero((roles != OUTSIDE) & ~joined[1:])
        if strict:
            sound = roles[first] == BEGIN
            if self.marks_ends:
                sound = (sound & (roles[last] == END)) | (roles[first] == SINGLE)
            first, last = first[sound], last[sound]
        return Spans(first, last + 1, self.types[labels[first]])
