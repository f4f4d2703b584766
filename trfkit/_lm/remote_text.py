"""A training text whose files are read by a cluster's workers, and stay there."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import accumulate
from pathlib import Path

import numpy as np

from trfkit._data.cluster import Cluster
from trfkit._data.shards import Local, Remote, read_on_workers
from trfkit._lm.corpus import Corpus
from trfkit._lm.shards import Result, Tallied
from trfkit._lm.training_text import BYTES_PER_WORD, RESERVED, read_words
from trfkit._lm.workspace import Workspace
from trfkit._native.core import Lexicon

_Shard = tuple[Corpus, int]  # With the number of tokens before it.
_Survey = tuple[Lexicon, np.ndarray, np.ndarray]  # The words, their counts, and those of lengths.


class RemoteText(Tallied):
    """Each worker has files that follow one another, so words are numbered as on one machine."""

    _shards: Remote[_Shard]

    @classmethod
    def read(
        cls,
        cluster: Cluster,
        files: Sequence[str],
        encoding: str,
        characters: bool,
        workspace: Workspace,
    ) -> tuple[Lexicon, "RemoteText"]:
        """As `read_words` does."""
        seen, text = Lexicon(RESERVED), cls()

        def unify(survey: _Survey) -> Callable[[_Shard], _Shard]:
            own, counts, lengths = survey
            numbers, before = np.fromiter(map(seen.add, own), np.int32, len(own)), text.tokens
            workspace.less(BYTES_PER_WORD * len(seen))
            text._tally(lengths, np.bincount(numbers, counts).astype(np.int64))
            return lambda shard: (shard[0].renumbered(numbers), before + shard[1])

        text._shards = read_on_workers(cluster, files, partial(_read, encoding, characters), unify)
        return seen, text

    def map(self, work: Callable[[Corpus, int], Result], threads: int) -> Iterator[Result]:
        """The workers' shards come in turn, and not in the order of the text."""
        numbers = self._numbers
        assert numbers is not None
        return self._shards.in_turn(lambda shard: work(shard[0].renumbered(numbers), shard[1]))


def _read(
    encoding: str, characters: bool, _: int, files: list[str]
) -> tuple[_Survey, Local[_Shard]]:
    seen, text = read_words(
        list(map(Path, files)), encoding, characters, Workspace.of(held_share=0)
    )
    firsts = list(accumulate(text.sizes, initial=0))
    shards = Local(len(text.sizes), lambda number: (text.shard(number), firsts[number]))
    return (seen, text.word_counts(len(seen)), text.length_counts), shards
