"""The dependency trees of a CoNLL-U file, with features for tagging their words."""

from collections.abc import Iterator
from functools import cache
from itertools import groupby, pairwise

import numpy as np

from trfkit._core import checks
from trfkit._core.errors import InputError, ParameterError, at_line
from trfkit._io.columns import CONLLU, CONLLU_FIELDS, TokenTable, whole_sequences
from trfkit._io.text import Source, name_of, read_blocks
from trfkit.fields._trees import Tree, joined, refuse_cycles, spell_cycle

LABELS = ("UPOS", "XPOS", "FEATS", "DEPREL", "MISC")
_AFFIX_SIZES = (1, 2, 3, 4)


def read_conllu(
    path: Source, *, label: str = "UPOS", relations: bool = False, encoding: str = "utf-8"
) -> tuple[list[Tree], list[list[str]]]:
    """Each sentence's tree, with the features that `TreeCRF` gives a file, and its labels.

    A word has its form, affixes and shape, and its two neighbours. An edge has the side on which
    the word stands from its head and, with `relations`, its DEPREL.
    """
    read = list(sentences(path, label, relations, encoding, labelled=False))
    return [tree for tree, _ in read], [labels for _, labels in read]


def sentences(
    path: Source, label: str, relations: bool, encoding: str, *, labelled: bool
) -> Iterator[tuple[Tree, list[str]]]:
    """If `labelled`, a word without its part of speech or relation is an error."""
    if checks.choice("label", label, LABELS) == "DEPREL" and relations:
        raise ParameterError("relations=True would give the label DEPREL away; turn it off")
    describe = cache(_describe)
    for block in whole_sequences(read_blocks(path, encoding), path):
        table = CONLLU.parse(block, path)
        forms, labels, deprels = (_field(table, name) for name in ("FORM", label, "DEPREL"))
        parents = _parents(table, name_of(path))
        if labelled and label not in ("FEATS", "MISC") and "_" in labels:
            problem = f"this word has no {label}; fill it in, or choose another label"
            raise at_line(name_of(path), table.lines[labels.index("_")], problem)
        for start, end in pairwise(table.starts.tolist()):
            words, heads = forms[start:end], parents[start:end]
            edges = [["left" if at < head else "right"] for at, head in enumerate(heads)]
            if relations:
                for edge, deprel in zip(edges, deprels[start:end], strict=True):
                    edge.append(f"relation:{deprel}")
            own, as_previous, as_next = zip(*map(describe, words), strict=True)
            around = zip(own, ("first", *as_previous), (*as_next[1:], "last"), strict=False)
            vertices = [[*features, before, after] for features, before, after in around]
            yield Tree(vertices, heads, edges, words), labels[start:end]


def _describe(word: str) -> tuple[list[str], str, str]:
    """A word's own features, and those that it gives to the words after and before it.

    The tagger's templates would not do: saved models hold these names, and %shape gives another
    to every word of an uncased script.
    """
    lower = word.lower()
    shape = "".join(kind for kind, _ in groupby(map(_kind_of, word)))
    own = ["bias", f"word:{lower}", f"shape:{shape}"]
    for size in _AFFIX_SIZES[: len(lower)]:
        own += f"prefix:{lower[:size]}", f"suffix:{lower[-size:]}"
    return own, f"previous:{lower}", f"next:{lower}"


def _kind_of(character: str) -> str:
    if character.isalpha():
        return "X" if character.isupper() else "x"
    return "d" if character.isdigit() else character


def _field(table: TokenTable, name: str) -> list[str]:
    return table.column(CONLLU_FIELDS.index(name))


def _parents(table: TokenTable, file: str) -> list[int]:
    """Each word's head, counted from 0 within its sentence."""
    sizes = np.diff(table.starts)
    ids, heads = _field(table, "ID"), _field(table, "HEAD")
    numbers = {str(number): number - 1 for number in range(sizes.max(initial=0) + 1)}
    places, parents = (np.array([numbers.get(x, -2) for x in field]) for field in (ids, heads))
    firsts = table.starts[:-1].repeat(sizes)
    for at in np.flatnonzero(places != np.arange(len(ids)) - firsts)[:1]:
        problem = f"the ID is {ids[at]!r:.20}, not {at - firsts[at] + 1}; number each sentence's"
        raise at_line(
            file, table.lines[at], f"{problem} words from 1, and end it with an empty line"
        )
    for at in np.flatnonzero((parents < -1) | (parents >= sizes.repeat(sizes)))[:1]:
        problem = f"the HEAD is {heads[at]!r:.20}; give the ID of a word of its sentence, or 0"
        raise at_line(file, table.lines[at], problem)

    def not_a_tree(cycle: list[int]) -> InputError:
        spelt = spell_cycle(cycle, firsts[cycle[0]] - 1)
        return at_line(file, table.lines[cycle[0]], f"no tree: the HEADs form the cycle {spelt}")

    refuse_cycles(joined(parents, table.starts), not_a_tree)
    return parents.tolist()
