"""The conditional random field on trees and forests.

A vertex's attribute has weights for labels, and an edge's for pairs of labels. Call either an
outcome: then both are sparse rows times weights, and share all their code.
"""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from trfkit._core import checks, parallel
from trfkit._core.errors import InputError
from trfkit._core.progress import Callback
from trfkit._estimator import Estimator, State
from trfkit._io.features import RowReader, Rows, join_rows, seen_pairs
from trfkit._io.text import Source
from trfkit._maxent.likelihood import curvature_of, owners_of, to_scipy, transpose, with_intercept
from trfkit._native.core import Lexicon
from trfkit._native.maxent import Pairs, Sparse, collect, score
from trfkit._native.tree import Forest
from trfkit._optim.batch import check_algorithm, minimize
from trfkit._plots import plot_tree
from trfkit._tagging.inputs.labels import LabelCoder
from trfkit.fields._graph import finite_array
from trfkit.fields._trees import ROOT, Tree, TreeBatch, batches, label_numbers, sentences

MAX_LABELS = 1024
MAX_CELLS = 1 << 27

TRANSITION = "\0"
"""The first edge attribute, which every edge has."""


@dataclass(eq=False, repr=False, kw_only=True)
class TreeCRF(Estimator):
    """A CRF that labels the vertices of given trees, with exact inference.

    It minimises Σ −ln p(y | x) + l1·Σ|w| + l2·Σw². A vertex's features have weights for its label,
    and an edge's for the labels at its two ends. `X` is any iterable of `Tree`, or a CoNLL-U file
    or folder, which brings its own labels.

    There may be 1,024 labels. Edges with the same features share a matrix of labels² scores, and
    those matrices may have 2²⁷ cells in all.

    Args:
        pairs: Which pairs of a feature and labels have a weight: those "seen" in training, or
            "all".
        label: A file's label: "UPOS", "XPOS", "FEATS", "DEPREL" or "MISC".
        relations: Give a file's edges their DEPREL, which says much about the part of speech.
        tolerance: As for `MaxEnt`.
    """

    _kind = "tree-crf"

    l1: float = 0.0
    l2: float = 1.0
    pairs: str = "seen"
    label: str = "UPOS"
    relations: bool = False
    tolerance: float = 1e-4
    max_iterations: int | None = None
    threads: int | None = None

    def fit(
        self, X: Any, y: Any = None, *, encoding: str = "utf-8", callback: Callback | None = None
    ) -> "TreeCRF":
        """Train afresh, by L-BFGS, or by OWL-QN if l1 > 0. `y` lists each tree's labels."""
        check_algorithm("lbfgs", self.l1, self.l2)
        every_pair = checks.choice("pairs", self.pairs, ("seen", "all")) == "all"
        threads = parallel.thread_count(self.threads)
        names = Lexicon(), Lexicon([TRANSITION])
        readers = [RowReader(lexicon, grow=True) for lexicon in names]
        X, y = self._labelled(X, y, encoding)
        read = list(batches(X, *readers))
        classes, gold = _classes(y, [size for batch in read for size in np.diff(batch.starts)])
        filled, sizes = [batch for batch in read if len(batch.parents)], list(map(len, names))
        likelihood = TreeLikelihood(filled, gold, len(classes), sizes, every_pair, threads)
        result = minimize(
            likelihood,
            np.zeros(len(likelihood.curvature)),
            l1=self.l1,
            l2=self.l2,
            tolerance=self.tolerance,
            max_iterations=self.max_iterations,
            curvature=likelihood.curvature,
            threads=threads,
            callback=callback,
        )
        vertex, edge = likelihood.split(result.weights)
        self._vertex = OutcomeWeights(names[0], readers[0].width, likelihood.vertex.pairs, vertex)
        self._edge = OutcomeWeights(names[1], readers[1].width, likelihood.edge.pairs, edge)
        self.classes_, self.objective_, self.n_iter_ = classes, result.objective, result.iterations
        return self

    def predict(self, X: Any, *, encoding: str = "utf-8") -> list[list[Any]]:
        """Each tree's most probable labels."""
        results = []
        for batch in self._batches(X, encoding):
            numbers = np.zeros(0, int)
            if len(batch.parents):
                numbers = Forest(batch.parents).max_product(*self._scores(batch), batch.kinds)
            results += [[self.classes_[y] for y in own.tolist()] for own in batch.split(numbers)]
        return results

    def predict_proba(self, X: Any, *, encoding: str = "utf-8") -> list[np.ndarray]:
        """Each tree's marginals, with a row for each vertex and a column for each of `classes_`."""
        read = self._batches(X, encoding)
        return [marginals for batch in read for marginals in batch.split(self._sum(batch)[1])]

    def log_probability(self, X: Any, y: Any = None, *, encoding: str = "utf-8") -> np.ndarray:
        """Each tree's ln p(y | x). A label that training never saw gives −∞."""
        X, y = self._labelled(X, y, encoding)
        read, count = list(self._batches(X, encoding)), len(self.classes_)
        gold = self._numbers(y, [size for batch in read for size in np.diff(batch.starts)])
        results = []
        for batch in read:
            own, gold = np.split(gold, [len(batch.parents)])
            known = np.minimum(own, count - 1)
            vertex, edge = self._scores(batch)
            terms = np.where(own < count, vertex[np.arange(len(own)), known], -np.inf)
            pairs = edge.reshape(-1, count**2)[edge_outcomes(batch, known, count)]
            terms[batch.parents >= 0] += pairs
            results += [part.sum() for part in batch.split(terms - self._sum(batch)[0])]
        return np.array(results)

    def score(self, X: Any, y: Any = None, *, encoding: str = "utf-8") -> float:
        """Accuracy over vertices. A label that training never saw is an error."""
        X, y = self._labelled(X, y, encoding)
        predicted = self.predict(X)
        sizes = list(map(len, predicted))
        right = self._numbers(y, sizes) == self._numbers(predicted, sizes)
        if not len(right):
            raise InputError("X has no vertex to score")
        return float(right.mean())

    def plot(self, path: Source, tree: Tree) -> None:
        """Draw a tree with its predicted labels."""
        [labels], tree = self.predict([tree]), Tree(*tree)
        names = range(len(labels)) if tree.names is None else tree.names
        if len(names) != len(labels):
            raise InputError(f"the tree has {len(names)} names for {len(labels)} vertices")
        plot_tree(path, tree.parents, list(map(str, names)), list(map(str, labels)))

    @property
    def vertex_weights_(self) -> dict[tuple[str, Any], float]:
        """The weights that are not 0, by feature and label."""
        self._require_fitted()
        return {(name, self.classes_[y]): value for name, y, value in self._vertex.items()}

    @property
    def edge_weights_(self) -> dict[tuple[str | None, Any, Any], float]:
        """The weights that are not 0, by feature, parent's label and child's label.

        Every edge has the feature None.
        """
        self._require_fitted()
        classes, count = self.classes_, len(self.classes_)
        return {
            (None if name == TRANSITION else name, classes[y // count], classes[y % count]): value
            for name, y, value in self._edge.items()
        }

    def _labelled(self, X: Any, y: Any, encoding: str) -> tuple[Any, Any]:
        """The trees and their labels. For a file, the labels fill up as the trees are read."""
        if not isinstance(X, str | os.PathLike):
            return X, y
        if y is not None:
            raise InputError("a CoNLL-U file brings its own labels; leave y out")
        labels: list[list[str]] = []

        def trees() -> Iterator[Tree]:
            for tree, own in sentences(X, self.label, self.relations, encoding, labelled=True):
                labels.append(own)
                yield tree

        return trees(), labels

    def _batches(self, X: Any, encoding: str) -> Iterator[TreeBatch]:
        self._require_fitted()
        if isinstance(X, str | os.PathLike):
            read = sentences(X, self.label, self.relations, encoding, labelled=False)
            X = (tree for tree, _ in read)
        return batches(X, self._vertex.reader(), self._edge.reader())

    def _scores(self, batch: TreeBatch) -> tuple[np.ndarray, np.ndarray]:
        count = len(self.classes_)
        check_size(len(batch.kind_rows.offsets) - 1, count)
        edge = self._edge.scores(with_intercept(batch.kind_rows, 0))
        return self._vertex.scores(batch.vertex_rows), edge.reshape(-1, count, count)

    def _sum(self, batch: TreeBatch) -> tuple[np.ndarray, np.ndarray]:
        """Each vertex's share of ln Z, and its marginal."""
        if not len(batch.parents):
            return np.zeros(0), np.zeros((0, len(self.classes_)))
        return Forest(batch.parents).sum_product(*self._scores(batch), batch.kinds)[:2]

    def _numbers(self, y: Any, sizes: list[int]) -> np.ndarray:
        return label_numbers(y, sizes, LabelCoder(self.classes_))

    def _is_fitted(self) -> bool:
        return hasattr(self, "classes_")

    def _state(self) -> State:
        meta = {
            "classes": self.classes_,
            "widths": [self._vertex.width, self._edge.width],
            "objective": self.objective_,
            "iterations": self.n_iter_,
        }
        return meta, self._vertex.arrays("vertex") | self._edge.arrays("edge")

    def _restore(self, meta: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
        count = checks.integer("the number of labels", len(meta["classes"]), 1, MAX_LABELS)
        self._vertex = OutcomeWeights.restore("vertex", arrays, meta["widths"][0], count)
        self._edge = OutcomeWeights.restore("edge", arrays, meta["widths"][1], count**2)
        if self._edge.names.find(TRANSITION) != 0:
            raise InputError("its transitions are missing")
        self.classes_ = list(meta["classes"])
        self.objective_, self.n_iter_ = meta["objective"], meta["iterations"]

    def _describe(self) -> dict[str, Any]:
        weights = np.count_nonzero(self._vertex.values) + np.count_nonzero(self._edge.values)
        return {"labels": len(self.classes_), "features": int(weights)}


def _classes(y: Any, sizes: list[int]) -> tuple[list[Any], np.ndarray]:
    """The labels in sorted order, and each vertex's place among them."""
    gold = label_numbers(y, sizes, coder := LabelCoder())
    if not len(gold):
        raise InputError("X is empty; training needs at least one vertex")
    if (count := len(coder.labels)) > MAX_LABELS:
        raise InputError(f"there are {count:,} different labels; the limit is {MAX_LABELS:,}")
    classes = sorted(coder.labels)
    return classes, np.argsort(coder.encode(classes, count, "y"))[gold]


@dataclass(frozen=True)
class OutcomeWeights:
    """The weights of the vertices' or the edges' attributes, each for some outcomes."""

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
        attributes, outcomes = owners_of(self.pairs)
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


class _TreeTerm:
    """The vertices' or the edges' data in the loss. Row `where[i]` was seen with `outcomes[i]`."""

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
        self.rows = Sparse(*rows, shape[0])
        self.columns = transpose(matrix := to_scipy(self.rows))
        seen = csr_array((np.ones(len(where)), (where, outcomes)), (count, shape[1]))
        if every_pair:
            if shape[0] * shape[1] > MAX_CELLS:
                raise InputError(f"all pairs need over {MAX_CELLS:,} weights; give `pairs='seen'`")
            self.pairs = Pairs(*shape)
        else:
            owners, met = np.divmod(seen_pairs(rows.take(where), shape[0], outcomes)[0], 1 << 32)
            self.pairs = Pairs(*shape, np.searchsorted(owners, np.arange(shape[0] + 1)), met)

        self.observed = np.empty(self.pairs.size)
        collect(self.columns, self.pairs, seen.toarray(), self.observed, 1)

        uses = np.bincount(where, minlength=count).repeat(np.diff(rows.offsets))
        moments = (np.bincount(rows.attributes, uses * x, shape[0]) for x in (1, matrix.data**2))
        self.curvature = curvature_of(self.pairs, *moments)


class TreeLikelihood:
    """The loss, Σ −ln p(y | x) = Σ ln Z − w · observed counts. The vertices' weights come first."""

    def __init__(
        self,
        batches: Sequence[TreeBatch],
        gold: np.ndarray,
        labels: int,
        attributes: Sequence[int],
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
        self.vertex = _TreeTerm(
            rows, (attributes[0], labels), np.arange(len(gold)), gold, every_pair
        )
        rows = with_intercept(join_rows([batch.kind_rows for batch in batches]), 0)
        where, outcomes = np.hstack(edges)
        self.edge = _TreeTerm(rows, (attributes[1], labels**2), where, outcomes, every_pair)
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
