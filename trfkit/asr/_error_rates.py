"""Word and character error rates, alignments, and the bootstrap."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest

import numpy as np
from rapidfuzz.distance import Levenshtein

from trfkit._core import checks
from trfkit._core.errors import InputError
from trfkit.asr._alternatives import Alternatives
from trfkit.asr._formats.timed import ignores_case, speakers_of
from trfkit.asr._lattices.lattice import Lattice, checked_lattices
from trfkit.asr._lattices.search import closest_paths, lists_of
from trfkit.asr._lists import NBestLists, best_rows
from trfkit.asr._pairing import check_references, paired
from trfkit.asr._sclite import sclite_alignment
from trfkit.asr._units import Units, has_markers

MIN_TO_RESAMPLE = 10  # Utterances. Resamples of fewer are so alike that any gain looks certain.
_RESAMPLES = 2_000
_TAILS = (0.025, 0.975)

Pair = tuple[str | None, str | None]


@dataclass(frozen=True)
class Comparison:
    """One system's error rate minus another's, with a 95% paired bootstrap interval.

    With fewer than 10 utterances, all but the difference is NaN.
    """

    difference: float
    interval: tuple[float, float]
    probability_better: float  # The share of resamples in which it makes fewer errors.


class ErrorRate:
    """The errors of `hypotheses`, pooled over utterances. Both arguments map ids to text.

    `unit` is word, char (the spaces between words count) or nonspace (they do not). The sentence
    markers `<s>` and `</s>` are no words, unless `keep_markers` is set. With
    `missing_as_deletions`, an utterance that has no hypothesis is scored as if nothing was heard.
    References from an STM file are scored as sclite does: in any case, and by its alignment.

    Attributes:
        errors: The sum of `substitutions`, `deletions` and `insertions`.
        length: The number of units in the references.
        rate: Errors over length.
    """

    _speakers: Mapping[str, str] | None = None  # An STM's.

    def __init__(
        self,
        references: Mapping[str, str],
        hypotheses: Mapping[str, str],
        *,
        unit: str = "word",
        fold_case: bool = False,
        strip_punctuation: bool = False,
        keep_markers: bool = False,
        missing_as_deletions: bool = False,
    ) -> None:
        hypotheses = paired(references, hypotheses, allow_missing=missing_as_deletions)
        self._speakers = speakers_of(references)
        units = Units(unit, ignores_case(references, fold_case), strip_punctuation, keep_markers)
        pairs, lengths = {}, []
        for utterance, reference in references.items():
            said, written, omitted = units.pair(utterance, reference, hypotheses.get(utterance, ""))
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
        """A 95% interval for the rate, from resampling the utterances; NaN for fewer than 10."""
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
        """Each utterance's pairs of reference and hypothesis, with None across from a gap."""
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
) -> dict[str, str]:
    """Each list's hypothesis with the fewest errors: the best that rescoring could do.

    Of a lattice, it is the path with the fewest word errors, whatever the unit.
    """
    if not isinstance(lists, NBestLists):
        check_references(references, {lattice.utterance for lattice in checked_lattices(lists)})
        units = Units(unit, ignores_case(references, fold_case))
        lists = lists_of(lists, closest_paths(lists, references, units.normalise))
    errors = hypothesis_errors(lists, references, unit, fold_case)
    return lists._transcripts(best_rows(-errors, lists.offsets))


def hypothesis_errors(
    lists: NBestLists, references: Mapping[str, str], unit: str, fold_case: bool
) -> np.ndarray:
    """The edit distance of every hypothesis from its reference."""
    check_references(references, lists.utterances)
    units, errors = Units(unit, fold_case := ignores_case(references, fold_case)), []
    for utterance, rows in lists._rows():
        reference, texts = references[utterance], lists.texts[rows]
        if isinstance(reference, Alternatives):
            errors += [
                Levenshtein.distance(*units.pair(utterance, reference, t)[:2]) for t in texts
            ]
        else:
            said = units.of(utterance, reference)
            if fold_case or has_markers(texts):  # Otherwise a list's texts are normal already.
                texts = list(map(units.normalise, texts))
            errors += [Levenshtein.distance(said, units.split(utterance, text)) for text in texts]
    return np.array(errors, np.float64)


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
    if len(errors) < MIN_TO_RESAMPLE:
        return np.array([math.nan])
    kinds, counts = np.unique(np.column_stack([errors, lengths]), axis=0, return_counts=True)
    totals = rng.multinomial(len(errors), counts / len(errors), _RESAMPLES) @ kinds
    return totals[:, 0] / np.maximum(totals[:, 1], 1)


def _middle(samples: np.ndarray) -> tuple[float, float]:
    low, high = np.quantile(samples, _TAILS).tolist()
    return low, high
