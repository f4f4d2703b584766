"""NeMo's manifests: a JSON object for each utterance."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

from trfkit._core.errors import at_line
from trfkit._io.layout import Line, TableOptions, name_key
from trfkit.asr._formats.json_lists import parse_json
from trfkit.asr._formats.rows import FILE_NAMES, ID_NAMES, brief, filled
from trfkit.asr._lists import tidy
from trfkit.asr._pairing import PREDICTION_NAMES, Transcript, rival_of

SIGNATURE = re.compile(r'(\[ ?)?\{ ?"')


def read_manifest(name: str, lines: Sequence[Line], options: TableOptions) -> dict[str, str]:
    """Utterances are numbered from 0, as NeMo's beams are, unless a field is named as the id."""
    transcripts: dict[str, str] = {}
    entries = list(_entries(name, lines))
    has_texts = any(isinstance(entry, dict) and "text" in entry for _, entry in entries)
    for number, entry in entries:
        utterance = str(len(transcripts))
        if isinstance(options.id, str):
            utterance = str(_field(name, number, entry, options.id, (str, int)))
        if utterance in transcripts:
            problem = f"{brief(utterance)} is there twice; give --id a field that is unique"
            raise at_line(name, number, problem)
        transcripts[utterance] = _transcript(name, number, entry, options, has_texts)
    return transcripts


def _entries(name: str, lines: Sequence[Line]) -> Iterator[tuple[int, Any]]:
    for number, line in filled(lines):
        if line.lstrip().startswith("["):  # All the objects in one array.
            whole = "\n".join(text for at, text in lines if at >= number)
            yield from ((number, entry) for entry in parse_json(name, whole, number))
            return
        yield number, parse_json(name, line, number)


def _transcript(
    name: str, number: int, entry: Any, options: TableOptions, has_texts: bool
) -> Transcript:
    keys = entry if isinstance(entry, dict) else {}
    predicted = list(filter(_is_prediction, keys))
    field = predicted[0] if len(predicted) == 1 and not has_texts else "text"
    if isinstance(options.word, str):
        field, predicted = options.word, []
    transcript = Transcript(tidy(_field(name, number, entry, field, str)))
    transcript.predictions = {key: entry[key] for key in predicted}
    recordings = [key for key in (*FILE_NAMES, *ID_NAMES) if type(entry.get(key)) in (str, int)]
    others = {key: value for key, value in entry.items() if key != field and key not in recordings}
    transcript.rival = rival_of(transcript, others)
    if recordings and not isinstance(options.id, str):  # Or else the id pairs them.
        audio, offset = entry[recordings[0]], entry.get("offset")
        has_offset = offset and type(offset) in (int, float)
        transcript.audio = (
            f"{audio}@{round(offset, 3)}".removesuffix(".0") if has_offset else str(audio)
        )
    return transcript


@lru_cache
def _is_prediction(field: str) -> bool:
    # NeMo can add a model's name to pred_text.
    return name_key(field) in PREDICTION_NAMES or field.startswith("pred_text")


def _field(name: str, number: int, entry: Any, field: str, kinds: Any) -> Any:
    if isinstance(entry, dict) and isinstance(entry.get(field), kinds):
        return entry[field]
    problem = (
        f'no "{field}"; a manifest has one JSON object with it on each line, and --word names '
        "another field (word= in Python)"
    )
    raise at_line(name, number, problem)
