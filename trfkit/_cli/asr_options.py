"""Options and steps that `rescore`, `wer` and `confidence` share."""

import contextlib
import os
import signal
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import click

from trfkit._cli import options, output, table_options
from trfkit._core.errors import InputError, ParameterError
from trfkit._io.text import name_of

if TYPE_CHECKING:
    from trfkit.asr import NBestLists, Word
    from trfkit.asr._rescorer import Decoded

LIST_FORMATS = ("native", "kaldi", "espnet", "srilm", "nemo", "mlm", "hyporadise", "moses")
LATTICE_FORMATS = ("slf", "kaldi-lattice")
_LATTICE_OPTIONS = ("acoustic_scale", "lm_scale", "drop_fillers", "frame_shift")
TRANSCRIPT_FORMATS = click.Choice(["kaldi", "trn", "manifest", "lines", "table", "stm", "ctm"])

decoded_format = click.option(
    "--format",
    type=click.Choice([*LIST_FORMATS, *LATTICE_FORMATS]),
    help="Format of the lists or lattices [default: recognised, where that is certain].",
)
lattices = options.together(
    click.option(
        "--acoustic-scale",
        type=float,
        metavar="X",
        help="Of a lattice's acoustic scores [default: its own].",
    ),
    click.option("--lm-scale", type=float, metavar="X", help="Of its LM scores [default: 1]."),
    click.option("--first-pass", metavar="FILE", help="The decoder's own output for the lattices."),
    click.option(
        "--drop-fillers", is_flag=True, default=None, help="Take a lattice's [noise] for no word."
    ),
    click.option("--frame-shift", type=float, metavar="SECONDS", help="Kaldi's [default: 0.01]."),
)
beam_size = click.option(
    "--beam-size", type=click.IntRange(1), metavar="N", help="Hypotheses in each NeMo list."
)
references = options.together(
    click.option(
        "--ref-format", type=TRANSCRIPT_FORMATS, help="Layout of references [default: recognised]."
    ),
    click.option("--ref-encoding", metavar="NAME", help="Their encoding [default: --encoding]."),
    table_options.column("label", "the references' text", "as --word"),
)
tables = options.together(
    table_options.layout,
    table_options.column("word", "the text", "by the header"),
    table_options.column("id", "the utterance's id", "by the header"),
)
best_format = click.option(
    "--output-format",
    type=click.Choice(["kaldi", "trn", "ctm"]),
    help="Layout of the transcripts written [default: as the name ends, otherwise kaldi].",
)
fold_case = click.option(
    "--fold-case", is_flag=True, help="Ignore case in errors, and give each model its own case."
)
unit = click.option(
    "--unit",
    type=click.Choice(["word", "char", "nonspace"]),
    help="Count errors in words, characters, or characters but not spaces [default: word].",
)
alignments = click.option(
    "--alignments", is_flag=True, help="Show each utterance beside its reference."
)
confusions = click.option(
    "--confusions", type=click.IntRange(0), default=0, metavar="N", help="Show N commonest errors."
)
models = click.option(
    "--lm",
    "lms",
    multiple=True,
    metavar="[NAME=]MODEL",
    help="A trfkit model, an ARPA file, or hf:NAME for a Hugging Face model. May be repeated.",
)
word_maps = click.option(
    "--word-map",
    "word_maps",
    multiple=True,
    metavar="[NAME=]FILE",
    help="Lines of `word replacement`, applied for the model NAME or for all.",
)
bfloat16 = click.option(
    "--bfloat16", is_flag=True, help="Run neural models in half precision: faster, less exact."
)


def split_name(argument: str) -> tuple[str | None, str]:
    """`NAME=VALUE` as its parts. A file whose own name holds `=` is left whole."""
    name, equals, value = argument.partition("=")
    if not equals or not name or os.path.exists(argument):
        return None, argument
    return name, value


def paths(*arguments: str) -> list[str]:
    return [split_name(argument)[1] for argument in arguments]


def beside(given: SimpleNamespace, *sources: str | None) -> list[str]:
    """The other files that Kaldi's readers open."""
    if given.format != "kaldi":
        tables = (
            Path(source).parent / "words.txt"
            for source in sources
            if source and _has_lattices(source, given)
        )
        return [str(table) for table in tables if table.exists()]
    from trfkit.asr._formats.folders import kaldi_inputs

    files = (source for source in sources if source and os.path.isfile(source))
    return [str(file) for words in files for file in kaldi_inputs(Path(words), given.encoding)]


def open_models(arguments: Sequence[str], threads: int | None, half: bool) -> dict[str, Any]:
    """Each `--lm`, under the name given or else its file's."""
    from trfkit.asr._scorers import open_model

    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    opened = {}
    for given, source in map(split_name, arguments):
        name = given or os.path.basename(source.removeprefix("hf:").rstrip("/"))
        if name in opened:
            raise ParameterError(f"two models are called {name}; name them with --lm NAME=MODEL")
        opened[name] = open_model(source, bfloat16=half)
    limit_threads(opened.values(), threads)
    return opened


def limit_threads(opened: Iterable[Any], threads: int | None) -> None:
    from trfkit.asr import NeuralLanguageModel

    for model in opened:
        if not isinstance(model, NeuralLanguageModel):
            model.threads = threads
        elif threads:
            import torch

            torch.set_num_threads(threads)


def read_word_maps(
    arguments: Sequence[str], names: Iterable[str], encoding: str
) -> dict[str, dict[str, str]] | None:
    from trfkit.asr import read_transcripts

    maps: dict[str, dict[str, str]] = {}
    for given, path in map(split_name, arguments):
        table = read_transcripts(path, format="kaldi", encoding=encoding)
        for name in [given] if given else names:
            maps.setdefault(name, {}).update(table)
    return maps or None


def table_of(given: SimpleNamespace) -> dict[str, Any]:
    return {name: getattr(given, name) for name in ("separator", "header", "word", "id")}


def read_lists(path: str, given: SimpleNamespace) -> "NBestLists":
    from trfkit.asr import read_nbest

    how = {"format": given.format, "beam_size": given.beam_size, "encoding": given.encoding}
    return read_nbest(path, **how, **table_of(given))


def _has_lattices(path: str, given: SimpleNamespace) -> bool:
    from trfkit.asr._lattices.files import looks_like_lattices

    return given.format in LATTICE_FORMATS or (
        given.format is None and looks_like_lattices(path, given.encoding)
    )


def read_decoded(path: str, first_pass: str | None, given: SimpleNamespace) -> "Decoded":
    from trfkit.asr import read_lattices

    how = {name: x for name in _LATTICE_OPTIONS if (x := getattr(given, name)) is not None}
    if _has_lattices(path, given):
        return read_lattices(
            path, encoding=given.encoding, format=given.format, first_pass=first_pass, **how
        )
    for name in [*how, *["first_pass"] * bool(first_pass)]:
        raise ParameterError(
            f"--{name.replace('_', '-')} is for lattices, and {name_of(path)} has lists"
        )
    return read_lists(path, given)


def utterances_of(decoded: "Decoded") -> list[str]:
    return (
        list(decoded.utterances)
        if hasattr(decoded, "utterances")
        else [x.utterance for x in decoded]
    )


def wants_ctm(given: SimpleNamespace) -> bool:
    from trfkit.asr._confidence.words import is_ctm

    return given.output_format == "ctm" or (not given.output_format and is_ctm(given.output or "-"))


def write_words(
    path: str | None, words: Mapping[str, Sequence["Word"]], layout: str | None
) -> None:
    from trfkit.asr._confidence import words as files

    if path in (None, "-"):
        output.write(b"".join(files.format_words(words, layout or "json")))
    else:
        files.write_words(path, words, format=layout)


def read_references(path: str, given: SimpleNamespace) -> dict[str, str]:
    from trfkit.asr import read_transcripts

    table = table_of(given) | ({} if given.label is None else {"word": given.label})
    encoding = given.ref_encoding or given.encoding
    try:
        return read_transcripts(path, format=given.ref_format, encoding=encoding, **table)
    except InputError as error:
        if "`encoding=`" not in str(error):
            raise
        raise InputError(f"{error}; --ref-encoding sets it for the references alone") from None


def references_for(
    utterances: Iterable[str], source: str, path: str, given: SimpleNamespace
) -> dict[str, str]:
    """The references in `path`, which must be just those of the utterances in `source`."""
    from trfkit.asr._pairing import check_references

    found = read_references(path, given)
    with naming(path, source):
        check_references(found, list(utterances))
    return found


@contextlib.contextmanager
def naming(*sources: str) -> Iterator[None]:
    """Put files' names in front of an error about what they hold."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{' and '.join(map(name_of, sources))}: {error}") from None


@contextlib.contextmanager
def interruptible() -> Iterator[None]:
    """Let Ctrl-C end the process while it writes no file. Python would wait for an alignment."""
    is_ours = threading.current_thread() is threading.main_thread()
    if not is_ours or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def write_best(path: str | None, best: Mapping[str, str], layout: str | None) -> None:
    from trfkit.asr._formats.transcripts import format_transcripts, write_transcripts

    if path in (None, "-"):
        output.write(format_transcripts(best, layout or "kaldi"))
    else:
        write_transcripts(path, best, format=layout)
