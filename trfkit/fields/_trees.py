"""Trees from Python or from a CoNLL-U file, checked and laid end to end for the kernels."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import groupby, pairwise
from typing import Any, NamedTuple

import numpy as np

from trfkit._core import checks
from trfkit._core.errors import InputError, ParameterError, at_line
from trfkit._io import formats
from trfkit._io.columns import CONLLU_FIELDS, TokenTable, parse_conllu, whole_sequences
from trfkit._io.features import RowReader, Rows
from trfkit._io.folders import files_of
from trfkit._io.text import Source, TextFile
from trfkit._native.tree import Forest
from trfkit._tagging.inputs.labels import LabelCoder
from trfkit.fields._graph import real_array, refuse

ROOT = -1
_BATCH_VERTICES = 2048
_LABELS = ("UPOS", "XPOS", "FEATS", "DEPREL", "MISC")
_AFFIX_SIZES = (1, 2, 3, 4)


class Tree(NamedTuple):
    """A tree or a forest. Features are dicts, lists or a matrix's rows, as for `CRF`.

    Attributes:
        vertices: Each vertex's features.
        parents: Each vertex's parent, counted from 0; -1 at a root.
        edges: The features of each vertex's edge to its parent, if any. A root's are not used.
        names: What a picture calls the vertices.
    """

    vertices: Any
    parents: Sequence[int]
    edges: Any = None
    names: Sequence[str] | None = None


class TreeBatch(NamedTuple):
    """Some trees as one forest. Edges with the same features are of one kind, and scored once."""

    starts: np.ndarray  # [trees + 1]
    parents: np.ndarray  # int32 [vertices]
    kinds: np.ndarray  # int32 [vertices]
    vertex_rows: Rows
    kind_rows: Rows

    def split(self, values: np.ndarray) -> list[np.ndarray]:
        """Cut an array over all the vertices into one for each tree."""
        return [values[start:end] for start, end in pairwise(self.starts.tolist())]


def batches(X: Any, vertices: RowReader, edges: RowReader) -> Iterator[TreeBatch]:
    """The trees in batches that fit the cache, cut alike on any number of threads."""
    if isinstance(X, Tree | Mapping | bytes) or not isinstance(X, Iterable):
        raise InputError(f"X must be a CoNLL-U file or a list of Tree, not {X!r:.40}")
    parents: list[np.ndarray] = []
    first = 0
    for index, tree in enumerate(X):
        parents.append(_add(tree, f"X[{index}]", vertices, edges))
        if len(vertices) >= _BATCH_VERTICES:
            yield _batch(parents, first, vertices.take(), edges.take())
            parents, first = [], index + 1
    if parents:
        yield _batch(parents, first, vertices.take(), edges.take())


def _forest(parents: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Parents counted within each tree, renumbered as vertices of one forest."""
    shifted = parents + starts[:-1].repeat(np.diff(starts))
    return np.where(parents == ROOT, ROOT, shifted).astype(np.int32)


def _cycle(parents: np.ndarray) -> list[int]:
    """The vertices of the first cycle, with the first again at the end. Empty for a forest."""
    cycle = Forest(parents).on_cycles[:1].tolist() if len(parents) else []
    while cycle and (len(cycle) == 1 or cycle[-1] != cycle[0]):
        cycle.append(int(parents[cycle[-1]]))
    return cycle


def _spelt(cycle: Sequence[int], first: int) -> str:
    """A cycle as text, in which the vertex `first` is 0."""
    shown = [str(vertex - first) for vertex in cycle]
    return " → ".join(shown if len(shown) <= 9 else [*shown[:7], "…", shown[-1]])


def label_numbers(y: Any, sizes: Sequence[int], coder: LabelCoder) -> np.ndarray:
    """Every vertex's label as its number in the coder, which takes new labels in."""
    if not isinstance(y, Iterable) or len(y := list(y)) != len(sizes):
        raise InputError(f"y must hold a list of labels for each of X's {len(sizes):,} trees")
    numbers: list[int] = []
    for index, (labels, size) in enumerate(zip(y, sizes, strict=True)):
        numbers += (own := coder.encode(labels, size, f"y[{index}]"))
        if min(own, default=0) < 0:
            raise InputError(f"y[{index}] leaves a label open; give each vertex a string or an int")
    return np.array(numbers, np.int32)


def _add(tree: Any, place: str, vertices: RowReader, edges: RowReader) -> np.ndarray:
    """Add a tree's features to the readers, and return its checked parents."""
    if not isinstance(tree, tuple) or not 2 <= len(tree) <= len(Tree._fields):
        raise InputError(f"{place} must be a Tree(vertices, parents), not {tree!r:.40}")
    tree, before = Tree(*tree), len(vertices)
    vertices.add(tree.vertices, f"{place}.vertices")
    size = len(vertices) - before
    edges.add([()] * size if tree.edges is None else tree.edges, f"{place}.edges")
    if len(edges) != len(vertices):
        raise InputError(
            f"{place} has {len(edges) - before} edges for {size} vertices; give one for each "
            "vertex, and an empty one for a root"
        )
    parents = real_array(name := f"{place}.parents", tree.parents, "a root's parent is -1")
    if parents.shape != (size,):
        raise InputError(f"{name} has the shape {parents.shape}; expected ({size},), one a vertex")
    bad = (parents < ROOT) | (parents >= size) | (parents != np.floor(parents))
    refuse(name, parents, bad, f"out of range: give a vertex from 0 to {size - 1}, or -1 at a root")
    return parents.astype(np.int32)


def _batch(trees: list[np.ndarray], first: int, vertex_rows: Rows, edge_rows: Rows) -> TreeBatch:
    starts = np.cumsum([0, *map(len, trees)])
    parents = _forest(np.concatenate(trees), starts)
    if cycle := _cycle(parents):
        tree = int(starts.searchsorted(cycle[0], "right")) - 1
        spelt = _spelt(cycle, starts[tree])
        raise InputError(f"X[{first + tree}] is not a tree: its parents form the cycle {spelt}")
    kinds, kind_rows = _distinct(edge_rows, parents)
    return TreeBatch(starts, parents, kinds, vertex_rows, kind_rows)


def _distinct(rows: Rows, parents: np.ndarray) -> tuple[np.ndarray, Rows]:
    """Number the distinct rows of edges. Returns each edge's number, and the distinct rows."""
    # An entry is eight bytes: its attribute and its value.
    entries = np.column_stack([rows.attributes, rows.explicit_values().view(np.int32)]).tobytes()
    numbers: dict[bytes, int] = {}
    kinds = [
        numbers.setdefault(b"" if parent == ROOT else entries[start:end], len(numbers))
        for parent, (start, end) in zip(
            parents.tolist(), pairwise((8 * rows.offsets).tolist()), strict=True
        )
    ]
    attributes, values = np.frombuffer(b"".join(numbers), np.int32).reshape(-1, 2).T.copy()
    offsets = np.cumsum([0, *map(len, numbers)]) // 8
    return np.array(kinds, np.int32), Rows(offsets, attributes, values.view(np.float32))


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
    """Each sentence's tree and labels. If `labelled`, a word that lacks its label is refused."""
    if checks.choice("label", label, _LABELS) == "DEPREL" and relations:
        raise ParameterError("`relations=True` would give the label DEPREL away; turn it off")
    describe = cache(_describe)
    for file, table in _tables(path, encoding):
        forms, labels, deprels = (_field(table, name) for name in ("FORM", label, "DEPREL"))
        parents = _parents(table, file)
        if labelled and label not in ("FEATS", "MISC") and "_" in labels:
            problem = f"this word has no {label}; fill it in, or give `label=`"
            raise at_line(file, table.lines[labels.index("_")], problem)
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


def _tables(path: Source, encoding: str) -> Iterator[tuple[str, TokenTable]]:
    """The words of a file, or of a folder's files, in blocks, each with its file's name."""
    for file in (TextFile(name, encoding) for name in files_of([path])):
        if not formats.recognise(file.name, file.head.data, ["conllu"]):
            raise InputError(f"{file.name} is not CoNLL-U; give ten columns, with each word's HEAD")
        for block in whole_sequences(file.blocks, file.source):
            yield file.name, parse_conllu(block, file.source)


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
        problem = f"the ID is {ids[at]!r:.20}, not {at - firsts[at] + 1}"
        remedy = "number each sentence's words from 1, and end it with an empty line"
        raise at_line(file, table.lines[at], f"{problem}; {remedy}")
    for at in np.flatnonzero((parents < -1) | (parents >= sizes.repeat(sizes)))[:1]:
        problem = f"the HEAD is {heads[at]!r:.20}; give the ID of a word of its sentence, or 0"
        raise at_line(file, table.lines[at], problem)
    if cycle := _cycle(_forest(parents, table.starts)):
        spelt = _spelt(cycle, firsts[cycle[0]] - 1)
        raise at_line(file, table.lines[cycle[0]], f"no tree: the HEADs form the cycle {spelt}")
    return parents.tolist()
