"""Answering each file of a folder with a file of the same name in another."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from trfkit._core.errors import ParameterError
from trfkit._core.parallel import stop_if_abandoned, thread_count
from trfkit._core.progress import Callback, report
from trfkit._data.cluster import current_cluster, spread
from trfkit._data.reading import check_on_worker
from trfkit._io import formats
from trfkit._io.folders import files_of, is_folder
from trfkit._io.output import replacing_compressed
from trfkit._io.text import Source, name_of, start_of

Answer = Callable[[Any, str], Iterable[bytes]]  # Given a model and a file.

logger = logging.getLogger(__name__)


def answer_folder(
    model: Any, answer: Answer, folder: Source, output: Source, callback: Callback | None
) -> list[Any]:
    """Each file is one thread's work, or one task of a cluster, whose workers read and write."""
    targets, is_remote = _targets(folder, output), current_cluster() is not None
    for parent in {target.parent for target in targets.values()}:
        parent.mkdir(parents=True, exist_ok=True)
    place: Callable[[Any], str] = os.path.abspath if is_remote else os.fspath
    jobs = [(place(file), os.path.getsize(file), place(to)) for file, to in targets.items()]
    given, threads, results, unseen = model.threads, thread_count(model.threads), [], []
    is_by_file = is_remote or len(jobs) >= threads  # Else the threads share each file in turn.
    try:
        model.threads = 1 if is_by_file else given
        work = partial(_write, answer, model, is_remote)
        for target, size, result in spread(work, jobs, threads if is_by_file else 1):
            results.append(result)
            if not os.path.exists(target) or os.path.getsize(target) != size:
                unseen.append(target)
            report(callback, "files", len(results), len(jobs))
    finally:
        model.threads = given
    if unseen:
        logger.warning(
            f"this machine does not see {len(unseen):,} of the results, such as {unseen[0]}; "
            "unless that folder is shared, they are on the workers' own disks"
        )
    return results


def _targets(folder: Source, output: Source) -> dict[str, Path]:
    """Each input file, and where its answer goes."""
    if not is_folder(folder):
        raise ParameterError(f"`output=` is for a folder of inputs, which {name_of(folder)} is not")
    if Path(output).resolve().is_relative_to(Path(folder).resolve()):
        raise ParameterError(f"{output} is in the input folder {folder}; write to another folder")
    targets = {file: Path(output, os.path.relpath(file, folder)) for file in files_of([folder])}
    taken = set(map(os.path.realpath, targets))
    for target in targets.values():
        if (real := os.path.realpath(target)) in taken:
            raise ParameterError(f"{target} is also an input or another's result; move one of them")
        if target.is_file() and formats.recognise("", start_of(real), formats.MODELS):
            raise ParameterError(f"{target} is a model, and a result would replace it; move it")
        taken.add(real)
    return targets


def _write(
    answer: Answer, model: Any, is_remote: bool, job: tuple[str, int, str]
) -> tuple[str, int, Any]:
    (source, size, target), result = job, None

    def pieces() -> Iterator[bytes]:
        nonlocal result
        result = yield from answer(model, source)  # type: ignore[func-returns-value]

    if is_remote:
        check_on_worker(source, size)
    with replacing_compressed(target) as file:
        for piece in pieces():
            stop_if_abandoned()
            file.write(piece)
    return target, os.path.getsize(target), result
