"""Which hypothesis answers which reference."""

import logging
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from types import MappingProxyType

from trfkit._core.errors import InputError
from trfkit.asr._formats.timed import by_segment

PREDICTION_NAMES = (
    *("pred_text", "predicted_text", "pred_str", "pred", "predicted", "prediction", "predictions"),
    *("hypothesis", "hypotheses", "hyp", "hyp_text", "asr_text", "asr_output"),
)
NO_IDS_REMEDY = (
    'for lines without ids give --ref-format lines or --hyp-format lines (format="lines" in Python)'
)
_DEEPEST = 20  # Parts of a path that are compared.
_SUFFIX = re.compile(r"\.[A-Za-z]\w{1,3}(?=@|$)")

logger = logging.getLogger(__name__)


class Transcript(str):
    """A text whose row said more: its audio, or what a recogniser made of it.

    The reader cannot know whether a file will serve as references or as hypotheses.
    """

    audio: str | None = None
    predictions: Mapping[str, object] = MappingProxyType({})  # By the field's name.
    rival: str | None = None  # Another field that holds words.


def paired(
    references: Mapping[str, str], hypotheses: Mapping[str, str], *, allow_missing: bool = False
) -> dict[str, str]:
    """What the recogniser wrote, under the references' ids."""
    check_transcripts("references", references)
    if not (allow_missing and hypotheses == {}):
        check_transcripts("hypotheses", hypotheses)
    hypotheses = _predictions(_by_audio(references, by_segment(references, hypotheses)))
    _warn_of_copies(references, hypotheses)
    _refuse_missing(hypotheses, references, "references", "")
    if not allow_missing:
        remedy = ", unless --missing-as-deletions is given (missing_as_deletions=True in Python)"
        _refuse_missing(references, hypotheses, "hypotheses", remedy)
    return hypotheses


def rival_of(text: str, fields: Mapping[str, object]) -> str | None:
    """The first of a row's other fields that may be a transcript too."""
    texts = ((name, value) for name, value in fields.items() if isinstance(value, str) and value)
    return next((name for name, value in texts if " " in value or value == text), None)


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
        more = f" ({audio}){more}" if audio not in missing[0] else more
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


def _warn_of_copies(references: Mapping[str, str], hypotheses: Mapping[str, str]) -> None:
    """A recogniser may copy the references, and put its own words under any name."""
    if all(references.get(utterance) == text for utterance, text in hypotheses.items()):
        rivals = (getattr(text, "rival", None) for text in hypotheses.values())
        if rival := next(filter(None, rivals), None):
            logger.warning(
                f"the hypotheses are the references' own text; if the recogniser's is {rival!r}, "
                "name that with --word, and the references' with --label (word= in Python)"
            )


def _by_audio(references: Mapping[str, str], hypotheses: Mapping[str, str]) -> Mapping[str, str]:
    """Two manifests may list their audio in different orders, and in different folders."""
    texts = [*references.values(), *hypotheses.values()]
    if not hypotheses or not all(getattr(text, "audio", None) for text in texts):
        return hypotheses
    theirs, ours = (
        {
            utterance: re.split(r"[/\\]", getattr(text, "audio", ""))
            for utterance, text in it.items()
        }
        for it in (references, hypotheses)
    )
    best, most, distinct = hypotheses, 0, 0
    # Whole paths first, then ever shorter ends, and last the file's name without its suffix.
    for depth in range(min(max(map(len, ours.values())), _DEEPEST), -1, -1):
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
    if most:
        return best
    logger.warning(
        "the two manifests share no audio file or id, so their lines are paired in order; "
        "to pair them by another field, give --id (id= in Python)"
    )
    return hypotheses


def _recordings(paths: Mapping[str, Sequence[str]], depth: int) -> dict[tuple[str, int], str]:
    """The id of each audio file's first use, its second, and so on, by the end of its path."""
    uses: Counter[str] = Counter()
    ids = {}
    for utterance, path in paths.items():
        audio = "/".join(path[-depth:]) if depth else _SUFFIX.sub("", path[-1])
        ids[audio, uses[audio]] = utterance
        uses[audio] += 1
    return ids
