"""The JSON lists of mlm-scoring and HyPoradise, which carry their own references."""

import json
import re
from typing import Any

from trfkit._core.errors import InputError, at_line
from trfkit.asr._formats.rows import Lines, Rows, brief, score
from trfkit.asr._lists import NBestLists, tidy

_HYPOTHESIS_KEY = re.compile(r"hyp_([0-9]{1,9})")


def parse_json(name: str, text: str, first_line: int = 1) -> Any:
    try:
        value = json.loads(text, object_pairs_hook=_without_repeats)
        if "\\ud" in text or "\\uD" in text:
            json.dumps(value, ensure_ascii=False).encode()  # Refuses half a surrogate pair.
        return value
    except json.JSONDecodeError as error:
        problem = f"this is not JSON ({error.msg}); it may be cut short"
        raise at_line(name, first_line + error.lineno - 1, problem) from None
    except (RecursionError, ValueError) as error:
        raise InputError(f"{name} is not usable JSON ({error}); write it again") from None


def read_mlm(name: str, lines: Lines) -> NBestLists:
    rows, references = Rows(name, ["score"]), {}
    document = parse_json(name, "\n".join(line for _, line in lines))
    try:
        for utterance, entry in _expect(document, dict, "the whole file").items():
            if "hyp_1" not in _expect(entry, dict, utterance):
                raise InputError(f"{brief(utterance)} has no hyp_1, as mlm-scoring's lists do")
            for key, hypothesis in entry.items():
                if match := _HYPOTHESIS_KEY.fullmatch(key):
                    place = f"{key} of {utterance}"
                    text = _expect(_expect(hypothesis, dict, place).get("text"), str, place)
                    value = score(hypothesis.get("score"), "the score", place)
                    rows.add(utterance, int(match[1]), text, [value])
            if "ref" in entry:
                references[utterance] = tidy(_expect(entry["ref"], str, f"ref of {utterance}"))
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    lists = rows.finish()
    lists.references = references or None
    return lists


def read_hyporadise(name: str, lines: Lines) -> NBestLists:
    """Utterances are numbered from 0, unless each has an id of its own."""
    document = parse_json(name, "\n".join(line for _, line in lines))
    references = {}
    try:
        items = [_expect(item, dict, "each item") for item in _expect(document, list, "the file")]
        rows = Rows(name, [key for key in ("score", "am_score") if any(key in i for i in items)])
        ids = [str(item["id"]) for item in items if "id" in item]
        if len(set(ids)) < len(items):
            ids = [str(number) for number in range(len(items))]
        for utterance, item in zip(ids, items, strict=True):
            _add_hyporadise(rows, utterance, item)
            if "output" in item:
                references[utterance] = _text(item["output"], f"output of item {utterance}")
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    lists = rows.finish()
    lists.references = references or None
    return lists


def _add_hyporadise(rows: Rows, utterance: str, item: dict[str, Any]) -> None:
    place = f"item {utterance}"
    texts = _expect(item.get("input"), list, f"input of {place}")
    columns = {key: _expect(item.get(key), list, f"{key} of {place}") for key in rows.columns}
    if not texts or any(len(column) != len(texts) for column in columns.values()):
        raise InputError(f"{place} needs at least one hypothesis, and as many scores as hypotheses")
    for at, text in enumerate(texts):
        scores = [score(column[at], key, place) for key, column in columns.items()]
        rows.add(utterance, None, _text(text, f"each input of {place}"), scores)


def _text(value: Any, place: str) -> str:
    text = tidy(_expect(value, str, place))
    return "" if text == "<UNK>" else text  # The generator's mark for no words.


def _expect(value: Any, kind: type, place: str) -> Any:
    if not isinstance(value, kind):
        wanted = {"dict": "an object", "list": "an array", "str": "text"}[kind.__name__]
        raise InputError(f"{place} must be {wanted}, not {brief(value)}; check --format")
    return value


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = {}
    for key, value in pairs:
        if key in members:
            raise ValueError(f"the key {brief(key)} is there twice")
        members[key] = value
    return members
