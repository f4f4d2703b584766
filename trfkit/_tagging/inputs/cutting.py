"""Cutting raw text as a corpus was cut, to judge by its words alone.

Text between spaces falls into pieces: runs of letters and digits, and single other characters.
A unigram model of the corpus says which neighbouring pieces are one token. Joining some gains

    ln p(the token) − Σ ln p(each piece as a token).

A token that the corpus has, such as `U.S.` or `'s`, goes by its count. Any other goes by the number
of words of its shape, such as `a-a` or `0.0`, and gains more for each mark inside it, since
a mark that is a token seldom touches words on both sides.
"""

import json
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from itertools import accumulate, chain, pairwise
from typing import Any

import numpy as np

from trfkit._core.errors import ModelFileError
from trfkit._data.cluster import Portable
from trfkit._io.columns import TokenTable
from trfkit._io.features import spans
from trfkit._native.core import Lexicon
from trfkit._words import Tokenizer, Tokens

_MAX_PIECES = 16  # In a token.
_UNSEEN = 0.5  # The count of what the corpus lacks.
_DISCOUNT, _MIN_SHAPE_WORDS = 0.9, 3  # What occurs once or twice may be a slip of the corpus.
_INNER_MARK_GAIN = math.log(6)
_USUAL_SHAPE = re.compile(r"[a0]([._][a0])+|a('a)+|0([.,]0)+")  # Unicode keeps these whole.
_CLITIC = re.compile(r"[a-z]'[a-z]+")  # As n't, which begins inside a run of letters.


@cache
def piece_pattern(word: str = r"[\p{L}\p{N}]") -> Any:
    """Runs of `word` characters, and any others one by one, as are those of unspaced scripts."""
    import regex

    unspaced = r"[\p{Han}\p{Hiragana}\p{Line_Break=Complex_Context}]"
    runs = (rf"(?:(?!{unspaced}){each}[\p{{M}}\p{{Cf}}]*)+" for each in word.split("|"))
    return regex.compile(rf"{'|'.join(runs)}|(?!\s)\X")


@dataclass(frozen=True)
class CorpusTokenizer(Portable):
    stored: np.ndarray  # uint8: its gains as JSON, which is parsed only if there is text to cut

    @classmethod
    def of(cls, counts: Mapping[str, int]) -> "CorpusTokenizer":
        """From how often the corpus has each word."""
        total, found = sum(counts.values()), piece_pattern().findall
        pieces = {
            x: found(plain_apostrophes(x)) for x in counts if not (x.isascii() and x.isalnum())
        }
        joined = {x: own for x, own in pieces.items() if len(own) > 1 and " " not in x}
        singles = Counter[str]()
        for word in counts.keys() - joined.keys():
            singles[_shape(plain_apostrophes(word))] += counts[word]
        costs = {shape: math.log(total / count) for shape, count in singles.items()}

        def gain(word: str) -> float:
            apart = sum(math.log(total / counts.get(x, _UNSEEN)) for x in joined[word])
            return round(math.log((counts[word] - _DISCOUNT) / total) + apart, 2)

        # Words in unspaced scripts are of every length, so their shape says nothing.
        shapes = Counter("".join(map(_shape, own)) for own in joined.values())
        gains = {
            "words": {plain_apostrophes(word): gain(word) for word in joined if gain(word) > 0},
            "shapes": {
                x: n
                for x, n in shapes.items()
                if n >= _MIN_SHAPE_WORDS and not re.search("[a0]{2}", x)
            },
            "costs": costs,
            "total": total,
        }
        return cls(np.frombuffer(json.dumps(gains, sort_keys=True).encode(), np.uint8))

    def cut(self, texts: Iterable[str]) -> Tokens:
        (chunks, offsets), types = Tokenizer.at_spaces().cut(texts), Lexicon()
        numbers = chunks.numbers(0, types)
        cuts = list(map(self._cached_places, types))
        firsts, rows = spans(np.cumsum([0, *map(len, cuts)]), numbers)
        places = np.array([*chain(*cuts)], np.uint32).reshape(-1, 4)[rows]
        owners = np.repeat(np.arange(len(numbers)), np.diff(firsts))
        fields = (chunks.fields[owners, 0, :1] + places[:, :2])[:, None]
        table = TokenTable(chunks.text, fields, firsts[chunks.starts], np.arange(len(rows)))
        return Tokens(table, offsets[owners, :1] + places[:, 2:])

    def state(self) -> dict[str, np.ndarray]:
        return {"token_gains": self.stored}

    @cached_property
    def _gains(self) -> tuple[dict[str, float], dict[str, float], dict[str, float], float]:
        try:
            gains = json.loads(self.stored.tobytes())
            words, shapes, costs = (
                {key: float(x) for key, x in gains[name].items()}
                for name in ("words", "shapes", "costs")
            )
            shapes = {shape: math.log(count / _UNSEEN) for shape, count in shapes.items()}
            return words, shapes, costs, math.log(gains["total"] / _UNSEEN)
        except (AttributeError, LookupError, TypeError, ValueError):
            raise ModelFileError("the model's tokeniser is damaged; copy it again") from None

    @cached_property
    def _before_clitics(self) -> re.Pattern[str]:
        clitics = "|".join(filter(_CLITIC.fullmatch, self._gains[0])) or "(?!)"
        return re.compile(rf"(?i)(?<=\w)(?=(?:{clitics})\b)")

    @cached_property
    def _cached_places(self) -> Callable[[str], list[tuple[int, ...]]]:
        return lru_cache(1 << 16)(self._places)

    def _places(self, chunk: str) -> list[tuple[int, ...]]:
        """Where each token of text without spaces starts and ends, in bytes and in code points."""
        if chunk.isascii() and chunk.isalnum():
            return [(0, len(chunk), 0, len(chunk))]
        parts = self._before_clitics.split(plain_apostrophes(chunk))
        pieces = [piece for part in parts for piece in piece_pattern().findall(part)]
        ends = [0, *accumulate(map(len, pieces))]
        points = [ends[at] for at in self._best_cuts(pieces)]
        sizes = (len(chunk[a:b].encode()) for a, b in pairwise(points))
        bounds = [0, *accumulate(sizes)]
        return list(zip(bounds, bounds[1:], points, points[1:], strict=False))

    def _best_cuts(self, pieces: list[str]) -> list[int]:
        """The pieces at which tokens start, and the end, by the greatest sum of gains."""
        (words, shapes, costs, unseen_cost), own = self._gains, list(map(_shape, pieces))
        best, starts = [0.0], [0]
        for end in range(1, len(pieces) + 1):
            best.append(best[-1])
            starts.append(end - 1)
            word, shape, apart = "", "", 0.0
            for start in range(end - 1, max(end - _MAX_PIECES, 0) - 1, -1):
                word, shape = pieces[start] + word, own[start] + shape
                apart += costs.get(own[start], unseen_cost)
                if shape[0] in "a0" and shape[2:3] in ("a", "0") and shape[1] not in "a0":
                    apart += _INNER_MARK_GAIN
                gain = words.get(word) or words.get(word.lower(), 0)
                if shape in shapes or _USUAL_SHAPE.fullmatch(shape):
                    gain = max(gain, shapes.get(shape, 0) - unseen_cost + apart)
                if best[start] + gain > best[end]:
                    best[end], starts[end] = best[start] + gain, start
        cuts = [len(pieces)]
        while cuts[-1]:
            cuts.append(starts[cuts[-1]])
        return cuts[::-1]


def plain_apostrophes(text: str) -> str:
    return text.replace("’", "'")


def _shape(piece: str) -> str:
    return "0" if piece.isdecimal() else "a" if piece[:1].isalnum() else piece[:1]
