"""A field's sparse features, rearranged so that scoring needs few look-ups.

A context is often the very symbols of a feature one position earlier, as "of the" is both a bigram
and the context of trigrams. Its weight then moves there, which changes no sentence's sum.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from trfkit._native import trf as native
from trfkit._trf import settings
from trfkit._trf.features.layout import Layout
from trfkit._trf.features.tables import CONTEXTS, GROUPS, LEVELS, WORDS, symbol
from trfkit._trf.field import Field
from trfkit._trf.scoring.usefulness import expected_counts

_TARGETS = {CONTEXTS: "-", GROUPS: "c", WORDS: "w"}


@dataclass(eq=False)
class Listed:
    """Weights for every value of some symbols."""

    windows: tuple[str, ...]  # As a placement is written, and then the position itself.
    weights: np.ndarray


@dataclass(eq=False)
class Hashed:
    """Weights for some values of the symbols."""

    windows: tuple[str, ...]
    symbols: np.ndarray  # [features, slots]
    weights: np.ndarray
    counts: np.ndarray  # What a new text, as long as the training text, would have.
    gate: "Hashed | None" = None  # It has a feature that each of these implies,
    gate_rows: np.ndarray | None = None  # in this row.

    @property
    def kinds(self) -> str:
        return self.windows[0].replace("-", "")

    def rows_of(self, symbols: np.ndarray) -> np.ndarray:
        """Where these features are. Any that are new are added, with no weight."""
        index = native.Index(len(self.symbols))
        index.add(_keys(self.symbols))
        rows = index.add(_keys(symbols))
        if more := len(index) - len(self.symbols):
            self.symbols = np.pad(self.symbols, ((0, more), (0, 0)))
            self.symbols[rows] = symbols
            self.weights, self.counts = (np.pad(a, (0, more)) for a in (self.weights, self.counts))
        return rows


def patterns_of(field: Field) -> tuple[list[Listed], list[Hashed]]:
    """A gate comes before those that it guards."""
    layout, found = field.layout, {each.windows: each for each in _levels(field)}
    for windows, context in list(found.items()):
        earlier = found.get((windows[0][:-1],)) if len(windows) == 1 else None
        if earlier and len(context.kinds) > 1 and windows[0][-1] == "-" != windows[0][-2]:
            # No context holds the sentence's end after a word, so the last feature gains nothing.
            rows = earlier.rows_of(context.symbols)
            earlier.weights[rows] += context.weights
            # A repeated word's counterweight joins a new feature, which must be worth keeping.
            earlier.counts[rows] = np.maximum(earlier.counts[rows], context.counts)
            del found[windows]
    listed, hashed = _single_symbols(layout, list(found.values())), {}
    for windows, each in found.items():
        sizes = [layout.end + 1 if kind == "w" else layout.classes for kind in each.kinds]
        if len(sizes) > 1 and math.prod(sizes) <= settings.LISTED_CELLS * len(each.weights):
            listed.append(Listed(windows, np.zeros(sizes, np.float32)))
            listed[-1].weights[tuple(each.symbols.T)] = each.weights
        elif len(sizes) > 1:
            hashed[windows] = each
    ordered = sorted(hashed.values(), key=lambda each: (len(each.kinds), each.kinds[-1]))
    for each in reversed(ordered):
        _find_gate(layout, each, hashed)
    return listed, ordered


def _levels(field: Field) -> Iterator[Hashed]:
    tree, counts = field.tree, expected_counts(field.tree)
    for number, shape in enumerate(field.layout.templates.shapes):
        table = tree.table(number)
        for level, pairs in zip(LEVELS, (None, table.groups, table.words), strict=True):
            symbols, span = table.contexts[table.owners(level)], tree.span(number, level)
            if pairs is not None:
                symbols = np.column_stack([symbols, symbol(pairs)])
            if len(symbols):
                windows = tuple(placement + _TARGETS[level] for placement in shape.placements)
                yield Hashed(windows, symbols, field.weights[span].copy(), counts[span].copy())


def _single_symbols(layout: Layout, patterns: list[Hashed]) -> list[Listed]:
    """One weight for each word at each distance, which holds its class's too."""
    by_window: dict[str, np.ndarray] = {}
    for each in patterns:
        if len(each.kinds) > 1:
            continue
        weights = np.zeros(layout.end + 1, np.float32)
        weights[each.symbols[:, 0] if each.kinds else slice(None)] = each.weights
        weights = weights[layout.class_of] if each.kinds == "c" else weights
        for window in each.windows:
            window = window.replace("c", "w") if each.kinds else "w"
            by_window[window] = by_window.get(window, 0) + weights
    return [Listed((window,), weights) for window, weights in by_window.items()]


def _find_gate(layout: Layout, each: Hashed, hashed: dict[tuple[str, ...], Hashed]) -> None:
    """A word's gate is its class after the same context. A class's has a shorter context."""
    windows, symbols = each.windows, each.symbols
    if windows[0][-1] == "w":
        gate = hashed.get(tuple(window[:-1] + "c" for window in windows))
        symbols = np.column_stack([symbols[:, :-1], layout.class_of[symbols[:, -1]]])
    else:
        gate = hashed.get(tuple(window[1:].lstrip("-") for window in windows))
        symbols = symbols[:, 1:]
    if gate:
        each.gate, each.gate_rows = gate, gate.rows_of(symbols)


def _keys(symbols: np.ndarray) -> np.ndarray:
    rows = np.arange(len(symbols), dtype=np.int32)
    return native.keys(0, np.ascontiguousarray(symbols[:, :-1]), rows, WORDS, symbols[:, -1].copy())
