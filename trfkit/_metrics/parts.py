"""Labels with parts, such as "NOUN Case=Nom|Number=Plur" or "subst:pl:nom"."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

_PART = re.compile(r"[^ |:;+]+")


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
    members, numbers = (
        np.zeros((len(labels), len(parts)), bool),
        {x: k for k, x in enumerate(parts)},
    )
    for row, label in zip(members, labels if parts else (), strict=False):
        row[[numbers[part] for part in parts_of(label) if part in numbers]] = True
    return members
