"""A look-ahead for the particles of a field that has no local start.

Such a field may charge for a word early and pay for it later, so particles that go by the weight so
far drop the wrong ones. Moving a weight u from a context to the feature that completes that context
changes no sentence's weight, except at its end. The guide is the field with each u learnt so that
the symbols after every history sum alike: u is then the log weight of all that may follow.

The end symbol counts among them, or no particle would draw a full stop, after which little else can
come. Its own weight cancels within each length, so it is set to end sentences as often as the text.
"""

from dataclasses import replace

import numpy as np

from trfkit._core import parallel
from trfkit._core.progress import Callback, report
from trfkit._lm.corpus import Corpus
from trfkit._native import trf as native
from trfkit._trf import settings
from trfkit._trf.features.tables import CONTEXTS, GROUPS, WORDS, symbol
from trfkit._trf.features.tree import Tree
from trfkit._trf.field import Field
from trfkit._trf.run import Run
from trfkit._trf.sampling.particles import grow


def guided(
    run: Run, particles: int, callback: Callback | None = None, text: Corpus | None = None
) -> Run:
    """The run, with a guide if it needs one, learnt at less cost than so many particles have.

    The training text leads it to memorised sentences, which particles alone seldom meet.
    """
    field, tree = run.field, run.field.tree
    if field.proposal is not None or field.guide is not None:
        return run
    contexts, leads = _leads(tree)
    leads, places = np.unique(leads, return_inverse=True)
    variances = np.zeros(tree.first_word, np.float32)
    variances[contexts] = variances[_openings(tree)] = settings.FIRST_VARIANCE
    guide = replace(field, weights=field.weights.copy(), potentials=())
    count, horizon = settings.FLATTENING_PARTICLES, min(settings.HORIZON, run.lengths.longest)
    rounds = min(particles // (settings.GUIDE_SWARMS * count), settings.GUIDE_ROUNDS)
    for number in range(rounds):
        seeds = run.seeds.child("guide", number)
        swarms = parallel.stream(
            lambda seed: grow(guide, count, horizon, seed, record=True)[2:],
            seeds.take(settings.GUIDE_SWARMS),
            run.threads,
        )
        examples, rng = list(swarms), seeds.generator()
        cooling = min(1, 2 * (rounds - number) / rounds)
        ending_error = _ending_error(guide, examples[0][0], run.lengths.mean)
        if text is not None:
            windows = field.layout.windows(_some_sentences(run, text, rng))
            examples.append((windows, guide.native.log_norms(windows)[0]))
        windows, log_norms = map(np.concatenate, zip(*examples, strict=True))
        order = rng.permutation(len(windows))
        guide.native.flatten(
            windows[order],
            log_norms[order],
            variances=variances,
            noise=settings.NOISE,
            least_variance=settings.GUIDE_VARIANCE * cooling,
            potential_rate=0,
        )
        moved = field.weights[contexts] - guide.weights[contexts]
        guide.weights[leads] = field.weights[leads] + np.bincount(places, moved)
        guide.weights[tree.span(0, GROUPS).stop - 1] -= cooling * ending_error
        report(callback, "guiding the particles", number + 1, rounds)
    return replace(run, field=replace(field, guide=guide.weights)) if rounds else run


def _ending_error(guide: Field, windows: np.ndarray, mean_length: float) -> float:
    """The log of how much too often sentences would end after these histories, within ±1."""
    endings = windows.copy()
    endings[:, -1] = guide.layout.end
    chance = np.exp(guide.native.log_norms(endings)[1]).mean()
    return float(np.log(np.clip(chance * (mean_length + 1), 1 / np.e, np.e)))


def _some_sentences(run: Run, text: Corpus, rng: "np.random.Generator") -> Corpus:
    """With lengths as chains have them, since it is short sentences that dominate their length."""
    lengths = np.minimum(text.lengths, run.lengths.longest)
    chances = run.lengths.sampling_shares()[lengths] / np.bincount(lengths)[lengths]
    return text.take(rng.choice(len(text), settings.GUIDE_SENTENCES, p=chances / chances.sum()))


def _openings(tree: Tree) -> np.ndarray:
    """The contexts that read no word. All sentences have them, so their weights may move."""
    found = [np.zeros(1, np.int64)]
    for number, shape in enumerate(tree.layout.templates.shapes[1:], 1):
        rows = np.flatnonzero(tree.contexts(number)[:, -1] == _end_symbol(tree, shape.kinds[-1]))
        found.append(tree.span(number, CONTEXTS).start + rows)
    return np.concatenate(found)


def _end_symbol(tree: Tree, kind: str) -> int:
    return tree.layout.end if kind == "w" else tree.layout.classes - 1


def _leads(tree: Tree) -> tuple[np.ndarray, np.ndarray]:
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
        index, contexts = native.Index(), tree.contexts(number)
        known = len(index.add(tree.table(lead).keys(lead, level)))
        rows, heads = symbol(np.arange(len(contexts))), np.ascontiguousarray(contexts[:, :-1])
        places = index.add(native.keys(lead, heads, rows, level, contexts[:, -1].copy()))
        rows = rows[(places < known) & (contexts[:, -1] != _end_symbol(tree, shape.kinds[-1]))]
        firsts = tree.span(number, CONTEXTS).start, tree.span(lead, level).start
        found.append(np.stack([firsts[0] + rows, firsts[1] + places[rows]]))
    contexts, leads = np.concatenate(found, axis=1)
    return contexts, leads
