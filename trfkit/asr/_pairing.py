"""Which hypothesis answers which reference."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from types import MappingProxyType

from trfkit._errors import InputError

PREDICTION_NAMES = ("pred_text", "hypothesis", "hyp", "prediction")
NO_IDS_REMEDY = (
    'for lines without ids give --ref-format lines or --hyp-format lines (format="lines" in Python)'
)

logger = logging.getLogger(__name__)


class Transcript(str):
    """A text whose row said more: its audio, or what a recogniser made of it.

    The reader cannot know whether a file will serve as references or as hypotheses.
    """

    audio: str | None = None
    predictions: Mapping[str, object] = MappingProxyType({})  # By the field's name.


def paired(
    references: Mapping[str, str], hypotheses: Mapping[str, str], *, allow_missing: bool = False
) -> dict[str, str]:
    """What the recogniser wrote, under the references' ids."""
    check_transcripts("references", references)
    if not (allow_missing and hypotheses == {}):
        check_transcripts("hypotheses", hypotheses)
    hypotheses = _predictions(_by_audio(references, hypotheses))
    _refuse_missing(hypotheses, references, "references", "")
    if not allow_missing:
        remedy = ", unless --missing-as-deletions is given (missing_as_deletions=True in Python)"
        _refuse_missing(references, hypotheses, "hypotheses", remedy)
    return hypotheses


def check_transcripts(name: str, transcripts: object) -> None:
    if not isinstance(transcripts, Mapping) or not transcripts:
        raise InputError(f"there are no {name}; give each utterance's id and its text")
    for utterance, text in transcripts.items():
        if not isinstance(text, str):
            raise InputError(f"the {name} must be strings, and that of {utterance} is not")


def check_references(references: Mapping[str, str], utterances: Collection[str]) -> None:
    """Refuse to score a part: leaving out hard utterances would flatter the result."""
    check_transcripts("references", references)
    _refuse_missing(utterances, references, "references", "")
    _refuse_missing(references, set(utterances), "hypotheses", "")


def _refuse_missing(
    some: Collection[str], others: Collection[str], lacking: str, remedy: str
) -> None:
    if not (missing := [utterance for utterance in some if utterance not in others]):
        return
    more = f" (and {len(missing) - 1:,} more)" if len(missing) > 1 else ""
    if len(missing) == len(some) and others:
        remedy = (
            f", and none is shared: theirs begin with {next(iter(others))!r:.60}; check --id and "
            f"--separator, and {NO_IDS_REMEDY}"
        )
    elif isinstance(some, Mapping) and (audio := getattr(some[missing[0]], "audio", None)):
        more = f" ({audio}){more}" if audio != missing[0] else more
    raise InputError(
        f"utterance {missing[0]}{more} is missing from the {lacking}; "
        f"references and hypotheses must have the same ids{remedy}"
    )


def _predictions(hypotheses: Mapping[str, str]) -> dict[str, str]:
    """A file that has predictions beside its references is scored by the predictions."""
    fields = {key for text in hypotheses.values() for key in getattr(text, "predictions", ())}
    if not fields:
        return dict(hypotheses)
    if len(fields) > 1:
        raise InputError(
            f"the hypotheses may be {' or '.join(sorted(fields))}; choose with --word, and the "
            "references with --label (word= in Python)"
        )
    field, texts = fields.pop(), {}
    for utterance, text in hypotheses.items():
        if not isinstance(predicted := getattr(text, "predictions", {}).get(field), str):
            raise InputError(f"utterance {utterance} has no text as its {field}, as the others do")
        texts[utterance] = predicted
    return texts


def _by_audio(references: Mapping[str, str], hypotheses: Mapping[str, str]) -> Mapping[str, str]:
    """Two manifests may list their audio in different orders, and in different folders."""
    texts = [*references.values(), *hypotheses.values()]
    if not hypotheses or not all(getattr(text, "audio", None) for text in texts):
        return hypotheses
    for part in str, _file_name:
        theirs, ours = _recordings(references, part), _recordings(hypotheses, part)
        if theirs.keys() & ours.keys():
            return {theirs.get(key, key[0]): hypotheses[at] for key, at in ours.items()}
    logger.warning(
        "the two manifests share no audio_filepath, so their lines are paired in order; "
        "to pair them by another field, give --id (id= in Python)"
    )
    return hypotheses


def _recordings(texts: Mapping[str, str], part: Callable[[str], str]) -> dict[tuple[str, int], str]:
    """The id of each audio file's first use, its second, and so on."""
    uses: Counter[str] = Counter()
    ids = {}
    for utterance, text in texts.items():
        audio = part(getattr(text, "audio", ""))
        ids[audio, uses[audio]] = utterance
        uses[audio] += 1
    return ids


def _file_name(path: str) -> str:
    return re.split(r"[/\\]", path)[-1]
