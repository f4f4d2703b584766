"""The trainers of a CRF or MEMM by name, their settings, and running the batch ones."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from trfkit import _checks
from trfkit._errors import ParameterError
from trfkit._optim import batch
from trfkit._tagging.chain import Chain
from trfkit._tagging.data import Data
from trfkit._tagging.history import Outcome, Watcher
from trfkit._tagging.objective import ChainLoss

_QUASI_NEWTON = {"memory": 6, "plateau": 1e-5, "period": 10, "precondition": False}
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


@dataclass(frozen=True)
class Settings:
    algorithm: str
    l1: float
    l2: float
    tolerance: float | None
    max_iterations: int | None
    options: Mapping[str, Any]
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
            _checks.integer(name, value, *((0, 2) if name == "variant" else (1,)))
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
    curvature = loss.curvature(start).astype(np.float32) if options.pop("precondition", 0) else None

    def absolute(weights: np.ndarray) -> np.ndarray:
        return weights if origin is None else weights + origin

    def monitor(iteration: batch.Iteration, weights: np.ndarray) -> bool:
        figures = iteration._asdict()
        number = figures.pop("number")
        # The curvature fades as the model grows sure, quickly at first.
        if curvature is not None and number & (number - 1) == 0:
            curvature[:] = loss.curvature(weights)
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
        **options,
    )
    return watcher.finish(absolute(result.weights), result.objective, result.reason)
