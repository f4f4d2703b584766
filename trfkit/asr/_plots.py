"""Pictures of rescoring and confidence. They need the `plots` extra."""

from collections.abc import Mapping

import numpy as np

from trfkit._io.text import Source
from trfkit._plots import picture
from trfkit.asr._confidence.model import ConfidenceQuality

_DET_TICKS = np.array([0.5, 2, 5, 10, 20, 40, 60, 80, 95])


def plot_error_curves(curves: Mapping[str, tuple[np.ndarray, np.ndarray]], path: Source) -> None:
    """Draw each named result of `Rescorer.error_curve`, with a dot at the weight in force."""
    with picture(path) as figure:
        axes = figure.subplots()
        for name, (weights, rates) in curves.items():
            axes.plot(weights, 100 * rates, "-o", markevery=[len(weights) // 3], label=name)
        axes.set(xlabel="language-model weight", ylabel="error rate (%)")
        axes.grid(alpha=0.3)
        axes.legend()


def plot_det(qualities: Mapping[str, ConfidenceQuality], path: Source) -> None:
    """Draw each one's trade-off between its two kinds of mistake, on normal-deviate axes."""
    from scipy.special import ndtri

    ticks, labels = ndtri(_DET_TICKS / 100), [f"{tick:g}" for tick in _DET_TICKS]
    with picture(path, 5.2, 5.0) as figure:
        axes = figure.subplots()
        for name, quality in qualities.items():
            curve = np.array(quality.det_curve())
            # A tie is a straight line between its ends, which these axes bend.
            steps = np.linspace(-1, 1, 2001)
            points = (np.interp(steps, curve[0] - curve[1], rates) for rates in curve)
            x, y = (ndtri(rates.clip(1e-4, 1 - 1e-4)) for rates in points)
            axes.plot(x, y, label=f"{name} (EER {quality.equal_error_rate:.3f})")
        axes.plot(ticks, ticks, ":", color="grey")
        axes.set_xticks(ticks, labels)
        axes.set_yticks(ticks, labels)
        axes.set(xlim=ticks[[0, -1]], xlabel="wrong words accepted (%)")
        axes.set(ylim=ticks[[0, -1]], ylabel="right words rejected (%)")
        axes.grid(alpha=0.3)
        axes.legend()


def plot_calibration(qualities: Mapping[str, ConfidenceQuality], path: Source) -> None:
    """Draw how often words are right against their confidence. The diagonal is honest."""
    with picture(path, 5.2, 5.0) as figure:
        axes = figure.subplots()
        axes.plot([0, 1], [0, 1], ":", color="grey")
        for name, quality in qualities.items():
            label = f"{name} (NCE {quality.normalized_cross_entropy:.3f})"
            axes.plot(*quality.calibration_curve(), "-o", label=label)
        axes.set(xlabel="confidence", ylabel="share of words that are right")
        axes.grid(alpha=0.3)
        axes.legend()
