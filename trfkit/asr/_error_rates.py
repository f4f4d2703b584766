"""Word and character error rates, alignments, and the bootstrap."""

import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain, islice, zip_longest

import numpy as np
from rapidfuzz.distance import Levenshtein

from trfkit._core import checks
from trfkit._core.errors import InputError
from trfkit.asr._lattice import Lattice, checked_lattices, lists_of
from trfkit.asr._lists import NBestLists, best_rows
from trfkit.asr._sclite import OMITTED, Alternatives, sclite_alignment
from trfkit.asr._transcripts import check_references, paired, speakers_of, words_of

Pair = tuple[str | None, str | None]

# `char` counts the space between two words, as jiwer does; `nonspace` suits Chinese and Japanese.
UNITS = ("word", "char", "nonspace")
MAX_UNITS = 200_000  # In one utterance: alignment takes time in proportion to the square.
MIN_UTTERANCES = 10  # To resample or to generalise from: with fewer, any gain looks certain.
_RESAMPLES = 2_000
_TAILS = (0.025, 0.975)
_SAMPLE = 300  # Utterances, which show how a set of transcripts is written.
_MARKERS = re.compile("</?[sS]>")
_SENTENCE_ENDS = tuple(".?!。？！")
_WORD_BREAKS = re.compile(r"[–—―…]|--+|\.{3}")
# More than one word of Japanese, Chinese, Thai or Lao.
_UNSPACED = re.compile("[\u3040-\u30ff\u3400-\u9fff]{4,}|[\u0e00-\u0eff]{15,}")


@dataclass(frozen=True)
class Units:
    """The unit of errors, and which differences to ignore. None means not yet chosen."""

    unit: str | None = None
    fold_case: bool | None = None
    strip_punctuation: bool | None = None
    keep_markers: bool = False

    def __post_init__(self) -> None:
        checks.choice("unit", self.unit or "word", UNITS)

    def settled(self, references: Mapping[str, str], hypotheses: Mapping[str, str]) -> "Units":
        """The units for these transcripts. An option that would swamp the count must be given."""
        keys = list(islice(hypotheses, _SAMPLE))
        sides = [[Units().normalise(it[key]) for key in keys] for it in (references, hypotheses)]
        units = self.against(references)
        if self.unit is None and any(map(_is_unspaced, sides)):
            raise InputError(
                "these transcripts have no spaces between their words; count characters with "
                "`unit='nonspace'`, or give `unit='word'`"
            )
        if units.fold_case is None and _differ_in_case(*sides):
            raise InputError(
                "the references and the hypotheses are not in the same case, so their words "
                "differ; give `fold_case=True`, or `fold_case=False` to count that as errors"
            )
        fewer, more = sorted(sum(text.endswith(_SENTENCE_ENDS) for text in it) for it in sides)
        if self.strip_punctuation is None and fewer == 0 and 2 * more > len(keys):
            raise InputError(
                "only one of the references and the hypotheses has punctuation, so their words "
                "differ; give `strip_punctuation=True`, or `strip_punctuation=False` to count it"
            )
        return Units(
            self.unit or "word",
            bool(units.fold_case),
            bool(self.strip_punctuation),
            self.keep_markers,
        )

    def against(self, references: Mapping[str, str]) -> "Units":
        """The units for these references: against an STM, case never counts, as in sclite."""
        return replace(self, fold_case=True) if speakers_of(references) else self

    def normalise(self, text: str) -> str:
        """The text in composed Unicode, with single spaces, and without what is ignored."""
        if "<" in text and not self.keep_markers:
            text = _MARKERS.sub(" ", text)
        if self.strip_punctuation:
            text = _WORD_BREAKS.sub(" ", text)
            text = text.translate({ord(mark): None for mark in set(text) if _is_punctuation(mark)})
        text = unicodedata.normalize("NFC", text.casefold() if self.fold_case else text)
        return text.strip() if text.isprintable() and "  " not in text else " ".join(text.split())

    def key(self, word: str) -> str:
        """The normal form of a word that must stay one word, since it has a confidence."""
        return word and (self.normalise(word).replace(" ", "") or "\ufffd")

    def of(self, text: str) -> Sequence[str]:
        """The text's words or characters."""
        return self.split(self.normalise(text))

    def split(self, normal: str) -> Sequence[str]:
        units: Sequence[str] = normal.replace(" ", "") if self.unit == "nonspace" else normal
        if self.unit in (None, "word"):
            units = words_of(normal)
        if len(units) > MAX_UNITS:
            raise InputError(
                f"{normal[:40]!r} has over {MAX_UNITS:,} words or characters; split it"
            )
        return units

    def pair(self, reference: str, hypothesis: str) -> tuple[Sequence[str], Sequence[str], int]:
        """The units of the two readings that agree best, and the optional ones that they omit."""
        if not isinstance(reference, Alternatives) and not isinstance(hypothesis, Alternatives):
            return self.of(reference), self.of(hypothesis), 0
        written = self._reading(hypothesis, [])
        if isinstance(hypothesis, Alternatives):
            fullest = self._spaced(" ".join(word for slot in hypothesis.slots for word in slot[0]))
            written = self._reading(hypothesis, self._reading(reference, fullest))
        said = self._reading(reference, written)
        omitted = said.count(OMITTED) + written.count(OMITTED) if self.unit != "char" else 0
        joint = " " if self.unit in (None, "word") else ""
        return self.of(joint.join(said)), self.of(joint.join(written)), omitted

    def _reading(self, text: str, other: Sequence[str]) -> Sequence[str]:
        if isinstance(text, Alternatives):
            return text.closest([unit for unit in other if unit != OMITTED], self._spaced)
        return self._spaced(text)

    def _spaced(self, text: str) -> Sequence[str]:
        """Its units, and the space after it if spaces count."""
        units = list(self.of(text))
        return [*units, " "] if units and self.unit == "char" else units


@dataclass(frozen=True)
class Comparison:
    """The result of `ErrorRate.compare`. With under 10 utterances, all but the difference is NaN.

    Attributes:
        difference: This system's error rate minus the baseline's.
        interval: A 95% interval for that, from a paired bootstrap.
        probability_better: The share of resamples in which this system is the better.
    """

    difference: float
    interval: tuple[float, float]
    probability_better: float


class ErrorRate:
    """The errors of `hypotheses`, pooled over utterances. Both arguments map ids to text.

    `unit` is word, char (the spaces between words count) or nonspace (they do not). The sentence
    markers `<s>` and `</s>` are no words, unless `keep_markers` is set. With
    `missing_as_deletions`, an utterance that has no hypothesis is scored as if nothing was heard.
    References from an STM file are scored as sclite does: in any case, and by its alignment.

    By default words are counted, with their case and punctuation. Where only one side has capitals
    or punctuation, or the script has no spaces, the argument for that must be given.

    Attributes:
        errors: The sum of `substitutions`, `deletions` and `insertions`.
        length: The number of units in the references.
        rate: Errors over length.
        missing: The number of utterances that have no hypothesis.
    """

    _speakers: Mapping[str, str] | None = None  # An STM's.
    missing = 0

    def __init__(
        self,
        references: Mapping[str, str],
        hypotheses: Mapping[str, str],
        *,
        unit: str | None = None,
        fold_case: bool | None = None,
        strip_punctuation: bool | None = None,
        keep_markers: bool = False,
        missing_as_deletions: bool = False,
    ) -> None:
        hypotheses = paired(references, hypotheses, allow_missing=missing_as_deletions)
        self._speakers, self.missing = speakers_of(references), len(references) - len(hypotheses)
        units = Units(unit, fold_case, strip_punctuation, keep_markers)
        units = units.settled(references, hypotheses)
        pairs, lengths = {}, []
        for utterance, reference in references.items():
            said, written, omitted = units.pair(reference, hypotheses.get(utterance, ""))
            pairs[utterance] = said, written
            lengths.append(len(said) + omitted)
        self._count(pairs, lengths)

    def _count(
        self, pairs: dict[str, tuple[Sequence[str], Sequence[str]]], lengths: list[int]
    ) -> None:
        edits = [self._edits(*pair) for pair in pairs.values()]
        kinds = Counter(chain.from_iterable(edits))
        self._pairs = pairs
        self._errors, self._lengths = np.array([len(some) for some in edits]), np.array(lengths)
        self.substitutions = kinds["replace"]
        self.deletions = kinds["delete"]
        self.insertions = kinds["insert"]
        self.errors, self.length = int(self._errors.sum()), int(self._lengths.sum())
        self.rate = self.errors / self.length if self.length else math.inf if self.errors else 0.0

    def _edits(self, said: Sequence[str], written: Sequence[str]) -> list[str]:
        if not self._speakers:
            return [edit.tag for edit in Levenshtein.editops(said, written)]
        wrong = (pair for pair in sclite_alignment(said, written) if pair[0] != pair[1])
        return ["insert" if a is None else "delete" if b is None else "replace" for a, b in wrong]

    def __repr__(self) -> str:
        return f"<ErrorRate {self.rate:.2%}: {self.errors} of {self.length}>"

    def interval(self, *, seed: int = 0) -> tuple[float, float]:
        """A 95% interval for the rate, from resampling the utterances; NaN for fewer than 10.

        It is a percentile interval from 2,000 resamples. A speaker's utterances are not
        independent, so the uncertainty for new speakers is larger.
        """
        return _middle(_bootstrap(self._errors, self._lengths, seed))

    def compare(self, baseline: "ErrorRate", *, seed: int = 0) -> Comparison:
        """This rate minus the baseline's, resampling the same utterances for both."""
        if self._pairs.keys() != baseline._pairs.keys():
            raise InputError("the two systems must be scored on the same utterances")
        theirs = dict(zip(baseline._pairs, baseline._errors.tolist(), strict=True))
        extra = self._errors - np.array([theirs[utterance] for utterance in self._pairs])
        samples = _bootstrap(extra, self._lengths, seed)
        difference = float(extra.sum() / max(self.length, 1))
        better = math.nan if np.isnan(samples).any() else float(np.mean(samples < 0))
        return Comparison(difference, _middle(samples), better)

    def by_speaker(self, speakers: Mapping[str, str] | None = None) -> dict[str, "ErrorRate"]:
        """Each speaker's errors. `speakers` maps each utterance to its speaker.

        Without it, the speaker is an STM's, or the id up to its first `-`, or else its first `_`.
        """
        groups, speakers = defaultdict(list), self._speakers if speakers is None else speakers
        for utterance, length in zip(self._pairs, self._lengths.tolist(), strict=True):
            if speakers is None:
                speaker = str(utterance).partition("-" if "-" in str(utterance) else "_")[0]
            elif not (speaker := speakers.get(utterance, "")):
                raise InputError(f"utterance {utterance} has no speaker; give each one its speaker")
            groups[speaker].append((utterance, length))
        rates = {speaker: object.__new__(type(self)) for speaker in groups}
        for speaker, group in groups.items():
            pairs = {utterance: self._pairs[utterance] for utterance, _ in group}
            rates[speaker]._speakers = self._speakers
            rates[speaker]._count(pairs, [length for _, length in group])
        return rates

    def alignments(self) -> Iterator[tuple[str, list[Pair]]]:
        """Each utterance's pairs of reference and hypothesis, with None across from a gap.

        An alignment has the fewest errors, and may take 200,000 units. Where several tie, tools may
        split the errors differently. sclite weighs a substitution 4 and a gap 3, so now and then it
        counts more: 6 for `a b c d e` against `d e x y z`, where the fewest is 5.
        """
        aligned = sclite_alignment if self._speakers else align
        return ((utterance, aligned(*pair)) for utterance, pair in self._pairs.items())

    def confusions(self, count: int = 10) -> list[tuple[str | None, str | None, int]]:
        """The commonest errors: what was said, what was written instead, and how often."""
        errors = Counter(
            pair for _, pairs in self.alignments() for pair in pairs if pair[0] != pair[1]
        )
        return [(*pair, n) for pair, n in errors.most_common(checks.integer("count", count))]


def oracle(
    lists: NBestLists | Sequence[Lattice],
    references: Mapping[str, str],
    *,
    unit: str = "word",
    fold_case: bool = False,
    strip_punctuation: bool = False,
) -> dict[str, str]:
    """Each list's hypothesis with the fewest errors: the best that rescoring could do.

    Of a lattice, it is the path with the fewest word errors, whatever the unit.
    """
    if not isinstance(lists, NBestLists):
        lattices = checked_lattices(lists)
        check_references(references, {lattice.utterance for lattice in lattices})
        words = Units("word", fold_case, strip_punctuation).against(references)
        paths = [
            [each._closest(words.of(references[each.utterance]), each._scores, words.normalise)]
            for each in lattices
        ]
        lists = lists_of(lattices, paths)
    errors = hypothesis_errors(lists, references, Units(unit, fold_case, strip_punctuation))
    return lists._transcripts(best_rows(-errors, lists.offsets))


def hypothesis_errors(lists: NBestLists, references: Mapping[str, str], units: Units) -> np.ndarray:
    """The edit distance of every hypothesis from its reference."""
    check_references(references, lists.utterances)
    units, errors = units.against(references), []
    for utterance, rows in lists._rows():
        reference, texts = references[utterance], lists.texts[rows]
        if isinstance(reference, Alternatives):
            errors += [Levenshtein.distance(*units.pair(reference, text)[:2]) for text in texts]
        else:
            said, joined = units.of(reference), " ".join(texts)
            normal = texts if units.normalise(joined) == joined else map(units.normalise, texts)
            errors += [Levenshtein.distance(said, units.split(text)) for text in normal]
    return np.array(errors, np.float64)


def has_markers(texts: Iterable[str]) -> bool:
    return bool(_MARKERS.search("\n".join(texts)))


def align(reference: Sequence[str], hypothesis: Sequence[str]) -> list[Pair]:
    pairs: list[Pair] = []
    for run in Levenshtein.opcodes(reference, hypothesis):
        said = reference[run.src_start : run.src_end]
        pairs += zip_longest(said, hypothesis[run.dest_start : run.dest_end])
    return pairs


def _bootstrap(errors: np.ndarray, lengths: np.ndarray, seed: int) -> np.ndarray:
    """Pooled rates of resampled corpora.

    Utterances with the same errors and length are interchangeable, so one multinomial draw over
    those kinds is a resample, whatever the size of the corpus.
    """
    rng = np.random.default_rng(checks.seed(seed))
    if len(errors) < MIN_UTTERANCES:
        return np.array([math.nan])
    kinds, counts = np.unique(np.column_stack([errors, lengths]), axis=0, return_counts=True)
    totals = rng.multinomial(len(errors), counts / len(errors), _RESAMPLES) @ kinds
    return totals[:, 0] / np.maximum(totals[:, 1], 1)


def _middle(samples: np.ndarray) -> tuple[float, float]:
    low, high = np.quantile(samples, _TAILS).tolist()
    return low, high


def _is_unspaced(texts: Sequence[str]) -> bool:
    whole = " ".join(texts)
    return 2 * sum(map(len, _UNSPACED.findall(whole))) > len(whole)


def _differ_in_case(said: Sequence[str], written: Sequence[str]) -> bool:
    """Whether most words match only in one case, or one side alone starts with capitals."""
    exact, folded = (
        (Counter(case(" ".join(said)).split()) & Counter(case(" ".join(written)).split())).total()
        for case in (str, str.casefold)
    )
    fewer, more = sorted(sum(text != text.lower() for text in it) for it in (said, written))
    return 2 * exact < folded or (fewer == 0 and 2 * more > len(said) >= MIN_UTTERANCES)


@cache
def _is_punctuation(character: str) -> bool:
    return unicodedata.category(character).startswith("P")
