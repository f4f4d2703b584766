"""Several files as one input. Later ones are read as a model trained on the first reads them."""

import itertools
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from trfkit._core.errors import InputError
from trfkit._native.core import Lexicon
from trfkit._tagging.inputs.batch import Input, Job, Schema, Spec
from trfkit._tagging.inputs.documents import DocumentInput
from trfkit._tagging.inputs.files import FileInput
from trfkit._tagging.inputs.labels import Label, LabelCoder


class FileSeries:
    """Files of tokens. A sequence ends where its file does."""

    def __init__(self, name: str, first: FileInput, rest: Iterable[FileInput], count: int) -> None:
        self.name, self.first, self._rest, self.count = name, first, rest, count

    def describe(self, spec: Spec) -> str:
        return self.first.describe(spec)

    def own_attributes(self) -> Lexicon | None:
        return self.first.own_attributes()

    def schema(self, *, words_only: bool, characters: bool) -> Schema:
        return self.first.schema(words_only=words_only, characters=characters)

    def tokenizer(self) -> None:
        return None

    def jobs(self, spec: Spec, coder: LabelCoder | None, *, grow: bool) -> Iterator[Job]:
        if coder is None:
            raise InputError(f"{self.name} is not one file; give the files to label one at a time")
        files = itertools.chain([self.first], self._rest)
        return (job for file in files for job in file.jobs(spec, coder, grow=grow))


def open_series(
    name: str, files: Sequence[Any], known: Collection[Label] = (), documents: bool | None = None
) -> Input:
    """Of `TaggedFile`s, each opened when its turn comes. All hold `documents`, or none does."""

    def opened(file: Any) -> Any:
        nonlocal documents
        found = (tokens := FileInput(file, known)).documents()
        if documents not in (None, found is not None):
            kinds = ("documents", "tokens") if found else ("tokens", "documents")
            raise InputError(
                f"{tokens.name} is read as {kinds[0]}, and the first file as {kinds[1]}; "
                "give files of one kind"
            )
        documents = found is not None
        return found or tokens

    filled = [f for f in files if not os.path.isfile(f.path) or os.path.getsize(f.path)]
    if not filled and documents:
        return DocumentInput.of_json(name, [])
    inputs = map(opened, filled or files)
    if isinstance(first := next(inputs), DocumentInput):
        return DocumentInput.of_several(name, first, inputs)
    return FileSeries(name, first, inputs, len(filled))
