"""Reducing n-best lists and lattices to sausages."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain, count

import numpy as np

from trfkit._core import checks
from trfkit._core.errors import InputError
from trfkit._native.sausage import align
from trfkit.asr._confidence.sausages import Placements, Sausages
from trfkit.asr._lattices.lattice import Lattice, checked_lattices
from trfkit.asr._lists import NBestLists, softmax, spread, words_of
from trfkit.asr._rescorer import Decoded, Rescorer

MAX_WORDS = 5_000  # In a hypothesis: its alignment takes memory in proportion to the square.
MIN_POSTERIOR = 1e-8  # Most of a big lattice's links are far below it, and are left out.


def build_sausages(decoded: Decoded, *, scale: float = 1.0) -> Sausages:
    """Align n-best lists or lattices. A path's posterior goes with exp(`scale` · its score).

    In lists, the score is the `total` column, which `Rescorer.rescore` adds, or else the sum of
    the columns. In a lattice it is as `Lattice.posteriors` says.
    """
    scale = checks.number("scale", scale, 0, 1e6)
    if isinstance(decoded, NBestLists):
        return from_lists(decoded, [scale * Rescorer()._totals(decoded)])
    views = (lattice.posteriors(scale=scale)[:, None] for lattice in checked_lattices(decoded))
    return from_lattices(decoded, views)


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


def from_lattices(lattices: Sequence[Lattice], views: Iterable[np.ndarray]) -> Sausages:
    """`views` gives each lattice's posteriors, as [links, views]."""
    numbers, parts, slice_counts, before = _numbering(), [], [], 0
    for lattice, posteriors in zip(lattices, views, strict=True):
        own, best, times = lattice._links, lattice._first_links(), lattice._times
        slices, slice_count = place_links(lattice, posteriors[:, 0])
        links = np.flatnonzero(slices >= 0)
        words = np.array([numbers[word] for word in own.vocabulary], np.int32)[own.words[links]]
        spans = None if times is None else times[np.column_stack([own.starts, own.ends])[links]]
        parts.append(
            (slices[links] + before, words, posteriors[links], np.isin(links, best), spans)
        )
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


def place_links(lattice: Lattice, posteriors: np.ndarray) -> tuple[np.ndarray, int]:
    """Each link's slice or -1, and the number of slices. See src_c/lattice/place.c."""
    times = lattice._times
    times = None if times is None else times[: lattice._node_count]
    words, pivot = lattice._links.words, lattice._first_links()
    return lattice._graph.place(words, times, posteriors.copy(), MIN_POSTERIOR, pivot)


def _numbering() -> dict[str, int]:
    """Numbers words as they are looked up. The empty word is 0."""
    return defaultdict(count(1).__next__, {"": 0})
