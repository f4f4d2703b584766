"""Searches for sentences of great weight."""

import math

import numpy as np

from trfkit import _parallel
from trfkit._lm.corpus import Corpus
from trfkit._lm.trf import settings
from trfkit._lm.trf.features.tables import CONTEXTS
from trfkit._lm.trf.run import Run


def candidates(run: Run) -> Corpus:
    return Corpus.concatenate([_tempered(run), _opened(run), _loops(run)]).without_empty()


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
    kernel, longest = run.field.native, run.lengths.longest

    def grow(job: tuple[settings.Temper, int]) -> np.ndarray:
        (power, tempering), seed = job
        return kernel.grow(
            settings.SEARCH_PARTICLES, longest, seed, power=power, tempering=tempering
        )[1]

    jobs = zip(settings.SEARCH_TEMPERS, run.seeds.take(len(settings.SEARCH_TEMPERS)), strict=True)
    picks = _parallel.stream(grow, jobs, run.threads)
    lengths = np.arange(longest + 1)
    used = np.arange(longest) < lengths[:, None]
    return Corpus.concatenate([Corpus.from_lengths(rows[used], lengths) for rows in picks])


def _opened(run: Run) -> Corpus:
    """A sentence from each of some tempered swarms, which between them open with every word."""
    kernel, length = run.field.native, min(settings.OPENED_LENGTH, run.lengths.longest)
    words = (
        run.seeds.child("openers").generator().permutation(run.field.layout.end).astype(np.int32)
    )
    parts = np.array_split(words, math.ceil(len(words) / settings.SEARCH_PARTICLES))

    def grow(job: tuple[np.ndarray, int]) -> np.ndarray:
        first_words, seed = job
        return kernel.grow(
            len(first_words),
            length,
            seed,
            tempering=settings.OPENED_TEMPERING,
            first_words=first_words,
        )[1][-1]

    jobs = zip(parts, run.seeds.child("opened").take(len(parts)), strict=True)
    picks = list(_parallel.stream(grow, jobs, run.threads))
    return Corpus.from_lengths(np.concatenate(picks), [length] * len(picks))


def _repeated(phrases: np.ndarray, length: int) -> Corpus:
    words = phrases[:, np.arange(length) % phrases.shape[1]]
    return Corpus.from_lengths(words.ravel(), np.full(len(words), length))
