"""Signs that the labels which were read are not the ones that the user meant."""

import logging
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from trfkit._core.errors import InputError

_MIN_TOKENS = 10  # In fewer, every label may well differ.
_MAX_LABELS = 0.7  # As a share of the tokens. With more, most labels occur just once.
_LABEL_USES = 20  # With this many tokens to a label, one that only the first line has is odd.
_NEW_LABELS = 0.1  # Of a test file's tokens. Rare labels that training missed come to far fewer.
_RARE = 0.01  # Of the tokens. A commoner label is no slip.
_HEADINGS = (
    "category chunk class entity gold intent label labels ner ner_tag ner_tags pos pos_tag "
    "sentiment tag tags target topic upos xpos y"
)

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


def _spelling(label: Any) -> str:
    return unicodedata.normalize("NFC", str(label)).casefold().replace(" ", "_").replace("-", "_")
