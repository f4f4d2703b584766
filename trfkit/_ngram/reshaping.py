"""Back-off models made from others: by pruning one, and by mixing several."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from trfkit._core.errors import ParameterError
from trfkit._ngram.tables import BackoffTables

_MIN_MASS = 1e-7  # Left for unlisted words. Single precision cannot tell less from none.
_TINY = 1e-300
_ITERATIONS = 8  # Text forgets its start within a few words.

Rows = tuple[np.ndarray, np.ndarray]  # One order's n-grams as rows of words, and their ln p.


def normalized(orders: Iterable[Rows]) -> BackoffTables:
    """Tables with the back-off weights that make each context's probabilities sum to 1:

    α(h) = (1 − Σ p(w | h)) / (1 − Σ p(w | h less its first word)), over the w listed after h.
    """
    tables = BackoffTables()
    for ngrams, log_probabilities in orders:
        owners = tables.slots_of(ngrams[:, :-1])
        if tables.order:
            below = tables.native.entries[-1]
            lower = tables.log_probabilities(ngrams[:, 1:])
            left = (
                _left(owners, np.exp(each, dtype=np.float64), len(below))
                for each in (log_probabilities, lower)
            )
            below[:, 3] = np.log(np.divide(*left)).astype(np.float32).view(np.int32)
        weights = np.zeros((len(ngrams), 2), np.float32)
        weights[:, 0] = log_probabilities
        tables.add(owners, ngrams[:, -1].copy(), weights)
    return tables


def pruned(tables: BackoffTables, fits: Callable[[Sequence[int]], bool]) -> BackoffTables:
    """The model with as many of its most useful n-grams as `fits` allows, given their counts."""
    if fits(tables.counts):
        return tables
    if not fits(tables.counts[:1]):
        raise ParameterError(
            "the model cannot be that small even with unigrams alone; ask for more"
        )
    losses = _losses(tables)
    ranked = [np.sort(each[each > -np.inf]) for each in losses]

    def counts_above(least: float) -> list[int]:
        counts = (len(each) - int(np.searchsorted(each, least, "right")) for each in ranked)
        return list(filter(None, counts))

    candidates = np.unique(np.concatenate(ranked[1:]))
    low, high = 0, len(candidates) - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if fits(counts_above(candidates[middle])) else (middle + 1, high)
    kept = (np.flatnonzero(each > candidates[high]) for each in losses)
    return normalized(_rows(tables, n, slots) for n, slots in enumerate(kept, 1) if len(slots))


def mixed(
    parts: Sequence[tuple[BackoffTables, np.ndarray]],
    log_probabilities: Callable[[np.ndarray], np.ndarray],
    words: int,
) -> BackoffTables:
    """Every n-gram that any part lists, with the mixture's probability for it.

    Each part comes with the mixture's number for each of its words. Unlisted n-grams back off by
    one weight where the mixture has one for each part, so they are only near their true values.
    """

    def orders() -> Iterator[Rows]:
        unigrams = np.arange(words + 2, dtype=np.int32)[:, None]
        yield unigrams, np.append(log_probabilities(unigrams[:-1]), 0)
        for n in range(2, 1 + max(tables.order for tables, _ in parts)):
            listed = [
                numbers[tables.ngrams(n, np.flatnonzero(tables.native.entries[n - 1][:, 1] >= 0))]
                for tables, numbers in parts
                if n <= tables.order
            ]
            rows = np.ascontiguousarray(np.vstack(listed), np.int32)
            ngrams = rows[np.unique(rows.view(f"V{4 * n}").ravel(), return_index=True)[1]]
            yield ngrams, log_probabilities(ngrams).clip(max=0)

    return normalized(orders())


def _rows(tables: BackoffTables, order: int, slots: np.ndarray) -> Rows:
    return tables.ngrams(order, slots), tables.native.entries[order - 1][slots, 2].view(np.float32)


def _left(owners: np.ndarray, probabilities: np.ndarray, count: int) -> np.ndarray:
    return np.maximum(1 - np.bincount(owners, probabilities, count), _MIN_MASS)


class _LinkedOrder(NamedTuple):
    """Arrays over one order's slots, in which a free slot has probability 0."""

    contexts: np.ndarray  # Slots in the order below, as are `suffixes`.
    suffixes: np.ndarray
    probabilities: np.ndarray
    backoffs: np.ndarray
    lower: np.ndarray  # p(w | h less its first word)


def _orders(tables: BackoffTables) -> Iterator[_LinkedOrder]:
    for n, (entries, slots) in enumerate(tables.filled(), 1):
        links, weights = np.zeros((2, len(entries)), np.int64), np.zeros((3, len(entries)))
        weights[:2, slots] = np.exp(entries[slots, 2:].view(np.float32).T, dtype=np.float64)
        if n > 1:
            rests = tables.ngrams(n, slots)[:, 1:]
            links[:, slots] = entries[slots, 0], tables.slots_of(rests)
            weights[2, slots] = np.exp(tables.log_probabilities(rests), dtype=np.float64)
        yield _LinkedOrder(*links, *weights)


def _to_suffixes(order: _LinkedOrder, values: np.ndarray, count: int) -> np.ndarray:
    """Sums by suffix. A file may lack one, whose slot is then -1."""
    return np.bincount(order.suffixes + 1, values, count + 1)[1:]


def _marginals(orders: list[_LinkedOrder]) -> list[np.ndarray]:
    """How often text from the model ends with each n-gram, by power iteration.

    The chain rule will not do, since Kneser-Ney's lower orders count contexts and not words.
    """
    orders[0].probabilities[-1] = 0  # No word is followed by a sentence's beginning.
    shares = [orders[0].probabilities.copy()]
    for order in orders[1:]:
        shares.append(shares[-1][order.contexts] * order.probabilities)
    for _ in range(_ITERATIONS):
        shares[0][-1] = shares[0][-2]  # A sentence begins as often as one ends.
        # How often each context is consulted: as the longest known, or by backing off from one.
        consulted = [shares[-2]]
        for n in reversed(range(1, len(orders) - 1)):
            lost = shares[n] - consulted[0] * orders[n].backoffs
            consulted.insert(0, shares[n - 1] - _to_suffixes(orders[n], lost, len(shares[n - 1])))
        consulted[0] = np.where(np.arange(len(shares[0])) == len(shares[0]) - 2, 0, consulted[0])
        consulted.insert(0, np.array([consulted[0] @ orders[0].backoffs]))
        gained: Any = 0
        for n, order in reversed(list(enumerate(orders))):
            often = consulted[n][order.contexts]
            shares[n] = np.maximum(often * order.probabilities + gained, 0)
            if n:
                passed = often * orders[n - 1].backoffs[order.contexts] * order.lower
                gained = _to_suffixes(order, shares[n] - passed, len(shares[n - 1]))
        total = shares[0].sum()
        shares = [each / total for each in shares]
    shares[0][-1] = shares[0][-2]
    return shares


def _losses(tables: BackoffTables) -> list[np.ndarray]:
    """For each slot, the relative entropy that dropping its n-gram alone adds (Stolcke, 1998).

    An n-gram counts for as much as any longer one that starts or ends with it, and so needs it.
    """
    orders = list(_orders(tables))
    losses = [np.full(tables.counts[0], np.inf)]
    for order, histories in zip(orders[1:], _marginals(orders), strict=False):
        p, lower = order.probabilities, order.lower
        left, below = (_left(order.contexts, e, len(histories))[order.contexts] for e in (p, lower))
        old, new = np.log(left / below), np.log((left + p) / (below + lower))
        own = p * (np.log(p.clip(_TINY) / lower.clip(_TINY)) - new)
        losses.append(histories[order.contexts] * (own + left * (old - new)))
    for n in reversed(range(1, tables.order)):
        losses[n][tables.native.entries[n][:, 1] < 0] = -np.inf
        for needed in (orders[n].contexts, orders[n].suffixes):
            np.maximum.at(losses[n - 1], needed[needed >= 0], losses[n][needed >= 0])
    return losses
