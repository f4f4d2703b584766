"""`trfkit lm train`, and the commands that rework a model."""

import re
from pathlib import Path
from typing import Any

import click

import trfkit
from trfkit import ParameterError
from trfkit._cli import options
from trfkit._cli import output as screen

_ONLY_FOR = {
    "trf": ("features", "classes", "init", "moves", "max_iterations", "checkpoint", "unchecked"),
    "kn": ("order", "prune"),
}
_UNITS = {"": 1, "B": 1, "KB": 10**3, "MB": 10**6, "GB": 10**9}

_valid = click.option(
    "--valid", metavar="FILE", help="Held-out text [default: some lines of TEXT]."
)
_max_iterations = click.option(
    "--max-iterations",
    type=click.IntRange(0),
    metavar="N",
    help="Steps of joint stochastic approximation [default: 1,000; 10,000 from zero].",
)
_memory_limit = click.option(
    "--memory-limit",
    type=float,
    metavar="GB",
    help="Use the disk, and for a TRF higher cut-offs, to fit.",
)


@click.command()
@click.argument("text", nargs=-1)
@options.model_output
@click.option(
    "--model",
    "kind",
    type=click.Choice(["trf", "kn"]),
    default="trf",
    help="A TRF, or a Kneser-Ney n-gram model [default: trf].",
)
@_valid
@click.option("--features", metavar="PRESET|FILE", help="default, large, paper or a feature file.")
@click.option("--classes", metavar="N|FILE", help="Word classes [default: by the text's size].")
@click.option("--vocab-size", type=int, metavar="N", help="Keep the N commonest words, and <unk>.")
@click.option("--vocab", metavar="FILE", help="Keep the words of this list, and <unk>.")
@click.option("--characters", is_flag=True, help="Model characters instead of words.")
@options.tokenizer
@click.option(
    "--init",
    type=click.Choice(["local", "zero"]),
    help="With zero, train by joint SA alone [default: local].",
)
@click.option(
    "--moves",
    type=click.Choice(["all", "published"]),
    help="From zero: with published, sample as the papers do [default: all].",
)
@_max_iterations
@options.unchecked
@_memory_limit
@options.temp_dir
@options.checkpoint
@click.option("--order", type=int, metavar="N", help="For kn: the longest n-gram [default: 5].")
@click.option("--prune", metavar="N,N...", help="For kn: each order's largest count to drop.")
@options.seed
@options.threads
@options.scheduler
@options.reading
@options.quiet
@options.as_json
def train(
    text: tuple[str, ...],
    output: str,
    kind: str,
    quiet: bool,
    as_json: bool,
    **settings: Any,
) -> None:
    """Train a language model on files or folders of text, with one sentence a line."""
    reading = options.pop_reading(settings)
    settings["unchecked"] = settings["unchecked"] or None
    given = {name: value for name, value in settings.items() if value is not None}
    other = "kn" if kind == "trf" else "trf"
    if misplaced := [name for name in _ONLY_FOR[other] if name in given]:
        raise ParameterError(f"--{misplaced[0].replace('_', '-')} applies only to --model {other}")
    valid, checkpoint = given.pop("valid", None), given.pop("checkpoint", None)
    text = text or ("-",)
    inputs = *text, valid, *map(given.get, ("features", "classes", "vocab", "tokenizer"))
    options.check_one_stdin(*inputs)
    trfkit.check_outputs([checkpoint], inputs, models=[output])
    model: Any
    if kind == "kn":
        if len(text) == 1 and not Path(text[0]).is_dir():
            options.refuse_scheduler("--model kn on a single file")
        del given["seed"]
        if "prune" in given:
            given["prune"] = _integers("--prune", given["prune"])
        model, more = trfkit.NgramLanguageModel(**given), {}
    else:
        if ".arpa" in Path(output).suffixes:
            raise ParameterError("ARPA cannot hold a TRF; give -o another name, or add --model kn")
        if re.fullmatch("-?[0-9]+", given.get("classes", "")):
            given["classes"] = int(given["classes"])
        model = trfkit.TRFLanguageModel(**given)
        more = {"valid": valid and Path(valid), "checkpoint": checkpoint}
    with screen.progress(quiet) as callback:
        model.fit(list(map(Path, text)), callback=callback, **more, **reading)
    _save_and_show(model, output, valid, reading, as_json)


@click.command()
@click.argument("model")
@click.argument("text", default="-")
@options.model_output
@_valid
@click.option(
    "--keep-vocabulary",
    is_flag=True,
    help="Go on training a TRF itself. It learns no new word, and can be compacted.",
)
@_max_iterations
@options.unchecked
@_memory_limit
@options.temp_dir
@options.checkpoint
@options.seed
@options.threads
@options.scheduler
@options.reading
@options.quiet
@options.as_json
def adapt(
    model: str,
    text: str,
    output: str,
    valid: str | None,
    keep_vocabulary: bool,
    unchecked: bool,
    checkpoint: str | None,
    threads: int | None,
    quiet: bool,
    as_json: bool,
    **settings: Any,
) -> None:
    """Teach a model the words and phrases of a new domain."""
    options.check_one_stdin(model, text, valid)
    trfkit.check_outputs([checkpoint], [text, valid], models=[output])
    reading = options.pop_reading(settings)
    loaded = trfkit.load(model, expect="trf" if keep_vocabulary else "language model")
    options.ready_to_score(loaded, threads, False, unchecked)
    held = Path(valid) if valid else None
    with screen.progress(quiet) as callback:
        more: dict[str, Any] = {"checkpoint": checkpoint, "callback": callback, **reading}
        if keep_vocabulary:
            loaded.set_params(**settings).adapt(Path(text), held, **more)
        else:
            loaded = trfkit.adapt(loaded, Path(text), held, **settings, **more)
    _save_and_show(loaded, output, valid, reading, as_json)


@click.command()
@click.argument("model")
@options.model_output
@click.option(
    "--size", required=True, metavar="SIZE", help="A fraction such as 0.25, or a size such as 50MB."
)
@options.unchecked
@options.seed
@options.threads
@options.scheduler
@options.quiet
@options.as_json
def prune(model: str, output: str, size: str, quiet: bool, as_json: bool, **settings: Any) -> None:
    """Drop a model's least useful features or n-grams, and normalise it again."""
    wanted = _size(size)
    trfkit.check_outputs(inputs=[model], models=[output])
    loaded = _open_to_shrink(model, settings)
    with screen.progress(quiet) as callback:
        if isinstance(loaded, trfkit.TRFLanguageModel):
            loaded.prune(wanted, callback=callback)
        else:
            loaded.prune_to(wanted)
    _save_and_show(loaded, output, None, {}, as_json)


@click.command()
@click.argument("model")
@options.model_output
@click.option("--size", metavar="SIZE", help="Prune too, to a size such as 10MB or a fraction.")
@click.option("--valid", metavar="FILE", help="For a TRF, text on which to measure the cost.")
@options.unchecked
@options.seed
@options.threads
@options.scheduler
@options.quiet
@options.as_json
def compact(
    model: str,
    output: str,
    size: str | None,
    valid: str | None,
    quiet: bool,
    as_json: bool,
    **settings: Any,
) -> None:
    """Write a much smaller file, for scoring alone."""
    wanted = None if size is None else _size(size)
    if ".arpa" in Path(output).suffixes:
        raise ParameterError("ARPA cannot hold a compact model; give -o another name")
    trfkit.check_outputs(inputs=[model], models=[output])
    loaded = _open_to_shrink(model, settings)
    if valid and not isinstance(loaded, trfkit.TRFLanguageModel):
        raise ParameterError("--valid applies only to a TRF; use `lm eval` on the result")
    with screen.progress(quiet) as callback:
        loaded.compact(wanted, callback=callback, **({"valid": Path(valid)} if valid else {}))
    _save_and_show(loaded, output, None, {}, as_json)


@click.command()
@click.argument("model")
@click.option(
    "--method",
    type=click.Choice(["exact", "smc", "ais"]),
    default="smc",
    help="Dynamic programming, sequential Monte Carlo or annealing [default: smc].",
)
@click.option(
    "--particles",
    type=int,
    metavar="N",
    help="How many samples to draw [default: by the model and the method].",
)
@click.option("--steps", type=int, metavar="N", help="For ais: temperatures [default: 1,000].")
@click.option("--lengths", metavar="L,L...", help="Estimate only these lengths.")
@click.option("-o", "--output", metavar="MODEL", help="Write the model with the new estimates.")
@options.seed
@options.threads
@options.scheduler
@options.quiet
@options.as_json
def normalize(
    model: str,
    lengths: str | None,
    output: str | None,
    threads: int | None,
    quiet: bool,
    as_json: bool,
    **settings: Any,
) -> None:
    """Estimate a TRF's ln Z again, for each sentence length."""
    if output and lengths:
        raise ParameterError("a model needs every length; leave out --lengths or -o")
    if output:
        trfkit.check_outputs(models=[output])
    wanted = _integers("--lengths", lengths) if lengths else None
    loaded: Any = trfkit.load(model, expect="trf").set_params(threads=threads)
    with screen.progress(quiet) as callback:
        if output:
            loaded.normalize(callback=callback, **settings).save(output)
            log_z, errors = (
                dict(enumerate(a.tolist())) for a in (loaded.log_z_, loaded.standard_error_)
            )
        else:
            log_z, errors = loaded.estimate_log_z(lengths=wanted, callback=callback, **settings)
    if as_json:
        screen.show({"method": settings["method"], "log_z": log_z, "standard_error": errors}, True)
    else:
        rows = ((length, log_z[length], errors[length]) for length in log_z)
        screen.show_table(("length", f"ln Z ({settings['method']})", "standard error"), rows)


COMMANDS = train, adapt, prune, compact, normalize


def _open_to_shrink(path: str, settings: dict[str, Any]) -> Any:
    model: Any = trfkit.load(path, expect=["trf", "ngram"])
    if isinstance(model, trfkit.TRFLanguageModel):
        return model.set_params(**settings)
    options.refuse_scheduler("shrinking an n-gram model")
    return model


def _size(text: str) -> float:
    if not (match := re.fullmatch(r"([0-9]*\.?[0-9]+) ?([KMG]?B)?", text.upper())):
        raise ParameterError(
            f"--size takes a fraction such as 0.25, or a size such as 50MB: {text}"
        )
    size = float(match[1]) * _UNITS[match[2] or ""]
    return 0 if match[2] and size <= 1 else size  # A byte is not a fraction.


def _integers(option: str, text: str) -> list[int]:
    try:
        return [int(item) for item in text.split(",")]
    except ValueError:
        raise ParameterError(f"{option} takes whole numbers and commas, not {text!r}") from None


def _save_and_show(
    model: Any, path: str, valid: str | None, reading: dict[str, Any], as_json: bool
) -> None:
    model.save(path)
    facts = trfkit.describe(model)
    # A TRF has its own figure, which its fitting does not flatter. A pipe cannot be read again.
    has_figure = facts.keys() & {"valid_perplexity", "held_out_perplexity"}
    if valid is not None and not has_figure and Path(valid).is_file():
        facts["valid_perplexity"] = model.perplexity(Path(valid), **reading)
    if as_json and hasattr(model, "history_"):
        facts["history"] = model.history_
    screen.show(facts, as_json)
