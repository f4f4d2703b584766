"""The registry of file formats: how each is recognised, and what to tell a user who gives it to a
job that does not read it.

A job names the formats that it reads, and `choose` says which of them a file is in.
"""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from functools import lru_cache
from typing import NamedTuple

from trfkit._core import checks
from trfkit._core.errors import InputError

Sign = Callable[[str, bytes], object]  # Given a file's name and its first bytes.

_SAMPLE_LINES = 50
_MIN_ROWS = 5  # Fewer may have a separator or a number in common by chance.
_NEARLY_ALL = 0.9
_TIME = rb"\b\d{4}[-/]\d\d[-/]\d\d(T|\b)|\d\d:\d\d:\d+([.,]\d+)?|^\[ *\d+\.\d+\]"


class Format(NamedTuple):
    title: str  # Completes "this file is ...".
    sign: Sign
    # What to do instead. A format with none has a sign that other files may show by chance, so it
    # is looked for only by the jobs that name it.
    remedy: str | None = None


def plain_name(name: str) -> str:
    """A file's name without the suffix of its compression."""
    stem, dot, suffix = name.rpartition(".")
    return stem if dot and suffix in COMPRESSIONS else name


def _magic(*marks: bytes, at: int = 0) -> Sign:
    return lambda _, head: head.startswith(marks, at)


def _starts(pattern: bytes, needs: bytes = b"") -> Sign:
    """Every match holds `needs`, so other files are spared the time to compile the pattern."""
    return lambda _, head: needs in head and re.match(pattern, head)


def _named(*suffixes: str) -> Sign:
    return lambda name, _: plain_name(name.lower()).endswith(suffixes)


def _called(pattern: str) -> Sign:
    return lambda name, _: re.search(rf"(^|/){pattern}$", plain_name(name).replace("\\", "/"))


def _every_line(pattern: bytes, needs: bytes = b"") -> Sign:
    def sign(_: str, head: bytes) -> bool:
        lines = filter(bytes.strip, head.split(b"\n", _SAMPLE_LINES)[:-1])
        matches = [needs in line and re.fullmatch(pattern, line.strip()) for line in lines]
        return bool(matches) and all(matches)

    return sign


def _either(*signs: Sign) -> Sign:
    return lambda name, head: any(sign(name, head) for sign in signs)


def _both(*signs: Sign) -> Sign:
    return lambda name, head: all(sign(name, head) for sign in signs)


def _rows(head: bytes) -> list[bytes]:
    """The first lines, without blank ones and comments. A log's times would pass for ids."""
    lines = map(bytes.strip, head.split(b"\n", _SAMPLE_LINES)[:-1])
    return [re.sub(_TIME, b"x", line) for line in lines if line and not line.startswith(b"#")]


def _shared(values: list[int]) -> int:
    """The value that nearly all the rows have, or 0."""
    [(value, count)] = Counter(values or [0]).most_common(1)
    return value if count >= max(_MIN_ROWS, _NEARLY_ALL * len(values)) else 0


def _is_table(_: str, head: bytes) -> bool:
    """Whether the rows have equally many separators. A comma before a space is prose."""
    rows = [re.sub(rb'"[^"]*"', b"x", row) for row in _rows(head)]
    separators = rb"\t", rb",(?=[^ ])", rb";(?=[^ ])", rb"\|(?=[^ ])"
    return any(_shared([len(re.findall(each, row)) for row in rows]) for each in separators)


def _is_token_columns(_: str, head: bytes) -> bool:
    """Whether short rows of one width, in runs between blank lines, end in a few labels."""
    rows = [row.split() for row in _rows(head)]
    has_runs = 0 < 3 * len(head.split(b"\n\n", _SAMPLE_LINES)[1:]) < head.count(b"\n")
    has_labels = 2 * len({row[-1] for row in rows}) < len({row[0] for row in rows})
    return 1 < _shared(list(map(len, rows))) < 6 and has_runs and has_labels


def _has_ids(_: str, head: bytes) -> bool:
    """Whether each row has its own word with a digit: first, or last and in brackets."""
    rows, is_id = [row.split() for row in _rows(head)], re.compile(rb"(?=.*\d)[!-~]+").fullmatch
    worded = [row for row in rows if not all(map(is_id, row))]
    for words in [row[0] for row in worded], [row[-1] for row in worded if row[-1][:1] == b"("]:
        ids = set(filter(is_id, words))
        # Among a few rows, only ids of one pattern, such as u1 and u2, are sure enough.
        patterns = {re.sub(rb"\d", b"", each) for each in ids}
        is_sure = len(patterns) == 1 and re.search(rb"[A-Za-z]", min(patterns))
        if len(ids) >= max(2 if is_sure else _MIN_ROWS, _NEARLY_ALL * len(rows)):
            return True
    return False


@lru_cache(1)  # Three formats ask in turn.
def _statements(head: bytes) -> list[bytes]:
    """The lines that are neither blank nor NIST's comments, with single spaces."""
    lines = (b" ".join(line.split()) for line in head.split(b"\n"))
    return [line for line in lines if line and not line.startswith(b";;")]


def _timed(suffix: str, row: bytes) -> Sign:
    """The sign of STM or CTM. Lines of `utt words` can hold numbers too, but no id twice."""

    def sign(name: str, head: bytes) -> bool:
        lines = _statements(head)
        if _named(suffix)(name, head):
            return not lines or bool(re.fullmatch(row, lines[0]))
        repeats = len({line.partition(b" ")[0] for line in lines}) < len(lines)
        return repeats and all(re.fullmatch(row, line) for line in lines)

    return sign


def _ends_in_ids(_: str, head: bytes) -> bool:
    """Whether lines are sclite's `words (id)`. Others can end in (laughs) or (1990) too."""
    lines = _statements(head)
    ends = (re.search(rb"\( ?((?:[^ ()]|\([^ ()]*\))+)[-+.e\d ]*\)$", x[-200:]) for x in lines)
    ids = [match[1] for match in ends if match]
    mixed = re.compile(rb"(?=\S*\d)\S*[^\d\s.,]").match  # As u1 and 12-7 are, and no number.
    if 2 * sum(bool(mixed(each)) for each in ids) > len(lines):
        return True
    numbered = sum(bool(re.search(rb"\d", each)) for each in ids)
    return (2 * numbered > len(lines) or len(set(ids)) == len(lines)) and not all(map(mixed, lines))


_RESCORE = "give it to `rescore`"
_ORDER = "check the order of the files"
_UNPACK = "unpack it, and give its files or their folder"
_TEXT_ALONE = "take the text out of it first"
_NUMBER = rb"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?"

# By the names that xopen knows them by.
COMPRESSIONS = {
    "gz": Format("compressed by gzip", _magic(b"\x1f\x8b")),
    "bz2": Format("compressed by bzip2", _starts(rb"BZh[1-9](1AY&SY|\x17rE8P\x90)", b"BZh")),
    "xz": Format("compressed by xz", _magic(b"\xfd7zXZ\0")),
    "zst": Format("compressed by Zstandard", _magic(b"\x28\xb5\x2f\xfd")),
}
MODELS = {
    "trfkit": Format("a trfkit model", _magic(b'{"__metadata__":{"format":"trfkit"', at=8), _ORDER),
    "arpa": Format(
        "an ARPA model",
        _starts(rb"(?s)(.*[\r\n]|\xef\xbb\xbf)?[ \t]*\\data\\\s", b"\\data"),
        _ORDER,
    ),
    "crfsuite-model": Format(
        "a model of CRFsuite's", _starts(rb"(?s)lCRF.{4}FOMC", b"FOMC"), _ORDER
    ),
    "wapiti": Format("a model of Wapiti's", _magic(b"#mdl#"), _ORDER),
    "crfpp": Format("a model of CRF++'s", _starts(rb"version: 100\s", b"version"), _ORDER),
    "crfpp-binary": Format(
        "a binary model of CRF++'s",
        _magic(b"d\0\0\0\0\0\0\0"),
        "give the .txt file that `crf_learn -t` writes beside it",
    ),
    "kenlm": Format(
        "in KenLM's binary format",
        _magic(b"mmap lm http://kheafield.com/code"),
        "give the ARPA file it was built from",
    ),
    "irstlm": Format(
        "in IRSTLM's binary format",
        _starts(rb"Q?blmtI? \d", b"blmt"),
        "convert it with `compile-lm --text=yes`",
    ),
    "sphinx": Format(
        "in Sphinx's binary format",
        _either(_magic(b"Trie Language Model"), _magic(b"Darpa Trigram LM", at=4)),
        "convert it with `sphinx_lm_convert -ofmt arpa`",
    ),
    "srilm-binary": Format(
        "in SRILM's binary format",
        _magic(b"SRILM_BINARY_NGRAM"),
        "convert it with `ngram -write-lm`",
    ),
}
BINARY = {
    "tar": Format("a tar archive", _magic(b"ustar\0", b"ustar  \0", at=257), _UNPACK),
    "workbook": Format(
        "a spreadsheet or an office document",
        _either(
            _magic(b"\xd0\xcf\x11\xe0"),
            _both(_magic(b"PK\3\4"), _named(".xlsx", ".ods", ".odt", ".docx")),
        ),
        "save it as CSV or as plain text",
    ),
    "zip": Format("a zip archive", _magic(b"PK\3\4"), _UNPACK),
    "parquet": Format(
        "Parquet",
        _starts(rb"PAR1[\0-\x1f]", b"PAR1"),
        "save it as JSON lines (`lm` and `maxent` read it, but not from a pipe)",
    ),
    "arrow": Format("an Arrow file", _magic(b"ARROW1\0", b"\xff" * 4), "save it as JSON lines"),
    "sqlite": Format("an SQLite database", _magic(b"SQLite format 3\0"), "export a table as CSV"),
    "pickle": Format("a pickle", _starts(rb"\x80[\2-\5]", b"\x80"), "open it in Python"),
    "pdf": Format("a PDF", _starts(rb"%PDF-\d", b"%PDF"), _TEXT_ALONE),
}
# A format stands before any that it is a special case of.
TEXT = {
    "mlm": Format(
        "mlm-scoring's n-best JSON", _starts(rb'\s*\{\s*"[^"]*"\s*:\s*\{\s*"(hyp_[0-9]+|ref)"')
    ),
    "vosk": Format("Vosk's n-best JSON", _starts(rb'(?s)\s*[\[{].*"alternatives"\s*:\s*\[')),
    "hyporadise": Format("HyPoradise's JSON", _starts(rb'(?s)\s*[\[{].*"input"\s*:\s*\[')),
    "jsonl": Format(
        "JSON",
        _either(
            # An object, perhaps in arrays, or after its text as in spaCy's training pairs.
            _starts(rb'\s*(\[\s*){0,2}("([^"\\]|\\.)*"\s*,\s*)?\{\s*"[^"\n]*"\s*:', b"{"),
            _both(_named(".json", ".jsonl", ".ndjson"), _starts(rb'\s*([{["]|\Z)|(?s:.*)\n\{"')),
        ),
        "take out the field that is wanted, as `jq -r .text` does",
    ),
    "conllu": Format(
        "CoNLL-U",
        _either(
            _named(".conllu", ".conllup"),
            _starts(rb"\s*# *global\.columns *=", b"global"),
            _starts(
                rb"\s*(#.*\n\s*)*((1-\d+|0\.\d+)\t.*\n)*"
                rb"1(\t[^\t\n]+){5}\t(\d+|_)(\t[^\t\n]+){3}\t*\n",
                b"1\t",
            ),
        ),
        "take its sentences out, as `sed -n 's/^# text = //p'` does",
    ),
    "brat": Format(
        "brat's standoff annotation",
        _starts(rb"\s*([RAEMN#*]\d*\t.*\n)*T\d+\t\S+ \d+ \d+(;\d+ \d+)*\t", b"\t"),
        'convert it and its text to JSON lines of {"text": ..., "spans": [...]}',
    ),
    "subtitles": Format(
        "a file of subtitles",
        _either(
            _starts(rb"\s*WEBVTT\b", b"WEBVTT"),
            _starts(rb"\s*(\d+ *\n\d\d:\d\d:\d\d[,.]\d+ *--> |\[[\d:.]+ --> )", b"-->"),
        ),
        "take the text out of it, without the numbers and times",
    ),
    "markup": Format(
        "XML or HTML", _starts(rb"(?i)\s*(<\?xml |<!doctype html)", b"<"), _TEXT_ALONE
    ),
    "rtf": Format("in Rich Text Format", _magic(rb"{\rtf1"), "save it as plain text"),
    "git-lfs": Format(
        "only Git LFS's pointer to a file",
        _magic(b"version https://git-lfs."),
        "fetch the file with `git lfs pull`",
    ),
    "fasttext": Format(
        "in fastText's format",
        _every_line(rb"(.*\s)?__label__\S+(\s.*)?", b"__label__"),
        "take the labels off first",
    ),
    "vowpal": Format(
        "in Vowpal Wabbit's format",
        _every_line(rb"%b( [^\s|]+){0,3} \|[^\s|]+ .*" % _NUMBER, b"|"),
        "write each line as its label and then NAME:NUMBER features, without the namespaces",
    ),
    "arff": Format(
        "in Weka's ARFF format", _starts(rb"(?i)(\s|%.*\n)*@relation\s", b"@"), "save it as CSV"
    ),
    "svmlight": Format(
        "in svmlight's format",
        _every_line(rb"#.*|\S+(\s+qid:\d+)?(\s+\d+:%b)+(\s*#.*)?" % _NUMBER),
    ),
    "moses": Format("a Moses n-best list", _starts(rb"\s*[0-9]+ ?\|\|\|", b"|||"), _RESCORE),
    "srilm": Format(
        "an SRILM n-best list", _starts(rb"\s*NBestList[12]\.0", b"NBestList"), _RESCORE
    ),
    "kaldi": Format("Kaldi's n-best lists", _called("words_text")),
    "espnet": Format("ESPnet's n-best lists", _called("[0-9]+best_recog/text")),
    "slf": Format(
        "a lattice in HTK's format",
        _either(
            _named(".slf"),
            _starts(rb"\s*(#.*\n\s*)*(VERSION|UTTERANCE|NODES|[VUN]|base|lmscale|start)="),
        ),
    ),
    "kaldi-lattice": Format(
        "an archive of Kaldi's lattices",
        _starts(  # Any empty lattices, a key, any arcs without weights, and a weight.
            rb"\s*(\S+[ \t]*\n\n+)*\S+[ \t]*\n(\d+[ \t]+\d+([ \t]+\S+){1,2}[ \t]*\n){0,99}"
            rb"\d+[ \t]+(\d+([ \t]+\S+){1,2}[ \t]+)?[-+.e\d]+,[-+.e\d]+(,[\d_]*)?[ \t]*\n"
        ),
    ),
    "ctm": Format("NIST's CTM", _timed(".ctm", rb"(\S+ ){2}(-?[\d.]+ [\d.]+|\* \*)( \S+){1,4}")),
    "stm": Format("NIST's STM", _timed(".stm", rb"(\S+ ){3}-?[\d.]+ [\d.]+( .*)?")),
    "trn": Format("in sclite's trn format", _either(_named(".trn"), _ends_in_ids)),
    "token-columns": Format("one token a line, with its label", _is_token_columns),
    "table": Format("a table of several columns", _is_table),
    "lines-with-ids": Format("lines with an id on each", _has_ids),
}
FORMATS = COMPRESSIONS | MODELS | BINARY | TEXT


def recognise(name: str, head: bytes, among: Iterable[str]) -> str | None:
    """The first of these formats whose sign the file shows."""
    wanted = set(among)
    return next((key for key in FORMATS if key in wanted and FORMATS[key].sign(name, head)), None)


def choose(
    name: str,
    head: bytes,
    reads: Collection[str],
    default: str,
    given: str | None = None,
    argument: str = "format",
) -> str:
    """Which of the formats that a job `reads` the file is in. Any other known one is refused.

    `default` is for a file that shows no sign. `given` is the user's choice, by that `argument`.
    """
    if given is not None:
        return checks.choice(argument, given, reads)
    if found := recognise(name, head, reads):
        return found
    if found := recognise(name, head, (key for key, each in FORMATS.items() if each.remedy)):
        raise InputError(f"{refusal(name, found)}, or else give `{argument}={default!r}`")
    return default


def refusal(name: str, format: str) -> str:
    return f"{name} is {FORMATS[format].title}; {FORMATS[format].remedy}"
