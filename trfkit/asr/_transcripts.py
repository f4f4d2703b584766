"""Transcripts in memory, and which hypothesis answers which reference."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from trfkit._core.errors import InputError
from trfkit._io.text import split_tokens
from trfkit.asr._sclite import parse_alternatives

Channel = tuple[str, str]  # A recording and one of its channels, in lower case as sclite has them.

_MAX_PATH_PARTS = 20  # That are compared, of two recordings' paths.
_SUFFIX = re.compile(r"\.[A-Za-z]\w{1,3}(?=@|$)")

logger = logging.getLogger(__name__)


class Word(NamedTuple):
    """A `word`, its `confidence`, and its `start` and `end` in seconds if they are known."""

    word: str
    confidence: float
    start: float | None = None
    end: float | None = None


Words = Mapping[str, Sequence[Word]]


class Segment(NamedTuple):
    """A line of an STM. Words whose middles lie between its two times belong to it."""

    channel: Channel
    speaker: str
    after: float
    before: float


class Transcript(str):
    """A text with what else is known of it.

    A reader keeps all that its row says, since it cannot know whether the file will serve as
    references or as hypotheses.
    """

    audio: str | None = None
    predictions: Mapping[str, object] = MappingProxyType({})  # A recogniser's text, by field.
    rival: str | None = None  # Another field that holds words.
    channel: Channel | None = None  # A CTM's.
    timed: Sequence[tuple[Any, ...]] | None = None  # Word, start, end, and perhaps confidence.

    @classmethod
    def of_timed(cls, timed: Sequence[tuple[Any, ...]]) -> "Transcript":
        text = cls(" ".join(word for word, *_ in timed))
        text.timed = timed
        return text


def tidy(text: str) -> str:
    """The words with one space between them."""
    if text.isprintable() and "  " not in text:
        return text.strip(" ")
    if re.search("[\ud800-\udfff]", text):  # JSON can spell one.
        raise InputError(f"{text!a:.60} holds half of a surrogate pair; write it again")
    return " ".join(split_tokens(text))


def words_of(tidy_text: str) -> list[str]:
    return tidy_text.split(" ") if tidy_text else []


def speakers_of(references: Mapping[str, str]) -> dict[str, str] | None:
    """Each segment's speaker, if the references are an STM's."""
    segments = {key: getattr(text, "segment", None) for key, text in references.items()}
    return {key: x.speaker for key, x in segments.items() if x} if all(segments.values()) else None


def check_references(references: Mapping[str, str], utterances: Collection[str]) -> None:
    """Refuse to score a part: leaving out hard utterances would flatter the result."""
    _check_texts("references", references)
    _refuse_missing(utterances, references, "references")
    _refuse_missing(references, set(utterances), "hypotheses")


def paired(
    references: Mapping[str, str], hypotheses: Mapping[str, str], *, allow_missing: bool = False
) -> dict[str, str]:
    """What the recogniser wrote, under the references' ids."""
    _check_texts("references", references)
    if not (allow_missing and hypotheses == {}):
        _check_texts("hypotheses", hypotheses)
    hypotheses = _predictions(_by_audio(references, _by_segment(references, hypotheses)))
    if hypotheses.keys() - references.keys():  # As in sclite, the case of an id does not count.
        ids = {str(key).lower(): key for key in references.keys() - hypotheses.keys()}
        hypotheses = {ids.pop(str(key).lower(), key): text for key, text in hypotheses.items()}
    rival = next((it for x in hypotheses.values() if (it := getattr(x, "rival", None))), None)
    if rival and all(references.get(utterance) == text for utterance, text in hypotheses.items()):
        raise InputError(
            f"the hypotheses are the references' own text; if the recogniser's is {rival!r}, name "
            "that with `word=`, and the references' with `label=`"
        )
    _refuse_missing(hypotheses, references, "references")
    if not allow_missing:
        _refuse_missing(references, hypotheses, "hypotheses", ", or `missing_as_deletions=True`")
    return hypotheses


def _check_texts(name: str, transcripts: object) -> None:
    if not isinstance(transcripts, Mapping) or not transcripts:
        raise InputError(f"there are no {name}; give each utterance's id and its text")
    for utterance, text in transcripts.items():
        if not isinstance(text, str):
            raise InputError(f"the {name} must be strings, and that of {utterance} is not")


def _refuse_missing(
    some: Collection[str], others: Collection[str], lacking: str, remedy: str = ""
) -> None:
    if not (missing := [utterance for utterance in some if utterance not in others]):
        return
    more = f" (and {len(missing) - 1:,} more)" if len(missing) > 1 else ""
    if len(missing) == len(some) and others:
        remedy = (
            f", and none is shared: theirs begin with {next(iter(others))!r:.60}; check `id=` and "
            "`separator=`, and for lines without ids give `format='lines'`"
        )
    elif isinstance(some, Mapping) and (audio := getattr(some[missing[0]], "audio", None)):
        more = f" ({audio}){more}" if audio not in missing[0] else more
    raise InputError(
        f"utterance {missing[0]}{more} is missing from the {lacking}; "
        f"give references and hypotheses the same ids{remedy}"
    )


def _predictions(hypotheses: Mapping[str, str]) -> dict[str, str]:
    """The texts to score: a file's predictions, if it has them beside its references."""
    fields = {key for text in hypotheses.values() for key in getattr(text, "predictions", ())}
    if not fields:
        return dict(hypotheses)
    if len(fields) > 1:
        raise InputError(
            f"the hypotheses may be {' or '.join(sorted(fields))}; choose with `word=`, and the "
            "references with `label=`"
        )
    field, texts = fields.pop(), {}
    for utterance, text in hypotheses.items():
        if not isinstance(predicted := getattr(text, "predictions", {}).get(field), str):
            raise InputError(f"utterance {utterance} has no text as its {field}, as the others do")
        texts[utterance] = predicted
    return texts


def _by_segment(references: Mapping[str, str], hypotheses: Mapping[str, str]) -> Mapping[str, str]:
    """A CTM's words under the ids of an STM's segments. Other hypotheses stay as they are."""
    heard: dict[Channel, list[tuple[Any, ...]]] = defaultdict(list)
    for text in hypotheses.values():
        if channel := getattr(text, "channel", None):
            heard[channel] += vars(text)["timed"]
    if not heard or not speakers_of(references):
        return hypotheses
    segments: dict[str, Segment] = {key: vars(text)["segment"] for key, text in references.items()}
    known = {segment.channel for segment in segments.values()}
    if strays := sorted(heard.keys() - known):
        raise InputError(
            f"recording {strays[0][0]} has no segment on channel {strays[0][1]}; the references "
            f"begin with {' '.join(next(iter(segments.values())).channel)}"
        )
    if silent := sorted(known - heard.keys()):
        logger.warning(
            f"{len(silent):,} of {len(known):,} channels have no word, such as "
            f"{' '.join(silent[0])}; their references count as deleted"
        )
    words, used = {}, Counter[Channel]()
    for key, (channel, _, after, before) in segments.items():
        own, found = heard[channel], list[str]()
        while used[channel] < len(own) and (middle := sum(own[used[channel]][1:]) / 2) < before:
            found += [own[used[channel]][0]] * (middle >= after or bool(found))
            used[channel] += 1
        words[key] = parse_alternatives(" ".join(found), braces=False)
    return words


def _by_audio(references: Mapping[str, str], hypotheses: Mapping[str, str]) -> Mapping[str, str]:
    """Pair two manifests by their audio files, whose order and folders may differ."""
    texts = [*references.values(), *hypotheses.values()]
    if not hypotheses or not all(getattr(text, "audio", None) for text in texts):
        return hypotheses
    theirs, ours = (
        {key: re.split(r"[/\\]", vars(text)["audio"]) for key, text in each.items()}
        for each in (references, hypotheses)
    )
    best, most, distinct = hypotheses, 0, 0
    # Whole paths first, then ever shorter ends, and last the file's name without its suffix.
    for depth in range(min(max(map(len, ours.values())), _MAX_PATH_PARTS), -1, -1):
        known, found = _recordings(theirs, depth), _recordings(ours, depth)
        names = sum(use == 0 for _, use in (*known, *found))
        if most and names < distinct:  # Different recordings would merge.
            break
        if (shared := len(known.keys() & found.keys())) > most:
            best = {
                known.get(key, repr("/".join(ours[at]))): hypotheses[at]
                for key, at in found.items()
            }
            most, distinct = shared, names
        if most == len(found):
            break
    if not most:
        raise InputError(
            "the two manifests share no audio file or id; name a field that pairs them with `id=`, "
            "or give `id='line'` if their lines are in the same order"
        )
    return best


def _recordings(paths: Mapping[str, Sequence[str]], depth: int) -> dict[tuple[str, int], str]:
    """The id of each audio file's first use, its second, and so on, by the end of its path."""
    uses: Counter[str] = Counter()
    ids = {}
    for utterance, path in paths.items():
        audio = "/".join(path[-depth:]) if depth else _SUFFIX.sub("", path[-1])
        ids[audio, uses[audio]] = utterance
        uses[audio] += 1
    return ids
