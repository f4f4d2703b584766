"""What labels hold: spans, as B-PER and I-PER mark them, and parts, as in NOUN|Case=Nom."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from trfkit._core import checks
from trfkit._core.errors import ParameterError

OUTSIDE, BEGIN, INSIDE, END, SINGLE = range(5)

# The roles that each scheme has. Where several fit some labels equally, the first is meant.
SCHEMES = {
    "iob2": (BEGIN, INSIDE),
    "bioes": (BEGIN, INSIDE, END, SINGLE),
    "ioe2": (INSIDE, END),
    "iob1": (BEGIN, INSIDE),
    "ioe1": (INSIDE, END),
    "io": (INSIDE,),
}
_ALIASES = {"bio": "iob2", "iobes": "bioes", "bilou": "bioes", "bmes": "bioes"}
_ROLES = {"B": BEGIN, "I": INSIDE, "M": INSIDE, "E": END, "L": END, "S": SINGLE, "U": SINGLE}

_PREFIX = re.compile(r"(?P<role>[BIMELSU])(?:[-_](?P<type>.*))?", re.DOTALL)
_SUFFIX = re.compile(r"(?P<type>.+)[-_](?P<role>[BIMELSU])", re.DOTALL)
_LOWER_CASE = re.compile(r"(?P<role>[bies])[-_](?P<type>.+)", re.DOTALL)
_WHOLE = re.compile(r"(?:[BI][-_])?(?P<role>)(?P<type>(?![Oo0]$).+)", re.DOTALL)  # PER for I-PER.
_PART = re.compile(r"[^ |:;+]+")


class Spans(NamedTuple):
    """Span k has the tokens from `starts[k]` up to `ends[k]`."""

    starts: np.ndarray
    ends: np.ndarray
    types: np.ndarray

    def chosen(self, marks: np.ndarray) -> "Spans":
        return Spans(*(part[marks] for part in self))

    def found_in(self, others: "Spans") -> np.ndarray:
        """Which of these the others have too, with the same extent and type."""
        at = np.searchsorted(others.starts, self.starts)
        pairs = zip(self, others, strict=True)
        return np.all([own == np.append(theirs, -1)[at] for own, theirs in pairs], axis=0)


class Scheme(NamedTuple):
    """What each label says about spans. One that is not of the scheme's form is outside them."""

    name: str
    form: re.Pattern[str]
    describes_spans: bool
    roles: np.ndarray
    types: np.ndarray  # Places in `type_names`; -1 outside.
    type_names: list[str]
    is_given: bool = False  # Whether the user named it.

    @classmethod
    def of(cls, labels: Sequence[object], given: str | None = None) -> "Scheme":
        """The scheme that is `given`, or else the usual one for such labels."""
        names = list(map(str, labels))
        forms = (_PREFIX, _SUFFIX, _LOWER_CASE)
        form = max(forms, key=lambda form: sum(bool(form.fullmatch(name)) for name in names))
        if given is not None:
            given = checks.choice("scheme", str(given).lower(), [*SCHEMES, *_ALIASES, "suffix"])
            given = _ALIASES.get(given, given)
        if given == "suffix":
            form = _SUFFIX
        elif given == "io" and not cls._read(names, form)._is_evident(names):
            form = _WHOLE
        scheme = cls._read(names, form)
        if given is not None and not scheme.type_names:
            raise ParameterError(f"the labels ({', '.join(names[:8])}) mark no spans in {given}")
        roles = set(scheme.roles.tolist()) - {OUTSIDE}
        usual = next(name for name in ("io", "iob2", "ioe2", "bioes") if roles <= {*SCHEMES[name]})
        return scheme._replace(
            name=given if given in SCHEMES else usual,
            describes_spans=given is not None or scheme._is_evident(names),
            is_given=given in SCHEMES,
        )

    @classmethod
    def of_data(cls, labels: Sequence[object], codes: np.ndarray, starts: np.ndarray) -> "Scheme":
        """The scheme that these sequences follow. It has no name if they mark no spans.

        Plain labels mark spans if most tokens have their neighbour's, as the fields of an address
        do, and parts of speech never. Numbers may stand for anything, so they mark none.
        """
        if (scheme := cls.of(labels)).describes_spans:
            return scheme.over(labels).fitted(codes, starts)
        inner = np.setdiff1d(np.flatnonzero(codes >= 0), np.unique(starts), assume_unique=True)
        is_run = 2 * np.count_nonzero(codes[inner] == codes[inner - 1]) >= max(len(inner), 1)
        if is_run and len(labels) > 1 and not any(str(label).isdigit() for label in labels):
            return cls.of(labels, "io").over(labels)
        return scheme._replace(name="")

    def over(self, labels: Sequence[object]) -> "Scheme":
        """The same scheme for more labels. The number -1 then stands outside every span."""
        scheme = self._read([*map(str, labels), "O"], self.form)
        return scheme._replace(
            name=self.name, describes_spans=self.describes_spans, is_given=self.is_given
        )

    @property
    def marks_ends(self) -> bool:
        return bool(np.isin(self.roles, (END, SINGLE)).any())

    def strays(self, labels: Sequence[object]) -> list[int]:
        """The numbers of the labels that have no place in the scheme."""
        outside = "o" if self.form is _LOWER_CASE and "O" not in labels else "O"
        is_cut = len(self.type_names) > 1 and not self.type_names[0]  # As "B-" is beside "B-PER".
        return [
            number
            for number, (label, role) in enumerate(zip(labels, self.roles, strict=False))
            if self.describes_spans
            and label != outside
            and (role not in SCHEMES[self.name] or (is_cut and self.types[number] == 0))
        ]

    def label(self, role: int, kind: str, *known: object) -> str:
        """The label with that role and type: one that is `known`, or one of their form."""
        same = (name for name, own in _ROLES.items() if own == role)
        forms = ((r + d + kind, kind + d + r, r.lower() + d + kind) for r in same for d in "-_")
        names = [name for three in forms for name in three if self.form.fullmatch(name)]
        return next((name for name in names if name in known), names[0])

    def continues(self, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        """Whether two labels in a row belong to one span."""
        is_open = (self.roles == BEGIN) | (self.roles == INSIDE)
        goes_on = (self.roles == INSIDE) | (self.roles == END)
        return is_open[before] & goes_on[after] & (self.types[before] == self.types[after])

    def spans(self, labels: np.ndarray, starts: np.ndarray) -> Spans:
        """The spans in sequences of label numbers. As in conlleval, any label but O opens one."""
        joined = np.zeros(len(labels) + 1, bool)
        joined[1:-1] = self.continues(labels[:-1], labels[1:])
        joined[starts] = False
        is_inside = self.roles[labels] != OUTSIDE
        first = np.flatnonzero(is_inside & ~joined[:-1])
        return Spans(first, np.flatnonzero(is_inside & ~joined[1:]) + 1, self.types[labels[first]])

    def well_formed(self, spans: Spans, labels: np.ndarray, starts: np.ndarray) -> np.ndarray:
        """Which of the spans are marked as the scheme demands."""
        first, last = self.roles[labels[spans.starts]], self.roles[labels[spans.ends - 1]]
        if self.name in ("iob1", "ioe1"):  # These mark a boundary only between spans of one type.
            alike = np.zeros(len(labels) + 1, bool)
            alike[1:-1] = np.diff(self.types[labels]) == 0
            alike[starts] = False
            if self.name == "iob1":
                return (first == INSIDE) | ((first == BEGIN) & alike[spans.starts])
            return (last == INSIDE) | ((last == END) & alike[spans.ends])
        return {
            "io": np.ones(len(first), bool),
            "iob2": first == BEGIN,
            "ioe2": last == END,
            "bioes": ((first == BEGIN) & (last == END)) | (first == SINGLE),
        }[self.name]

    def fitted(self, labels: np.ndarray, starts: np.ndarray) -> "Scheme":
        """This scheme, renamed as the one whose rules these sequences break least often."""
        spans, uses = self.spans(labels, starts), np.bincount(self.roles[labels], minlength=5)

        def breaches(name: str) -> int:
            malformed = ~self._replace(name=name).well_formed(spans, labels, starts)
            return int(malformed.sum() + uses[1:].sum() - uses[list(SCHEMES[name])].sum())

        return self if self.name == "io" else self._replace(name=min(SCHEMES, key=breaches))

    @classmethod
    def _read(cls, labels: list[str], form: re.Pattern[str]) -> "Scheme":
        matches = list(map(form.fullmatch, labels))
        names = sorted({match["type"] or "" for match in matches if match})
        numbers = {name: number for number, name in enumerate(names)}
        roles = [_ROLES[match["role"].upper() or "I"] if match else OUTSIDE for match in matches]
        types = [numbers[match["type"] or ""] if match else -1 for match in matches]
        return cls("", form, False, np.array(roles, int), np.array(types, int), names)

    def _is_evident(self, labels: list[str]) -> bool:
        """Whether the labels mark spans. A few may stray; but S and M are parts of speech too."""
        pairs = zip(labels, self.roles, strict=True)
        others = sum(role == OUTSIDE and label not in ("O", "o", "0") for label, role in pairs)
        begun, continued = ({*self.types[self.roles == role]} for role in (BEGIN, INSIDE))
        if self.type_names in ([], [""]):
            is_regular = all(label == "O" or _PREFIX.fullmatch(label) for label in labels)
            return bool(self.type_names) and (
                is_regular or (others <= 1 and begun & continued == {0})
            )
        if any(self.type_names[kind] for kind in begun & continued):
            return True
        has_outside = not {"O", "o", "0"}.isdisjoint(labels)
        if self.form is _PREFIX and not others:
            return True
        return has_outside and bool(begun | continued) and 2 * others <= len(labels)


def marks_spans(cells: Iterable[str]) -> bool:
    """Whether these look like the labels of typed spans."""
    scheme = Scheme.of(list(dict.fromkeys(cells)))
    return scheme.describes_spans and any(scheme.type_names)


def parts_of(label: object) -> list[str]:
    """A label's distinct parts, without CoNLL-U's empty field, "_"."""
    return [part for part in dict.fromkeys(_PART.findall(str(label))) if part != "_"]


def features_of(label: object, fields: Sequence[str] = ()) -> dict[str, str]:
    """The values of a label's name=value parts, and of the `fields` joined in it."""
    found = dict(zip(fields, str(label).split(" "), strict=False)) if len(fields) > 1 else {}
    return found | dict(
        part.split("=", 1) for part in re.split("[ |]", str(label)) if "=" in part[1:-1]
    )


def shared_parts(labels: Sequence[object]) -> list[str]:
    """The parts that several labels have, the commonest first, if most labels have parts."""
    split = list(map(parts_of, labels))
    if 2 * sum(len(own) > 1 for own in split) < len(labels):
        return []
    counts = Counter(part for own in split for part in own)
    return [part for part, count in counts.most_common() if count > 1]


def membership(labels: Sequence[object], parts: Sequence[str]) -> np.ndarray:
    """bool [labels, parts]: which of these parts each label has."""
    members = np.zeros((len(labels), len(parts)), bool)
    numbers = {part: number for number, part in enumerate(parts)}
    for row, label in zip(members, labels if parts else (), strict=False):
        row[[numbers[part] for part in parts_of(label) if part in numbers]] = True
    return members
