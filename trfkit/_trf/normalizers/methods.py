"""Choosing among the normalisers."""

from collections.abc import Sequence

from trfkit._core import checks
from trfkit._core.errors import ParameterError
from trfkit._core.progress import Callback
from trfkit._lm.corpus import Corpus
from trfkit._trf import settings
from trfkit._trf.field import Field
from trfkit._trf.normalizers import ais, exact, smc
from trfkit._trf.normalizers.normalizer import Normalizer
from trfkit._trf.run import Run
from trfkit._trf.sampling.guide import guided

_MAX_PARTICLES = _MAX_STEPS = 10_000_000


def by_method(
    run: Run,
    method: str,
    lengths: Sequence[int],
    particles: int | None,
    steps: int | None,
    callback: Callback | None,
) -> Normalizer:
    """As a user asks. Only AIS is quicker for wanting fewer lengths."""
    checks.choice("method", method, ("exact", "smc", "ais"))
    if steps is not None and method != "ais":
        raise ParameterError("steps applies only to the method ais")
    if particles is not None:
        checks.integer("particles", particles, 2, _MAX_PARTICLES)
    if method == "exact":
        return exact.normalize(run)
    if method == "smc":
        particles = particles or settings.PARTICLES
        return smc.normalize(guided(run, particles, callback), particles, callback)
    steps = settings.AIS_STEPS if steps is None else checks.integer("steps", steps, 1, _MAX_STEPS)
    is_cheap = run.field.layout.end <= settings.SMALL_ALPHABET
    runs = particles or (settings.CHEAP_AIS_RUNS if is_cheap else settings.AIS_RUNS)
    return ais.normalize(run, runs, steps, [size for size in lengths if size], callback)


def is_exact_cheap(field: Field) -> bool:
    """Whether it costs no more than particles would."""
    return exact.transitions(field) <= settings.CHEAP_TRANSITIONS and not field.has_sentence_terms


def by_cheapest(run: Run, particles: int, text: Corpus | None = None) -> Normalizer:
    if is_exact_cheap(run.field):
        return exact.normalize(run)
    return smc.normalize(guided(run, particles, text=text), particles)
