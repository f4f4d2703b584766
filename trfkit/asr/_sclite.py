"""sclite's alignment, which can have more errors than the fewest."""

from collections.abc import Sequence

import numpy as np

from trfkit._core.errors import InputError

GAP, SUBSTITUTION = 3, 4
_MAX_CELLS = 1_000_000_000
_DIAGONAL, _DELETION, _INSERTION = range(3)


def sclite_alignment(
    said: Sequence[str], written: Sequence[str]
) -> list[tuple[str | None, str | None]]:
    """The cheapest; of equals, one that ends in a pair, and then one that ends in an insertion."""
    if len(said) * len(written) > _MAX_CELLS:
        raise InputError("a segment is too long to align as sclite does; split it")
    numbers = {word: number for number, word in enumerate(written)}
    target = np.array([numbers[word] for word in written], np.int32)
    moves = np.full((len(said) + 1, len(written) + 1), _INSERTION, np.int8)
    moves[1:, 0] = _DELETION
    row = inserted = GAP * np.arange(len(written) + 1)
    for own, word in zip(moves[1:], said, strict=True):
        diagonal, row = row[:-1] + SUBSTITUTION * (target != numbers.get(word, -1)), row + GAP
        np.minimum(row[1:], diagonal, out=row[1:])
        row = np.minimum.accumulate(row - inserted) + inserted
        gap = np.where(row[1:] == row[:-1] + GAP, _INSERTION, _DELETION)
        own[1:] = np.where(row[1:] == diagonal, _DIAGONAL, gap)
    pairs, i, j = [], len(said), len(written)
    while i or j:
        move = int(moves[i, j])
        i, j = i - (move != _INSERTION), j - (move != _DELETION)
        pairs.append(
            (None if move == _INSERTION else said[i], None if move == _DELETION else written[j])
        )
    return pairs[::-1]
