"""A treebank's sentences, and the scores of the CoNLL 2018 shared task for an analysis of its text.

The two sides may cut the text differently, so each score is an F1 over words that are aligned.
"""

import re
import unicodedata
from collections.abc import Callable, Iterator
from difflib import SequenceMatcher
from itertools import accumulate, chain, pairwise
from typing import NamedTuple

from trfkit._io.columns import DOCUMENT_MARK

FORM, LEMMA, UPOS, XPOS, FEATS, MISC = 1, 2, 3, 4, 5, 9
# Only these features count, for the rest are particular to a language or a treebank.
_UNIVERSAL = re.compile(
    r"(?:^|\|)((?:Abbr|Animacy|Aspect|Case|Definite|Degree|Evident|Foreign|Gender|Mood|Number|"
    r"NumType|Person|Polarity|Polite|Poss|PronType|Reflex|Tense|VerbForm|Voice)=[^|]*)"
)

Word = list[str]  # Its ten fields.


class SurfaceToken(NamedTuple):
    """What stands in the text: one word, or several that are written as one."""

    form: str
    space_after: bool
    words: list[Word]


class TreebankSentence(NamedTuple):
    tokens: list[SurfaceToken]
    starts_paragraph: bool

    @property
    def text(self) -> str:
        """The sentence as written, with the space that follows it, if any does."""
        return "".join(token.form + " " * token.space_after for token in self.tokens)


def read_sentences(conllu: bytes) -> list[TreebankSentence]:
    """Parse CoNLL-U whose lines are known to have the right fields."""
    sentences = []
    for block in re.split(r"\n\s*\n", conllu.decode()):
        tokens, due = list[SurfaceToken](), 0
        for row in (line.strip(" \t").split("\t") for line in block.split("\n")):
            first, _, last = row[0].partition("-")
            if len(row) <= MISC or not (first + last).isdecimal():
                continue
            if not due:
                tokens.append(SurfaceToken(row[FORM], "SpaceAfter=No" not in row[MISC], []))
            if last:
                due = max(int(last) - int(first) + 1, 0)
            else:
                tokens[-1].words.append(row)
                due = max(due - 1, 0)
        if tokens := [token for token in tokens if token.words]:
            is_marked = "# newpar" in block or DOCUMENT_MARK.search(block.encode())
            sentences.append(TreebankSentence(tokens, bool(is_marked)))
    return sentences


def words_of(sentences: list[TreebankSentence]) -> list[Word]:
    return [word for each in sentences for token in each.tokens for word in token.words]


def aligned_words(
    gold: list[TreebankSentence], system: list[TreebankSentence]
) -> list[tuple[int, int]] | None:
    """The numbers of the words that correspond. None if the two are not of the same text."""
    sides = [[token for each in side for token in each.tokens] for side in (gold, system)]
    if len({"".join(_unspaced(token.form) for token in side) for side in sides}) > 1:
        return None
    ends = [_ends(side) for side in sides]
    shared, pairs, done = sorted({*ends[0]} & {*ends[1]}), [], (0, 0)
    # Between two places where both sides cut, words can match only inside multiword tokens.
    for own, other in zip(*map(_runs, sides, ends, [shared] * 2), strict=True):
        a, b = ([x[FORM].lower() for token in run for x in token.words] for run in (own, other))
        if len(a) > len(own) or len(b) > len(other):
            for i, j, size in SequenceMatcher(None, a, b, False).get_matching_blocks():
                pairs += [(done[0] + i + k, done[1] + j + k) for k in range(size)]
        elif len(a) == len(b) == 1:
            pairs.append(done)
        done = done[0] + len(a), done[1] + len(b)
    return pairs


def treebank_scores(
    gold: list[TreebankSentence], system: list[TreebankSentence]
) -> dict[str, float] | None:
    """Each F1 by the official scorer's name. None if the two are not of the same text."""
    if not (pairs := aligned_words(gold, system)):
        return None

    def extents(cuts: Callable[[list[TreebankSentence]], list[int]]) -> float:
        right, given = ({*pairwise(cuts(side))} for side in (gold, system))
        return 2 * len(right & given) / (len(right) + len(given))

    right, given = words_of(gold), words_of(system)
    counts = dict.fromkeys(("words", "upos", "xpos", "ufeats", "alltags", "lemmas"), 0)
    for a, b in ((right[i], given[j]) for i, j in pairs):
        features = ({*_UNIVERSAL.findall(word[FEATS])} for word in (a, b))
        tags = a[UPOS] == b[UPOS], a[XPOS] == b[XPOS], next(features) == next(features)
        hits = True, *tags, all(tags), a[LEMMA] in ("_", b[LEMMA])
        for name, is_hit in zip(counts, hits, strict=True):
            counts[name] += is_hit
    return {
        "tokens": extents(lambda side: _ends([*chain(*(each.tokens for each in side))])),
        "sentences": extents(lambda side: [0, *accumulate(_ends(x.tokens)[-1] for x in side)]),
        **{name: 2 * count / (len(right) + len(given)) for name, count in counts.items()},
    }


def _unspaced(form: str) -> str:
    return form if form.isalnum() else "".join(x for x in form if unicodedata.category(x) != "Zs")


def _ends(tokens: list[SurfaceToken]) -> list[int]:
    """0, and where each token ends in the text without its spaces."""
    return [0, *accumulate(len(_unspaced(token.form)) for token in tokens)]


def _runs(
    tokens: list[SurfaceToken], ends: list[int], shared: list[int]
) -> Iterator[list[SurfaceToken]]:
    numbers = {end: number for number, end in enumerate(ends)} | {0: 0}
    return (tokens[numbers[a] : numbers[b]] for a, b in pairwise(shared))
