"""Word lattices. Their arithmetic is in src_c/lattice/."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from graphlib import CycleError
from typing import Any, NamedTuple

import numpy as np

from trfkit._core import checks
from trfkit._core.errors import InputError
from trfkit._native.lattice import Graph

Link = tuple[int, int, str, float]

ACOUSTIC, LANGUAGE = "am", "lm"
MAX_LINKS = 5_000_000
MAX_PARTIAL_PATHS = 20_000_000
MAX_CELLS = 100_000_000  # Nodes times words, in a search for given words.


class Links(NamedTuple):
    """A link's score is the sum of its columns, each times its scale, and of any word's penalty."""

    starts: np.ndarray  # int32
    ends: np.ndarray
    words: np.ndarray  # int32, in `vocabulary`, whose first is the empty word
    vocabulary: list[str]
    columns: Mapping[str, np.ndarray]  # Natural logarithms.
    scales: Mapping[str, float]
    penalty: float = 0.0

    @classmethod
    def spelt(cls, starts: Any, ends: Any, words: Sequence[str], *rest: Any) -> "Links":
        numbers = {word: n for n, word in enumerate(dict.fromkeys(["", *words]))}
        coded = np.fromiter(map(numbers.__getitem__, words), np.int32, len(words))
        nodes = (np.ascontiguousarray(part, np.int32) for part in (starts, ends))
        return cls(next(nodes), next(nodes), coded, list(numbers), *rest)

    def weighted(self, weights: Mapping[str, float]) -> np.ndarray:
        """A link that a column rules out stays so under a negative weight."""
        total = np.zeros(len(self.words))
        for name, column in self.columns.items():
            if weight := weights.get(name, 0):
                total += column * np.where(column == -np.inf, abs(weight), weight)
        return total


class Lattice:
    """A graph without cycles, whose paths from `start` to `end` are an utterance's hypotheses.

    A link is (from node, to node, word or "", natural-log score), with nodes numbered from 0.
    `start` and `end` default to the only nodes that no link enters and leaves. `times` gives each
    node's time in seconds. Rescoring takes such scores for the column `am`.

    Attributes:
        starts, ends, words, scores: The parts of each link, in the order given.
    """

    _first_pass: np.ndarray | None = None  # The links of the decoder's own choice, if it is known.
    _lacks_first_pass = False  # Whether the scores are known not to be those by which it chose.

    def __init__(
        self,
        utterance: str,
        links: Iterable[Link],
        *,
        start: int | None = None,
        end: int | None = None,
        times: Sequence[float] | None = None,
    ) -> None:
        starts, ends, words, scores = list(zip(*links, strict=True)) or [()] * 4
        if max(map(abs, (*starts, *ends)), default=0) > 2 * MAX_LINKS:
            raise InputError(f"the lattice of {utterance} has a node past {2 * MAX_LINKS:,}")
        columns = {ACOUSTIC: np.array(scores, np.float64)}
        self._hold(
            utterance, Links.spelt(starts, ends, words, columns, {ACOUSTIC: 1.0}), start, end, times
        )

    @classmethod
    def _of(cls, *parts: Any) -> "Lattice":
        (lattice := cls.__new__(cls))._hold(*parts)
        return lattice

    def _hold(
        self, utterance: str, links: Links, start: int | None, end: int | None, times: Any
    ) -> None:
        self.utterance, self.times, self._held = utterance, times, links
        if not len(links.words):
            raise InputError(f"the lattice of {utterance} has no links")
        self._node_count = int(max(links.starts.max(), links.ends.max())) + 1
        is_short = times is not None and 0 < len(times) < self._node_count
        if min(links.starts.min(), links.ends.min()) < 0 or is_short:
            raise InputError(f"the lattice of {utterance} has a link to a node that it lacks")
        if not all((column < math.inf).all() for column in links.columns.values()):
            raise InputError(f"the lattice of {utterance} has a score that is NaN or infinite")
        if start is None or end is None:
            self._sorted(0, 0)  # A cycle is the likelier cause of a missing start or end.
        self.start = self._only(start, links.starts, links.ends, "start")
        self.end = self._only(end, links.ends, links.starts, "end")
        if self._graph.through(self._scores, True)[1] == -math.inf:
            raise InputError(f"no path leads from start to end in the lattice of {utterance}")

    def __repr__(self) -> str:
        return f"<Lattice of {self.utterance}: {len(self._held.words)} links>"

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in vars(self).items() if name != "_graph"}
        return state | {"_held": tuple(self._held)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_held" in state:
            vars(self).update(state, _held=Links(*state["_held"]))
            return
        links = zip(*(state[name] for name in ("starts", "ends", "words", "scores")), strict=True)
        options = {name: state[name] for name in ("start", "end", "times")}
        Lattice.__init__(self, state["utterance"], links, **options)

    @cached_property
    def starts(self) -> list[int]:
        return self._held.starts.tolist()

    @cached_property
    def ends(self) -> list[int]:
        return self._held.ends.tolist()

    @cached_property
    def words(self) -> list[str]:
        return [self._held.vocabulary[word] for word in self._held.words.tolist()]

    @cached_property
    def scores(self) -> list[float]:
        return _totals(self._held).tolist()

    def posteriors(self, *, scale: float = 1.0) -> np.ndarray:
        """The probability of each link, when a path's goes with exp(`scale` · its score)."""
        return self._posteriors(self._scores, checks.number("scale", scale, 0, 1e6))

    def best_path(self) -> str:
        """The words of the path with the highest score."""
        return self._spell(self._best_paths(self._scores, 1))[0]

    @property
    def _links(self) -> Links:
        """With any change that was made to the lists `words` and `scores`."""
        links, lists = self._held, vars(self)
        if "words" in lists:
            links = Links.spelt(links.starts, links.ends, self.words, *links[4:])
        if "scores" in lists and not np.array_equal(self.scores, _totals(links)):
            columns = {ACOUSTIC: np.array(self.scores, np.float64)}
            links = links._replace(columns=columns, scales={ACOUSTIC: 1.0}, penalty=0.0)
        return links

    @property
    def _scores(self) -> np.ndarray:
        return _totals(self._links)

    @property
    def _times(self) -> np.ndarray | None:
        return None if self.times is None or not len(self.times) else np.array(self.times, float)

    @cached_property
    def _graph(self) -> Graph:
        return self._sorted(self.start, self.end)

    def _posteriors(self, scores: np.ndarray, scale: float = 1.0) -> np.ndarray:
        scaled = np.multiply(scale, scores, out=scores.copy(), where=scores > -np.inf)
        through, total = self._graph.through(scaled)
        return np.exp(through - total)

    def _best_paths(self, scores: np.ndarray, count: int) -> list[np.ndarray]:
        """The links of the best paths that differ in words."""
        paths = self._graph.best_paths(self._links.words, scores, count, MAX_PARTIAL_PATHS)
        if paths is None:
            raise InputError(f"the lattice of {self.utterance} has too many paths; lower --nbest")
        return paths

    def _first_links(self) -> np.ndarray:
        """The decoder's choice, or else the best path."""
        return (
            self._best_paths(self._scores, 1)[0] if self._first_pass is None else self._first_pass
        )

    def _closest(self, words: Sequence[str], scores: np.ndarray, key: Any = str) -> np.ndarray:
        """The best of the paths with the fewest edits from these words, once `key` has read all."""
        if self._node_count * (len(words) + 1) > MAX_CELLS:
            raise InputError(f"the lattice of {self.utterance} is too long to align; split it")
        links = self._links
        numbers = {"": 0}
        own = np.array([numbers.setdefault(key(word), len(numbers)) for word in links.vocabulary])
        target = np.array([numbers.get(key(word), -1) for word in words], np.int32)
        return self._graph.closest_path(own[links.words].astype(np.int32), scores, target)

    def _spell(self, paths: Iterable[np.ndarray]) -> list[str]:
        words, names = self._links[2:4]
        return [" ".join([names[word] for word in words[path].tolist() if word]) for path in paths]

    def _sorted(self, start: int, end: int) -> Graph:
        try:
            return Graph(self._held.starts, self._held.ends, self._node_count, start, end)
        except CycleError as error:
            raise InputError(
                f"the lattice of {self.utterance} has a cycle through node {error.args[0]}; "
                "give a decoder's output, not a grammar"
            ) from None

    def _only(self, given: int | None, these: np.ndarray, others: np.ndarray, role: str) -> int:
        if given is not None and 0 <= given < self._node_count:
            return given
        is_candidate = np.zeros(self._node_count, bool)
        is_candidate[these], is_candidate[others] = True, False
        if len(candidates := np.flatnonzero(is_candidate).tolist()) == 1 and given is None:
            return candidates[0]
        raise InputError(
            f"the lattice of {self.utterance} could {role} at any of the nodes "
            f"{candidates[:5]}; name one with {role}="
        )


def checked_lattices(decoded: object) -> Sequence[Lattice]:
    is_list = isinstance(decoded, Sequence) and all(isinstance(it, Lattice) for it in decoded)
    if not is_list or not decoded:
        raise InputError("expected NBestLists or a list of lattices; see read_nbest, read_lattices")
    assert isinstance(decoded, Sequence)
    names = Counter(lattice.utterance for lattice in decoded)
    if len(names) < len(decoded):
        raise InputError(f"two lattices are for {names.most_common(1)[0][0]}; rename or remove one")
    return decoded


def first_pass_of(lattices: Sequence[Lattice]) -> dict[str, str]:
    return {each.utterance: each._spell([each._first_links()])[0] for each in lattices}


def _totals(links: Links) -> np.ndarray:
    return links.weighted(links.scales) + links.penalty * (links.words > 0)
