"""The n-gram language model, and what it shares with mixtures of such models."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from trfkit._core import checks
from trfkit._core.errors import ParameterError
from trfkit._core.progress import Callback, report
from trfkit._estimator import State
from trfkit._io.formats import plain_name
from trfkit._io.output import replacing_compressed
from trfkit._io.text import Source
from trfkit._lm import sizes
from trfkit._lm.base import LanguageModel
from trfkit._lm.corpus import Corpus
from trfkit._lm.sampling import ByWord, sample_by_word
from trfkit._lm.text import Sentence, Text, TextSource
from trfkit._lm.tokenizers import LearntPieces
from trfkit._lm.vocabulary import END, Vocabulary, WordList
from trfkit._native.ngram import MAX_ORDER, NgramScorer
from trfkit._ngram.packed import PackedTables, packed_bytes
from trfkit._ngram.tables import BackoffTables, table_bytes


class BackoffModel(LanguageModel):
    """A model that an ARPA file can hold."""

    def save(self, path: Source) -> None:
        """Write the model for `trfkit.load`: as ARPA if the name says so, as lm.arpa.gz does."""
        if plain_name(str(path).lower()).endswith(".arpa"):
            self.save_arpa(path)
        else:
            super().save(path)

    def save_arpa(self, path: Source) -> None:
        """Write an ARPA file, compressed if its name ends in .gz, .bz2, .xz or .zst.

        Only n-gram models and their linear mixtures can be written. A mixture's probability is
        exact for each n-gram that a part lists, and approximate for the rest. ARPA cannot hold a
        tokeniser: give its file again to `from_arpa`. A model that learnt its own pieces is
        refused.
        """
        with replacing_compressed(path, is_model=True) as file:
            file.writelines(self.to_arpa())

    def to_arpa(self) -> Iterator[bytes]:
        """The text of an ARPA file, in pieces."""
        from trfkit._ngram import arpa

        self._require_fitted()
        if isinstance(self._vocabulary.segmenter, LearntPieces):
            raise ParameterError(
                "ARPA cannot hold the pieces that this model learnt; save it under another name, "
                "or train with `tokenizer='spaces'` or a SentencePiece file"
            )
        return arpa.arpa_text(self._vocabulary, self._backoff_tables())

    def _backoff_tables(self) -> BackoffTables:
        raise NotImplementedError


class NgramLanguageModel(BackoffModel):
    """A back-off n-gram model: interpolated modified Kneser-Ney, or whatever an ARPA file holds.

    Where an order has too few rare n-grams to estimate its discounts, they are 0.5, 1 and 1.5. Each
    order is stored under a perfect hash with exact keys, and may hold 1.9 billion n-grams.

    Args:
        order: The longest n-gram, up to 255. An order that no sentence can fill is lowered.
        vocab_size: Keep this many of the commonest words, besides `<unk>`. By default all are kept.
            A quarter of the words seen once are then counted as `<unk>`, so that it learns where
            rare words stand, unless the text holds `<unk>` or has at most 1,000 distinct words.
        vocab: The model's words, as a list or a file with one on each line. Any others become
            `<unk>`. A listed word that the text lacks is still known.
        prune: For each order, drop the n-grams seen this many times or fewer. It starts with 0 and
            never falls, and its last value serves the remaining orders: (0, 0, 1) drops the
            trigrams and longer n-grams seen once.
        characters: Model characters instead of words. White space between words becomes `▁`.
        tokenizer: "spaces"; "words", at Unicode's word boundaries; "pieces:N", which SentencePiece
            learns; "pieces", which is 4,000 besides the characters; a SentencePiece file; or a
            Hugging Face tokeniser, as "hf:NAME" or its JSON file, which needs the `tokenizers`
            package. The model keeps it. By default, pieces for documents, and spaces otherwise.
        as_is: Score words as they are written, and an unknown one as `<unk>` alone, like KenLM.
        memory_limit: In GB; by default 80% of what the machine allows. The model is the same under
            any limit. About 35 bytes for each n-gram wait on disk, and about 120 for each distinct
            word and 2.5 for each n-gram of the largest order must stay in memory.
        threads: All cores by default.

    Attributes:
        ngram_counts_: The number of n-grams of each order.
        discounts_: D1, D2 and D3+ for each order; empty for a model from an ARPA file.
    """

    _kind = "ngram"

    def __init__(
        self,
        order: int = 5,
        *,
        vocab_size: int | None = None,
        vocab: WordList | None = None,
        prune: Sequence[int] = (0,),
        characters: bool = False,
        tokenizer: Source | None = None,
        as_is: bool = False,
        memory_limit: float | None = None,
        threads: int | None = None,
    ) -> None:
        self.order = order
        self.vocab_size = vocab_size
        self.vocab = vocab
        self.prune = prune
        self.characters = characters
        self.tokenizer = tokenizer
        self.as_is = as_is
        self.memory_limit = memory_limit
        self.threads = threads

    def fit(
        self, text: Text, *, callback: Callback | None = None, **reading: Any
    ) -> "NgramLanguageModel":
        """Estimate the model from sentences, or from the `pathlib.Path`s of files or folders."""
        from trfkit._lm.shards import BYTES_PER_WORD, Workspace
        from trfkit._lm.training_text import read_training_text
        from trfkit._ngram import kneser_ney

        thresholds, workspace = self._thresholds(), Workspace.of(self.memory_limit, self.threads)
        vocabulary, shards = read_training_text(
            TextSource.of(text, **reading),
            characters=self.characters,
            tokenizer=self.tokenizer,
            vocab_size=self.vocab_size,
            vocab=self.vocab,
            workspace=workspace,
            on_workers=True,
        )
        workspace = workspace.less(BYTES_PER_WORD * len(vocabulary))
        tables, discounts = kneser_ney.estimate(
            shards, len(vocabulary), thresholds, workspace, callback
        )
        self._adopt(vocabulary, tables, discounts)
        return self

    @classmethod
    def from_arpa(
        cls, path: Source, *, encoding: str | None = None, tokenizer: Source | None = None
    ) -> "NgramLanguageModel":
        """Open an ARPA file, as `trfkit.load` does, in an encoding that need not be UTF-8.

        `tokenizer` is the one that cut the model's text, so that it takes ordinary text.

        It takes IRSTLM's iARPA, CRLF, spaces for tabs, text before the header, missing back-off
        weights, `<UNK>`, and n-grams whose contexts were pruned away. With no unknown word in the
        file, such words get the probability 10⁻¹⁰⁰, and a warning says so. Wrong counts, NaN, a
        positive log probability, a repeated n-gram or a missing sentence marker is an error.
        """
        from trfkit._ngram import arpa

        vocabulary, tables = arpa.read_arpa(path, encoding, tokenizer)
        model = NgramLanguageModel(
            tables.order, characters=vocabulary.characters, tokenizer=tokenizer
        )
        model._adopt(vocabulary, tables, ())
        return model

    def score_ngrams(
        self, sentence: Sentence, *, bos: bool = True, eos: bool = True
    ) -> list[tuple[str, float, int]]:
        """Each word, its log probability, and the length of the n-gram that matched.

        Without `bos` the first word has no context, and without `eos` no `</s>` follows the last.
        """
        read = self._encode_text([sentence])
        corpus = read.corpus
        matched = np.empty(corpus.tokens, np.uint8)
        scores = self._tables.native.score(corpus.words, corpus.offsets, bos, matched)
        [words] = self._vocabulary.spell(corpus)
        rows = list(
            zip([*words, END], read.with_spellings(scores).tolist(), matched.tolist(), strict=True)
        )
        return rows if eos else rows[:-1]

    def prune_to(self, size: float) -> "NgramLanguageModel":
        """Drop the n-grams whose loss changes the distribution least (entropy pruning).

        `size` is the most that the saved model may take: a fraction up to 1, or a number of bytes.
        """
        self._require_fitted()
        if isinstance(self._tables, PackedTables):
            return self.compact(size)
        self._adopt(self._vocabulary, self._pruned(size, table_bytes), self.discounts_)
        return self

    def compact(
        self, size: float | None = None, *, callback: Callback | None = None
    ) -> "NgramLanguageModel":
        """Round each weight to a byte and pack the n-grams, in about a fifth of the space.

        With `size`, which is as for `prune_to`, prune first if that is not small enough.

        Keys stay exact. As in KenLM's quantised trie, probabilities then sum to 1 only roughly.
        """
        self._require_fitted()
        tables = self._tables.unpacked if size is None else self._pruned(size, packed_bytes)
        self._adopt(self._vocabulary, PackedTables.of(tables), self.discounts_)
        report(callback, "compacting", 1, 1, ngrams=sum(self.ngram_counts_))
        return self

    def _saved_params(self) -> dict[str, Any]:
        """The arguments, less the memory limit, which belongs to the machine."""
        return {k: value for k, value in super()._saved_params().items() if k != "memory_limit"}

    def _backoff_tables(self) -> BackoffTables:
        return self._tables.unpacked

    def _pruned(self, size: float, bytes_for: Callable[[Sequence[int]], int]) -> BackoffTables:
        from trfkit._ngram import reshaping

        (meta, arrays), tables = self._state(), self._tables.unpacked
        # Packing has four arrays for each order, and each takes room in the header.
        others = self._vocabulary.state()[1] | {
            str(n): np.zeros(0) for n in range(4 * tables.order)
        }
        room = sizes.wanted_bytes(size, (meta, arrays)) - sizes.saved_bytes((meta, others))
        if size == 1 and bytes_for is table_bytes:
            return tables
        return reshaping.pruned(tables, lambda counts: bytes_for(counts) <= room)

    def _thresholds(self) -> list[int]:
        """`prune`, with one value for each order."""
        order = checks.integer("order", self.order, 1, MAX_ORDER)
        listed = self.prune if isinstance(self.prune, Sequence | np.ndarray) else ()
        given = [checks.integer("prune", value, 0, 2**31 - 1) for value in listed]
        if given[:1] != [0] or given != sorted(given) or len(given) > order:
            raise ParameterError(
                "prune must hold at most one count for each order, start with 0 and never fall, "
                f"like (0, 0, 1), not {self.prune!r}"
            )
        return given + given[-1:] * (order - len(given))

    def _adopt(
        self,
        vocabulary: Vocabulary,
        tables: BackoffTables | PackedTables,
        discounts: Sequence[Sequence[float]],
    ) -> None:
        self._tables = tables
        self.ngram_counts_ = tuple(tables.counts)
        self.discounts_ = tuple(tuple(map(float, row)) for row in discounts)
        self._vocabulary = vocabulary

    def _word_scores(self, corpus: Corpus) -> np.ndarray:
        return self._tables.native.score(corpus.words, corpus.offsets)

    def _word_scorer(self, short_states: bool = False) -> NgramScorer:
        marks = self._tables.context_marks() if short_states else []
        return NgramScorer(self._vocabulary, self._tables.native, marks)

    def _stepper(self) -> tuple[NgramScorer, bool, float]:
        return self._word_scorer(short_states=True), True, 0.0

    def _next_log_probabilities(self, prefixes: Corpus) -> np.ndarray:
        histories = prefixes.last_words(self._tables.order - 1, len(self._vocabulary) + 1)
        rows = self._tables.unpacked.next_log_probabilities(histories)
        if not self.discounts_ or isinstance(self._tables, PackedTables):  # Those are rounded.
            rows -= np.log(np.exp(rows).sum(axis=1, keepdims=True))
        return rows

    def _by_word(self) -> ByWord:
        def next_words(histories: np.ndarray, rng: "np.random.Generator") -> np.ndarray:
            return self._tables.unpacked.draw(histories, int(rng.integers(2**63)))

        return ByWord(self._word_scores, next_words, self._tables.order - 1)

    def _sample(self, count: int, seed: int) -> Corpus:
        rng = np.random.default_rng(seed)
        return sample_by_word(self._by_word(), count, rng, len(self._vocabulary))

    def _state(self) -> State:
        meta, arrays = self._vocabulary.state()
        meta |= {"counts": self.ngram_counts_, "discounts": self.discounts_}
        if isinstance(self._tables, PackedTables):
            meta["compact"] = True
        return meta, arrays | self._tables.arrays()

    def _restore(self, meta: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
        self.prune = tuple(self.prune)  # JSON has only lists.
        vocabulary = Vocabulary.restore(meta, arrays)
        restore = PackedTables if meta.get("compact") else BackoffTables.restore
        tables = restore(meta["counts"], arrays, len(vocabulary))
        self._adopt(vocabulary, tables, meta["discounts"])

    def _describe(self) -> dict[str, Any]:
        return {
            "order": self._tables.order,
            "vocabulary": len(self._vocabulary),
            "characters": self._vocabulary.characters,
            **({"tokenizer": each.kind} if (each := self._vocabulary.segmenter) else {}),
            "ngrams": list(self.ngram_counts_),
            **({"compact": True} if isinstance(self._tables, PackedTables) else {}),
        }
