"""NeMo's and Moses's lists, which have a hypothesis on each line and no header."""

import logging
import re

import numpy as np

from trfkit._core.errors import InputError, at_line
from trfkit._io.text import split_tokens
from trfkit.asr._formats.rows import Lines, Rows, filled, score
from trfkit.asr._lists import MAX_COLUMNS, TOTAL, NBestLists, tidy

_SPAN_MARK = re.compile(r"\|[0-9]+-[0-9]+\|")

logger = logging.getLogger(__name__)


def read_nemo(name: str, lines: Lines, beam_size: int) -> NBestLists:
    """Utterances are numbered from 0, in the order of the manifest."""
    rows, count = Rows(name, ["score"]), 0
    for count, (number, line) in enumerate(filled(lines), 1):
        text, tab, value = line.rstrip(" \t").rpartition("\t")
        utterance = str((count - 1) // beam_size)
        try:
            if not tab:
                raise InputError("expected the text, a tab and a score")
            rows.add(utterance, None, text, [score(value, "the score", f"utterance {utterance}")])
        except InputError as error:
            raise at_line(name, number, str(error)) from None
    if count % beam_size:
        raise InputError(
            f"{name} has {count:,} hypotheses, which is no multiple of the beam size {beam_size}; "
            "check --beam-size, and that no list is short"
        )
    lists = rows.finish()
    if rising := np.any(np.diff(lists.scores["score"].reshape(-1, beam_size)) > 0, 1).sum():
        logger.warning(f"scores rise within {rising:,} lists of {name}; check --beam-size")
    return lists


def read_moses(name: str, lines: Lines) -> NBestLists:
    """The columns are the total and each feature. A sparse feature is 0 where it is left out."""
    parsed, columns = [], {TOTAL: 0.0}
    for number, line in filled(lines):
        fields = line.split("|||")
        try:
            if len(fields) < 4:
                raise InputError("expected ID ||| TEXT ||| FEATURES ||| TOTAL")
            utterance = tidy(fields[0])
            scores = _moses_features(split_tokens(fields[2]), utterance)
            scores[TOTAL] = score(fields[3], TOTAL, utterance)
            columns.update(dict.fromkeys(scores, 0.0))
            if len(columns) > MAX_COLUMNS:
                raise InputError(f"over {MAX_COLUMNS:,} features; leave out the sparse ones")
        except InputError as error:
            raise at_line(name, number, str(error)) from None
        words = (word for word in split_tokens(fields[1]) if not _SPAN_MARK.fullmatch(word))
        parsed.append((utterance, " ".join(words), scores))
    rows = Rows(name, list(columns))
    for utterance, text, scores in parsed:
        rows.add(utterance, None, text, (columns | scores).values())
    return rows.finish()


def _moses_features(tokens: list[str], utterance: str) -> dict[str, float]:
    """A label's first number takes its name, and later ones add _2, _3 and so on."""
    features, label = {}, "feature"
    counts: dict[str, int] = {}
    for token in tokens:
        if token.endswith(("=", ":")):
            label = token[:-1]
            continue
        count = counts[label] = counts.get(label, 0) + 1
        features[label if count == 1 else f"{label}_{count}"] = score(token, label, utterance)
    return features
