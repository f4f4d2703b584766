"""Files with one transcript for each utterance: references, best hypotheses, and scored words."""

import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from trfkit._core import checks
from trfkit._core.errors import InputError, at_line
from trfkit._io.layout import Roles, TableOptions, name_key
from trfkit._io.sniffing import HEADER_WITHIN
from trfkit._io.tables import Table
from trfkit._io.text import Source, TextFile
from trfkit.asr._formats.rows import (
    FILE_NAMES,
    ID_NAMES,
    Output,
    brief,
    filled,
    keyed,
    located,
    suffix_of,
    values_of,
    write_lines,
)
from trfkit.asr._sclite import Alternatives, parse_alternatives
from trfkit.asr._transcripts import (
    Segment,
    Transcript,
    Word,
    Words,
    check_references,
    tidy,
    words_of,
)

# Sphinx adds scores after the id.
_TRN_ID = re.compile(r"\( ?((?:[^ ()]|\([^ ()]*\))+)(?: [-+]?[0-9.][-+0-9.eE]*){0,3} ?\)$")
_MAX_ID_LENGTH = 1_000
_IGNORED = re.compile("IGNORE_?TIME_?SEGMENT_?IN_?SCORING", re.IGNORECASE)
_TAGS = re.compile(r"(?<=[^\s\\;]);\S*")
FORMATS = ("kaldi", "trn", "manifest", "lines", "table", "stm", "ctm")

_REFERENCE_NAMES = ("reference", "ref", "ref_text", "reference_text", "ground_truth", "gold")
_TEXT_NAMES = ("text", "transcript", "transcription", "sentence", "words", "wrd")
_PREDICTION_NAMES = (
    *("pred_text", "predicted_text", "pred_str", "pred", "predicted", "prediction", "predictions"),
    *("hypothesis", "hypotheses", "hyp", "hyp_text", "asr_text", "asr_output"),
)
_ROLES = Roles(
    {
        "id": (*ID_NAMES, *FILE_NAMES),
        "word": (*_REFERENCE_NAMES, *_TEXT_NAMES, "target", *_PREDICTION_NAMES),
        "predicted": _PREDICTION_NAMES,
    },
    {"id": 0, "word": 0, "predicted": None},
    free_text=True,
    comments=("# ", ";;"),
)
_TIMES = re.compile(r"([A-Z0-9] )?(\S+ )?\d+\.\d+ \d+\.\d+ ")  # As in STM and CTM.
_QUOTED = re.compile("'.*'|‘.*’|“.*”")
_WORD = re.compile(r"\W*[^\W\d_]+(['’-][^\W\d_]+)?\W*")
_AUDIO = re.compile(r".*\.(wav|flac|mp3|ogg|opus|m4a|sph)", re.IGNORECASE)
_CONTROLS = re.compile("[\x7f-\x9f]")  # JSON allows these, but a terminal must not get them.
_LINES_REMEDY = "give `format='lines'` if the lines have no ids"
_has_digit = re.compile(r"\d").search  # Most ids have one, and few words.


def read_trn(file: TextFile) -> dict[str, str]:
    texts = {}
    with located(file.name, _statements(file)) as lines:
        for line in lines:
            if not (match := _TRN_ID.search(line, max(len(line) - _MAX_ID_LENGTH, 0))):
                if line.startswith(("**", "# ")):  # With an id, **** is a masked word.
                    continue
                raise InputError("no id at the end; a trn line is WORDS (ID), and a comment has ;;")
            if match[1] in texts:
                raise InputError(f"{brief(match[1])} is there twice; give each line its own id")
            texts[match[1]] = parse_alternatives(line[: match.start()].rstrip(" "))
    return texts


def read_ctm(file: TextFile) -> dict[str, str]:
    """Each channel's words, under its recording's id, and its name if there are several."""
    channels = defaultdict(list)
    with located(file.name, _statements(file)) as lines:
        for fields in (line.split(" ") for line in lines):
            if len(fields) >= 5 and fields[4].upper().startswith("<ALT"):
                raise InputError("a CTM's <ALT> is not read; give one reading, or { } in an STM")
            start, duration = _times(fields, 2, "FILE CHANNEL START DURATION WORD")
            channels[fields[0], fields[1]].append((_untagged(fields[4]), start, start + duration))
    counts, texts = Counter(recording for recording, _ in channels), dict[str, str]()
    for (recording, channel), words in channels.items():
        timed = sorted((word for word in words if word[0] != "@"), key=lambda word: word[1])
        name = recording.lower(), channel.lower()
        text = _with(" ".join(word for word, *_ in timed), timed=timed, channel=name)
        texts[recording if counts[recording] == 1 else f"{recording}-{channel}"] = text
    return texts


def read_stm(file: TextFile) -> dict[str, str]:
    """Each segment's text, under its recording's id, with channel and number if needed."""
    channels, counts = defaultdict(list), Counter[str]()
    with located(file.name, _statements(file)) as lines:
        for fields in (line.split(" ") for line in lines):
            start, end = _times(fields, 3, "FILE CHANNEL SPEAKER START END WORDS")
            words = fields[5:]
            if words and words[0][0] + words[0][-1] == "<>" and words[0].lower() != "<unk>":
                words = words[1:]  # The segment's labels.
            text = parse_alternatives(" ".join(map(_untagged, words)))
            counts[fields[0]] += 1
            channels[fields[0].lower(), fields[1].lower()].append((start, end, fields[:3], text))
    texts = {}
    for channel, segments in channels.items():
        segments.sort(key=lambda segment: segment[0])
        after = -math.inf
        for place, (_, end, (recording, side, speaker), text) in enumerate(segments, 1):
            # As in sclite, a word between two segments goes to the later one.
            before = math.inf if place == len(segments) else max(end, after)
            segment, after = Segment(channel, speaker, after, before), before
            if not _IGNORED.search(text):
                key = recording if counts[recording] == 1 else f"{recording}-{side}-{place}"
                texts[key] = _with(text, segment=segment)
    return texts


def ctm_lines(words: Words) -> Iterator[str]:
    """Sorted, as sclite needs them. A confidence of NaN is left out."""
    for utterance in sorted(words):
        latest = 0.0
        for word, confidence, start, end in words[utterance]:
            if start is None or end is None:
                raise InputError(f"CTM needs times, and {utterance} has none; write another format")
            latest = max(latest, start)  # Scorers sort by time, which must not reorder the words.
            chance = "" if math.isnan(confidence) else f" {confidence:.6f}"
            yield f"{utterance} 1 {latest:.3f} {max(end - latest, 0):.3f} {word}{chance}"


def _with(text: str, **facts: object) -> str:
    """The text, as an object that has these attributes."""
    parsed = text if isinstance(text, Alternatives) else parse_alternatives(text, braces=False)
    text = parsed if isinstance(parsed, Alternatives) else Transcript(text)
    vars(text).update(facts)
    return text


def _statements(file: TextFile) -> Iterator[tuple[int, str]]:
    lines = ((number, tidy(line)) for number, line in filled(file))
    return (line for line in lines if not line[1].startswith(";;"))


def _times(fields: list[str], at: int, layout: str) -> tuple[float, float]:
    try:
        first, second = map(float, fields[at : at + 2])
        if len(fields) >= 5 and math.isfinite(first) and 0 <= second < math.inf:
            return first, second
    except ValueError:
        pass
    raise InputError(f"expected {layout}, with times in seconds, not {brief(' '.join(fields))}")


def _untagged(word: str) -> str:
    """The word without what follows a semicolon, which sclite takes for a tag."""
    return _TAGS.sub("", word).replace("\\;", ";") if ";" in word else word


_NIST = {"trn": read_trn, "stm": read_stm, "ctm": read_ctm}


def read_transcripts(
    source: Source,
    *,
    format: str | None = None,
    encoding: str = "utf-8",
    separator: str | None = None,
    header: bool | None = None,
    word: int | str | None = None,
    id: int | str | None = None,
    utterances: Collection[str] | None = None,
) -> dict[str, str]:
    """Read each utterance's words, as a dict by id.

    `format` is one of these, and all but "lines" are recognised:

    - "kaldi" is `utt words`, and "table" is CSV or the like.
    - "trn" is sclite's `words (utt)` or Sphinx's `words (utt score)`. `{ a / b / @ }` takes the
      reading with the fewest errors, `@` is no word, and `(uh)` is optional, as with `sclite -D`.
    - "manifest" is NeMo's JSON lines, and "lines" is words alone. Both number utterances from 0.
    - "stm" and "ctm" are NIST's. An id is the recording, with its channel and a segment's number
      where there are several. A word belongs to the first segment that ends after its middle.
      IGNORE_TIME_SEGMENT_IN_SCORING drops a segment, and `<ALT>` is refused.

    `word` and `id` are a table's columns, by name or by number from 0, or a manifest's fields. If
    `utterances` is given, the file must have just those ids.

    When hypotheses are scored, a field such as `pred_text`, `hypothesis` or `prediction` counts
    before the reference text beside it. Two manifests are paired by their audio and `offset`, or
    else by a field such as `id`; `id="line"` pairs them in order.
    """
    file, options = TextFile(source, encoding), TableOptions(separator, header, word, None, id)
    found = file.format(FORMATS if format else (*_NIST, "jsonl"), "table", format)
    if found in _NIST:
        texts = _NIST[found](file)
    elif found == "lines":
        texts = {str(number - 1): tidy(line) for number, line in file.lines()}
    elif found == "kaldi":
        texts = {utterance: text for utterance, (_, text) in keyed(file).items()}
    elif found == "table":
        texts = _read_table(file, options, utterances or ())
    else:
        texts = _read_manifest(file, options)
    try:
        if utterances is not None:
            check_references(texts, utterances)
    except InputError as error:
        raise InputError(f"{file.name}: {error}") from None
    return texts


def write_transcripts(
    path: Output, transcripts: Mapping[str, str], *, format: str | None = None
) -> None:
    """Write kaldi (`utt words`), trn or ctm, to a path or a binary file. A suffix sets the default.

    CTM needs times, which the best hypotheses and the consensus have if the decoder gave them.
    """
    usual = suffix if (suffix := suffix_of(path)) in ("trn", "ctm") else "kaldi"
    if checks.choice("format", format := format or usual, ("kaldi", "trn", "ctm")) == "ctm":
        write_lines(path, ctm_lines({key: _timed(text) for key, text in transcripts.items()}))
    else:
        layout = "{1} ({0})" if format == "trn" else "{} {}"
        write_lines(path, (tidy(layout.format(*item)) for item in transcripts.items()))


def write_words(path: Output, words: Words, *, format: str | None = None) -> None:
    """Write json (an object a line) or ctm, which is the default for a name that ends in .ctm."""
    format = checks.choice(
        "format", format or ("ctm" if suffix_of(path) == "ctm" else "json"), ("json", "ctm")
    )
    write_lines(path, ctm_lines(words) if format == "ctm" else map(_json, words.items()))


def _timed(text: str) -> list[Word]:
    timed = getattr(text, "timed", None) or [(word, None, None) for word in words_of(text)]
    return [Word(word, (*rest, math.nan)[0], start, end) for word, start, end, *rest in timed]


def _json(item: tuple[str, Sequence[Word]]) -> str:
    entries = [
        {"word": word, "confidence": round(confidence, 6)}
        | ({} if start is None or end is None else {"start": round(start, 3), "end": round(end, 3)})
        for word, confidence, start, end in item[1]
    ]
    text = " ".join(word.word for word in item[1])
    line = json.dumps({"utt": item[0], "text": text, "words": entries}, ensure_ascii=False)
    return _CONTROLS.sub(lambda match: f"\\u{ord(match[0]):04x}", line)


def _transcript(text: str, others: Mapping[str, Any], names: Collection[str]) -> Transcript:
    """The text, with the row's other fields: those that `names` calls predictions, and a rival."""
    transcript = Transcript(tidy(text))
    transcript.predictions = {  # NeMo can add a model's name to pred_text.
        key: x for key, x in others.items() if name_key(key) in names or key.startswith("pred_text")
    }
    rivals = (
        key for key, x in others.items() if isinstance(x, str) and x and (" " in x or x == text)
    )
    transcript.rival = next(rivals, None)
    return transcript


def _read_manifest(file: TextFile, options: TableOptions) -> dict[str, str]:
    """Read JSON lines. Utterances are numbered from 0, unless a field is named as the id."""
    entries = [(line, x if isinstance(x, dict) else {}) for line, x in values_of(file)]
    has_texts, texts = any("text" in entry for _, entry in entries), dict[str, str]()
    with located(file.name, entries) as values:
        for number, entry in enumerate(values):
            keys = [key for key in (*FILE_NAMES, *ID_NAMES) if type(entry.get(key)) in (str, int)]
            predicted = list(_transcript("", entry, _PREDICTION_NAMES).predictions)
            usual = predicted[0] if len(predicted) == 1 and not has_texts else "text"
            field = options.word if isinstance(options.word, str) else usual
            if not isinstance(entry.get(field), str):
                raise InputError(f'no "{field}"; name the field that has the words with `word=`')
            others = {key: x for key, x in entry.items() if key != field and key not in keys}
            text = _transcript(
                entry[field], {} if field == options.word else others, _PREDICTION_NAMES
            )
            utterance = str(number)
            if isinstance(options.id, str):
                if type(given := ({"line": number} | entry).get(options.id)) not in (str, int):
                    raise InputError(f'no "{options.id}"; give `id=` a field that every line has')
                utterance = str(given)
            elif keys:
                offset = entry.get("offset")
                at = f"@{round(offset, 3)}" if offset and type(offset) in (int, float) else ""
                text.audio = f"{entry[keys[0]]}{at.removesuffix('.0')}"
            if texts.setdefault(utterance, text) is not text:
                raise InputError(f"{brief(utterance)} is there twice; give `id=` a unique field")
    return texts


def _read_table(file: TextFile, options: TableOptions, known: Collection[str]) -> dict[str, str]:
    """Rows of an id and a text, of which Kaldi's `utt words` is one kind."""
    table = Table.of(file, _ROLES, _suited(file, options))
    rows, texts = list(table.rows(file.blocks)), dict[str, str]()
    if not rows:
        return texts
    read = _named_rows if table.layout.names else _unnamed_rows
    with located(file.name, read(table, rows)) as pairs:
        for utterance, text in pairs:
            if not utterance:
                raise InputError("the id is empty; give every row its utterance's id")
            if utterance in texts:
                raise InputError(f"the id {brief(utterance)} is there twice; {_LINES_REMEDY}")
            texts[utterance] = text
    if table.layout.names:
        return texts
    if all(map(_QUOTED.fullmatch, texts.values())):  # Quotes that `csv` does not know.
        texts = {
            x[1:-1] if _QUOTED.fullmatch(x) else x: tidy(text[1:-1]) for x, text in texts.items()
        }
    if doubt := _doubt(table, texts, set(known) == texts.keys()):
        raise at_line(file.name, rows[0][0], doubt)
    return texts


def _suited(file: TextFile, options: TableOptions) -> TableOptions:
    """The options that apply. A command gives all its files the same, even Kaldi text."""
    lines = [line for line in file.head.data.decode().split("\n") if line.strip()]
    if options.separator not in (None, " ") and not any(options.separator in x for x in lines):
        options = replace(options, separator=None)
    bare = TableOptions(options.separator, options.header)
    layout = Table.of(file, _ROLES, bare, labelled=False).layout
    if layout.rival:
        is_shown = _is_separator(layout.rival, lines)
        return replace(options, separator=layout.rival) if is_shown else options
    if layout.names or layout.separator not in " \t":
        return options
    given, is_narrow = options.columns.values(), layout.separator == " " or layout.width < 3
    if names := {name_key(name) for name in given if isinstance(name, str)}:
        cells = [x.strip('" ') for line in lines[:HEADER_WITHIN] for x in re.split("[\t,;|]", line)]
        cells += lines[0].split() if lines and not _has_digit(lines[0]) else []
        return bare if is_narrow and names.isdisjoint(map(name_key, cells)) else options
    if layout.separator == " ":
        return options if options.separator else bare
    return bare if is_narrow and not set(given) <= {0, 1, -1, -2} else options


def _is_separator(mark: str, lines: Sequence[str]) -> bool:
    """Whether the mark ends the id, as in `a.wav|red fox`, or may be in it, as in `a|1 red fox`."""
    parts = [line.split(mark, 1) for line in lines if mark in line]
    if mark == "\t":
        return all(_AUDIO.fullmatch(first) for first, _ in parts)
    return any(
        _AUDIO.fullmatch(first) or (_has_digit(first) and not _has_digit(rest.partition(" ")[0]))
        for first, rest in parts
    )


def _named_rows(table: Table, rows: list[tuple[int, list[str]]]) -> Iterator[tuple[int, Any]]:
    """Each row's line, id and text, under a header. With texts alone, the rows are numbered."""
    names, is_chosen = table.layout.names, table.layout.options.word is not None
    columns = table.columns if "word" in table.columns else {"word": 0}
    keys = list(map(name_key, names))
    if not is_chosen and keys[columns["word"]] not in _ROLES.names["word"] and table.others:
        raise _too_many_columns(table, table.layout.first_line, len(names))
    predicted: Sequence[str] = _PREDICTION_NAMES
    if set(keys).isdisjoint(predicted) and set(keys) & set(_REFERENCE_NAMES):
        predicted = _TEXT_NAMES  # Beside a `reference`, a `text` is the recogniser's.
    id_at = columns.get("id")
    id_at = None if id_at is None or keys[id_at] in predicted else id_at
    others = [
        at for at in range(len(names)) if at not in (id_at, columns["word"]) and not is_chosen
    ]
    for row, (line, cells) in enumerate(rows):
        text = _transcript(
            cells[columns["word"]], {names[at]: cells[at] for at in others}, predicted
        )
        yield line, (str(row) if id_at is None else cells[id_at], text)


def _unnamed_rows(table: Table, rows: list[tuple[int, list[str]]]) -> Iterator[tuple[int, Any]]:
    """Each row's line, id and text. Between words, tabs are white space too."""
    separator, is_chosen = table.layout.separator, table.layout.options.word is not None
    id_at, text_at = table.columns["id"], table.columns["word"]
    runs_on = separator == " "
    if separator == "\t" and not is_chosen:
        is_pairs = table.layout.width <= 2 or all(sum(map(bool, x)) <= 2 for _, x in rows)
        runs_on = is_pairs or not any(" " in cell for _, cells in rows for cell in cells)
    for line, cells in rows:
        if not all(-len(cells) <= at < len(cells) for at in (id_at, text_at if is_chosen else 0)):
            problem = f"{len(cells)} columns are too few; check `id=` and `word=`"
            raise at_line(table.layout.source, line, problem)
        rest = [cell for at, cell in enumerate(cells) if cell and at != id_at % len(cells)]
        if is_chosen:
            rest = cells[text_at:] if runs_on and 0 <= id_at < text_at else [cells[text_at]]
        elif len(rest) > 1 and not runs_on:
            raise _too_many_columns(table, line, len(cells))
        yield line, (cells[id_at], tidy(" ".join(rest)))


def _too_many_columns(table: Table, line: int, count: int) -> InputError:
    problem = (
        f"{count} columns, where an id and a text are due; say which holds the text with `word=`, "
        "and quote a text that holds the separator"
    )
    return at_line(table.layout.source, line, problem)


def _doubt(table: Table, texts: Mapping[str, str], has_known_ids: bool) -> str | None:
    """Why a table without a header may not be ids and texts, and the options that settle it."""
    options, (first, *rest) = table.layout.options, texts
    if options.word is None and all(map(_TIMES.match, texts.values())):
        return (
            "the texts seem to begin with times; give `separator='space'` and their first word's "
            "column with `word=`, or `format='kaldi'` if those are words"
        )
    if has_known_ids:
        return None
    taken = f"{brief(first)} is taken for an id"
    if options.id is None and any(" " in key for key in texts):
        if all(_has_digit(text) and " " not in text for text in texts.values()):
            return f"{taken}, but it looks like the text; name the id's column with `id=`"
    elif len(rest) > 1 and not _has_digit(first) and all(map(_has_digit, rest)):
        if options.header is None:
            return f"{taken}, but it may be a header; give `header=True` or `header=False`"
    elif table.layout.separator == " " and not options.separator:
        are_letters = all(len(x) == 1 and x.isascii() for x in texts) and {*texts} - {*"aAiI"}
        if not are_letters and 2 * sum(bool(_WORD.fullmatch(key)) for key in texts) > len(texts):
            return f"{taken}, but it looks like a word; {_LINES_REMEDY}, or else `format='kaldi'`"
    return None
