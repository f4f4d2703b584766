"""Drawing from an unnormalised field: particles and Markov chains. See src_c/trf/sampling/."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from trfkit._core import parallel
from trfkit._core.progress import Callback, report
from trfkit._data.cluster import Portable, Replicated
from trfkit._lm.corpus import Corpus
from trfkit._native import trf as native
from trfkit._trf import settings
from trfkit._trf.field import Field, Run, Seeds
from trfkit._trf.settings import Moves, Temper
from trfkit._trf.templates import FeatureLayout
from trfkit._trf.tree import CONTEXTS, GROUPS, LEVELS, WORDS, FeatureTree, pair, symbol


class ParticleSet(NamedTuple):
    log_z: np.ndarray  # For each length from 0.
    picks: np.ndarray  # Row l starts with a sentence of l words.
    windows: np.ndarray  # If recorded, every step that was taken,
    log_norms: np.ndarray  # and q's two log normalisers there.


def grow(
    field: Field,
    count: int,
    longest: int,
    seed: int,
    temper: Temper = (1, 1),
    *,
    first_words: np.ndarray | None = None,
    as_if_drawn: bool = True,
    record: bool = False,
) -> ParticleSet:
    """Grow particles from left to right. See src_c/trf/sampling/particles.h."""
    has_factors = field.has_sentence_terms

    def reweigh(rows: np.ndarray) -> np.ndarray | None:
        parallel.stop_if_abandoned()
        return field.sentence_terms(Corpus.from_rows(rows)) if has_factors else None

    options = *temper, first_words, as_if_drawn, record, field.look_ahead
    return ParticleSet(*field.native.grow(count, longest, seed, reweigh, *options))


def with_look_ahead(
    run: Run, particles: int, callback: Callback | None = None, text: Corpus | None = None
) -> Run:
    """The run, with a look-ahead for its particles if its field has no softmax to draw them from.

    Such a field may charge for a word early and pay for it later, so particles that go by the
    weight so far drop the wrong ones. Moving a weight u from a context to the feature that
    completes that context changes no sentence's weight, except at its end. Each u is learnt so that
    the symbols after every history sum alike: u is then the log weight of all that may follow. The
    end symbol counts among them, and its own weight is set to end sentences as often as the text.

    Learning costs less than so many `particles`. The training `text` leads it to memorised
    sentences, which particles alone seldom meet.
    """
    field, tree = run.field, run.field.tree
    if field.proposal is not None or field.look_ahead is not None:
        return run
    contexts, leads = _leads(tree)
    leads, places = np.unique(leads, return_inverse=True)
    variances = np.zeros(tree.first_word, np.float32)
    variances[contexts] = variances[_openings(tree)] = settings.FIRST_VARIANCE
    ahead = replace(field, weights=field.weights.copy(), potentials=())
    count, horizon = settings.REGRESSION_PARTICLES, min(settings.HORIZON, run.lengths.longest)
    rounds = min(particles // (settings.LOOK_AHEAD_SETS * count), settings.LOOK_AHEAD_ROUNDS)
    for number in range(rounds):
        seeds = run.seeds.child("look-ahead", number)
        grown = parallel.stream(
            lambda seed: grow(ahead, count, horizon, seed, record=True)[2:],
            seeds.take(settings.LOOK_AHEAD_SETS),
            run.threads,
        )
        examples, rng = list(grown), seeds.generator()
        cooling = min(1, 2 * (rounds - number) / rounds)
        ending_error = _ending_error(ahead, examples[0][0], run.lengths.mean)
        if text is not None:
            windows = field.layout.windows(_some_sentences(run, text, rng))
            examples.append((windows, ahead.native.log_norms(windows)[0]))
        windows, log_norms = map(np.concatenate, zip(*examples, strict=True))
        order = rng.permutation(len(windows))
        ahead.native.regress(
            windows[order],
            log_norms[order],
            variances=variances,
            noise=settings.NOISE,
            least_variance=settings.LOOK_AHEAD_VARIANCE * cooling,
            potential_rate=0,
        )
        moved = field.weights[contexts] - ahead.weights[contexts]
        ahead.weights[leads] = field.weights[leads] + np.bincount(places, moved)
        ahead.weights[tree.span(0, GROUPS).stop - 1] -= cooling * ending_error
        report(callback, "learning a look-ahead", number + 1, rounds)
    return replace(run, field=replace(field, look_ahead=ahead.weights)) if rounds else run


def _ending_error(ahead: Field, windows: np.ndarray, mean_length: float) -> float:
    """The log of how much too often sentences would end after these histories, within ±1."""
    endings = windows.copy()
    endings[:, -1] = ahead.layout.end
    chance = np.exp(ahead.native.log_norms(endings)[1]).mean()
    return float(np.log(np.clip(chance * (mean_length + 1), 1 / np.e, np.e)))


def _some_sentences(run: Run, text: Corpus, rng: "np.random.Generator") -> Corpus:
    """A sample with the chains' lengths, since it is short sentences that dominate a length."""
    lengths = np.minimum(text.lengths, run.lengths.longest)
    chances = run.lengths.sampling_shares()[lengths] / np.bincount(lengths)[lengths]
    return text.take(
        rng.choice(len(text), settings.LOOK_AHEAD_SENTENCES, p=chances / chances.sum())
    )


def _openings(tree: FeatureTree) -> np.ndarray:
    """The contexts that read no word. All sentences have them, so their weights may move."""
    found = [np.zeros(1, np.int64)]
    for number, shape in enumerate(tree.layout.templates.shapes[1:], 1):
        rows = np.flatnonzero(tree.contexts(number)[:, -1] == _end_symbol(tree, shape.kinds[-1]))
        found.append(tree.span(number, CONTEXTS).start + rows)
    return np.concatenate(found)


def _end_symbol(tree: FeatureTree, kind: str) -> int:
    return tree.layout.end if kind == "w" else tree.layout.classes - 1


def _leads(tree: FeatureTree) -> tuple[np.ndarray, np.ndarray]:
    """The contexts that some feature completes, and that feature.

    Tied contexts are left out: the feature would get u once for each distance, and overshoot.
    """
    shapes, found = tree.layout.templates.shapes, [np.zeros((2, 0), np.int64)]
    numbers = {shape.placements: number for number, shape in enumerate(shapes)}
    for number, shape in enumerate(shapes[1:], 1):
        lead = numbers.get((shape.placements[0].rstrip("-")[:-1],))
        if lead is None or len(shape.placements) > 1:
            continue
        level = WORDS if shape.kinds[-1] == "w" else GROUPS
        index, contexts = native.KeyIndex(), tree.contexts(number)
        known = len(index.add(tree.table(lead).keys(lead, level)))
        rows, heads = symbol(np.arange(len(contexts))), np.ascontiguousarray(contexts[:, :-1])
        places = index.add(native.keys(lead, heads, rows, level, contexts[:, -1].copy()))
        rows = rows[(places < known) & (contexts[:, -1] != _end_symbol(tree, shape.kinds[-1]))]
        firsts = tree.span(number, CONTEXTS).start, tree.span(lead, level).start
        found.append(np.stack([firsts[0] + rows, firsts[1] + places[rows]]))
    contexts, leads = np.concatenate(found, axis=1)
    return contexts, leads


class Walked(NamedTuple):
    samples: np.ndarray  # [rounds, chains, longest + 2], each a sentence between end symbols.
    tally: np.ndarray  # Each move's acceptances, and its tries.


@dataclass(frozen=True, eq=False)
class _Walker(Portable):
    field: Field
    movable: np.ndarray
    moves: Moves
    text: Corpus

    @cached_property
    def _tables(self) -> tuple[native.Conditionals, native.Pieces | None]:
        index = conditional_index(self.field.tree, self.movable | (self.field.weights != 0))
        return index, piece_model(self.field.layout, self.text) if self.moves.splice else None

    def walk(
        self,
        sentences: np.ndarray,
        first: int,
        log_prior: np.ndarray,
        seeds: list[int],
        threads: int,
    ) -> Walked:
        """A round for each seed. `first` is the number of the first of these chains."""
        samples, tally = [sentences], np.zeros((2, len(self.moves)), np.int64)
        for seed in seeds:
            moved = samples[-1].copy()
            paths, span = settings.SPLICE_PATHS, settings.SPLICE_SPAN
            tally += self.field.native.move(
                *self._tables, moved, log_prior, self.moves, paths, span, seed, first, threads
            )
            if self.field.has_sentence_terms:
                self._refuse_some(samples[-1], moved, first, seed)
            samples.append(moved)
        return Walked(np.stack(samples[1:]), tally)

    def _refuse_some(self, old: np.ndarray, new: np.ndarray, first: int, seed: int) -> None:
        """The moves know nothing of sentence potentials. They are reversible, so they can be the
        proposal of a Metropolis-Hastings step in whose ratio only those potentials remain.
        """
        both = self.field.layout.sentences(np.concatenate([old, new]))
        before, after = self.field.sentence_terms(both).reshape(2, -1)
        refused = (
            before - after > np.random.default_rng(seed).exponential(size=first + len(old))[first:]
        )
        new[refused] = old[refused]

    def changing(self) -> list[tuple[np.ndarray, Any]]:
        """The arrays that training changes between walks, each with an index into it."""
        moving = (x for each in self.field.sentence_potentials for x in each.moving().values())
        return [(self.field.weights, self.movable), *((array, ...) for array in moving)]


class SentenceChains:
    """Samples a field whose `movable` weights and sentence potentials change between walks.

    Splices draw on `text`. The samples do not depend on the number of threads or workers.
    """

    def __init__(
        self, field: Field, movable: np.ndarray, moves: Moves, text: Corpus, threads: int
    ) -> None:
        self._walker = Replicated(_Walker(field, movable, moves, text), _Walker.changing, threads)

    def walk(
        self, sentences: np.ndarray, log_prior: np.ndarray, rounds: int, seeds: Seeds
    ) -> Walked:
        """From these sentences, toward p(l, x) ∝ exp(log_prior[l]) · the field's weight."""

        def walk(walker: _Walker, part: slice, threads: int) -> Walked:
            return walker.walk(sentences[part], part.start, log_prior, seeds.take(rounds), threads)

        samples, tallies = zip(*self._walker.divide(walk, len(sentences)), strict=True)
        return Walked(np.concatenate(samples, axis=1), np.sum(tallies, axis=0))


def conditional_index(tree: FeatureTree, listed: np.ndarray) -> native.Conditionals:
    """The Gibbs sampler's index of the `listed` features. The others' weights must stay zero."""
    layout, index = tree.layout, native.KeyIndex()
    sizes, completions = [np.zeros(1, np.int64)], [np.zeros((0, 2), np.int32)]
    levels = np.zeros((len(tree.table_numbers), len(LEVELS)), bool)
    for number, shape in enumerate(layout.templates.shapes):
        table = tree.table(number)
        for level in LEVELS:
            span = tree.span(number, level)
            chosen = np.flatnonzero(listed[span])
            levels[number, level] = len(chosen) > 0
            for slot, kind in enumerate(shape.kinds):
                symbols, unknown = table.contexts[:, slot], table.contexts.copy()
                classes = layout.class_of[symbols] if kind == "w" else np.zeros_like(symbols)
                unknown.view(np.uint32)[:, slot] = native.UNKNOWN + classes.view(np.uint32)
                places = (symbols - layout.class_starts[classes])[table.owners(level)[chosen]]
                known = len(index)
                rows = index.add(table.keys(number, level, chosen, unknown)) - known
                order = symbol(np.sort(pair(rows, np.arange(len(rows)))))
                sizes.append(np.bincount(rows))
                features = (span.start + chosen[order]).astype(np.int32)
                completions.append(np.stack([places[order], features], axis=1))
    starts = np.cumsum(np.concatenate(sizes)).astype(np.int32)
    return native.Conditionals(index, starts, np.concatenate(completions), levels)


def piece_model(layout: FeatureLayout, text: Corpus) -> native.Pieces:
    """The n-gram model that proposes a splice's pieces. See src_c/trf/sampling/pieces.h."""
    stream = layout.stream(text)[:-1]  # Read in a circle, so that every position has followers.
    columns = [np.roll(stream, -ahead) for ahead in range(native.PIECE_ORDER)]
    order = np.lexsort(columns[::-1])
    starts = np.searchsorted(stream[order], np.arange(layout.end + 2)).astype(np.int32)
    return native.Pieces(np.stack([c[order] for c in columns]), starts, settings.PIECE_SMOOTHINGS)
