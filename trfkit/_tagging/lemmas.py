"""Lemmas by rules: a word changes its ending as words with that ending and its tags mostly do."""

import json
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache

import numpy as np

from trfkit._core.errors import ModelFileError
from trfkit._data.cluster import Portable

_MAX_ENDING, _ENDINGS = 8, 3  # A form is compared by so many of its longest known endings.
_ENDING_WEIGHT = 2.0  # Each further character in common makes a rule count so many times as much,
_TAG_WEIGHT = 2.0  # as does agreeing in all the tags.
_VOTERS, _RULES = 300, 6  # The forms with an ending that are asked, and the rules that are tried.


@dataclass(frozen=True)
class Lemmatizer(Portable):
    stored: np.ndarray  # uint8: JSON of each label's forms, and the commonest lemma of each

    @classmethod
    def learn(cls, words: Iterable[tuple[str, str, str]]) -> "Lemmatizer":
        """From each word's form, label and lemma."""
        found = defaultdict[str, dict[str, str]](dict)
        for (form, label, lemma), _ in Counter(words).most_common():
            if lemma != "_" or form == "_":
                found[label].setdefault(form, lemma)
        return cls(np.frombuffer(json.dumps(found, ensure_ascii=False).encode(), np.uint8))

    @cached_property
    def lemma(self) -> Callable[[str, str], str]:
        """From a form and its label."""
        try:
            return lru_cache(1 << 17)(_LemmaRules(json.loads(self.stored.tobytes())).lemma)
        except (AttributeError, TypeError, ValueError):
            raise ModelFileError("the model's lemmas are damaged; copy it again") from None


class _LemmaRules:
    """Rules from forms to lemmas, by label, and to fall back on by its first field alone."""

    def __init__(self, lemmas: dict[str, dict[str, str]]) -> None:
        self._seen = defaultdict[str, dict[str, str]](dict)
        self._known: dict[tuple[str, str], str] = {}
        self._lowered = Counter[str]()  # How many more capitals a label's lemmas lose than keep.
        for label, own in lemmas.items():
            part = label.partition(" ")[0]
            self._seen[label].update(own)
            self._seen[f"{part} *"].update(own)
            self._known.update(((part, _lower(lemma)), lemma) for lemma in own.values())
            self._lowered[part] += sum(
                1 - 2 * y[:1].isupper() for x, y in own.items() if x[0].isupper()
            )
        self._group = cache(self._sorted_group)
        self._rules = lru_cache(1 << 17)(self._count_rules)

    def lemma(self, form: str, label: str) -> str:
        part, lower = label.partition(" ")[0], _lower(form)
        groups, loses_case = (label, f"{part} *"), self._lowered[part] >= 0
        for seen in filter(None, map(self._seen.get, groups)):
            if found := seen.get(form) or (loses_case and seen.get(lower)):
                return found
        votes, backwards = defaultdict[tuple[int, str], float](float), lower[::-1]
        known: set[tuple[int, str]] = set()
        for group, weight in zip(groups, (_TAG_WEIGHT, 1.0), strict=True):
            forms, longest = self._group(group)[0], -1
            at = bisect_left(forms, backwards)
            for nearest in forms[max(at - 1, 0) : at + 1]:
                longest = max(longest, _shared(nearest[:_MAX_ENDING], backwards))
            for size in range(longest, max(longest - _ENDINGS, -1), -1):
                for old, new, share in self._rules(group, backwards[:size]):
                    if lower.endswith(old) and (kept := len(lower) - len(old)):
                        votes[kept, new] += weight * share
                        if (part, lower[:kept] + new) in self._known:
                            known.add((kept, new))
                if known:  # A lemma that the treebank has is likelier than any other.
                    break
            if known:
                break
        if not votes:
            return form if self._known else "_"
        kept, ending = max(sorted(known) or votes, key=votes.__getitem__)
        # A capital that only starts the sentence goes, if the treebank has the lemma without it.
        is_small = self._known.get((part, lower[:kept] + ending), "").islower()
        return (lower if loses_case or is_small else form)[:kept] + ending

    def _sorted_group(self, group: str) -> tuple[list[str], list[tuple[str, str]]]:
        """Its forms, spelt backwards and sorted, and the old and the new ending of each."""
        pairs = self._seen.get(group, {}).items()
        forms, rules = [], []
        for backwards, lemma in sorted((_lower(x)[::-1], _lower(y)) for x, y in pairs):
            form = backwards[::-1]
            kept = len(lemma) if form.startswith(lemma) else _shared(form, lemma)
            forms.append(backwards)
            rules.append((form[kept:], lemma[kept:]))
        return forms, rules

    def _count_rules(self, group: str, backwards: str) -> list[tuple[str, str, float]]:
        """The commonest rules of the forms with this ending, and the weight of each."""
        forms, rules = self._group(group)
        first, end = bisect_left(forms, backwards), bisect_left(forms, backwards + "\U0010ffff")
        voters = rules[first : end : 1 + (end - first) // _VOTERS]
        # With one more voter, so that a single form does not outweigh many.
        weight = _ENDING_WEIGHT ** len(backwards) / (len(voters) + 1)
        return [(*rule, n * weight) for rule, n in Counter(voters).most_common(_RULES)]


def _shared(text: str, other: str) -> int:
    """How many characters the two begin with in common."""
    count = 0
    for own, theirs in zip(text, other, strict=False):
        if own != theirs:
            break
        count += 1
    return count


def _lower(text: str) -> str:
    """The text in lower case and of the same length, which `lower` misses for Turkish."""
    return text.replace("İ", "i").lower()
