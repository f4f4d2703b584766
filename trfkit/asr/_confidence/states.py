"""The CRF's states in each slice, and which of them the reference makes right."""

from collections.abc import Mapping
from itertools import groupby

import numpy as np

from trfkit.asr._confidence.sausages import EMPTY, Sausages
from trfkit.asr._error_rates import align
from trfkit.asr._lists import spread
from trfkit.asr._units import Units, has_markers

# States go by role, so that a transition can mean "the first pass stays right". The first pass's
# word or gap is kept, its word is dropped, the right word is absent, or a rival takes its place.
KEEP_WORD, KEEP_GAP, DROP, NONE, RIVAL = range(5)
KINDS = RIVAL + 1
STATES = 16  # One row of the chain kernels. Rivals past the twelfth count as "none of these".


def state_entries(sausages: Sausages) -> np.ndarray:
    """[slices, STATES]: the entry that each state stands for, or -1. NONE stands for no entry."""
    first, empty = sausages._first_pass, sausages._offsets[:-1]
    table = np.full((len(first), STATES), -1)
    table[:, KEEP_WORD] = np.where(first != empty, first, -1)
    table[:, KEEP_GAP] = np.where(first == empty, empty, -1)
    table[:, DROP] = np.where(first != empty, empty, -1)
    rivals = np.setdiff1d(np.flatnonzero(sausages._words != EMPTY), first, assume_unique=True)
    rivals = rivals[np.lexsort((sausages._ranks[rivals], sausages._slice_of[rivals]))]
    slices = sausages._slice_of[rivals]
    bounds = np.searchsorted(slices, np.arange(len(first) + 1))
    states = RIVAL + np.arange(len(rivals)) - spread(bounds[:-1], bounds)
    table[slices[states < STATES], states[states < STATES]] = rivals[states < STATES]
    return table


def right_states(
    sausages: Sausages, table: np.ndarray, references: Mapping[str, str], fold_case: bool
) -> np.ndarray:
    """Each slice's right state.

    The first pass's words are judged just as in evaluation. Between its right words, what was said
    is then matched with the rivals.
    """
    spelling = [word.casefold() if fold_case else word for word in sausages._vocabulary]
    first = [spelling[word] for word in sausages._words[sausages._first_pass].tolist()]
    states = np.where(table[:, KEEP_WORD] >= 0, DROP, KEEP_GAP)

    def label_gap(slices: range, said: list[str]) -> None:
        offered = {}
        for at in slices:
            entries = table[at, RIVAL:]
            rivals = [spelling[word] for word in sausages._words[entries[entries >= 0]]]
            if hits := [(word, RIVAL + n) for n, word in enumerate(rivals) if word in said]:
                offered[at] = hits[0]
            elif first[at]:
                offered[at] = (" ", NONE)  # No word equals a space.
        places = iter(offered)
        for right, word in align(said, [word for word, _ in offered.values()]):
            if word is not None:
                at = next(places)
                if right is not None:
                    states[at] = offered[at][1] if right == word else NONE

    for utterance, part in sausages._parts():
        places = [at for at in range(part.start, part.stop) if first[at]]
        words = [first[at] for at in places]
        units = Units("word", fold_case, keep_markers=has_markers(words))
        reference = units.pair(utterance, references[utterance], " ".join(words))[0]
        done, begin = 0, part.start
        for is_right, run in groupby(align(reference, words), lambda pair: pair[0] == pair[1]):
            pairs = list(run)
            count = sum(word is not None for _, word in pairs)
            if is_right:
                states[places[done : done + count]] = KEEP_WORD
                begin = places[done + count - 1] + 1
            else:
                end = places[done + count] if done + count < len(places) else part.stop
                label_gap(range(begin, end), [said for said, _ in pairs if said is not None])
            done += count
    return states
