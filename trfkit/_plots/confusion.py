"""Which labels are taken for which."""

from collections.abc import Sequence

import numpy as np

from trfkit._io.text import Source
from trfkit._plots.canvas import caption, picture

_MAX_LABELS = 50
_MAX_LABELS_WITH_COUNTS = 25
_MAX_NAME = 24


def plot_confusion(labels: Sequence[object], counts: np.ndarray, path: Source) -> None:
    """Rows are right labels, shaded by the share given each column's. The commonest come first."""
    shown = np.argsort(-(counts.sum(0) + counts.sum(1)), kind="stable")[:_MAX_LABELS]
    cells = counts[np.ix_(shown, shown)]
    shares = cells / counts.sum(1)[shown, None].clip(min=1)
    names = [caption(labels[label], _MAX_NAME) for label in shown]
    side = 3 + min(0.36 * len(shown), 9)
    with picture(path, side + 1, side) as figure:
        axes = figure.subplots()
        image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
        figure.colorbar(image, shrink=0.6, label="share of the row")
        axes.set_xticks(range(len(shown)), names, rotation=90)
        axes.set_yticks(range(len(shown)), names)
        axes.set(xlabel="predicted label", ylabel="right label")
        if len(shown) < len(labels):
            axes.set_title(f"the {len(shown)} commonest of {len(labels)} labels")
        if len(shown) <= _MAX_LABELS_WITH_COUNTS:
            for row, column in np.argwhere(cells):
                color = "white" if shares[row, column] > 0.5 else "black"
                count = str(cells[row, column])
                axes.text(column, row, count, ha="center", va="center", size=7, color=color)
