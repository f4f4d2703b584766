"""Pictures of rescoring and confidence. They need the `plots` extra."""

from collections.abc import Mapping

import numpy as np

from trfkit._io.text import Source
from trfkit._plots.canvas import picture


def plot_error_curves(path: Source, curves: Mapping[str, tuple[np.ndarray, np.ndarray]]) -> None:
    """Draw each named result of `Rescorer.error_curve`, with a dot at the weight in force."""
    with picture(path) as figure:
        axes = figure.subplots()
        for name, (weights, rates) in curves.items():
            axes.plot(weights, 100 * rates, "-o", markevery=[len(weights) // 3], label=name)
        axes.set(xlabel="language-model weight", ylabel="error rate (%)")
        axes.grid(alpha=0.3)
        axes.legend()
