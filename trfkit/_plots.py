"""Pictures of plain arrays and labels, drawn without a screen. They need the `plots` extra."""

import contextlib
import importlib.util
import logging
import math
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from trfkit._core import checks
from trfkit._core.errors import ParameterError, TrfkitError
from trfkit._io.output import check_writable, replacing
from trfkit._io.text import Source

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
_MISSING_GLYPH = re.compile(r"Glyph (\d+) .*missing from")
_UNSUPPORTED_SCRIPT = re.compile(r"Matplotlib currently does not support")
_MAX_LABELS = 50
_MAX_LABELS_WITH_COUNTS = 25
_MAX_NAME = 24
# The best objective found stands in for the optimum, so smaller distances would mean little.
_FLOOR = 1e-6
_MAX_VERTICES = 500
_INK, _PAPER, _LINE = "#1f3b57", "#eef2f6", "#8794a1"

logger = logging.getLogger(__name__)


def check_picture(path: Source) -> str:
    """Return a picture's file format, or raise an error if it cannot be drawn or written."""
    if importlib.util.find_spec("matplotlib") is None:
        raise TrfkitError("pictures need matplotlib; install trfkit with its `plots` extra")
    check_writable(path)
    suffix = checks.choice(
        "a picture's suffix", Path(path).suffix.lower(), (".png", ".svg", ".pdf")
    )
    return suffix[1:]


@contextlib.contextmanager
def picture(path: Source, width: float = 6.4, height: float = 4.4) -> Iterator["Figure"]:
    """A figure of that many inches, saved on leaving. A `$` in users' text stays a `$`."""
    file_format = check_picture(path)
    import matplotlib
    from matplotlib.figure import Figure

    settings: Any = {"text.parse_math": False, "text.usetex": False, "svg.fonttype": "none"}
    with matplotlib.rc_context(settings), _one_warning_for_the_font(path, file_format):
        figure = Figure((width, height), layout="constrained")
        yield figure
        with replacing(path) as file:
            figure.savefig(file, format=file_format, dpi=110)


@contextlib.contextmanager
def chart(path: Source, xlabel: str, ylabel: str, *size: float) -> Iterator["Axes"]:
    """The axes of a `picture` of named curves, with a grid and a legend."""
    with picture(path, *size) as figure:
        yield (axes := figure.add_subplot(xlabel=xlabel, ylabel=ylabel))
        axes.grid(alpha=0.3)
        axes.legend()


def caption(text: object, limit: int = 30) -> str:
    """A user's text cut to `limit` characters, with control characters spelt out."""
    shown = _CONTROL.sub(lambda match: repr(match[0])[1:-1], str(text)[: limit + 1])
    return shown if len(shown) <= limit else shown[: limit - 1] + "…"


@contextlib.contextmanager
def _one_warning_for_the_font(path: Source, file_format: str) -> Iterator[None]:
    """Replace matplotlib's warning for each character that its font lacks by one for all."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", _MISSING_GLYPH.pattern)
        warnings.filterwarnings("ignore", _UNSUPPORTED_SCRIPT.pattern)
        yield
    missing: dict[str, None] = {}
    for warning in caught:
        if match := _MISSING_GLYPH.match(str(warning.message)):
            missing[chr(int(match[1]))] = None
        else:
            warnings.showwarning(
                warning.message, warning.category, warning.filename, warning.lineno
            )
    if missing and file_format != "svg":  # That holds text, which its viewer's fonts draw.
        logger.warning(
            f"{path} shows boxes for {len(missing)} character(s) that the font lacks, such as "
            f"{' '.join(list(missing)[:5])}; save it as .svg, or name a font that has them "
            "as font.family in matplotlib's matplotlibrc"
        )


def plot_confusion(labels: Sequence[object], counts: np.ndarray, path: Source) -> None:
    """Draw a confusion matrix, with the commonest labels first and each row shaded by shares."""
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


def plot_convergence(curves: Mapping[str, Sequence[tuple[float, float]]], path: Source) -> None:
    """Draw each named run's (seconds, objective) points, as distances from the best of them all."""
    runs = {name: np.array(points).T for name, points in curves.items()}
    best = min(objectives.min() for _, objectives in runs.values())
    with chart(path, "seconds", "distance from the best objective, as a fraction of it") as axes:
        for name, (seconds, objectives) in runs.items():
            distances = (objectives - best) / max(abs(best), 1.0)
            axes.loglog(seconds, np.maximum(distances, _FLOOR / 10), label=name)
        for axis in axes.xaxis, axes.yaxis:  # The usual labels need the markup that `picture` bars.
            axis.set_major_formatter("{x:g}")
            axis.set_minor_formatter("")
        axes.set_ylim(bottom=_FLOOR)


def plot_graph(path: Source, names: Sequence[str], edges: np.ndarray) -> None:
    """Draw named vertices on a circle, and the edges between them."""
    checks.integer("the number of variables in a picture", len(names), 1, _MAX_VERTICES)
    side = min(3 + len(names) / 8, 20)
    with picture(path, side, side) as figure:
        axes = figure.subplots()
        box = {"boxstyle": "round,pad=0.5", "facecolor": _PAPER, "edgecolor": _INK}
        for name, (x, y) in zip(names, _ring(axes, len(names), edges), strict=True):
            axes.text(x, y, caption(name), ha="center", va="center", bbox=box)


def plot_spins(
    path: Source, samples: Sequence[np.ndarray], titles: Sequence[str], edges: np.ndarray
) -> None:
    """Draw each sample: a grid if it has two axes, otherwise a ring. Dark is +1."""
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


def plot_tiles(path: Source, images: np.ndarray, shape: Any, *, signed: bool = False) -> None:
    """Draw each row as an image. Signed ones are each scaled by their largest magnitude."""
    count, size = images.shape
    sides = (math.isqrt(size),) * 2 if shape is None else shape
    if np.shape(sides) != (2,) or math.prod(checks.integer("shape", s, 1) for s in sides) != size:
        raise ParameterError(f"give `shape=(rows, columns)` for images of {size} units")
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


def plot_tree(
    path: Source, parents: Sequence[int], words: Sequence[str], labels: Sequence[str]
) -> None:
    """Draw vertices in a line, each above its label, with an arc from its parent."""
    checks.integer("the number of vertices in a picture", len(parents), 1, _MAX_VERTICES)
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
