"""A file that stands in for X and y."""

import itertools
import os
from collections.abc import Collection, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

from trfkit._core.errors import ParameterError
from trfkit._core.public import public
from trfkit._io.folders import files_of, name_of_all
from trfkit._io.text import Source
from trfkit._metrics.evaluation import Evaluation
from trfkit._tagging.inputs.batch import Input
from trfkit._tagging.inputs.cells import label_of
from trfkit._tagging.inputs.documents import DocumentInput
from trfkit._tagging.inputs.files import FileInput
from trfkit._tagging.inputs.labels import Label
from trfkit._tagging.inputs.predictions import score
from trfkit._tagging.inputs.sequences import Sequences
from trfkit._tagging.inputs.series import open_series


@public
@dataclass(frozen=True)
class TaggedFile:
    """A file that stands in for X and y. It is streamed, and never becomes Python objects.

    To train or evaluate, `path` may be a folder, and X a list of these.

    format: "columns", "conllu", "crfsuite", "jsonl" (documents), or "raw" (a text on each line).
        By default the file or the model shows which of the first four it is.
    label: the label's column, as a number from 0, a name in the header or a CoNLL-U field. By
        default the header's, the last, UPOS, or what the model was trained on.
    word: the word's column. Those before it are left out.
    id: a column that changes where a new sequence starts.
    separator, header: how the columns are written, where that is not to be recognised.
    missing: the mark of an unknown label. With it, `A|B` is a label known to be A or B.
    """

    path: Source
    _: KW_ONLY
    format: str | None = None
    label: int | str | None = None
    missing: str | None = None
    encoding: str = "utf-8"
    word: int | str | None = None
    id: int | str | None = None
    separator: str | None = None
    header: bool | None = None

    def read(self) -> tuple[list[list[Any]], list[list[Any]]]:
        """X and y as lists. A token is a word, or a tuple if there are several columns."""
        source, X, y = FileInput(self), [], []
        if self.format == "crfsuite" or source.documents():
            raise ParameterError("read takes columns and CoNLL-U; give this file to fit as it is")
        plan = source.plan(None, words_only=True)
        inputs = plan.inputs[:1] if plan.fields else plan.inputs
        for table in map(plan.parse, source.sequences(plan)):
            fields = [table.column(column) for column in inputs]
            tokens = fields[0] if len(fields) == 1 else list(zip(*fields, strict=True))
            labels = [label_of(name, plan) for name in table.column(plan.label or 0)]
            X += [tokens[a:b] for a, b in itertools.pairwise(table.starts.tolist())]
            y += [labels[a:b] for a, b in itertools.pairwise(table.starts.tolist())]
        return X, y

    def evaluate(
        self,
        predicted: "int | str | TaggedFile | None" = None,
        *,
        strict: bool = False,
        scheme: str | None = None,
    ) -> Evaluation:
        """Score predictions that are already made, as a model's `evaluate` scores its own.

        predicted: their column, by default the last, with the right labels before it. Or another
            `TaggedFile` with the same tokens, whose labels they are.
        """
        other = FileInput(predicted) if isinstance(predicted, TaggedFile) else predicted
        return score(FileInput(self), other, strict, scheme)


def open_input(
    X: Any, y: Any = None, labels_name: str = "y", known: Collection[Label] = ()
) -> Input:
    if not (given := _given_files(X)):
        documents = (sequences := Sequences(X, y, labels_name)).documents()
        return sequences if documents is None else DocumentInput.of_objects("X", documents)
    if y is not None:
        raise ParameterError(f"{labels_name} cannot go with a file, which holds its own labels")
    if files := several_files(X):
        return open_series(name_of_all([each.path for each in given]), files, known)
    file = FileInput(given[0], known)
    return file.documents() or file


def several_files(X: Any) -> list[TaggedFile]:
    """The files, if X names a folder or more than one."""
    given = _given_files(X)
    if len(given) == 1 and (given[0].path == "-" or not os.path.isdir(given[0].path)):
        return []
    return [replace(each, path=path) for each in given for path in files_of([each.path])]


def _given_files(X: Any) -> list[TaggedFile]:
    items: Sequence[Any] = X if isinstance(X, list | tuple) else [X]
    if not all(isinstance(item, TaggedFile | os.PathLike) for item in items):
        return []
    return [item if isinstance(item, TaggedFile) else TaggedFile(item) for item in items]
