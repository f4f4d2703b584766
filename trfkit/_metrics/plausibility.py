"""Signs that the columns or the labels which were read are not the ones that the user meant."""

import logging
import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from itertools import islice, pairwise
from typing import Any, NamedTuple

import numpy as np

from trfkit._core.errors import InputError, at_line
from trfkit._io.columns import TokenTable
from trfkit._io.layout import TableOptions
from trfkit._io.text import Block, TextFile, lines_of
from trfkit._metrics.spans import marks_spans

VOTING_LINES = 500  # Enough to tell what most of a file's lines are like.
ONE_A_LINE = "put each token on a line of its own, and an empty line after each sequence"

_MIN_TOKENS = 10  # In fewer, every label may well differ.
_MAX_LABELS = 0.7  # As a share of the tokens. With more, most labels occur just once.
_LABEL_USES = 20  # With this many tokens to a label, one that only the first line has is odd.
_NEW_LABELS = 0.1  # Of a test file's tokens. Rare labels that training missed come to far fewer.
_RARE = 0.01  # Of the tokens. A commoner label is no slip.
_HEADINGS = (
    "category chunk class entity gold intent label labels ner ner_tag ner_tags pos pos_tag "
    "sentiment tag tags target topic upos xpos y"
)
_JOINED_PAIRS = r" *\S+([/_|])\w[^\s/]*( +\S+\1[^\s/]+)+ *"  # Ida/B-PER sang/O
_NUMBERED = r"[A-Za-z_#(]*[0-9]{1,18}(?:[-_.:][0-9]{1,18})*[.):]?"  # 7, 7., 2-7, s7

_log = logging.getLogger("trfkit")


class LabelsRead(NamedTuple):
    """The labels of an input's tokens, with how many have each and where each was first met."""

    name: str
    labels: Sequence[Any]
    counts: np.ndarray
    places: Mapping[Any, str]

    def check_variety(self) -> None:
        """Refuse a single label, or nearly one for each token."""
        labels, tokens = len(self.labels), int(self.counts.sum())
        if tokens >= _MIN_TOKENS and labels > _MAX_LABELS * tokens:
            problem = f"there are {labels:,} different labels for {tokens:,} tokens"
        elif labels == 1 < tokens:
            problem = f"all {tokens:,} tokens have the one label {self.labels[0]!r:.40}"
        else:
            return
        raise InputError(f"{self.name}: {problem}; name the labels' column with `label=`")

    def check_first(self, first: int, *, is_stray: bool) -> None:
        """Refuse a title or an unusual header, which gives the first token a label of its own.

        It `is_stray` if it lies outside the other labels' scheme of spans.
        """
        label, once = self.labels[first], self.counts == 1
        is_odd = once.sum() == 1 and self.counts.sum() >= _LABEL_USES * len(self.labels)
        is_heading = is_stray or _spelling(label) in _HEADINGS.split()
        if once[first] and (is_odd or (is_heading and self.counts.sum() > 2)):
            raise InputError(
                f"{self._place(label)}: the label {label!r:.40} occurs only here; give "
                "`header=True` if this is a header or a title, and else `header=False`"
            )

    def check_spans(self, strays: Sequence[int], remedy: str) -> None:
        """Refuse a label of spans that is another misspelt, or is rare and outside their scheme."""
        usual: dict[str, Any] = {}
        for number in np.argsort(-self.counts, kind="stable").tolist():
            label = self.labels[number]
            if (twin := usual.setdefault(_spelling(label).rstrip("_.,;"), label)) != label:
                problem = f"differs from {twin!r:.40} only in its spelling"
            elif number in strays and self.counts[number] <= max(_RARE * self.counts.sum(), 1):
                problem = "is outside the scheme that the others follow"
            else:
                continue
            place = self._place(label)
            raise InputError(f"{place}: the label {label!r:.40} {problem}; correct it, or {remedy}")

    def check_candidates(self) -> None:
        """Refuse a label that is only ever a candidate, as half of a label with a bar would be."""
        for label in self._with(self.counts == 0):
            if label in self.places:
                raise InputError(
                    f"{self._place(label)}: with `missing=`, A|B means either label, but "
                    rf"{label!r:.40} never stands alone; write the bar as \| if it is part of one "
                    "label, and else give some token that label alone"
                )

    def check_known(self, known: int, *, is_named: bool) -> None:
        """Refuse test labels that are not a model's, which are the first so many, or misspell them.

        If their column `is_named`, they are what the user wants scored.
        """
        spellings = {_spelling(label) for label in self.labels[:known]}
        is_new = (np.arange(len(self.labels)) >= known) & (self.counts > 0)
        is_misspelt = is_new & [_spelling(label) in spellings for label in self.labels]
        for marks, is_wrong in (is_misspelt, True), (is_new, not self.counts[:known].any()):
            if (share := self.counts[marks].sum() / self.counts.sum()) > _NEW_LABELS:
                label = self._with(marks)[0]
                problem = (
                    f"{self._place(label)}: {share:.0%} of the tokens have labels that the model "
                    f"never saw, such as {label!r:.40}"
                )
                if is_wrong and not is_named:
                    remedy = "spell them as in training, or name a file's column of labels"
                    raise InputError(f"{problem}; {remedy} with `label=`")
                _log.warning(f"{problem}; they count as errors")
                return

    def _with(self, marks: np.ndarray) -> list[Any]:
        return [self.labels[number] for number in np.flatnonzero(marks).tolist()]

    def _place(self, label: Any) -> str:
        return self.places.get(label, self.name)


def check_columns(
    file: TextFile, options: TableOptions, head: TokenTable, word: int, label: int, has_more: bool
) -> None:
    """Refuse a table whose first rows show that its columns are not what they are taken for.

    It `has_more` if other columns of input follow the word's.
    """
    words, labels = head.column(word), head.column(label)
    if options.header is None and _is_heading(labels[0], {*labels[1:]}):
        problem = (
            f"the label {labels[0]!r:.40} is unlike the others; give `header=True` if this is "
            "a header or a title, and else `header=False`"
        )
        raise at_line(file.name, head.lines[0], problem)
    if options.columns.keys() - {"id"}:
        return
    if not options.separator and first_of_most(file.head, re.compile(_JOINED_PAIRS).fullmatch):
        problem = f"a sentence of word/label pairs; {ONE_A_LINE}, and give their `separator=`"
    elif has_more and _counts_up(words):
        problem = (
            f"the words in column {word} count {', '.join(words[:3]):.30}; name the words' "
            f"column with `word={word + 1}`, and a sentence's number with `id=`"
        )
    elif (
        first_of_most(file.head, _is_sentence)
        or np.mean([*islice(map(_are_lists, words, labels), VOTING_LINES)]) > 0.5
    ):
        problem = f"a whole sentence is on one line; {ONE_A_LINE}"
    elif all(len(each) > 2 and each[0] == each[-1] == "'" for each in labels):
        problem = f"single quotes would stay in the label {labels[0]:.30}; use double ones"
    elif _are_swapped(words, labels):
        problem = (
            f"column {word} is taken for the words, but looks like labels; give "
            f"`label={word}`, or `format='crfsuite'` if attributes follow it after tabs"
        )
    else:
        return
    raise at_line(file.name, head.lines[0], f"{problem}, or give `word={word}` if this is meant")


def first_of_most(head: Block, is_such: Callable[[str], object]) -> int | None:
    """The number of the first line of some kind, if most of the first lines are."""
    filled = (x for x in lines_of(head) if x[1].strip() and x[1][:2] != "# ")
    lines = list(islice(filled, VOTING_LINES))
    found = [number for number, text in lines if is_such(text)]
    return found[0] if 2 * len(found) > len(lines) else None


def _counts_up(words: list[str]) -> bool:
    """Whether they are numbers that nearly always rise, as those of tokens or sentences do."""
    if not all(re.fullmatch(_NUMBERED, word) for word in words):
        return False
    numbers = [[*map(int, re.findall("[0-9]+", word))] for word in words]
    rising = sum(a <= b or b == numbers[0] for a, b in pairwise(numbers))
    return any(a < b for a, b in pairwise(numbers)) and rising >= 0.9 * (len(words) - 1)


def _is_sentence(line: str) -> bool:
    """Whether it is words, a tab and as many labels, or else a tree in brackets."""
    words, _, labels = line.strip().partition("\t")
    return _are_lists(words, labels) or bool(re.match(r"\(\S* ?\(\S+ .*\)\)$", line))


def _are_lists(words: str, labels: str) -> bool:
    """Whether two cells have as many parts as each other, or are lists as pandas writes them."""
    are_bracketed = all(re.match(r"\[['\"\d].*\]$", cell) for cell in (words, labels))
    return are_bracketed or words.count(" ") == labels.count(" ") > 0


def _is_heading(first: str, others: set[str]) -> bool:
    """Whether the first label has small letters, where the others have only capitals."""
    are_capitals = len(others) > 1 and all(label.upper() == label for label in others)
    return are_capitals and first.isalpha() and len(first) > 2 and not first.isupper()


def _are_swapped(words: list[str], labels: list[str]) -> bool:
    """Whether only the words mark spans, or the labels are far the more varied."""
    if marks_spans(words) and not marks_spans(labels):
        return True
    return len({*labels}) > max(2 * len({*words}), 0.15 * len(words), 10)


def _spelling(label: Any) -> str:
    return unicodedata.normalize("NFC", str(label)).casefold().replace(" ", "_").replace("-", "_")
