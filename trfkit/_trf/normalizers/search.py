"""Searches for sentences of great weight."""

import math

import numpy as np

from trfkit._core import parallel
from trfkit._lm.corpus import Corpus
from trfkit._lm.shards import ShardedText
from trfkit._trf import settings
from trfkit._trf.features.tables import CONTEXTS
from trfkit._trf.field import sentence_sums
from trfkit._trf.run import Run, blocks
from trfkit._trf.sampling.particles import grow

Phrases = tuple[np.ndarray, np.ndarray]  # Rows of words, and their log weights.


def candidates(run: Run, phrases: list[np.ndarray]) -> Corpus:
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
        totals = np.cumsum(np.append(0, scores), dtype=np.float64)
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
    swarm = grow(run.field, len(copies), longest, seed, first_words=copies, as_if_drawn=False)
    return np.where(np.arange(longest + 1) < size, -np.inf, swarm.log_z + math.log(count))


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
    """A sentence of each length from swarms that favour heavy sentences."""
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
    """A sentence from each of some tempered swarms, which between them open with every word."""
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
