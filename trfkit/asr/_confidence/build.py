"""Reducing n-best lists and lattices to sausages."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import chain, count

import numpy as np

from trfkit import _checks
from trfkit._errors import InputError
from trfkit._native.sausage import align
from trfkit.asr._confidence.lattice import Lattice
from trfkit.asr._confidence.placing import place_links
from trfkit.asr._confidence.sausages import Placements, Sausages
from trfkit.asr._lists import NBestLists, softmax, spread, words_of
from trfkit.asr._rescorer import Rescorer

MAX_WORDS = 5_000  # In a hypothesis: its alignment takes memory in proportion to the square.

Decoded = NBestLists | Sequence[Lattice]


def build_sausages(decoded: Decoded, *, scale: float = 1.0) -> Sausages:
    """Align n-best lists or lattices. A path's posterior goes with exp(`scale` · its score).

    In lists, the score is the `total` column, which `Rescorer.rescore` adds, or else the sum of
    the columns. In a lattice it is as `Lattice.posteriors` says.
    """
    scale = _checks.number("scale", scale, 0, 1e6)
    if isinstance(decoded, NBestLists):
        return from_lists(decoded, [scale * Rescorer()._totals(decoded)])
    return from_lattices(checked_lattices(decoded), [scale])


def checked_lattices(decoded: object) -> Sequence[Lattice]:
    is_list = isinstance(decoded, Sequence) and all(isinstance(it, Lattice) for it in decoded)
    if not is_list or not decoded:
        raise InputError("expected NBestLists or a list of lattices; see read_nbest, read_lattices")
    assert isinstance(decoded, Sequence)
    names = Counter(lattice.utterance for lattice in decoded)
    if len(names) < len(decoded):
        raise InputError(f"two lattices are for {names.most_common(1)[0][0]}; rename or remove one")
    return decoded


def from_lists(lists: NBestLists, views: Sequence[np.ndarray]) -> Sausages:
    """Each view is a score for every hypothesis. The first gives the sausages' own posteriors."""
    numbers = _numbering()
    lengths = np.array([text.count(" ") + 1 if text else 0 for text in lists.texts])
    if lengths.max() > MAX_WORDS:
        utterance = lists.utterances[np.searchsorted(lists.offsets, lengths.argmax(), "right") - 1]
        raise InputError(f"{utterance} has over {MAX_WORDS:,} words; split the utterance")
    tokens = chain.from_iterable(map(words_of, lists.texts))
    words = np.fromiter(map(numbers.__getitem__, tokens), np.int32)
    offsets = np.concatenate([[0], np.cumsum(lengths)])
    slices, slice_counts = align(words, offsets, lists.offsets)
    before = spread(np.cumsum(slice_counts) - slice_counts, lists.offsets)
    is_first = np.zeros(len(lists.texts), bool)
    is_first[lists.offsets[:-1]] = True
    times = lists._times
    placed = Placements(
        slices + spread(before, offsets),
        words,
        spread(np.column_stack([softmax(view, lists.offsets) for view in views]), offsets),
        spread(is_first, offsets),
        None if times is None else np.reshape(list(chain.from_iterable(times)), (-1, 2)),
    )
    return Sausages(lists.utterances, slice_counts, list(numbers), placed)


def from_lattices(lattices: Sequence[Lattice], scales: Sequence[float]) -> Sausages:
    """One view for each scale."""
    numbers, parts, slice_counts, before = _numbering(), [], [], 0
    for lattice in lattices:
        posteriors = np.column_stack([lattice.posteriors(scale=scale) for scale in scales])
        best = lattice._best_links()
        links, slices, slice_count = place_links(lattice, posteriors[:, 0], best)
        words = np.array([numbers[lattice.words[link]] for link in links], np.int32)
        ends = np.array([lattice.starts, lattice.ends]).T[links]
        spans = None if lattice.times is None else np.array(lattice.times)[ends]
        parts.append((slices + before, words, posteriors[links], np.isin(links, best), spans))
        slice_counts.append(slice_count)
        before += slice_count
    *columns, all_spans = zip(*parts, strict=True)
    timed = all(spans is not None for spans in all_spans)
    slices, words, posteriors, in_first_pass = map(np.concatenate, columns)
    placed = Placements(
        slices, words, posteriors, in_first_pass, np.concatenate(all_spans) if timed else None
    )
    utterances = [lattice.utterance for lattice in lattices]
    return Sausages(utterances, np.array(slice_counts), list(numbers), placed)


def _numbering() -> dict[str, int]:
    """Numbers words as they are looked up. The empty word is 0."""
    return defaultdict(count(1).__next__, {"": 0})
