"""`trfkit info`, and `trfkit demo`: the three jobs, as the commands that a user would type."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import click

import trfkit
from trfkit import ParameterError
from trfkit._cli import options, output
from trfkit._io.folders import DATA

_JOBS = {
    "Tag raw text, and a corpus of tokens, with conditional random fields": [
        "tagger train documents.train.jsonl -o roles.model --quiet",
        "tagger tag roles.model --format raw raw.txt",
        "tagger train chunks.train.txt -o chunker.model --quiet",
        "tagger eval chunker.model chunks.test.txt",
    ],
    "Score sentences with a trans-dimensional random field, beside Kneser-Ney": [
        "lm train text.train.txt -o trf.model --valid text.valid.txt --quiet",
        "lm eval trf.model text.test.txt",
        "lm train text.train.txt -o kn.model --model kn --quiet",
        "lm eval kn.model text.test.txt",
        "lm sample trf.model -n 3",
    ],
    "Rescore n-best lists with the random field": [
        "rescore test.nbest.tsv --lm trf.model --ref test.ref "
        "--tune-on dev.nbest.tsv --tune-ref dev.ref --quiet",
    ],
}


@click.command()
@click.option("--keep", metavar="FOLDER", help="Leave the samples and models in this new folder.")
@click.pass_context
def demo(context: click.Context, keep: str | None) -> None:
    """Tag, score and rescore small synthetic samples."""
    root = context.find_root()
    assert isinstance(root.command, click.Group)
    with _beside_the_samples(keep):
        click.echo("The samples are synthetic, so these figures say nothing about real text.")
        for number, (title, lines) in enumerate(_JOBS.items(), 1):
            click.secho(f"\n{number}. {title}", bold=True)
            for line in lines:
                click.secho(f"\n$ trfkit {line}", fg="cyan")
                name, command, arguments = root.command.resolve_command(root, line.split())
                assert command is not None
                with command.make_context(name, arguments, parent=root) as step:
                    command.invoke(step)
    if keep is None:
        click.echo("\nTo try these commands yourself, `trfkit demo --keep FOLDER` keeps the files.")
    else:
        click.echo(f"\nThe samples and models are in {output.printable(keep)}.")


@contextlib.contextmanager
def _beside_the_samples(keep: str | None) -> Iterator[None]:
    """Work in a copy of the samples, since an installed package may be read-only."""
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()) if keep is None else keep)
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()):
            raise ParameterError(f"{folder} already holds files; give --keep a new folder")
        for sample in (DATA / "samples").iterdir():
            if sample.is_file() and sample.suffix != ".py":
                shutil.copyfile(sample, folder / sample.name)
        stack.callback(os.chdir, Path.cwd())
        os.chdir(folder)
        yield


@click.command()
@click.argument("model")
@options.as_json
def info(model: str, as_json: bool) -> None:
    """Describe a saved model."""
    output.show(trfkit.describe(model), as_json)
