"""A tree CRF's weights, and the loss that trains them.

A vertex's attribute has weights for labels, and an edge's for pairs of labels. Call either an
outcome: then both are sparse rows times weights, and share all their code.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from trfkit._core import parallel
from trfkit._core.errors import InputError
from trfkit._io.features import RowReader, Rows, join_rows, seen_pairs
from trfkit._native.core import Lexicon
from trfkit._native.maxent import Pairs, Sparse, collect, score
from trfkit._native.tree import Forest
from trfkit.fields._potentials import finite_array
from trfkit.fields._trees import ROOT, TreeBatch

MAX_LABELS = 1024
MAX_CELLS = 1 << 27

TRANSITION = "\0"
"""The first edge attribute, which every edge has."""


@dataclass(frozen=True)
class OutcomeWeights:
    """Named attributes, and their weights for some outcomes each."""

    names: Lexicon
    width: int | None  # The columns of the matrices that training saw, if any.
    pairs: Pairs
    values: np.ndarray

    def reader(self) -> RowReader:
        return RowReader(self.names, grow=False, width=self.width)

    def scores(self, rows: Rows) -> np.ndarray:
        return score(Sparse(*rows, len(self.names)), self.pairs, self.values, 1)

    def items(self) -> Iterator[tuple[str, int, float]]:
        """The attribute, outcome and value of each weight that is not 0."""
        attributes, outcomes = _owners(self.pairs)
        for at in np.flatnonzero(self.values):
            yield self.names[attributes[at]], int(outcomes[at]), float(self.values[at])

    def arrays(self, side: str) -> dict[str, np.ndarray]:
        text, offsets = self.names.to_arrays()
        arrays = {"names": text, "name_offsets": offsets, "weights": self.values}
        if self.pairs.starts is not None and self.pairs.label_of is not None:
            arrays |= {"starts": self.pairs.starts, "outcomes": self.pairs.label_of}
        return {f"{side}.{name}": array for name, array in arrays.items()}

    @classmethod
    def restore(
        cls, side: str, arrays: dict[str, np.ndarray], width: int | None, outcomes: int
    ) -> "OutcomeWeights":
        own = {name.removeprefix(f"{side}."): array for name, array in arrays.items()}
        names = Lexicon.from_arrays(own["names"], own["name_offsets"])
        pairs = Pairs(len(names), outcomes, own.get("starts"), own.get("outcomes"))
        if own["weights"].shape != (pairs.size,):
            raise InputError("its weights do not fit their names")
        return cls(names, width, pairs, finite_array("weights", own["weights"]))


def with_transition(rows: Rows) -> Rows:
    """Edges' rows, each with the attribute `TRANSITION` first."""
    firsts = rows.offsets[:-1]
    return Rows(
        rows.offsets + np.arange(len(rows.offsets)),
        np.insert(rows.attributes, firsts, 0),
        np.insert(rows.explicit_values(), firsts, 1),
    )


def edge_outcomes(batch: TreeBatch, gold: np.ndarray, labels: int) -> tuple[np.ndarray, np.ndarray]:
    """Each edge's kind, and its pair of labels as one number."""
    children = np.flatnonzero(batch.parents != ROOT)
    return batch.kinds[children], gold[batch.parents[children]] * labels + gold[children]


def check_size(kinds: int, labels: int) -> None:
    if kinds * labels**2 > MAX_CELLS:
        raise InputError(
            f"{kinds:,} edges that differ in their features are too many for {labels} labels: "
            f"their scores would pass {MAX_CELLS:,} cells; use fewer labels or edge features"
        )


class _Term:
    """The vertices' or the edges' side of the loss. Row `where[i]` was seen with `outcomes[i]`."""

    def __init__(
        self,
        rows: Rows,
        shape: tuple[int, int],
        where: np.ndarray,
        outcomes: np.ndarray,
        every_pair: bool,
    ) -> None:
        from scipy.sparse import csr_array

        count = len(rows.offsets) - 1
        values = rows.explicit_values().astype(np.float64)
        matrix = csr_array((values, rows.attributes, rows.offsets), (count, shape[0]))
        columns = matrix.tocsc()
        self.rows = Sparse(*rows, shape[0])
        self.columns = Sparse(columns.indptr, columns.indices, columns.data, count)
        seen = csr_array((np.ones(len(where)), (where, outcomes)), (count, shape[1]))
        if every_pair:
            if shape[0] * shape[1] > MAX_CELLS:
                raise InputError(f"pairs='all' needs over {MAX_CELLS:,} weights; use pairs='seen'")
            self.pairs = Pairs(*shape)
        else:
            owners, met = np.divmod(seen_pairs(rows.take(where), shape[0], outcomes)[0], 1 << 32)
            self.pairs = Pairs(*shape, np.searchsorted(owners, np.arange(shape[0] + 1)), met)

        self.observed = np.empty(self.pairs.size)
        collect(self.columns, self.pairs, seen.toarray(), self.observed, 1)

        # For L-BFGS's preconditioner: an attribute's mean square, times the root of its count.
        uses = np.bincount(where, minlength=count).repeat(np.diff(rows.offsets))
        counts, squares = (np.bincount(rows.attributes, uses * x, shape[0]) for x in (1, values**2))
        curvature = squares / np.sqrt(counts.clip(1) * shape[1])
        self.curvature = curvature.clip(max=1e37).astype(np.float32)[_owners(self.pairs)[0]]


class TreeLikelihood:
    """Σ −ln p(y | x) = Σ ln Z − w · observed counts. The vertices' weights come first."""

    def __init__(
        self,
        batches: Sequence[TreeBatch],
        gold: np.ndarray,
        labels: int,
        attributes: tuple[int, int],
        every_pair: bool,
        threads: int,
    ) -> None:
        self._labels, self._threads = labels, threads
        self._parts: list[tuple[Forest, np.ndarray, slice, slice]] = []
        vertices = kinds = slice(0, 0)
        edges = []
        for batch in batches:
            vertices = slice(vertices.stop, vertices.stop + len(batch.parents))
            kinds = slice(kinds.stop, kinds.stop + len(batch.kind_rows.offsets) - 1)
            self._parts.append((Forest(batch.parents), batch.kinds, vertices, kinds))
            where, outcomes = edge_outcomes(batch, gold[vertices], labels)
            edges.append((where + kinds.start, outcomes))
        check_size(kinds.stop, labels)
        rows = join_rows([batch.vertex_rows for batch in batches])
        self.vertex = _Term(rows, (attributes[0], labels), np.arange(len(gold)), gold, every_pair)
        rows = with_transition(join_rows([batch.kind_rows for batch in batches]))
        where, outcomes = np.hstack(edges)
        self.edge = _Term(rows, (attributes[1], labels**2), where, outcomes, every_pair)
        self.curvature = np.r_[self.vertex.curvature, self.edge.curvature]
        self._observed = np.r_[self.vertex.observed, self.edge.observed]

    def split(self, weights: np.ndarray) -> list[np.ndarray]:
        return np.split(weights, [self.vertex.pairs.size])

    def evaluate(self, weights: np.ndarray, gradient: np.ndarray) -> float:
        terms, threads = (self.vertex, self.edge), self._threads
        vertex, edge = (
            score(term.rows, term.pairs, part, threads)
            for term, part in zip(terms, self.split(weights), strict=True)
        )
        matrices = edge.reshape(-1, self._labels, self._labels)

        def infer(part: Any) -> float:
            """Replace a batch's scores by its marginals."""
            forest, kinds, vertices, its_kinds = part
            scores = vertex[vertices], matrices[its_kinds]
            log_z, vertex[vertices], matrices[its_kinds] = forest.sum_product(*scores, kinds)
            return log_z.sum()

        log_z = sum(parallel.stream(infer, self._parts, min(threads, len(self._parts))))
        for term, cells, part in zip(terms, (vertex, edge), self.split(gradient), strict=True):
            collect(term.columns, term.pairs, cells, part, threads)
        gradient -= self._observed
        return float(log_z - np.einsum("i,i", weights, self._observed))


def _owners(pairs: Pairs) -> tuple[np.ndarray, np.ndarray]:
    """Each weight's attribute and outcome."""
    if pairs.starts is None or pairs.label_of is None:
        return np.divmod(np.arange(pairs.size), pairs.labels)
    return np.arange(pairs.attributes).repeat(np.diff(pairs.starts)), pairs.label_of
