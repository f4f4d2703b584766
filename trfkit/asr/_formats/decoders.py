"""The n-best lists that decoders write, each in its own way, as a file or a folder."""

import math
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from trfkit._core.errors import InputError, ParameterError, at_line
from trfkit._io.folders import files_of, is_folder
from trfkit._io.records import read_records
from trfkit._io.text import Source, TextFile, split_tokens
from trfkit.asr._formats.rows import (
    ListBuilder,
    base_name,
    brief,
    filled,
    keyed,
    located,
    score,
    values_of,
)
from trfkit.asr._lists import IMPOSSIBLE, MAX_COLUMNS, TOTAL, NBestLists
from trfkit.asr._transcripts import tidy, words_of

KALDI_ACOUSTIC_SCALE = 0.1
SYMBOLS = "words.txt"

_KALDI_KEY = re.compile(r"(.+)-([0-9]{1,9})")
_KALDI_WORDS = ("words_text", "text", "words")
_KALDI_PARTS = {"lmwt.nolm", "lmwt.lmonly"}
_KALDI_ACOUSTIC = ("ac", "am")
_ESPNET_TEXT = re.compile(r"(?:^|[/\\])([0-9]{1,9})best_recog[/\\]text$")
_TENSOR = re.compile(r"tensor\(([^,)]*).*\)")
_SRILM_COLUMNS = {"": ["am", "lm"], "NBestList1.0": [TOTAL], "NBestList2.0": [TOTAL, "am", "lm"]}
_BYTELOG = 1024 * math.log(1.0001)  # In nats.
_NOT_WORDS = ("<s>", "</s>", "-pau-")
_ENTRY_LAYOUT = ["(", "st:", "et:", "g:", "a:", ")"]
_ENTRY_TOKENS = 11
_FRAME_SECONDS = 0.01  # `et:` is where a word's last frame starts.
_SPAN_MARK = re.compile(r"\|[0-9]+-[0-9]+\|")
_HYPOTHESIS_KEY = re.compile(r"hyp_([0-9]{1,9})")
_MIN_LISTS_TO_TELL = 10


def read_kaldi(source: TextFile) -> NBestLists:
    """The lists in a folder or its jobs' folders, or in a file of hypotheses beside its costs."""
    paths, rows = _files(source), None
    names = {base_name(path) for path in paths}
    wanted = next((name for name in _KALDI_WORDS if name in names), None)
    jobs = [path for path in paths if base_name(path) == wanted or not is_folder(source.source)]
    for path in jobs:
        texts = keyed(words := TextFile(path, source.encoding))
        tokens = (token for _, text in texts.values() for token in split_tokens(text))
        spelling = spelling_of(set(tokens), words) if base_name(path) == "words" else {}
        files = _kaldi_costs(words, texts)
        rows = rows or ListBuilder(source.name, list(files))
        if list(files) != rows.columns:
            raise InputError(f"{path} and {jobs[0]} must have the same cost files beside them")
        costs = [_score_table(TextFile(x, source.encoding), texts, -1.0) for x in files.values()]
        with located(path, ((line, (key, text)) for key, (line, text) in texts.items())) as lines:
            for key, text in lines:
                if not (match := _KALDI_KEY.fullmatch(key)):
                    raise InputError(f"the key {brief(key)} has no rank; Kaldi's are UTT-1, UTT-2")
                text = " ".join(map(spelling.__getitem__, text.split())) if spelling else text
                rows.add(match[1], int(match[2]), text, [table[key] for table in costs])
    if rows is None:
        raise InputError(f"{source.name} has no words_text; give the file of hypotheses")
    lists = rows.finish()
    if lists.scores.keys() >= _KALDI_PARTS:  # The scripts leave their own sums beside the parts.
        lists._spare = {x: lists.scores.pop(x) for x in rows.columns if x.startswith("lmwt.interp")}
    acoustic = (name for name in lists.scores if name.startswith(_KALDI_ACOUSTIC))
    lists._own_weights = dict.fromkeys(acoustic, KALDI_ACOUSTIC_SCALE)
    return lists


def spelling_of(tokens: set[str], file: TextFile) -> dict[str, str]:
    """The word of each number, if a file of Kaldi's has numbers for words. Otherwise none."""
    if not tokens or not all(map(str.isdigit, tokens)):
        return {}
    if not (symbols := Path(file.source).with_name(SYMBOLS)).exists():
        raise InputError(f"{file.name} holds word numbers; put the decoder's {SYMBOLS} beside it")
    table = keyed(TextFile(symbols, file.encoding))
    spelling = {number: word for word, (_, number) in table.items()} | {"0": ""}
    if unknown := tokens - spelling.keys():
        raise InputError(f"{symbols} has no word {min(unknown)}; give the decoder's own table")
    return spelling


def read_espnet(source: TextFile) -> NBestLists:
    """The lists in every `<n>best_recog` of a decoding folder, its `logdir` or one job's output."""
    rows = ListBuilder(source.name, ["score"])
    for path in _files(source):
        if match := _ESPNET_TEXT.search(path):
            texts = keyed(TextFile(path, source.encoding))
            scores = _score_table(TextFile(Path(path).with_name("score"), source.encoding), texts)
            with located(path, ((line, key) for key, (line, _) in texts.items())) as utterances:
                for key in utterances:
                    rows.add(key, int(match[1]), texts[key][1], [scores[key]])
    return rows.finish()


def read_srilm(source: TextFile) -> NBestLists:
    """The list in one utterance's file, or those in a folder of them."""
    rows, silent = None, []
    for utterance, file in _files_by_utterance(source).items():
        lines = list(filled(file))
        layout = tidy(lines.pop(0)[1]) if lines and tidy(lines[0][1]) in _SRILM_COLUMNS else ""
        if not lines:
            silent.append(utterance)
            continue
        rows = rows or ListBuilder(source.name, _SRILM_COLUMNS[layout])
        if rows.columns != _SRILM_COLUMNS[layout]:
            raise at_line(file.name, 1, "its header differs from the other files'; use one layout")
        with located(file.name, lines) as texts:
            for text in texts:
                _add_srilm(rows, utterance, layout, split_tokens(text))
    if rows is None:
        raise InputError(f"{source.name} holds no hypotheses; check the folder and its format")
    for utterance in silent:  # The decoder heard nothing.
        rows.add(utterance, None, "", [0.0] * len(rows.columns))
        rows.times.append([])
    return rows.finish()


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
                _add_vosk(rows, f"{stem}-{number}" if len(results) > 1 else stem, result)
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
    given = [key for key in ("score", "am_score") if any(key in x for _, x in items)]
    rows = ListBuilder(file.name, given)
    has_ids, references = len({str(x["id"]) for _, x in items if "id" in x}) == len(items), {}
    with located(file.name, items) as values:
        for number, item in enumerate(values):
            utterance = str(item["id"] if has_ids else number)
            texts, *columns = (_expect(item.get(x), list, x) for x in ("input", *rows.columns))
            if not texts or any(len(column) != len(texts) for column in columns):
                raise InputError("an item needs a hypothesis, and as many scores as hypotheses")
            for text, *own in zip(texts, *columns, strict=True):
                scores = [score(value, "a score", utterance) for value in own]
                rows.add(utterance, None, _hyporadise_text(text), scores)
            if "output" in item:
                references[utterance] = _hyporadise_text(item["output"])
    return rows.finish(references)


def read_scores(source: Source, lists: NBestLists, *, encoding: str = "utf-8") -> list[float]:
    """A column for `lists.with_scores`, from lines of `UTT-N score`; N is 1 for the first pass.

    `source` may instead be a folder as SRILM has them: a file of scores for each utterance.
    The numbers are taken as they stand, in whatever base they were written.
    """
    whole = TextFile(source, encoding)
    sizes = {utterance: rows.stop - rows.start for utterance, rows in lists._rows()}
    if not is_folder(source):
        keys = [f"{key}-{rank + 1}" for key, size in sizes.items() for rank in range(size)]
        return list(map(_score_table(whole, keys).__getitem__, keys))
    files, column = _files_by_utterance(whole), list[float]()
    for utterance, size in sizes.items():
        if not (file := files.get(utterance)):
            raise InputError(f"{whole.name} has no file for {utterance}; give one for each list")
        with located(file.name, filled(file)) as lines:
            scores = [score(line, "the score", utterance) for line in lines]
        if not scores and not lists.texts[len(column)]:
            scores = [0.0]  # The decoder heard nothing.
        if len(scores) != size:
            raise InputError(f"{file.name} has {len(scores):,} scores for {size:,} hypotheses")
        column += scores
    return column


def _files(source: TextFile) -> list[str]:
    """A folder's files, with job 2 before job 10."""
    paths = files_of([source.source])
    return sorted(paths, key=lambda path: re.sub("[0-9]+", lambda n: n[0].zfill(12), path))


def _files_by_utterance(source: TextFile) -> dict[str, TextFile]:
    if source.source == "-":
        raise ParameterError("SRILM's lists are named by their files; give a file or a folder")
    files: dict[str, TextFile] = {}
    for path in files_of([source.source]):
        if (utterance := re.sub(r"\.(score|nbest|txt)$", "", base_name(path))) in files:
            raise InputError(f"{source.name} has two files for {utterance}; remove one")
        files[utterance] = TextFile(path, source.encoding)
    return files


def _score_table(file: TextFile, keys: Collection[str], factor: float = 1.0) -> dict[str, float]:
    """The number of each of `keys`, which must be just those of the file."""
    table, scores, wanted = keyed(file), {}, set(keys)
    with located(file.name, ((line, (key, x)) for key, (line, x) in table.items())) as lines:
        for key, value in lines:
            if key not in wanted:
                raise InputError(f"{brief(key)} has a score but no hypothesis; match the files")
            tensor = _TENSOR.fullmatch(value)
            scores[key] = score(tensor[1] if tensor else value, "the score", key, factor)
    if missing := next((key for key in keys if key not in scores), None):
        raise InputError(f"{file.name} has no score for {missing}; give one for each hypothesis")
    return scores


def _kaldi_costs(words: TextFile, keys: Collection[str]) -> dict[str, Path]:
    """The files beside `words` that give its keys one value each, the acoustic one first."""
    files, own = {}, Path(words.source)
    for path in sorted(filter(Path.is_file, own.parent.glob("[!.]*"))):
        name = base_name(path)
        if path == own or name in _KALDI_WORDS or name.startswith("ali"):
            continue
        try:
            first = split_tokens(next(filled(TextFile(path, words.encoding)), (0, ""))[1])
        except InputError:
            first = []  # Lattices and archives lie here too.
        is_named_as_cost = name.startswith(("acwt", "lmwt")) or name.endswith("_cost")
        if is_named_as_cost or (len(first) == 2 and first[0] in keys):
            files[name] = path
    if files.keys() >= _KALDI_PARTS:
        files = {name: file for name, file in files.items() if not name.startswith("lmwt.withlm")}
    # A file that has a .sum holds a cost for each word.
    files = {name: file for name, file in files.items() if f"{name}.sum" not in files}
    return dict(sorted(files.items(), key=lambda item: not item[0].startswith(_KALDI_ACOUSTIC)))


def _add_srilm(rows: ListBuilder, utterance: str, layout: str, tokens: list[str]) -> None:
    if not layout:
        if len(tokens) < 3 or not tokens[2].isdigit():
            raise InputError("expected an acoustic score, an LM score, a word count and the words")
        values = zip(tokens, rows.columns, strict=False)
        scores = [score(value, column, utterance, math.log(10)) for value, column in values]
        words = tokens[3:]
    else:
        if tokens[0][0] + tokens[0][-1] != "()":
            raise InputError(f"expected a score in parentheses first, as {layout} has")
        scores, words = [score(tokens[0][1:-1], "the score", utterance)], tokens[1:]
        if "am" in rows.columns:
            words, spans, am, lm = _backtrace(words, utterance)
            scores += [am, lm]
            rows.times.append(spans)
        scores = [IMPOSSIBLE if value <= IMPOSSIBLE else _BYTELOG * value for value in scores]
    rows.add(utterance, None, " ".join(word for word in words if word not in _NOT_WORDS), scores)


def _backtrace(tokens: list[str], utterance: str) -> tuple[list[str], list[Any], float, float]:
    """The words, their times, and the sums of their acoustic and LM scores."""
    words, spans, am, lm = [], [], 0.0, 0.0
    last = (math.inf, -math.inf)
    for at in range(0, len(tokens), _ENTRY_TOKENS):
        word, *entry = tokens[at : at + _ENTRY_TOKENS]
        if entry[:1] + entry[1::2] != _ENTRY_LAYOUT:
            raise InputError("expected each word as WORD ( st: T et: T g: LM a: AC )")
        start, end, word_lm, word_am = (score(value, word, utterance) for value in entry[2::2])
        if last[0] <= start and end <= last[1]:
            continue  # A phone or a state of the word before.
        last, am, lm = (start, end), am + word_am, lm + word_lm
        if word not in _NOT_WORDS:
            words.append(word)
            spans.append((start, round(end + _FRAME_SECONDS, 6)))
    return words, spans, am, lm


def _hyporadise_text(value: Any) -> str:
    text = tidy(_expect(value, str, "each input and output"))
    return "" if text == "<UNK>" else text  # The generator's mark for no words.


def _add_vosk(rows: ListBuilder, utterance: str, result: dict[str, Any]) -> None:
    silence = [{"confidence": 0, "text": ""}] if result == {"text": ""} else None
    for rank, each in enumerate(_expect(result.get("alternatives", silence), list, "alternatives")):
        text = tidy(_expect(_expect(each, dict, "each").get("text"), str, "text"))
        rows.add(utterance, rank, text, [score(each.get("confidence"), "confidence", utterance)])
        if len(words := _expect(each.get("result", []), list, "result")) == len(words_of(text)):
            timed, keys = [_expect(word, dict, "a word") for word in words], ("start", "end")
            rows.times.append([[score(x.get(key), key, utterance) for key in keys] for x in timed])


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
