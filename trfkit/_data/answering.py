"""Answering a file of documents block by block, and a folder file by file."""

import copy
import os
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any, TypeVar

import numpy as np

from trfkit._core.errors import ClusterError, ParameterError
from trfkit._core.parallel import stop_if_abandoned, thread_count
from trfkit._core.progress import Callback, report
from trfkit._data.cluster import check_on_worker, current_cluster, spread
from trfkit._io import formats
from trfkit._io.documents import Columns, DocumentReader, Faults, Parsed, Written, file_bytes, taken
from trfkit._io.folders import files_of, is_folder
from trfkit._io.output import replacing_compressed
from trfkit._io.text import Block, Source, TextFile, is_stream, start_of

Result = TypeVar("Result")
Answer = Callable[[Any, str], Iterable[bytes]]  # Given a model and a file.

SMALL_BLOCK_BYTES = 1 << 14


def map_documents(
    reader: DocumentReader[Any],
    file: TextFile,
    format: str,
    work: Callable[[Parsed], Result],
    threads: int | None,
    *,
    report: bool = True,
) -> Iterator[Result]:
    """`work` on each block of documents, on threads or workers, and in order.

    A block may have none. Those above a bad one still get their result, before it is an error.
    """
    faults = Faults(reader.skip_bad)

    def job(block: Any) -> tuple[Result, list[Any]]:
        return work(parsed := reader.parse(block)), parsed.faults

    for result, bad in spread(job, reader.blocks(file, format), thread_count(threads), _is_small):
        yield result
        faults.add(bad)
    if report:
        faults.report()


def answer_documents(
    reader: DocumentReader[Any],
    file: TextFile,
    format: str,
    answer: Callable[[list[Any]], Columns],
    threads: int | None,
    *,
    keep: Callable[[Columns], np.ndarray] | None = None,
    prefix: str = "",
) -> Generator[bytes, None, Counter[str]]:
    """The file in its own format, with the fields that `answer` gives for each block's items.

    `answer` runs as in `map_documents`. `keep` runs here, in order, and marks the documents to
    write; a column whose name starts with `_` is for it alone.

    This returns the counts `documents`, `kept` and `skipped`.
    """
    counts = Counter[str]()

    def work(parsed: Parsed) -> tuple[Written, Columns, int]:
        columns = answer(parsed.items)
        added = {prefix + key: column for key, column in columns.items() if key[0] != "_"}
        return parsed.written(added), columns, len(parsed.faults)

    def parts() -> Iterator[Written]:
        for written, columns, skipped in map_documents(reader, file, format, work, threads):
            kept = written if keep is None else taken(written, np.flatnonzero(keep(columns)))
            counts.update(documents=len(written), kept=len(kept), skipped=skipped)
            yield kept

    yield from file_bytes(parts(), format)
    return counts


def twice(file: TextFile) -> tuple[TextFile, TextFile]:
    """The file for one pass and then another. What a pipe gives waits on disk between them."""
    if not is_stream(file.source):
        return file, file.reopened()
    from trfkit._data.spool import Allowance, Spool

    spool, first_lines, blocks = Spool(Allowance(0)), [], file.blocks

    def recorded() -> Iterator[Block]:
        for block in blocks:
            spool.append(np.frombuffer(block.data, np.uint8))
            first_lines.append(block.first_line)
            yield block

    again, file.blocks = copy.copy(file), recorded()
    again.blocks = (Block(spool[k].tobytes(), line) for k, line in enumerate(first_lines))
    return file, again


def map_files(
    model: Any,
    work: Callable[[Any, str], Result],
    files: Sequence[str],
    callback: Callback | None,
    stage: str = "files",
) -> Iterator[Result]:
    """`work(model, file)` in order. Each is one thread's, or a task whose worker opens the file."""
    is_remote, given = current_cluster() is not None, model.threads
    threads = thread_count(given)

    def job(file: tuple[str, int]) -> Result:
        if is_remote:
            check_on_worker(*file)
        return work(model, file[0])

    sized = [(os.path.abspath(x) if is_remote else x, os.path.getsize(x)) for x in files]
    is_by_file = is_remote or len(files) >= threads  # Or else the threads share each file in turn.
    try:
        model.threads = 1 if is_by_file else given
        for done, result in enumerate(spread(job, sized, threads if is_by_file else 1), 1):
            report(callback, stage, done, len(files))
            yield result
    finally:
        model.threads = given


def answer_files(
    model: Any, answer: Answer, path: Source, output: Any, callback: Callback | None
) -> list[Any]:
    """See `Estimator.answer_files`."""
    if is_folder(path) != isinstance(output, str | os.PathLike):
        raise ParameterError(
            "a folder's results go to another folder, and a file's to an open file"
        )
    if not is_folder(path):
        return [_write(answer(model, os.fspath(path)), output)]
    targets = _targets(path, output)
    for parent in {target.parent for target in targets.values()}:
        parent.mkdir(parents=True, exist_ok=True)
    places = {os.path.abspath(file): target.absolute() for file, target in targets.items()}

    def write(model: Any, source: str) -> tuple[int, Any]:
        with replacing_compressed(target := places[os.path.abspath(source)]) as file:
            result = _write(answer(model, source), file)
        return target.stat().st_size, result

    sizes, results = zip(*map_files(model, write, list(targets), callback), strict=True)
    for target, size in zip(targets.values(), sizes, strict=True):
        if not target.exists() or target.stat().st_size != size:
            raise ClusterError(f"{target} is on a worker's own disk; write to a shared folder")
    return list(results)


def _write(pieces: Iterable[bytes], file: IO[bytes]) -> Any:
    """Write the pieces. If they come from a generator, give what that returns."""
    pieces = iter(pieces)
    try:
        while True:
            stop_if_abandoned()
            file.write(next(pieces))
    except StopIteration as end:
        return end.value


def _is_small(block: Any) -> bool:
    return block.size < SMALL_BLOCK_BYTES


def _targets(folder: Source, output: Source) -> dict[str, Path]:
    """Each input file, and where its answer goes."""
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
