"""Word lattices, and their search under new weights and models. See src_c/lattice/."""

import copy
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from graphlib import CycleError
from typing import Any, NamedTuple

import numpy as np

from trfkit import _migrations
from trfkit._core import checks
from trfkit._core.errors import InputError
from trfkit._native.lattice import LatticeGraph, Models
from trfkit.asr._hotwords import HOTWORDS, HotWords
from trfkit.asr._lists import CHARACTER_COUNT, IMPOSSIBLE, WORD_COUNT, NBestLists, spread
from trfkit.asr._scorers import Scorer, unknown_column

Link = tuple[int, int, str, float]
Paths = Sequence[Sequence[np.ndarray]]  # For each lattice, some paths as their links.

ACOUSTIC, LANGUAGE = "am", "lm"
MAX_LINKS = 5_000_000
MAX_PARTIAL_PATHS = 20_000_000
MAX_CELLS = 100_000_000  # Nodes times words, in a search for given words.
# That go on from one node, so that a lattice grows by a bounded factor whatever the models.
MAX_STATES = 64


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
        """The links with these words, which are given as strings."""
        numbers = {word: n for n, word in enumerate(dict.fromkeys(["", *words]))}
        coded = np.fromiter(map(numbers.__getitem__, words), np.int32, len(words))
        nodes = (np.ascontiguousarray(part, np.int32) for part in (starts, ends))
        return cls(next(nodes), next(nodes), coded, list(numbers), *rest)

    def column(self, name: str) -> np.ndarray:
        """Its scores made finite, or zeros if the links lack it."""
        return np.maximum(self.columns.get(name, 0 * self.words), IMPOSSIBLE)

    def weighted(self, weights: Mapping[str, float]) -> np.ndarray:
        """The weighted sum of the columns. A link that one rules out stays so under any sign."""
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
        starts, ends, words, scores: The parts of each link, in the order given, as tuples.
    """

    _first_pass: np.ndarray | None = None  # The links of the decoder's own choice, if it is known.
    _output: str | None = None  # That choice's words, which pruning may have cut from the lattice.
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
        held = Links.spelt(starts, ends, words, columns, {ACOUSTIC: 1.0})
        self._hold(utterance, held, start, end, times)

    @classmethod
    def _of(cls, *parts: Any) -> "Lattice":
        (lattice := cls.__new__(cls))._hold(*parts)
        return lattice

    def _hold(
        self, utterance: str, links: Links, start: int | None, end: int | None, times: Any
    ) -> None:
        self.utterance, self.times, self._links = utterance, times, links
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
        return f"<Lattice of {self.utterance}: {len(self._links.words)} links>"

    def __getstate__(self) -> dict[str, Any]:
        state = {key: x for key, x in vars(self).items() if key not in ("_graph", "_links")}
        return state | {"_held": tuple(self._links)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(_migrations.upgraded_lattice(state))
        self._links = Links(*vars(self).pop("_held"))

    @cached_property
    def starts(self) -> tuple[int, ...]:
        """The node that each link leaves."""
        return tuple(self._links.starts.tolist())

    @cached_property
    def ends(self) -> tuple[int, ...]:
        """The node that each link enters."""
        return tuple(self._links.ends.tolist())

    @cached_property
    def words(self) -> tuple[str, ...]:
        """Each link's word, or ""."""
        return tuple(self._links.vocabulary[word] for word in self._links.words.tolist())

    @cached_property
    def scores(self) -> tuple[float, ...]:
        """Each link's score, as a natural logarithm."""
        return tuple(self._scores.tolist())

    def posteriors(self, *, scale: float = 1.0) -> np.ndarray:
        """The probability of each link, when a path's goes with exp(`scale` · its score)."""
        scores, scale = self._scores, checks.number("scale", scale, 0, 1e6)
        through, total = self._graph.through(
            np.multiply(scale, scores, scores, where=scores > -np.inf)
        )
        return np.exp(through - total)

    def best_path(self) -> str:
        """The words of the path with the highest score."""
        return self._spell(self._best_paths(self._scores, 1))[0]

    @property
    def _scores(self) -> np.ndarray:
        links = self._links
        return links.weighted(links.scales) + links.penalty * (links.words > 0)

    @property
    def _times(self) -> np.ndarray | None:
        return None if self.times is None or not len(self.times) else np.array(self.times, float)

    @cached_property
    def _graph(self) -> LatticeGraph:
        return self._sorted(self.start, self.end)

    @property
    def _own_weights(self) -> dict[str, float]:
        """The weights by which the lattice scores a path, under a rescorer's names."""
        links = self._links
        return {name: links.scales[name] for name in links.columns} | {WORD_COUNT: links.penalty}

    def _rescaled(self, acoustic: float | None, lm: float | None) -> "Lattice":
        """The lattice under other scales. Its penalty and other terms follow the acoustic one."""
        links, lattice = self._links, copy.copy(self)
        own = links.scales.get(ACOUSTIC)
        factor = acoustic / own if own and acoustic is not None else 1.0
        scales = {key: x if key == LANGUAGE else factor * x for key, x in links.scales.items()}
        scales |= {key: x for key, x in ((ACOUSTIC, acoustic), (LANGUAGE, lm)) if x is not None}
        lattice._links = links._replace(scales=scales, penalty=factor * links.penalty)
        vars(lattice).pop("scores", None)
        return lattice

    def _best_paths(self, scores: np.ndarray, count: int) -> list[np.ndarray]:
        """The links of the best paths that differ in words."""
        paths = self._graph.best_paths(self._links.words, scores, count, MAX_PARTIAL_PATHS)
        if paths is None:
            raise InputError(f"the lattice of {self.utterance} has too many paths; lower `nbest=`")
        return paths

    def _first_links(self) -> np.ndarray:
        """The decoder's choice, or else the best path."""
        known = self._first_pass
        return self._best_paths(self._scores, 1)[0] if known is None else known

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

    def _sorted(self, start: int, end: int) -> LatticeGraph:
        try:
            return LatticeGraph(self._links.starts, self._links.ends, self._node_count, start, end)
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
    if not (
        isinstance(decoded, Sequence) and decoded and all(isinstance(x, Lattice) for x in decoded)
    ):
        raise InputError("expected NBestLists or a list of lattices; see read_nbest, read_lattices")
    names = Counter(lattice.utterance for lattice in decoded)
    if len(names) < len(decoded):
        raise InputError(f"two lattices are for {names.most_common(1)[0][0]}; rename or remove one")
    return decoded


def lists_of(lattices: Sequence[Lattice], paths: Paths = ()) -> NBestLists:
    """Each lattice's first pass and then any paths, with the sums of their links' columns."""
    lattices, texts, times = checked_lattices(lattices), {}, []
    columns: dict[str, list[np.ndarray]] = {name: [] for x in lattices for name in x._links.columns}
    for lattice, given in zip(lattices, paths or [()] * len(lattices), strict=True):
        links, seconds = lattice._links, lattice._times
        own = list({path.tobytes(): path for path in [lattice._first_links(), *given]}.values())
        texts[lattice.utterance], joined = lattice._spell(own), np.concatenate(own)
        owners = np.repeat(np.arange(len(own)), list(map(len, own)))
        for name, sums in columns.items():
            totals = np.bincount(owners, links.column(name)[joined], len(own))
            sums.append(np.maximum(totals, IMPOSSIBLE))
        if seconds is not None:
            spans = np.column_stack([seconds[links.starts], seconds[links.ends]])
            times += [spans[path[links.words[path] > 0]] for path in own]
    lists = NBestLists(texts, {name: np.concatenate(sums) for name, sums in columns.items()})
    lists._origin, lists._lattices = "paths of the lattices", lattices
    lists._times = times if len(times) == len(lists.texts) else None
    lists._own_weights = {
        name: spread(np.array([x._own_weights.get(name, 0.0) for x in lattices]), lists.offsets)
        for name in (*columns, WORD_COUNT)
    }
    return lists


class Search:
    """A beam search of lattices under a rescorer's `weights`. The beam is in nats."""

    def __init__(
        self,
        scorers: Sequence[Scorer],
        hotwords: HotWords | None,
        weights: Callable[[Lattice], dict[str, float]],
        beam: float,
    ) -> None:
        self.scorers, self.hotwords, self.weights, self.beam = scorers, hotwords, weights, beam
        self.steppers = {each.name: found for each in scorers if (found := each.stepper())}

    def best_paths(self, lattice: Lattice, count: int) -> list[np.ndarray]:
        expanded, originals = self.expanded(lattice)
        return [originals[path] for path in expanded._best_paths(expanded._scores, count)]

    def posteriors(self, lattice: Lattice, scales: Sequence[float]) -> list[np.ndarray]:
        """At each scale, the posteriors of the lattice's links, summed over their copies."""
        expanded, originals = self.expanded(lattice)
        count = len(lattice._links.words)
        return [np.bincount(originals, expanded.posteriors(scale=x), count) for x in scales]

    def expanded(self, lattice: Lattice) -> tuple[Lattice, np.ndarray]:
        """The lattice with its nodes split by the models' states, and each new link's original."""
        links, weights = lattice._links, self._in_nats(lattice)
        own, parts = self._word_terms(links.vocabulary, weights)
        scores = links.weighted(weights) + own[links.words]
        # A link that the decoder's LM rules out stays so, as it does in a list.
        scores[lattice._scores == -np.inf] = -np.inf
        if lattice.start == lattice.end:
            raise InputError(f"the lattice of {lattice.utterance} ends where it starts")
        states = MAX_STATES if self.beam < np.inf else 4 * MAX_LINKS
        hot, words = self.hotwords, links.vocabulary
        models = Models(
            parts, hot.stepper(lattice.utterance, words, weights[HOTWORDS]) if hot else None
        )
        arcs = lattice._graph.expand(links.words, scores, models, self.beam, states, 4 * MAX_LINKS)
        if arcs is None:
            raise InputError(f"the lattice of {lattice.utterance} grows too large; lower `beam=`")
        times = None
        if (old := lattice._times) is not None:
            times = np.zeros(max(arcs["start"].max(), arcs["end"].max()) + 1)
            for side, nodes in ("start", links.starts), ("end", links.ends):
                times[arcs[side]] = old[nodes[arcs["link"]]]
        scale, originals = weights.get(ACOUSTIC, 0.0), arcs["link"]
        acoustic = links.column(ACOUSTIC)[originals]
        columns = {ACOUSTIC: acoustic, LANGUAGE: arcs["score"] - scale * acoustic}
        ends, scales = (arcs["start"].copy(), arcs["end"].copy()), {ACOUSTIC: scale, LANGUAGE: 1.0}
        new = Links(*ends, links.words[originals], links.vocabulary, columns, scales)
        return Lattice._of(lattice.utterance, new, 0, 1, times), originals

    def rescored(self, lattice: Lattice) -> Lattice:
        """The expanded lattice, less the links that pruning left with no way on."""
        expanded = self.expanded(lattice)[0]
        links, times = expanded._links, expanded._times
        kept = expanded._graph.through(expanded._scores, True)[0] > -np.inf
        columns = {name: column[kept] for name, column in links.columns.items()}
        ends = links.starts[kept], links.ends[kept]
        new = Links(*ends, links.words[kept], links.vocabulary, columns, links.scales)
        return Lattice._of(lattice.utterance, new, 0, 1, None if times is None else times.tolist())

    def _in_nats(self, lattice: Lattice) -> dict[str, float]:
        """The weights, scaled so that the language models' sum to 1, or else as its own are."""
        weights = self.weights(lattice)
        for scorer in self.scorers:
            if scorer.name not in self.steppers:  # The decoder's LM stands in for it.
                weights[LANGUAGE] = weights.get(LANGUAGE, 0) + weights.pop(scorer.name, 0)
        unit = sum(weights.get(name, 0) for name in (LANGUAGE, *self.steppers))
        if unit <= 0:
            unit = abs(weights.get(ACOUSTIC, 0)) / (lattice._links.scales.get(ACOUSTIC) or 1) or 1
        return {name: weight / unit for name, weight in weights.items()}

    def _word_terms(
        self, words: list[str], weights: Mapping[str, float]
    ) -> tuple[np.ndarray, list[Any]]:
        """What each word scores wherever it stands, and the parts of `Models`."""
        sizes = np.array([len(word) + 1 for word in words])  # With a space.
        own, parts = weights.get(WORD_COUNT, 0) + weights.get(CHARACTER_COUNT, 0) * sizes, []
        for scorer in self.scorers:
            unknown, weight = unknown_column(scorer.name), weights.get(scorer.name, 0)
            if scorer.name not in self.steppers:
                counts = scorer.unknown(words)
                own = own if counts is None else own + weights[unknown] * counts
                continue
            stepper, has_states, per_word = self.steppers[scorer.name]
            corpus = (encoded := scorer.encode_words(words)).corpus
            own = own + weight * (per_word * corpus.lengths + encoded.spelling)
            own = own + weights[unknown] * corpus.count(scorer.model._vocabulary.unknown)
            if weight:
                parts.append((stepper, has_states, weight, corpus.words, corpus.offsets))
        own = np.array(own, float)
        own[0] = 0
        return own, parts
