"""The trainers of a CRF or MEMM by name, their settings, and running the batch ones."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from trfkit import _checks
from trfkit._errors import ParameterError
from trfkit._optim import batch
from trfkit._progress import report
from trfkit._tagging import head_start
from trfkit._tagging.chain import Chain
from trfkit._tagging.data import Data
from trfkit._tagging.history import Outcome, Watcher
from trfkit._tagging.objective import ChainLoss

_QUASI_NEWTON = {"memory": 10, "plateau": None, "period": 10, "sgd_passes": 20}
# Each trainer's `algorithm_options`, with their defaults.
OPTIONS: dict[str, dict[str, Any]] = {
    "lbfgs": _QUASI_NEWTON,
    "owlqn": _QUASI_NEWTON,
    **{
        name: {"plateau": 0.0, "period": 10}
        for name in ("cg-prp", "cg-fr", "steepest", "iis", "gis")
    },
    "sgd": {"rate": None, "period": 10},
    "perceptron": {"averaging": True},
    "pa": {"c": 1.0, "variant": 1, "error_sensitive": True, "averaging": True},
    "arow": {"variance": 1.0, "gamma": 1.0, "averaging": True},
    "max-margin": {"rate": None, "period": 10, "averaging": True},
}
UNPENALIZED = ("perceptron", "pa", "arow")
BY_MARGIN = (*UNPENALIZED, "max-margin")

_TOLERANCE = 1e-4
# After a head start, ten iterations gain more than all the later ones; from zero they do not.
_PLATEAU, _PLATEAU_AFTER_HEAD_START = 1e-5, 1e-4
_RANGES = {"variant": (0, 2), "sgd_passes": (0, 10_000), "memory": (1, batch.MAX_PAIRS)}


@dataclass(frozen=True)
class Settings:
    algorithm: str
    l1: float
    l2: float
    tolerance: float | None
    max_iterations: int | None
    options: Mapping[str, Any]
    template_plateau: float  # 0 if the template names none.
    seed: int
    threads: int


def checked_options(algorithm: str, given: Any) -> dict[str, Any]:
    defaults = OPTIONS[algorithm]
    if not isinstance(given, Mapping | None):
        raise ParameterError(f"algorithm_options must be a dict, not {given!r:.40}")
    for name, value in (given or {}).items():
        default = defaults[_checks.choice(f"an option of {algorithm}", name, defaults)]
        if isinstance(default, bool):
            if value not in (False, True):
                raise ParameterError(f"{name} must be True or False, not {value!r:.40}")
        elif isinstance(default, int):
            _checks.integer(name, value, *_RANGES.get(name, (1,)))
        elif _checks.number(name, value) == 0 and name != "plateau":
            raise ParameterError(f"{name} must be above 0")
    return defaults | dict(given or {})


def train_in_batch(
    chain: Chain,
    data: Data,
    margins: np.ndarray,
    settings: Settings,
    watcher: Watcher,
    *,
    anchored: bool,
) -> tuple[np.ndarray, Outcome]:
    """Train from the chain's weights. If `anchored`, the penalties pull towards them, not zero."""
    start = chain.weights.values.astype(np.float64)
    origin = start if anchored else None
    loss = ChainLoss(
        data, chain.weights, margins, local=chain.local, threads=settings.threads, origin=origin
    )
    options = dict(settings.options)
    if anchored:
        start = np.zeros_like(start)
    passes, curvature = options.pop("sgd_passes", 0), None
    if passes and settings.l2 and not settings.l1 and origin is None and not start.any():
        start, curvature = _head_start(loss, data, settings, passes, watcher)
    if options["plateau"] is None:
        options["plateau"] = _plateau(settings, data, had_head_start=curvature is not None)

    def absolute(weights: np.ndarray) -> np.ndarray:
        return weights if origin is None else weights + origin

    def monitor(iteration: batch.Iteration, weights: np.ndarray) -> bool:
        figures = iteration._asdict()
        del figures["number"]
        return watcher.record(absolute(weights), **figures)

    result = batch.minimize(
        loss,
        start,
        settings.algorithm,
        l1=settings.l1,
        l2=settings.l2,
        tolerance=_TOLERANCE if settings.tolerance is None else settings.tolerance,
        max_iterations=settings.max_iterations,
        curvature=curvature,
        threads=settings.threads,
        monitor=monitor,
        checkpoint=watcher.checkpoint,
        **options,
    )
    if curvature is not None and not watcher.history:  # The head start alone reached the optimum.
        monitor(result.history[-1], result.weights)
    return watcher.finish(absolute(result.weights), result.objective, result.reason)


def _plateau(settings: Settings, data: Data, *, had_head_start: bool) -> float:
    if settings.tolerance is not None:
        return 0.0
    if settings.template_plateau and data.is_large:  # Small data converges in no time anyway.
        return settings.template_plateau
    return _PLATEAU_AFTER_HEAD_START if had_head_start else _PLATEAU


def _head_start(
    loss: ChainLoss, data: Data, settings: Settings, passes: int, watcher: Watcher
) -> tuple[np.ndarray, np.ndarray | None]:
    """Where L-BFGS starts, and its preconditioner. Zeros and none, if the steps do not help."""
    zeros = np.zeros(loss.size)
    if not data.is_large:  # A pass would have too few steps.
        return zeros, None
    passes = min(passes, settings.max_iterations or passes)
    after_pass = partial(report, watcher.callback, "stochastic start", total=passes)
    start = head_start.descend(
        loss, data, settings.l2, passes, settings.seed, after_pass, watcher.checkpoint
    )
    gradient = np.empty(loss.size)
    objective = loss.evaluate(start, gradient) + settings.l2 * np.einsum("i,i", start, start)
    if not objective < loss.evaluate(zeros, gradient):
        return zeros, None
    return start, head_start.preconditioner(loss, start, settings.l2)
