"""The librispeech lists, and their division by speaker for cross-validation."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import harness
from trfkit import asr


class Part(NamedTuple):
    lists: asr.NBestLists
    references: dict[str, str]

    def only(self, utterances: Sequence[str]) -> "Part":
        rows, lists = dict(self.lists._rows()), self.lists
        texts = {utterance: lists.texts[rows[utterance]] for utterance in utterances}
        scores = {
            name: np.concatenate([column[rows[utterance]] for utterance in utterances])
            for name, column in lists.scores.items()
        }
        return Part(asr.NBestLists(texts, scores), {u: self.references[u] for u in utterances})

    def write(self, stem: Path, times: int = 1) -> tuple[Path, Path]:
        """Files of lists and of references, which hold each utterance `times` times."""
        lists = self.lists
        copies = [(f"{n}-{utt}", utt, rows) for n in range(times) for utt, rows in lists._rows()]
        scores = {name: np.tile(column, times) for name, column in lists.scores.items()}
        texts = {new: lists.texts[rows] for new, _, rows in copies}
        paths = stem.with_suffix(".tsv"), stem.with_suffix(".ref")
        asr.write_nbest(paths[0], asr.NBestLists(texts, scores))
        asr.write_transcripts(paths[1], {new: self.references[old] for new, old, _ in copies})
        return paths

    def folds(self, count: int) -> Iterator[tuple["Part", "Part"]]:
        """Pairs to fit on and to judge on, which share no speaker."""
        names = np.array(self.lists.utterances)
        _, speakers = np.unique([name.partition("-")[0] for name in names], return_inverse=True)
        for fold in range(count):
            held_out = speakers % count == fold
            yield self.only(names[~held_out].tolist()), self.only(names[held_out].tolist())


def files(part: str) -> tuple[Path, Path]:
    folder = harness.corpus("librispeech")
    return folder / f"{part}.nbest.tsv.xz", folder / f"{part}.ref.xz"


def read(part: str) -> Part:
    lists, references = files(part)
    return Part(asr.read_nbest(lists), asr.read_transcripts(references))
