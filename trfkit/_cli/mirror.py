"""Answering each file of a folder with a file of the same name in another."""

import logging
import os
from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import click

from trfkit._cli import output
from trfkit._core.errors import ParameterError
from trfkit._core.progress import report
from trfkit._data.cluster import current_cluster
from trfkit._io.folders import files_of
from trfkit._io.output import replacing_compressed

# From a model and a file, what would be printed. It may keep counts, which are added up.
Answer = Callable[[Any, str, Counter[str]], Iterable[bytes]]

option = click.option(
    "-o",
    "--output",
    "folder",
    metavar="FOLDER",
    help="For a folder of inputs: where each file's result goes, under the same name.",
)


def plan(source: str, folder: str | None, model: str) -> dict[str, Path]:
    """Each input and its output. There are none unless the source is a folder."""
    if source == "-" or not os.path.isdir(source):
        if folder is not None:
            raise ParameterError(f"-o is for a folder of inputs; redirect the result for {source}")
        return {}
    if folder in (None, "-"):
        raise ParameterError(f"{source} is a folder; name another for the results with -o")
    if Path(str(folder)).resolve().is_relative_to(Path(source).resolve()):
        raise ParameterError(f"{folder} is in the input folder {source}; write to another folder")
    # Results are compressed as their names say, but Zstandard is only read.
    targets = {
        file: Path(str(folder), os.path.relpath(file, source).removesuffix(".zst"))
        for file in files_of([source])
    }
    taken = set(map(os.path.realpath, [model, *targets]))
    for target in targets.values():
        if (real := os.path.realpath(target)) in taken:
            raise ParameterError(f"{target} is also an input or another's result; move one of them")
        taken.add(real)
    return targets


def write(answer: Answer, model: Any, targets: dict[str, Path], quiet: bool) -> Counter[str]:
    """Each file is one thread's work, or one task of a cluster, whose workers read and write."""
    from trfkit._core.parallel import thread_count
    from trfkit._data.cluster import spread

    threads, is_remote = thread_count(model.threads), current_cluster() is not None
    if is_remote or len(targets) >= threads:
        model.set_params(threads=1)
    else:
        threads = 1
    for parent in {target.parent for target in targets.values()}:
        parent.mkdir(parents=True, exist_ok=True)
    place: Callable[[Any], str] = os.path.abspath if is_remote else os.fspath
    jobs = [(place(file), os.path.getsize(file), place(to)) for file, to in targets.items()]
    total, unseen = Counter[str](), []
    with output.progress(quiet) as callback:
        results = spread(partial(_write_one, answer, model, is_remote), jobs, threads)
        for done, ((*_, target), (counts, size)) in enumerate(zip(jobs, results, strict=True), 1):
            total.update(counts)
            if not os.path.exists(target) or os.path.getsize(target) != size:
                unseen.append(target)
            report(callback, "files", done, len(jobs))
    if unseen:
        logging.getLogger("trfkit").warning(
            f"this machine does not see {len(unseen):,} of the results, such as {unseen[0]}; "
            "unless that folder is shared, they are on the workers' own disks"
        )
    return total


def _write_one(
    answer: Answer, model: Any, is_remote: bool, job: tuple[str, int, str]
) -> tuple[Counter[str], int]:
    from trfkit._core.parallel import stop_if_abandoned
    from trfkit._data.reading import check_on_worker

    (source, size, target), counts = job, Counter[str]()
    if is_remote:
        check_on_worker(source, size)
    with replacing_compressed(target) as file:
        for block in answer(model, source, counts):
            stop_if_abandoned()
            file.write(block)
    return counts, os.path.getsize(target)
