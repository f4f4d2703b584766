"""The check for weight that the normaliser has missed, and the repair of what it finds.

A field can give huge weight to sentences, mostly loops, that particles seldom reach. Then ln Z
comes out too low and perplexity too good. Two signs show that: ln Z moves with the number of
particles, and a direct search turns up a sentence far heavier than it should be.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from trfkit._core import parallel
from trfkit._core.progress import Callback, report
from trfkit._lm.corpus import Corpus
from trfkit._lm.shards import ShardedText
from trfkit._trf import settings
from trfkit._trf.field import Run, blocks, sentence_sums
from trfkit._trf.lengths import Normalizer
from trfkit._trf.reference import is_exact_cheap
from trfkit._trf.tree import CONTEXTS, symbol
from trfkit._trf.unnormalized.normalizers import by_cheapest, by_smc, perplexity_shift, unigrams
from trfkit._trf.unnormalized.sampling import grow, with_look_ahead
from trfkit._trf.unnormalized.self_normalization import examples, finish, particle_examples, regress

Phrases = tuple[np.ndarray, np.ndarray]  # Rows of words, and their log weights.


@dataclass(frozen=True, eq=False)
class Finding:
    normalizer: Normalizer
    shift: float  # Of perplexity, with more particles.
    gap: float  # In the ln Z that moved most, beyond its error.
    heavy: Corpus
    harmful: int  # How many of those are heavy enough to matter.

    @property
    def agrees(self) -> bool:
        return abs(self.shift) <= settings.MAX_SHIFT and self.gap <= settings.MAX_GAP

    @property
    def passed(self) -> bool:
        return self.agrees and not self.harmful


def check(
    run: Run,
    text: ShardedText | None = None,
    callback: Callback | None = None,
    offered: Normalizer | None = None,
) -> Finding:
    """Normalise the field twice, and search it. An `offered` estimate is judged as one of the two.

    Particles can miss memorised text altogether, so give the training text if it is at hand.
    """
    particles = settings.PARTICLES_FROM_ZERO if run.field.proposal is None else settings.PARTICLES
    sample = None
    if text is not None and run.field.proposal is None:
        sample = text.sample(settings.SAMPLE_TOKENS, run.seeds.child("sample").generator())
    few = by_cheapest(run.child("few"), particles // settings.FEWER_PARTICLES, sample)
    many = few
    if few.method != "exact":
        # Its own look-ahead, since two estimates under the same one miss the same weight.
        run = with_look_ahead(run, particles, callback, sample)
        many = by_smc(run.child("many"), particles, callback)
    if offered is not None:
        few, many = many, offered
    # Either estimate may have met the weight, and that one's error is then too large to go by.
    errors = np.minimum(few.standard_error, many.standard_error)
    gaps = np.abs(many.log_z - few.log_z) - settings.ERRORS_APART * errors
    phrases, notable = in_text(run, text or ShardedText.of(Corpus.concatenate([])), many.log_z)
    # The sentences that open with some phrases cannot outweigh all of their length.
    for part in parallel.stream(partial(log_weight_after, run), phrases, run.threads):
        gaps = np.maximum(gaps, part - many.log_z - settings.ERRORS_APART * errors)
    found = Corpus.concatenate([candidates(run, phrases), notable])
    shift = perplexity_shift(run, few.log_z, many.log_z)
    return Finding(many, shift, float(gaps.max()), *heavy_sentences(run, many, found))


def heavy_sentences(run: Run, normalizer: Normalizer, found: Corpus) -> tuple[Corpus, int]:
    """The sentences that outweigh their whole length, or the softmax, and how many matter."""
    log_shares = run.log_weights(found) - normalizer.log_z[found.lengths]
    errors = normalizer.standard_error[found.lengths]
    heavy = log_shares > settings.MAX_LOG_SHARE + settings.ERRORS_OVER * errors
    if run.field.proposal is not None:
        notable = np.flatnonzero(log_shares > settings.NOTABLE_LOG_SHARE)
        surpluses = parallel.stream(
            lambda some: run.field.word_terms(some) - run.field.log_q(some),
            blocks(found.take(notable)),
            run.threads,
        )
        heavy[notable] |= np.concatenate([[], *surpluses]) > settings.MAX_SURPLUS
    harmful = np.count_nonzero(heavy & (log_shares > settings.HARMFUL_LOG_SHARE))
    return found.take(np.flatnonzero(heavy)), int(harmful)


def candidates(run: Run, phrases: list[np.ndarray]) -> Corpus:
    """Sentences that may be heavy: loops, these phrases, and what tempered particles find."""
    looped = [_repeated(alike, run.lengths.longest) for alike in phrases]
    found = _tempered(run), _opened(run), _loops(run), *map(Corpus.from_rows, phrases), *looped
    return Corpus.concatenate(found).without_empty()


def in_text(run: Run, text: ShardedText, log_z: np.ndarray) -> tuple[list[np.ndarray], Corpus]:
    """What has most weight in a text: for each of a few sizes its runs of words, one to a row; and
    its distinct sentences that have a notable share of their length.
    """
    field = run.field
    sizes = [size for size in settings.PHRASE_SIZES if size <= run.lengths.longest]

    def search(block: Corpus) -> tuple[list[Phrases], Corpus]:
        stream = field.layout.stream(block)
        scores = field.native.score(stream)
        weights = sentence_sums(scores, block) + field.sentence_terms(block)
        shares = weights - np.append(log_z, np.inf)[np.minimum(block.lengths, len(log_z))]
        notable = block.take(np.flatnonzero(shares > settings.NOTABLE_LOG_SHARE)).distinct()
        totals = np.append(0, scores.cumsum(dtype=np.float64))
        ends = np.cumsum(np.append(0, stream[1:] == field.layout.end))
        phrases = []
        for size in sizes:
            starts = np.flatnonzero(ends[size:] == ends[:-size])
            weights = totals[starts + size] - totals[starts]
            chosen = np.flatnonzero(weights > floors[size])
            chosen = chosen[np.argsort(-weights[chosen], kind="stable")[: settings.BLOCK_PHRASES]]
            rows = stream[1 + starts[chosen, None] + np.arange(size)]
            phrases.append(_heaviest([(rows, weights[chosen])]))
        return phrases, notable

    floors = dict.fromkeys(sizes, -np.inf)  # A lighter phrase would not be kept.
    best = [(np.zeros((0, size), np.int32), np.zeros(0)) for size in sizes]
    sentences = [Corpus.concatenate([])]
    for shard in text:
        found = list(parallel.stream(search, blocks(shard), run.threads))
        sentences += (some for _, some in found)
        if sum(map(len, sentences)) > 2 * len(sentences[0]):
            sentences = [Corpus.concatenate(sentences).distinct()]
        for number, size in enumerate(sizes):
            best[number] = _heaviest([best[number], *(phrases[number] for phrases, _ in found)])
            if len(best[number][1]) == settings.SEARCH_PARTICLES:
                floors[size] = best[number][1][-1]
    return [rows for rows, _ in best if len(rows)], Corpus.concatenate(sentences).distinct()


def _heaviest(parts: list[Phrases]) -> Phrases:
    """The heaviest few, in order. Boilerplate is found many times over, and is kept once."""
    rows, weights = map(np.concatenate, zip(*parts, strict=True))
    firsts = Corpus.from_rows(rows).first_occurrences()
    best = firsts[np.argsort(-weights[firsts], kind="stable")[: settings.SEARCH_PARTICLES]]
    return rows[best], weights[best]


def log_weight_after(run: Run, phrases: np.ndarray) -> np.ndarray:
    """For each length, an estimate of the log weight of all sentences that open with these."""
    [seed], (count, size) = run.seeds.child("phrases", phrases.shape[1]).take(1), phrases.shape
    copies = np.repeat(phrases, settings.SEARCH_PARTICLES // count, axis=0)
    longest = run.lengths.longest
    grown = grow(run.field, len(copies), longest, seed, first_words=copies, as_if_drawn=False)
    return np.where(np.arange(longest + 1) < size, -np.inf, grown.log_z + math.log(count))


def _loops(run: Run) -> Corpus:
    """The words and common phrases that gain most by being repeated, repeated."""
    field, longest = run.field, run.lengths.longest
    phrases = [np.arange(field.layout.end, dtype=np.int32)[:, None]]
    for number, shape in enumerate(field.layout.templates.shapes):
        if shape.placements in (("ww",), ("www",), ("wwww",)):
            commonest = np.argsort(
                -field.tree.counts[field.tree.span(number, CONTEXTS)], kind="stable"
            )
            contexts = field.tree.contexts(number)[commonest[: settings.PHRASES]]
            phrases.append(contexts[(contexts != field.layout.end).all(axis=1)])
    # Twelve more words are a whole number of turns of any of these loops.
    settled = 12 * math.ceil(field.layout.templates.reach / 12)
    heaviest = []
    for alike in filter(len, phrases):
        shorter, longer = (run.log_weights(_repeated(alike, settled + more)) for more in (0, 12))
        heaviest.append(
            _repeated(alike[np.argsort(shorter - longer, kind="stable")[: settings.LOOPS]], longest)
        )
    return Corpus.concatenate(heaviest)


def _tempered(run: Run) -> Corpus:
    """A sentence of each length from particle sets that favour heavy sentences."""
    longest, tempers = run.lengths.longest, settings.SEARCH_TEMPERS * settings.SEARCH_ROUNDS
    picks = parallel.stream(
        lambda job: grow(run.field, settings.SEARCH_PARTICLES, longest, *job).picks,
        zip(run.seeds.take(len(tempers)), tempers, strict=True),
        run.threads,
    )
    lengths = np.arange(longest + 1)
    used = np.arange(longest) < lengths[:, None]
    return Corpus.concatenate([Corpus.from_lengths(rows[used], lengths) for rows in picks])


def _opened(run: Run) -> Corpus:
    """A sentence from each of some tempered sets, which between them open with every word."""
    length = min(settings.OPENED_LENGTH, run.lengths.longest)
    words = run.seeds.child("openers").generator().permutation(run.field.layout.end)
    parts = np.array_split(words, math.ceil(len(words) / settings.SEARCH_PARTICLES))

    def pick(job: tuple[np.ndarray, int]) -> np.ndarray:
        first, seed = job[0].astype(np.int32)[:, None], job[1]
        temper = 1, settings.OPENED_TEMPERING
        return grow(run.field, len(first), length, seed, temper, first_words=first).picks[-1]

    jobs = zip(parts, run.seeds.child("opened").take(len(parts)), strict=True)
    return Corpus.from_rows(np.stack(list(parallel.stream(pick, jobs, run.threads))))


def _repeated(phrases: np.ndarray, length: int) -> Corpus:
    return Corpus.from_rows(phrases[:, np.arange(length) % phrases.shape[1]])


def check_and_repair(
    run: Run,
    text: ShardedText | None = None,
    callback: Callback | None = None,
    as_scored: Callable[[Run], Run] = lambda run: run,
) -> tuple[Normalizer, dict[str, Any]]:
    """The normaliser to store, and the check's outcome. Repairs change the field's weights.

    `as_scored` gives the field that is checked, if a compact table is to stand for this one.
    """
    is_local = run.field.proposal is not None
    for repairs in itertools.count():
        finding = check(as_scored(run.child("check", repairs)), text, callback)
        # From zero, a few heavy sentences can be mended, but not a normaliser that is unsound.
        allowed = settings.REPAIRS if is_local else settings.REPAIRS_FROM_ZERO * finding.agrees
        if finding.passed or repairs >= allowed:
            break
        report(callback, "repairing", repairs + 1, None, heavy_sentences=finding.harmful)
        if is_local:
            _repair(run.child("repair", repairs + 1), finding.heavy)
        else:
            _push_down(run, finding)
    outcome = "failed" if not finding.passed else "repaired" if repairs else "passed"
    facts = {"repairs": repairs, "heavy_sentences": finding.harmful}
    return finding.normalizer, {"outcome": outcome, **facts, "perplexity_shift": finding.shift}


def _push_down(run: Run, finding: Finding) -> None:
    for number in range(len(finding.heavy)):
        sentence = finding.heavy.take(np.array([number]))
        [excess] = run.log_weights(sentence) - finding.normalizer.log_z[sentence.lengths]
        _lower(run, sentence, excess - settings.REPAIRED_SHARE_PER_WORD * len(sentence.words))


def _lower(run: Run, sentences: Corpus, excess: float) -> None:
    """Take the steps that joint SA would have taken, had its chains met these sentences.

    The rarest of their features, mostly those of a loop, take most of the fall.
    """
    field = run.field
    features, uses = np.unique(field.features(sentences)[0], return_counts=True)
    steps = field.tree.declared()[features] * uses / np.maximum(field.tree.counts[features], 1)
    if excess > 0 and steps.any():
        field.weights[features] -= excess * steps / (steps @ uses)


def lower_lists(run: Run, text: ShardedText, by_zeta: np.ndarray) -> None:
    """Lower the lists that gain weight faster than ln Z does, which joint SA cannot meet.

    Under long skips, the words of a class call for one another, as in "spain france italy canada".
    A short list is unlikely, so no chain gets to a long one, and no single list is heavy. But all
    of them together can outweigh a long length. Particles that open with a list show that.
    """
    if is_exact_cheap(run.field):
        return
    sample = text.sample(settings.SAMPLE_TOKENS, run.seeds.child("sample").generator())
    run = with_look_ahead(run.child("lists"), settings.PARTICLES, text=sample)
    layout, longest = run.field.layout, run.lengths.longest
    shape = settings.LIST_PARTICLES, min(layout.templates.reach + 1, longest // 2)
    shares = np.exp(unigrams(run.field.tree)[1], dtype=np.float64)

    def follow(job: tuple[int, int]) -> tuple[Corpus, float]:
        words, rng = np.flatnonzero(layout.class_of == job[0]), np.random.default_rng(job[1])
        first = symbol(rng.choice(words, shape, p=shares[words] / shares[words].sum()))
        grown = grow(run.field, len(first), longest, job[1], first_words=first)
        # By half way, particles have left a list that does not hold them.
        middle, last = (grown.log_z - by_zeta)[[longest // 2, longest]]
        return Corpus.from_rows(grown.picks[-1:]), last - middle

    def gaining(number: int, step: int, sets: int) -> list[tuple[Corpus, float]]:
        jobs = ((number, seed) for seed in run.seeds.child(number, step).take(sets))
        found = parallel.stream(follow, jobs, run.threads)
        return [(words, gain) for words, gain in found if gain > settings.MAX_LIST_GAIN]

    for number in range(layout.classes - 1):
        found = gaining(number, 0, settings.FIRST_LIST_SETS)
        for step in range(1, settings.LIST_STEPS + 1):
            # Many lists at once, or the step would fall on rare features that others lack.
            if not found or not (found := gaining(number, step, settings.LIST_SETS)):
                break
            lists, gains = zip(*found, strict=True)
            _lower(run, Corpus.concatenate(lists), 2 * sum(gains))


def _repair(run: Run, heavy: Corpus) -> None:
    """Learn context biases on the heavy sentences, and on particles that seek out their like."""
    tree, coolings = run.field.tree, settings.REPAIR_COOLINGS
    variances = settings.REPAIR_VARIANCE / np.maximum(tree.counts[: tree.first_word], 1)
    variances = np.maximum(variances, settings.MIN_VARIANCE).astype(np.float32)
    known = [examples(run, tree.layout.windows(heavy))] if len(heavy) else []
    suspects = np.unique(heavy.words) if len(heavy) else None
    for step, cooling in enumerate(coolings):
        tempers = *settings.REGRESSION_TEMPERS[:-1], *settings.SEARCH_TEMPERS[step :: len(coolings)]
        grown = particle_examples(run.child(step), tempers, suspects)
        regress(run, itertools.chain(known, grown), variances, cooling)
    finish(run)
