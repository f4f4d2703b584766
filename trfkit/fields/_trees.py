"""Trees as users give them, checked and laid end to end for the kernels."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from trfkit._core.errors import InputError
from trfkit._io.features import RowReader, Rows
from trfkit._native.tree import Forest
from trfkit.fields._potentials import real_array, refuse

ROOT = -1
_BATCH_VERTICES = 2048


class Tree(NamedTuple):
    """A tree or a forest. Features are dicts, lists or a matrix's rows, as for `CRF`.

    vertices: each vertex's features.
    parents: each vertex's parent, counted from 0; -1 at a root.
    edges: the features of each vertex's edge to its parent, if any. A root's are not used.
    names: what a picture calls the vertices.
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
        """A value for each vertex, tree by tree."""
        return [values[start:end] for start, end in pairwise(self.starts.tolist())]


def batches(X: Any, vertices: RowReader, edges: RowReader) -> Iterator[TreeBatch]:
    """Batches small enough for the cache. Their bounds depend on the trees alone."""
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


def joined(parents: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Parents counted within each tree, as numbers in the forest of them all."""
    shifted = parents + starts[:-1].repeat(np.diff(starts))
    return np.where(parents == ROOT, ROOT, shifted).astype(np.int32)


def refuse_cycles(parents: np.ndarray, error: Callable[[list[int]], InputError]) -> None:
    """`error` gets the vertices of the first cycle, the first of them again at the end."""
    if len(parents) and len(on_cycles := Forest(parents).on_cycles):
        cycle = [int(on_cycles[0]), int(parents[on_cycles[0]])]
        while cycle[-1] != cycle[0]:
            cycle.append(int(parents[cycle[-1]]))
        raise error(cycle)


def spell_cycle(cycle: Sequence[int], first: int) -> str:
    """With the vertices counted from `first`."""
    shown = [str(vertex - first) for vertex in cycle]
    return " → ".join(shown if len(shown) <= 9 else [*shown[:7], "…", shown[-1]])


def label_numbers(y: Any, sizes: Sequence[int], numbers: dict[Any, int]) -> np.ndarray:
    """Every vertex's label as its number in `numbers`, which takes new labels in."""
    if not _is_list(y) or len(y := list(y)) != len(sizes):
        raise InputError(f"y must hold a list of labels for each of X's {len(sizes):,} trees")
    flat: list[Any] = []
    for index, (labels, size) in enumerate(zip(y, sizes, strict=True)):
        if not _is_list(labels) or len(labels := list(labels)) != size:
            raise InputError(
                f"y[{index}] must list a label for each of X[{index}]'s {size} vertices"
            )
        for kind in set(map(type, labels)):
            if not issubclass(kind, str | Integral):
                at = list(map(type, labels)).index(kind)
                raise InputError(
                    f"y[{index}][{at}] is {labels[at]!r:.40}; a label is a string or a whole number"
                )
        flat += labels
    for label in dict.fromkeys(flat):
        numbers.setdefault(str(label) if isinstance(label, str) else int(label), len(numbers))
    return np.fromiter(map(numbers.__getitem__, flat), np.int32, len(flat))


def _is_list(items: Any) -> bool:
    return isinstance(items, Iterable) and not isinstance(items, str | bytes | Mapping)


def _add(tree: Any, place: str, vertices: RowReader, edges: RowReader) -> np.ndarray:
    """Read a tree's features, and give its parents."""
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
    parents = joined(np.concatenate(trees), starts)

    def not_a_tree(cycle: list[int]) -> InputError:
        tree = int(starts.searchsorted(cycle[0], "right")) - 1
        spelt = spell_cycle(cycle, starts[tree])
        return InputError(f"X[{first + tree}] is not a tree: its parents form the cycle {spelt}")

    refuse_cycles(parents, not_a_tree)
    kinds, kind_rows = _distinct(edge_rows, parents)
    return TreeBatch(starts, parents, kinds, vertex_rows, kind_rows)


def _distinct(rows: Rows, parents: np.ndarray) -> tuple[np.ndarray, Rows]:
    """Each row's kind, and each kind's row. An entry is eight bytes: its attribute and value."""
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
