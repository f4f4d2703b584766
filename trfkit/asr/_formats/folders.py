"""Kaldi's and ESPnet's lists, which are folders of parallel `KEY value` tables."""

import re
from collections.abc import Collection
from pathlib import Path

from trfkit._core.errors import InputError, at_line
from trfkit._io.text import Source, name_of, read_lines, split_tokens
from trfkit.asr._formats.rows import (
    Rows,
    brief,
    filled,
    plain_name,
    read_keyed,
    score,
    visible_files,
)
from trfkit.asr._formats.srilm import read_score_folder
from trfkit.asr._lists import NBestLists

_KALDI_KEY = re.compile(r"(.+)-([0-9]{1,9})")
_KALDI_WORDS = ("words_text", "text", "words")
_KALDI_PARTS = {"lmwt.nolm", "lmwt.lmonly"}
_ESPNET_FOLDER = re.compile(r"([0-9]{1,9})best_recog")
_TENSOR = re.compile(r"tensor\(([^,)]*).*\)")


def kaldi_jobs(folder: Path) -> list[Path]:
    """The files of hypotheses in the folder, or else in the folders of its jobs."""
    if words := _kaldi_words(folder):
        return [words]
    jobs = sorted((job for job in folder.iterdir() if job.is_dir()), key=_in_numeric_order)
    return [words for job in jobs if (words := _kaldi_words(job))]


def read_kaldi(path: Path, encoding: str) -> NBestLists:
    """`path` is a folder, or the file of hypotheses in one. Costs become scores by their sign."""
    jobs = kaldi_jobs(path) if path.is_dir() else [path]
    if not jobs:
        raise InputError(f"{path} has no words_text; give the file of hypotheses, beside its costs")
    rows = None
    for words in jobs:
        texts = _kaldi_texts(words, encoding)
        files = _kaldi_costs(words, texts, encoding)
        rows = rows or Rows(str(path), list(files))
        if list(files) != rows.columns:
            raise InputError(f"{words.parent} and {jobs[0].parent} must have the same cost files")
        scores = [read_score_table(file, texts, encoding, -1.0) for file in files.values()]
        for key, (number, text) in texts.items():
            try:
                if not (match := _KALDI_KEY.fullmatch(key)):
                    raise InputError(f"the key {brief(key)} has no rank; Kaldi's are UTT-1, UTT-2")
                rows.add(match[1], int(match[2]), text, [table[key] for table in scores])
            except InputError as error:
                raise at_line(str(words), number, str(error)) from None
    assert rows is not None
    # The rescoring scripts leave their own weighted sums beside the parts.
    has_parts = set(rows.columns) >= _KALDI_PARTS
    return rows.finish(
        spare=[it for it in rows.columns if has_parts and it.startswith("lmwt.interp")]
    )


def kaldi_inputs(words: Path, encoding: str) -> list[Path]:
    """The other files that are read with a file of hypotheses."""
    costs = _kaldi_costs(words, read_keyed(words, encoding), encoding)
    return [*costs.values(), words.with_name("words.txt")]


def espnet_folders(folder: Path) -> list[Path]:
    """Every `<n>best_recog`, from a decoding folder, its `logdir` or one job's output."""
    found = (path for depth in range(3) for path in folder.glob("*/" * depth + "*best_recog"))
    ranked = (path for path in found if _ESPNET_FOLDER.fullmatch(path.name))
    return sorted(ranked, key=_in_numeric_order)


def read_espnet(path: Path, encoding: str) -> NBestLists:
    if not (folders := espnet_folders(path)):
        raise InputError(f"{path} has no 1best_recog folder; give ESPnet's decoding folder")
    rows = Rows(str(path), ["score"])
    for folder in folders:
        rank = int(folder.name.partition("best")[0])
        texts = read_keyed(folder / "text", encoding)
        scores = read_score_table(folder / "score", texts, encoding)
        for utterance, (number, text) in texts.items():
            try:
                rows.add(utterance, rank, text, [scores[utterance]])
            except InputError as error:
                raise at_line(str(folder / "text"), number, str(error)) from None
    return rows.finish()


def read_scores(source: Source, lists: NBestLists, *, encoding: str = "utf-8") -> list[float]:
    """A column for `lists.with_scores`, from lines of `UTT-N score`; N is 1 for the first pass.

    `source` may instead be a folder as SRILM has them: a file of scores for each utterance.
    The numbers are taken as they stand, in whatever base they were written.
    """
    if source != "-" and Path(source).is_dir():
        return read_score_folder(Path(source), lists, encoding)
    keys = [
        f"{utterance}-{rank + 1}"
        for utterance, rows in lists._rows()
        for rank in range(rows.stop - rows.start)
    ]
    scores = read_score_table(source, keys, encoding)
    return [scores[key] for key in keys]


def read_score_table(
    source: Source, keys: Collection[str], encoding: str, factor: float = 1.0
) -> dict[str, float]:
    """The number of each of `keys`, which must be just those of the file."""
    name, scores, wanted = name_of(source), {}, set(keys)
    for key, (number, value) in read_keyed(source, encoding).items():
        try:
            if key not in wanted:
                raise InputError(f"{brief(key)} has a score but no hypothesis; match the files")
            tensor = _TENSOR.fullmatch(value)
            scores[key] = score(tensor[1] if tensor else value, "the score", key, factor)
        except InputError as error:
            raise at_line(name, number, str(error)) from None
    if missing := next((key for key in keys if key not in scores), None):
        raise InputError(f"{name} has no score for {missing}; it needs one for each hypothesis")
    return scores


def _kaldi_words(folder: Path) -> Path | None:
    files = {plain_name(file): file for file in visible_files(folder)}
    return next((files[name] for name in _KALDI_WORDS if name in files), None)


def _kaldi_texts(words: Path, encoding: str) -> dict[str, tuple[int, str]]:
    texts = read_keyed(words, encoding)
    numbers = {token for _, text in texts.values() for token in split_tokens(text)}
    if plain_name(words) != "words" or not all(map(str.isdigit, numbers)):
        return texts
    symbols = words.with_name("words.txt")
    if not symbols.exists():
        raise InputError(f"{words} holds word numbers; put the decoder's words.txt beside it")
    spelling = {number: word for word, (_, number) in read_keyed(symbols, encoding).items()}
    if unknown := numbers - spelling.keys():
        raise InputError(f"{symbols} has no word {min(unknown)}; give the decoder's own table")
    return {
        key: (line, " ".join(spelling[token] for token in split_tokens(text)))
        for key, (line, text) in texts.items()
    }


def _kaldi_costs(words: Path, keys: Collection[str], encoding: str) -> dict[str, Path]:
    """The files beside `words` that give its keys one value each, the acoustic one first."""
    files = {}
    for file in visible_files(words.parent):
        name = plain_name(file)
        if file == words or name in _KALDI_WORDS or name.startswith("ali"):
            continue
        try:
            first = split_tokens(next(filled(read_lines(file, encoding)), (0, ""))[1])
        except InputError:
            first = []  # Lattices and archives lie here too.
        is_named_as_cost = name.startswith(("acwt", "lmwt")) or name.endswith("_cost")
        if is_named_as_cost or (len(first) == 2 and first[0] in keys):
            files[name] = file
    if files.keys() >= _KALDI_PARTS:
        files = {name: file for name, file in files.items() if not name.startswith("lmwt.withlm")}
    # A file that has a .sum holds a cost for each word.
    files = {name: file for name, file in files.items() if f"{name}.sum" not in files}
    return dict(sorted(files.items(), key=lambda item: not item[0].startswith(("ac", "am"))))


def _in_numeric_order(path: Path) -> str:
    return re.sub("[0-9]+", lambda digits: digits[0].zfill(12), str(path))
