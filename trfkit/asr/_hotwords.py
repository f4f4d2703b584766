"""Hot words: phrases that are likely to be said, in every utterance or in one.

They are one more term of a rescorer's sum: the number of words in all their occurrences. Case and
punctuation do not count, and in Chinese and Japanese each character is a word.
"""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cache, cached_property
from itertools import chain, count

import numpy as np

from trfkit._core.errors import InputError, ParameterError, at_line
from trfkit._io import formats
from trfkit._io.text import Source, TextFile
from trfkit._native.core import Lexicon
from trfkit._native.sentences import TextEncoder
from trfkit.asr._lists import NBestLists, spread

HOTWORDS = "hotwords"
_LOW_BITS = (1 << 20) - 1
_NUMBER = re.compile(r"-?\d{1,3}(\.\d+)?")

Phrases = Source | Iterable[str] | Mapping[str | None, Iterable[str]]
Phrase = tuple[str, ...]
Step = Callable[[int, int], tuple[int, float]]


def read_hotwords(
    source: Source, *, encoding: str = "utf-8", utterances: Collection[str] | None = None
) -> dict[str | None, list[str]]:
    """Each utterance's phrases, from lines of `utterance<TAB>phrase`. Under None are those alone.

    If `utterances` is given, a file that names only others is refused.
    """
    file, phrases = TextFile(source, encoding), defaultdict[str | None, list[str]](list)
    if found := formats.recognise(file.name, file.head.data, ["jsonl", "markup"]):
        raise InputError(formats.refusal(file.name, found))
    for number, line in file.lines():
        *utterance, phrase = line.strip().split("\t")
        if len(utterance) > 1:
            raise at_line(file.name, number, "expected a phrase, or an id, a tab and a phrase")
        if phrase:
            phrases[utterance[0].strip() if utterance else None].append(phrase)
    ids = [utterance for utterance in phrases if utterance is not None]
    remedy = "give a phrase on each line, alone or after an id and a tab"
    if ids and all(_NUMBER.fullmatch(phrases[utterance][0]) for utterance in ids):
        raise InputError(
            f"{file.name} has numbers after its phrases, which share a weight; {remedy}"
        )
    starts = [re.split("[,;|]", phrase) for phrase in phrases.get(None, ())]
    if utterances and any(len(parts) > 1 and parts[0] in utterances for parts in starts):
        raise InputError(f"{file.name} has no tab after its ids; {remedy}")
    if ids and utterances is not None and set(ids).isdisjoint(utterances):
        raise InputError(
            f"{file.name} has hot words for {ids[0]!r:.60}, and none of these utterances; {remedy}"
        )
    return dict(phrases)


class HotWords:
    """The phrases of each utterance, and under None those of all."""

    def __init__(self, phrases: Phrases) -> None:
        if isinstance(phrases, str | os.PathLike):
            phrases = read_hotwords(phrases)
        given = phrases if isinstance(phrases, Mapping) else {None: phrases}
        if any(isinstance(some, str) or not isinstance(some, Iterable) for some in given.values()):
            raise ParameterError(
                "hotwords must be a list of phrases, or a dict of them by utterance"
            )
        self.phrases = {utterance: list(some) for utterance, some in given.items()}
        if not all(isinstance(phrase, str) for phrase in chain(*self.phrases.values())):
            raise ParameterError("each of the hotwords must be a string")

    def counts(self, lists: NBestLists) -> np.ndarray:
        """For each hypothesis, the number of words in the occurrences of its utterance's phrases.

        Every position of the text walks down a trie of the phrases at once, a word at a time. Its
        root 0 has the phrases for all, and root u + 1 those of utterance u.
        """
        groups = [self.phrases.get(key, []) for key in (None, *lists.utterances)]
        encoder = TextEncoder(lexicon := Lexicon(), -1, False)
        phrase_words, bounds = encoder.encode(_plain(chain(*groups)).encode())[:2]
        words, offsets = encoder.encode(_plain(lists.texts).encode())[:2]
        firsts, sizes = bounds[:-1], np.diff(bounds)
        nodes = np.repeat(np.arange(len(groups)), list(map(len, groups)))
        places = np.flatnonzero(
            np.isin(range(len(lexicon)), phrase_words[firsts[sizes > 0]])[words]
        )
        rows = spread(np.arange(len(lists.texts), dtype=np.int32), offsets)[places]
        roots = spread(np.arange(1, len(groups)), lists.offsets)[rows]
        own = np.flatnonzero(np.array(list(map(bool, groups)))[roots])
        at = np.append(0 * roots, roots[own])
        places, rows = np.append(places, places[own]), np.append(rows, rows[own])
        counts = np.zeros(len(lists.texts))
        for depth in count():
            firsts, nodes, sizes = (each[sizes > depth] for each in (firsts, nodes, sizes))
            if not len(nodes) or not len(at):
                break
            keys = nodes * len(lexicon) + phrase_words[firsts + depth]
            edges, nodes = np.unique(keys, return_inverse=True)
            wanted = at * len(lexicon) + words.take(places + depth, mode="clip")
            # A table of their low bits turns most away, far faster than a search would.
            is_near = np.isin(wanted & _LOW_BITS, edges & _LOW_BITS, kind="table")
            places, rows, wanted = (each[is_near] for each in (places, rows, wanted))
            at = np.searchsorted(edges, wanted).clip(max=len(edges) - 1)
            goes_on = (edges[at] == wanted) & (places + depth < offsets[rows + 1])
            places, rows, at = (each[goes_on] for each in (places, rows, at))
            ends = np.isin(at, nodes[sizes == depth + 1])
            once = np.unique(places[ends], return_index=True)[1]  # It may be under both roots.
            counts += (depth + 1) * np.bincount(rows[ends][once], minlength=len(counts))
        return counts

    def stepper(self, utterance: str, vocabulary: Sequence[str], weight: float) -> Step | None:
        """For a lattice's words: from a state and a word, the next state and the score.

        A state is the longest end of the path that begins a phrase. Its words are paid for in
        advance, so that the beam keeps the path, and that is taken back if the phrase breaks off.
        """
        spelt = _split(vocabulary)
        present = set(chain(*spelt))
        shared = (phrase for word in present for phrase in self._shared.get(word, ()))
        offered = chain(shared, _split(self.phrases.get(utterance, ())))
        whole = {phrase for phrase in offered if phrase and present.issuperset(phrase)}
        begun = list({(): None} | {x[:n]: None for x in whole for n in range(1, len(x))})
        numbers = {prefix: number for number, prefix in enumerate(begun)}

        @cache
        def step(state: int, word: int) -> tuple[int, float]:
            recent, gain = begun[state] if word else (), -len(begun[state])
            for part in spelt[word]:
                tails = [(*recent[at:], part) for at in range(len(recent) + 1)]
                gain += sum(len(tail) for tail in tails if tail in whole)
                recent = next((tail for tail in tails if tail in numbers), ())
            return numbers[recent], weight * (gain + len(recent))

        return step if whole and weight else None

    @cached_property
    def _shared(self) -> dict[str, list[Phrase]]:
        """The phrases for all utterances, by their first words."""
        index = defaultdict(list)
        for phrase in filter(None, _split(self.phrases.get(None, ()))):
            index[phrase[0]].append(phrase)
        return index


class _Plain(dict[int, str | None]):
    """A table for `str.translate`, which fills itself in."""

    def __missing__(self, code: int) -> str | None:
        character, kind = chr(code), unicodedata.category(chr(code))
        if 0x3040 <= code <= 0x9FFF and kind[0] == "L":
            self[code] = f" {character} "
        elif kind == "Pd" or character.isspace():
            self[code] = " "
        else:
            self[code] = None if kind[0] == "P" or kind == "Cs" or character in "<>" else character
        return self[code]


_PLAIN = _Plain({0: "\n"})


def _plain(texts: Iterable[str]) -> str:
    """A line for each text, in the form in which phrases are compared."""
    joined = "\0".join([*(text.replace("\0", "") for text in texts), ""])
    return unicodedata.normalize("NFC", joined.casefold()).translate(_PLAIN)


def _split(texts: Iterable[str]) -> list[Phrase]:
    return [tuple(line.split()) for line in _plain(texts).split("\n")[:-1]]
