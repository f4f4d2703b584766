"""Malouf's comparison of estimators (CoNLL 2002): one likelihood, and every trainer from zero."""

import logging
import math
from collections.abc import Callable, Iterable
from typing import Any

from trfkit._core import checks
from trfkit._core.errors import ParameterError
from trfkit._io.text import Source
from trfkit._maxent.likelihood import MaxEntLikelihood
from trfkit._optim import batch
from trfkit._plots.canvas import check_picture
from trfkit._plots.convergence import plot_convergence


def check_request(
    algorithms: Iterable[str] | None,
    l1: float,
    l2: float,
    max_seconds: float | None,
    plot: Source | None,
) -> list[str] | None:
    """Refuse what can be refused before the data is read. Gives the trainers that were named."""
    if max_seconds is not None:
        checks.number("max_seconds", max_seconds)
    if plot is not None:
        check_picture(plot)
    if algorithms is None:
        return None
    names = [algorithms] if isinstance(algorithms, str) else list(algorithms)
    if not names:
        raise ParameterError("algorithms is empty; name at least one")
    for name in names:
        batch.check_algorithm(name, l1, l2)
    return list(dict.fromkeys(names))


def choose(
    named: list[str] | None, l1: float, l2: float, likelihood: MaxEntLikelihood
) -> list[str]:
    """The named trainers, which must all suit the problem; otherwise those that do."""
    # L-BFGS and OWL-QN are one trainer, named by whether there is an L1 penalty.
    every = [name for name in batch.ALGORITHMS if name != ("lbfgs" if l1 else "owlqn")]
    suited = []
    for name in named or every:
        try:
            batch.check_algorithm(name, l1, l2, likelihood)
            suited.append(name)
        except ParameterError as error:
            if named:
                raise
            logging.getLogger("trfkit").warning("left out of the comparison: %s", error)
    return suited


def run(
    algorithms: list[str],
    train: Callable[[str, batch.Monitor], batch.Result],
    accuracy: Callable[[], float] | None,
    likelihood: MaxEntLikelihood,
    max_seconds: float | None,
    plot: Source | None,
) -> list[dict[str, Any]]:
    """Each trainer's figures. The divergence is KL(data ‖ model), in nats for each example."""
    limit = math.inf if max_seconds is None else max_seconds
    least_loss, count = likelihood.least_loss(), float(likelihood.targets.counts.sum())
    figures, curves = [], {}
    for algorithm in algorithms:
        result = train(algorithm, lambda line, weights: line.seconds >= limit)
        last = result.history[-1]
        curves[algorithm] = [(line.seconds, line.objective) for line in result.history]
        figures.append(
            {
                "algorithm": algorithm,
                "divergence": (last.loss - least_loss) / count,
                "objective": last.objective,
                "iterations": last.number,
                "evaluations": last.evaluations,
                "seconds": last.seconds,
                "accuracy": accuracy() if accuracy else None,
                "stop_reason": "max_seconds" if result.reason == "stopped" else result.reason,
            }
        )
    if plot is not None:
        plot_convergence(curves, plot)
    return figures
