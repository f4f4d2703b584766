"""Lists in one file of a tool's own: NeMo's, Moses's, Vosk's, mlm-scoring's and HyPoradise's."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from trfkit._core.errors import InputError
from trfkit._io.folders import files_of, is_folder
from trfkit._io.records import read_records
from trfkit._io.text import TextFile, split_tokens
from trfkit.asr._formats.rows import (
    ListBuilder,
    base_name,
    brief,
    filled,
    located,
    score,
    values_of,
)
from trfkit.asr._lists import MAX_COLUMNS, TOTAL, NBestLists
from trfkit.asr._transcripts import tidy, words_of

_SPAN_MARK = re.compile(r"\|[0-9]+-[0-9]+\|")
_HYPOTHESIS_KEY = re.compile(r"hyp_([0-9]{1,9})")
_MIN_LISTS_TO_TELL = 10


def read_nemo(file: TextFile, beam_size: int) -> NBestLists:
    """Read NeMo's beams. Utterances are numbered from 0, in the manifest's order."""
    rows = ListBuilder(file.name, ["score"])
    with located(file.name, filled(file)) as lines:
        for count, line in enumerate(lines):
            text, tab, value = line.rstrip(" \t").rpartition("\t")
            if not tab:
                raise InputError("expected the text, a tab and a score")
            utterance = str(count // beam_size)
            rows.add(utterance, None, text, [score(value, "the score", f"utterance {utterance}")])
    lists = rows.finish()
    # The decoder sorts each list, so scores rise only where one begins. After NeMo's own rescoring
    # they rise about every other line.
    count, rises = len(lists.texts), np.flatnonzero(np.diff(lists.scores["score"]) > 0) + 1
    inside, period = np.count_nonzero(rises % beam_size), np.gcd.reduce(rises, initial=count)
    is_shuffled = period == 1 and 4 * inside > count - len(lists)
    is_longer = period > beam_size and len(rises) >= _MIN_LISTS_TO_TELL
    if count % beam_size or is_longer or (inside and not is_shuffled):
        likely = f"`beam_size={period}`" if len(rises) and period > 1 else "`beam_size=`"
        raise InputError(
            f"{file.name} is not lists of {beam_size}, each best first: it has {count:,} "
            f"hypotheses; check {likely}, and that no list is short"
        )
    return lists


def read_moses(file: TextFile) -> NBestLists:
    """Read Moses's lists, as the total and each feature. One that is left out is 0."""
    parsed, columns = [], {TOTAL: 0.0}
    with located(file.name, filled(file)) as lines:
        for fields in (line.split("|||") for line in lines):
            if len(fields) < 4:
                raise InputError("expected ID ||| TEXT ||| FEATURES ||| TOTAL")
            utterance = tidy(fields[0])
            scores = _moses_features(split_tokens(fields[2]), utterance)
            scores[TOTAL] = score(fields[3], TOTAL, utterance)
            columns.update(dict.fromkeys(scores, 0.0))
            if len(columns) > MAX_COLUMNS:
                raise InputError(f"over {MAX_COLUMNS:,} features; leave out the sparse ones")
            words = (word for word in split_tokens(fields[1]) if not _SPAN_MARK.fullmatch(word))
            parsed.append((utterance, " ".join(words), scores))
    rows = ListBuilder(file.name, list(columns))
    for utterance, text, scores in parsed:
        rows.add(utterance, None, text, (columns | scores).values())
    return rows.finish()


def read_vosk(source: TextFile) -> NBestLists:
    """Read Vosk's results. An utterance has its file's name, numbered if it has several.

    What Vosk calls an alternative's confidence is its log likelihood.
    """
    rows, files = ListBuilder(source.name, ["score"]), [source]
    if is_folder(source.source):
        paths = (path for path in files_of([source.source]) if ".json" in Path(path).name)
        files = [TextFile(path, source.encoding) for path in paths]
    for file in files:
        stem = "_".join(Path(base_name(file.source)).stem.split()) if file.source != "-" else "0"
        results = [x for x in values_of(file) if "partial" not in _expect(x[1], dict, file.name)]
        if not results:
            raise InputError(f"{file.name} holds no result; decode it again, or take it away")
        with located(file.name, results) as values:
            for number, result in enumerate(values, 1):
                utterance = f"{stem}-{number}" if len(results) > 1 else stem
                silence = [{"confidence": 0, "text": ""}] if result == {"text": ""} else None
                for rank, each in enumerate(
                    _expect(result.get("alternatives", silence), list, "alternatives")
                ):
                    text = tidy(_expect(_expect(each, dict, "each").get("text"), str, "text"))
                    rows.add(
                        utterance,
                        rank,
                        text,
                        [score(each.get("confidence"), "confidence", utterance)],
                    )
                    if len(words := _expect(each.get("result", []), list, "result")) == len(
                        words_of(text)
                    ):
                        rows.times.append([_span(word, utterance) for word in words])
    return rows.finish()


def read_mlm(file: TextFile) -> NBestLists:
    rows, references = ListBuilder(file.name, ["score"]), {}
    records = [(x.line, x.unambiguous()) for x in read_records(file.blocks, file.name)]
    with located(file.name, records) as values:
        for utterance, entry in (x for value in values for x in _expect(value, dict, "it").items()):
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
    return rows.finish(references)


def read_hyporadise(file: TextFile) -> NBestLists:
    """Read HyPoradise's JSON. Utterances are numbered from 0, unless each has an id."""
    items = [(line, _expect(item, dict, file.name)) for line, item in values_of(file)]
    rows = ListBuilder(
        file.name, [key for key in ("score", "am_score") if any(key in x for _, x in items)]
    )
    has_ids, references = len({str(x["id"]) for _, x in items if "id" in x}) == len(items), {}
    with located(file.name, items) as values:
        for number, item in enumerate(values):
            utterance = str(item["id"] if has_ids else number)
            texts, *columns = (_expect(item.get(x), list, x) for x in ("input", *rows.columns))
            if not texts or any(len(column) != len(texts) for column in columns):
                raise InputError("an item needs a hypothesis, and as many scores as hypotheses")
            for text, *given in zip(texts, *columns, strict=True):
                scores = [score(value, "a score", utterance) for value in given]
                rows.add(utterance, None, _hyporadise_text(text), scores)
            if "output" in item:
                references[utterance] = _hyporadise_text(item["output"])
    return rows.finish(references)


def _hyporadise_text(value: Any) -> str:
    text = tidy(_expect(value, str, "each input and output"))
    return "" if text == "<UNK>" else text  # The generator's mark for no words.


def _span(word: Any, utterance: str) -> list[float]:
    return [
        score(_expect(word, dict, "a word").get(key), key, utterance) for key in ("start", "end")
    ]


def _moses_features(tokens: list[str], utterance: str) -> dict[str, float]:
    """The features by name. A label's later numbers add _2, _3 and so on to it."""
    features, label = {}, "feature"
    counts: dict[str, int] = {}
    for token in tokens:
        if token.endswith(("=", ":")):
            label = token[:-1]
            continue
        count = counts[label] = counts.get(label, 0) + 1
        features[label if count == 1 else f"{label}_{count}"] = score(token, label, utterance)
    return features


def _expect(value: Any, kind: type, place: str) -> Any:
    if not isinstance(value, kind):
        wanted = {"dict": "an object", "list": "an array", "str": "text"}[kind.__name__]
        raise InputError(f"{place} must be {wanted}, not {brief(value)}; check `format=`")
    return value
