"""What a file's label cells mean: a label, a choice among several, or none."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from trfkit._io.columns import TokenTable
from trfkit._native.core import Lexicon
from trfkit._tagging.inputs.labels import MISSING, LabelCoder
from trfkit._tagging.inputs.plans import Plan

_NEVER_EMPTY = ("UPOS", "XPOS", "DEPREL")  # Elsewhere, _ is a value like any other.
_LISTS = ("FEATS", "DEPS", "MISC")  # Their values have bars of their own.


def label_codes(table: TokenTable, plan: Plan, column: int, coder: LabelCoder) -> np.ndarray:
    return code_column(table, column, plan.source, coder, lambda name, *_: label_of(name, plan))


def code_column(
    table: TokenTable,
    column: int,
    source: str,
    coder: LabelCoder,
    meaning: Callable[[str, str], Any],
) -> np.ndarray:
    names = Lexicon()
    numbers = table.numbers(column, names)
    # Numbers rise by first sight, so their running maximum finds where each is first.
    firsts = np.searchsorted(np.maximum.accumulate(numbers), np.arange(len(names)))
    known = {str(label): label for label in coder.labels}
    codes = np.full(len(names), MISSING, np.int32)
    for number, line in enumerate(table.lines[firsts].tolist()):
        label = meaning(names[number], place := f"{source}, line {line}")
        if isinstance(label, set) and names[number] in known:
            label = names[number]  # The model has it as one label.
        codes[number] = coder.code(
            known.get(label, label) if isinstance(label, str) else label, place
        )
    return codes[numbers]


def label_of(name: str, plan: Plan) -> str | set[str] | None:
    field = plan.fields[plan.label or 0] if plan.fields else None
    if name == "_" and field in _NEVER_EMPTY:
        return None
    return name if field in _LISTS and name != plan.missing else candidates(name, plan.missing)


def candidates(name: str, missing: str | None) -> str | set[str] | None:
    if missing is None:
        return name
    if name == missing:
        return None
    members = [member.replace(r"\|", "|") for member in re.split(r"(?<!\\)\|", name)]
    if len(members) == 1 or not all(members) or all("=" in member for member in members):
        return "|".join(members)  # As in Case=Nom|Number=Plur.
    return set(members)
