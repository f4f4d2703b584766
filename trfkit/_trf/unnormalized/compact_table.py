"""Making the table of src_c/trf/scoring/compact.h.

It loses likelihood in three ways: by dropping features, by rounding weights, and by chance matches.
Each can be foretold from the features' expected counts. One price, in nats a token for each bit,
then decides which features stay, and each pattern's number of levels and of bits.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from trfkit._core.errors import InputError, ParameterError
from trfkit._lm.sizes import levels_for, nearest
from trfkit._native import trf as native
from trfkit._trf import settings
from trfkit._trf.field import Field
from trfkit._trf.reshaping import divergences, dropping_losses, expected_counts, token_count
from trfkit._trf.templates import FeatureLayout, distances
from trfkit._trf.tree import CONTEXTS, GROUPS, LEVELS, WORDS, symbol

_LEVEL_COUNTS = np.array([2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 128, 256])
_BITS = np.arange(2, native.MAX_CELL_BITS + 1)
_BINS = 1024
_SEEDS = 1000  # Most give a solution, even for a handful of features.
_ROW = 10 + 2 * native.PATTERN_SLOTS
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
        index = native.KeyIndex(len(self.symbols))
        index.add(_keys(self.symbols))
        rows = index.add(_keys(symbols))
        if more := len(index) - len(self.symbols):
            self.symbols = np.pad(self.symbols, ((0, more), (0, 0)))
            self.symbols[rows] = symbols
            self.weights, self.counts = (np.pad(a, (0, more)) for a in (self.weights, self.counts))
        return rows


class Storage(NamedTuple):
    """How one pattern is stored."""

    least: float  # Features stay whose worth is above this.
    features: int
    level_count: int
    bits: int
    loss: float  # In nats a token.
    dropped_loss: float  # The part of it that comes from dropping features.

    @property
    def cell_bytes(self) -> int:
        segments, segment_bits = _segments(self.features)
        size = ((segments + 2) << segment_bits) * self.bits // 8 + 4
        return size + -size % native.LINE_BYTES


@dataclass(frozen=True, eq=False)
class _Costs:
    """What one pattern would lose, in nats a token."""

    worths: np.ndarray  # Each feature's own loss, or that of the best that it is a gate for.
    ranked: np.ndarray  # The same, rising.
    dropped: np.ndarray  # [features + 1] The loss without so many of the first in that order,
    hits: np.ndarray  # and how often the rest match.
    rounded: np.ndarray  # For each of _LEVEL_COUNTS: the loss from rounding,
    confused: np.ndarray  # and from matching each level once.

    def choose(self, price: float, least: float, asked: float) -> tuple[Storage, float]:
        """The best choice and its rate of matches, given the rate of look-ups."""
        first = int(np.searchsorted(self.ranked, np.float32(least), "right"))
        count, hits, dropped = len(self.ranked) - first, self.hits[first], self.dropped[first]
        misses = max(asked - hits, settings.MIN_MISSES)
        losses = self.rounded[:, None] + misses * self.confused[:, None] / 2.0**_BITS
        losses[settings.CODES_PER_LEVEL * _LEVEL_COUNTS[:, None] > 2**_BITS] = np.inf
        sizes = count * settings.CELLS_PER_FEATURE * _BITS + 32 * _LEVEL_COUNTS[:, None]
        row, column = np.unravel_index(np.argmin(losses + price * sizes), losses.shape)
        chosen = int(_LEVEL_COUNTS[row]), int(_BITS[column])
        return Storage(
            least, count, *chosen, dropped + (count and losses[row, column]), dropped
        ), hits


class Packer:
    """Chooses a compact table for a field, and builds it."""

    def __init__(self, field: Field) -> None:
        self._listed, self._hashed = patterns_of(field)
        tokens = token_count(field.tree)
        own = {each: dropping_losses(each.weights, each.counts) / tokens for each in self._hashed}
        worths = {each: losses.astype(np.float32) for each, losses in own.items()}
        for each in reversed(self._hashed):
            if each.gate and each.gate_rows is not None:
                np.maximum.at(worths[each.gate], each.gate_rows, worths[each])
        self._costs = {each: _costs(each, own[each], worths[each], tokens) for each in own}

    def plan(self, room: float | None) -> list[Storage]:
        """The best plan that fits in `room` bytes, and is no larger than the usual one."""
        price = self._price(lambda plan: loss_of(plan) > settings.COMPACT_LOSS)[0]
        usual = self._plan(min(price, settings.HIGHEST_USUAL_PRICE))
        if room is None or self.bytes_of(usual) <= room:
            return usual
        plan = self._plan(self._price(lambda plan: self.bytes_of(plan) <= room)[1])
        if self.bytes_of(plan) > room:
            raise ParameterError(
                "the model cannot be that small even with unigrams alone; ask for more"
            )
        return plan

    def feature_count(self, plan: list[Storage]) -> int:
        listed = sum(int(np.count_nonzero(each.weights)) for each in self._listed)
        return listed + sum(choice.features for choice in plan)

    def bytes_of(self, plan: list[Storage]) -> int:
        rows = sum(len(each.windows) for kind in (self._listed, self._hashed) for each in kind)
        hashed = sum(each.cell_bytes + 4 * each.level_count for each in plan if each.features)
        return 4 * _ROW * rows + hashed + sum(each.weights.nbytes for each in self._listed)

    def build(self, plan: list[Storage], rng: "np.random.Generator") -> dict[str, np.ndarray]:
        rows: list[list[int]] = []
        levels: list[np.ndarray] = []
        cells, firsts = [np.zeros(0, np.uint8)], {}
        for listed in self._listed:
            stored = [sum(map(len, levels)), listed.weights.size, 0, 0, 0, 0, 0]
            rows += [_row(window, -1, stored) for window in listed.windows]
            levels.append(listed.weights.ravel())
        for each, choice in zip(self._hashed, plan, strict=True):
            if not choice.features:
                continue
            kept = self._costs[each].worths > np.float32(choice.least)
            own_levels, seed, own_cells = _fill(each, kept, choice, rng)
            stored = [sum(map(len, levels)), choice.level_count, choice.bits, seed]
            stored += [sum(map(len, cells)) // native.LINE_BYTES, *_segments(choice.features)]
            firsts[each] = len(rows)
            for k, window in enumerate(each.windows):
                rows.append(_row(window, firsts[each.gate] + k if each.gate else -1, stored))
            levels.append(own_levels)
            cells.append(own_cells)
        parts = np.array(rows, np.int32), np.concatenate(cells), np.concatenate(levels)
        return dict(zip(("patterns", "cells", "levels"), parts, strict=True))

    def _plan(self, price: float) -> list[Storage]:
        plan, hits = [], dict[Hashed, float]()
        for each in self._hashed:
            asked = hits[each.gate] if each.gate else len(each.windows)
            choice, hits[each] = self._costs[each].choose(price, price * settings.USUAL_BITS, asked)
            plan.append(choice)
        return plan

    def _price(self, is_high: Callable[[list[Storage]], bool]) -> tuple[float, float]:
        """Two close prices, between which the plan starts to pass this test."""
        low, high = 1e-18, 1e12
        while high > 1.001 * low:
            middle = math.sqrt(low * high)
            low, high = (low, middle) if is_high(self._plan(middle)) else (middle, high)
        return low, high


def loss_of(plan: list[Storage]) -> float:
    return sum(choice.loss for choice in plan)


def _costs(each: Hashed, own: np.ndarray, worths: np.ndarray, tokens: float) -> _Costs:
    order = np.argsort(worths)
    dropped, missed = (np.append(0, a[order].cumsum(dtype=np.float64)) for a in (own, each.counts))
    masses, edges = np.histogram(each.weights, _BINS, weights=each.counts.astype(np.float64))
    centres, masses = (edges[1:] + edges[:-1])[masses > 0] / 2, masses[masses > 0] / tokens
    rounded, confused = [], []
    for count in _LEVEL_COUNTS:
        levels = levels_for(centres, masses, count)
        rounded.append(masses @ divergences(levels[nearest(levels, centres)] - centres))
        confused.append(divergences(levels).sum())
    hits = (missed[-1] - missed) / tokens
    return _Costs(worths, worths[order], dropped, hits, np.array(rounded), np.array(confused))


def _segments(count: int) -> tuple[int, int]:
    """The number of segments for so many features, and the log of their size (Graf and Lemire)."""
    log_count = math.log(max(count, 2))
    segment_bits = min(int(log_count / math.log(3.33) + 2.25), 16)
    cells = count * max(1.125, 0.875 + 0.25 * math.log(1e6) / log_count)
    return max(math.ceil(cells / 2**segment_bits) - 2, 1), segment_bits


def _row(window: str, gate: int, stored: list[int]) -> list[int]:
    """A trf_pattern."""
    kinds = window.replace("-", "")
    padding = [0] * (native.PATTERN_SLOTS - len(kinds))
    back, is_word = [d - 1 for d in distances(window)], [int(kind == "w") for kind in kinds]
    return [len(window) - 1, gate, len(kinds), *back, *padding, *is_word, *padding, *stored]


def _fill(
    each: Hashed, kept: np.ndarray, choice: Storage, rng: "np.random.Generator"
) -> tuple[np.ndarray, int, np.ndarray]:
    """Solve for one pattern's cells. Returns its levels, its seed and the cells."""
    weights, symbols = each.weights[kept], each.symbols[kept]
    levels = levels_for(weights, each.counts[kept] + 1e-3, choice.level_count)
    codes = nearest(levels, weights).astype(np.uint8)
    cells = np.zeros(choice.cell_bytes, np.uint8)
    for seed in rng.integers(2**31, size=_SEEDS).tolist() if cells.nbytes < 2**29 else ():
        stored = [0, choice.level_count, choice.bits, seed, 0, *_segments(choice.features)]
        pattern = np.array(_row(each.windows[0], -1, stored), np.int32)
        if native.fill_cells(pattern, symbols, codes, cells):
            return levels, seed, cells
    raise InputError("one pattern has too many features to compact; ask for a smaller size")


def patterns_of(field: Field) -> tuple[list[Listed], list[Hashed]]:
    """The field's features, rearranged for few look-ups. A gate comes before what it guards.

    A context is often the very symbols of a feature one position earlier, as "of the" is both a
    bigram and the context of trigrams. Its weight then moves there, which changes no sum.
    """
    layout, found = field.layout, {each.windows: each for each in _levels(field)}
    for windows, context in list(found.items()):
        earlier = found.get((windows[0][:-1],)) if len(windows) == 1 else None
        if earlier and len(context.kinds) > 1 and windows[0][-1] == "-" != windows[0][-2]:
            # No context holds the sentence's end after a word, so the last feature gains nothing.
            rows = earlier.rows_of(context.symbols)
            earlier.weights[rows] += context.weights
            # A repeated word's context bias joins a new feature, which must be worth keeping.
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


def _single_symbols(layout: FeatureLayout, patterns: list[Hashed]) -> list[Listed]:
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


def _find_gate(layout: FeatureLayout, each: Hashed, hashed: dict[tuple[str, ...], Hashed]) -> None:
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
