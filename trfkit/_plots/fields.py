"""Pictures of random fields: graphs, spins, grids of small images, and labelled trees."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from trfkit._core import checks
from trfkit._core.errors import ParameterError
from trfkit._io.text import Source
from trfkit._plots.canvas import caption, picture

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_LABELLED = 500
_INK, _PAPER, _LINE = "#1f3b57", "#eef2f6", "#8794a1"


def graph(path: Source, names: Sequence[str], edges: np.ndarray) -> None:
    checks.integer("the number of variables in a picture", len(names), 1, MAX_LABELLED)
    side = min(3 + len(names) / 8, 20)
    with picture(path, side, side) as figure:
        axes = figure.subplots()
        box = {"boxstyle": "round,pad=0.5", "facecolor": _PAPER, "edgecolor": _INK}
        for name, (x, y) in zip(names, _ring(axes, len(names), edges), strict=True):
            axes.text(x, y, caption(name), ha="center", va="center", bbox=box)


def spins(
    path: Source, samples: Sequence[np.ndarray], titles: Sequence[str], edges: np.ndarray
) -> None:
    """A panel for each sample: a grid if it has two axes, otherwise a ring. Dark is +1."""
    columns = min(len(samples), 4)
    rows = math.ceil(len(samples) / columns)
    with picture(path, 2.2 * columns, 2.45 * rows) as figure:
        from matplotlib.colors import ListedColormap

        colours: dict[str, Any] = {"cmap": ListedColormap([_PAPER, _INK]), "vmin": -1, "vmax": 1}
        for number, (sample, title) in enumerate(zip(samples, titles, strict=True), 1):
            axes = figure.add_subplot(rows, columns, number, title=title, xticks=[], yticks=[])
            if sample.ndim == 2:
                axes.imshow(sample, interpolation="nearest", **colours)
            else:
                x, y = _ring(axes, len(sample), edges).T
                axes.scatter(x, y, c=sample, edgecolors=_INK, zorder=3, **colours)


def tiles(path: Source, images: np.ndarray, shape: Any, *, signed: bool = False) -> None:
    """Each row as an image. Signed ones are each scaled by their largest magnitude."""
    count, size = images.shape
    sides = (math.isqrt(size),) * 2 if shape is None else shape
    if np.shape(sides) != (2,) or math.prod(checks.integer("shape", s, 1) for s in sides) != size:
        raise ParameterError(f"give shape=(rows, columns) for images of {size} units")
    columns = min(count, max(10, math.isqrt(count)))
    rows = math.ceil(count / columns)
    if signed:
        images = images / abs(images).max(axis=1, keepdims=True).clip(1e-30)
    grid = np.full((rows * columns, sides[0] + 1, sides[1] + 1), np.nan)
    grid[:count, :-1, :-1] = images.reshape(count, *sides)
    sheet = np.block([list(row) for row in np.split(grid, rows)])[:-1, :-1]
    height, width = (6 * np.array(sheet.shape) / max(sheet.shape)).clip(0.5)
    with picture(path, width, height) as figure:
        axes = figure.subplots()
        colours, low = ("RdBu_r", -1) if signed else ("gray", 0)
        axes.imshow(sheet, colours, vmin=low, vmax=1, interpolation="nearest")
        axes.set_axis_off()


def tree(path: Source, parents: Sequence[int], words: Sequence[str], labels: Sequence[str]) -> None:
    """Vertices in a line, each above its label, with an arc from its parent."""
    checks.integer("the number of vertices in a picture", len(parents), 1, MAX_LABELLED)
    with picture(path, min(1 + 0.8 * len(parents), 60), 2.6) as figure:
        axes = figure.subplots()
        turn, tallest = np.linspace(0, math.pi, 60), 1.0
        for child, parent in enumerate(parents):
            axes.text(child, -0.15, caption(words[child]), ha="center", va="top")
            below = f"\n{caption(labels[child])}"
            axes.text(child, -0.15, below, ha="center", va="top", color=_INK, weight="bold")
            if parent >= 0:
                tallest = max(tallest, height := math.sqrt(abs(child - parent)))
                end = child + math.copysign(0.12, parent - child)  # Clear of its own children's.
                x = end + (parent - end) * (1 - np.cos(turn)) / 2
                axes.plot(x, height * np.sin(turn), color=_LINE)
                axes.plot(end, 0, "v", color=_LINE)
        axes.set(xlim=(-0.6, len(parents) - 0.4), ylim=(-0.4 * tallest, 1.05 * tallest))
        axes.set_axis_off()


def _ring(axes: "Axes", count: int, edges: np.ndarray) -> np.ndarray:
    """Draw the edges between points on a circle, and give the points."""
    from matplotlib.collections import LineCollection

    angles = 2 * math.pi * np.arange(count) / count
    points = np.column_stack([np.sin(angles), np.cos(angles)])
    axes.add_collection(LineCollection(list(points[edges]), colors=_LINE))
    axes.set(xlim=(-1.3, 1.3), ylim=(-1.2, 1.2), aspect="equal")
    axes.set_axis_off()
    return points
