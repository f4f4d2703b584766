"""How fast trainers approach the optimum."""

from collections.abc import Mapping, Sequence

import numpy as np

from trfkit._io.text import Source
from trfkit._plots.canvas import picture

# The best objective found stands in for the optimum, so smaller distances would mean little.
_FLOOR = 1e-6


def plot_convergence(curves: Mapping[str, Sequence[tuple[float, float]]], path: Source) -> None:
    """Draw each named run's (seconds, objective) points, as distances from the best of them all."""
    runs = {name: np.array(points).T for name, points in curves.items()}
    best = min(objectives.min() for _, objectives in runs.values())
    with picture(path) as figure:
        axes = figure.subplots()
        for name, (seconds, objectives) in runs.items():
            distances = (objectives - best) / max(abs(best), 1.0)
            axes.loglog(seconds, np.maximum(distances, _FLOOR / 10), label=name)
        for axis in axes.xaxis, axes.yaxis:  # The usual labels need the markup that `picture` bars.
            axis.set_major_formatter("{x:g}")
            axis.set_minor_formatter("")
        axes.set_ylim(bottom=_FLOOR)
        axes.set(xlabel="seconds", ylabel="distance from the best objective, as a fraction of it")
        axes.grid(alpha=0.3)
        axes.legend(loc="lower left")
