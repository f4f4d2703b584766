"""Searches for sentences of great weight."""

import math

import numpy as np

from trfkit import _parallel
from trfkit._lm.corpus import Corpus
from trfkit._lm.trf import settings
from trfkit._lm.trf.features.tables import CONTEXTS
from trfkit._lm.trf.run import Run, blocks
from trfkit._lm.trf.sampling.particles import grow


def candidates(run: Run, phrases: list[np.ndarray]) -> Corpus:
    looped = [_repeated(alike, run.lengths.longest) for alike in phrases]
    found = _tempered(run), _opened(run), _loops(run), *map(Corpus.from_rows, phrases), *looped
    return Corpus.concatenate(found).without_empty()


def heaviest_phrases(run: Run, text: Corpus) -> list[np.ndarray]:
    """For each of a few sizes, the text's runs of words that have most weight, one to a row."""
    field = run.field
    parts = _parallel.stream(
        lambda block: field.native.score(field.layout.stream(block)), blocks(text), run.threads
    )
    totals = np.cumsum(np.concatenate([[0], *parts]))
    stream = field.layout.stream(text)[1:]
    ends = np.cumsum(np.append(0, stream == field.layout.end))
    phrases = []
    for size in settings.PHRASE_SIZES:
        starts = np.flatnonzero(ends[size:] == ends[:-size])
        if len(starts) and size <= run.lengths.longest:
            # Boilerplate is found many times over, so many more are taken than will be kept.
            best = starts[np.argsort(totals[starts] - totals[starts + size])[: settings.PHRASES]]
            rows = stream[best[:, None] + np.arange(size)]
            firsts = np.sort(np.unique(rows, axis=0, return_index=True)[1])
            phrases.append(rows[firsts[: settings.SEARCH_PARTICLES]])
    return phrases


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
    picks = _parallel.stream(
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
    return Corpus.from_rows(np.stack(list(_parallel.stream(pick, jobs, run.threads))))


def _repeated(phrases: np.ndarray, length: int) -> Corpus:
    return Corpus.from_rows(phrases[:, np.arange(length) % phrases.shape[1]])
