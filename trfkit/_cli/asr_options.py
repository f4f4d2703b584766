"""Options and steps that `rescore`, `wer` and `confidence` share."""

import contextlib
import io
import os
import re
import signal
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any

import click

import trfkit
from trfkit import InputError, ParameterError
from trfkit._cli import options, output

_DECODED = "native jsonl kaldi espnet srilm nemo vosk mlm hyporadise moses slf kaldi-lattice"
_READING = "format beam_size acoustic_scale lm_scale drop_fillers frame_shift encoding"
_TABLE = "separator header word id"
# Options that are not named as the library's arguments are.
_FLAGS = {"word_maps": "word_map", "lm_columns": "lm_column", "non_words": "non_word"}
_WEIGHT = re.compile(r"`weights=\{'(.*?)': (\w+)\}`")

TRANSCRIPT_FORMATS = click.Choice(["kaldi", "trn", "manifest", "lines", "table", "stm", "ctm"])

tables = options.together(
    options.layout,
    options.column("word", "the text", "by the header"),
    options.column("id", "the utterance's id", "by the header"),
    options.encoding,
)
decoded = options.together(
    click.option(
        "--format",
        type=click.Choice(_DECODED.split()),
        help="The decoder's format [default: recognised].",
    ),
    click.option("--beam-size", type=int, metavar="N", help="Hypotheses in each NeMo list."),
    click.option(
        "--acoustic-scale",
        type=float,
        help="The scale of a lattice's acoustic scores [default: its own].",
    ),
    click.option("--lm-scale", type=float, help="The scale of a lattice's LM scores [default: 1]."),
    click.option("--first-pass", metavar="FILE", help="The decoder's own output for the lattices."),
    click.option(
        "--drop-fillers",
        is_flag=True,
        default=None,
        help="Leave out fillers such as [noise] and <laugh>.",
    ),
    click.option(
        "--non-word",
        multiple=True,
        metavar="WORD",
        help="Leave this word out of lattices; may be repeated.",
    ),
    click.option(
        "--frame-shift",
        type=float,
        metavar="SECONDS",
        help="A frame's length in Kaldi's lattices [default: 0.01].",
    ),
    tables,
)
references = options.together(
    click.option(
        "--ref-format",
        type=TRANSCRIPT_FORMATS,
        help="The references' format [default: recognised].",
    ),
    click.option(
        "--ref-encoding", metavar="NAME", help="The references' encoding [default: --encoding]."
    ),
    options.column("label", "the references' text", "as --word"),
)
counting = options.together(
    click.option("--fold-case/--no-fold-case", default=None, help="Whether to ignore case."),
    click.option(
        "--strip-punctuation/--no-strip-punctuation",
        default=None,
        help="Whether to ignore punctuation.",
    ),
)
report = options.together(
    click.option(
        "--unit",
        type=click.Choice(["word", "char", "nonspace"]),
        help="Count errors in words, characters, or characters but not spaces [default: word].",
    ),
    click.option("--alignments", is_flag=True, help="Show each utterance beside its reference."),
    click.option("--confusions", type=click.IntRange(0), help="Show so many commonest errors."),
    options.seed,
    options.as_json,
)
best = options.together(
    click.option("-o", "--output", metavar="BEST", help="Write the transcripts here."),
    click.option(
        "--output-format",
        type=click.Choice(["kaldi", "trn", "ctm"]),
        help="The transcripts' format [default: as the name ends, otherwise kaldi].",
    ),
    click.option("--weight", multiple=True, metavar="NAME=X", help="Set a weight by hand."),
)
models = options.together(
    click.option(
        "--lm",
        "lms",
        multiple=True,
        metavar="[NAME=]MODEL",
        help="A trfkit model, an ARPA file, or hf:NAME for a Hugging Face model. May be repeated.",
    ),
    click.option(
        "--word-map",
        multiple=True,
        metavar="[NAME=]FILE",
        help="Lines of `word replacement`, applied for the model NAME or for all.",
    ),
    click.option(
        "--tokenizer",
        multiple=True,
        metavar="[NAME=]FILE",
        help="The SentencePiece file of an ARPA or binary KenLM model.",
    ),
    click.option("--bfloat16", is_flag=True, help="Run neural models faster and less exactly."),
    options.as_is,
)


def pick(given: Any, names: str) -> dict[str, Any]:
    """Those of these options that were given, as keywords for the library."""
    return {name: x for name in names.split() if (x := getattr(given, name)) is not None}


def split_name(argument: str) -> tuple[str | None, str]:
    """`NAME=VALUE` as its parts. A file whose own name holds `=` is left whole."""
    name, equals, value = argument.partition("=")
    return (name, value) if equals and name and not os.path.exists(argument) else (None, argument)


def check_files(given: SimpleNamespace, outputs: Iterable[str | None], *inputs: str | None) -> None:
    paths = [split_name(each)[1] for each in (*inputs, given.first_pass) if each]
    options.check_one_stdin(*paths)
    given.outputs = list(outputs)
    trfkit.check_outputs(given.outputs, paths)


def read_decoded(path: str, first_pass: str | None, given: SimpleNamespace) -> Any:
    """Lists or lattices. Kaldi's have other files beside them, which no output may replace."""
    from trfkit import asr

    how = pick(given, f"{_READING} {_TABLE}")
    found = asr.read_decoded(path, first_pass=first_pass, non_words=given.non_word or None, **how)
    folder = os.path.dirname(path) or "."
    if isinstance(found, list):
        trfkit.check_outputs(given.outputs, [os.path.join(folder, "words.txt")])
    elif os.path.isfile(path) and (given.format == "kaldi" or "words_text" in path):
        trfkit.check_outputs(given.outputs, [folder])
    return found


def ids_of(decoded: Any) -> Sequence[str]:
    return getattr(decoded, "utterances", None) or [lattice.utterance for lattice in decoded]


def read_references(path: str | None, given: SimpleNamespace, decoded: Any = None) -> Any:
    """Those in the file, which must be for what was decoded, or else any that the lists hold."""
    from trfkit import asr

    if path is None:
        return getattr(decoded, "references", None)
    how = pick(given, _TABLE) | ({} if given.label is None else {"word": given.label})
    how |= {"format": given.ref_format, "encoding": given.ref_encoding or given.encoding}
    with flags(format="ref_format", encoding="ref_encoding", word="label"):
        return asr.read_transcripts(path, utterances=decoded and ids_of(decoded), **how)


def open_models(given: SimpleNamespace) -> tuple[dict[str, Any], dict[str, dict[str, str]] | None]:
    """Each `--lm`, under the name given or else its file's, and their word maps."""
    from trfkit import asr

    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    opened, maps = {}, dict[str, dict[str, str]]()
    tokenizers = {own or "": path for own, path in map(split_name, given.tokenizer)}
    everyones = tokenizers.pop("", None)
    for own, source in map(split_name, given.lms):
        if (name := own or os.path.basename(source.removeprefix("hf:").rstrip("/"))) in opened:
            raise ParameterError(f"two models are called {name}; name them with --lm NAME=MODEL")
        tokenizer = tokenizers.pop(name, everyones)
        opened[name] = asr.open_model(source, bfloat16=given.bfloat16, tokenizer=tokenizer)
        opened[name].threads = given.threads
        if given.as_is and hasattr(opened[name], "as_is"):
            opened[name].set_params(as_is=True)
    if tokenizers:
        raise ParameterError(f"--tokenizer is for {min(tokenizers)}, and no --lm has that name")
    for own, path in map(split_name, given.word_map):
        table = asr.read_transcripts(path, format="kaldi", encoding=given.encoding)
        for name in [own] if own else opened:
            maps.setdefault(name, {}).update(table)
    return opened, maps or None


def weights(arguments: Sequence[str]) -> dict[str, float]:
    try:
        return {name: float(x) for name, x in (each.rsplit("=", 1) for each in arguments)}
    except ValueError:
        raise ParameterError("--weight takes NAME=NUMBER") from None


def write(writer: Callable[..., None], results: Any, given: SimpleNamespace) -> None:
    """Write to the file of -o, or else to standard output."""
    target = io.BytesIO() if given.output in (None, "-") else given.output
    writer(target, results, format=given.output_format)
    if isinstance(target, io.BytesIO):
        output.write(target.getvalue())


@contextlib.contextmanager
def flags(**renamed: str) -> Iterator[None]:
    """Make an error's remedies name the options that stand for the library's arguments here."""
    try:
        yield
    except (InputError, ParameterError) as error:
        text = _WEIGHT.sub(r"--weight \1=\2", str(error))
        for argument, option in (_FLAGS | renamed).items():
            text = text.replace(f"`{argument}=", f"`{option}=")
        raise type(error)(text) from None


@contextlib.contextmanager
def interruptible() -> Iterator[None]:
    """Let Ctrl-C end the process while it writes no file. Python would wait for an alignment."""
    with contextlib.ExitStack() as stack:
        is_ours = threading.current_thread() is threading.main_thread()
        if is_ours and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            stack.callback(
                signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.SIG_DFL)
            )
        yield
