"""From a user's training data to the likelihood, its labels and the pairs that have weights."""

from dataclasses import replace
from typing import Any, NamedTuple

from trfkit._core.errors import InputError
from trfkit._data.shards import Shards, Whole
from trfkit._io.features import Rows
from trfkit._io.folders import name_of_all
from trfkit._maxent import features
from trfkit._maxent.examples import label_targets, outcome_targets
from trfkit._maxent.inputs import FileSettings, Schema, read_training, sources_of
from trfkit._maxent.likelihood import MaxEntLikelihood
from trfkit._maxent.reading import Data, read_files
from trfkit._native.core import Lexicon
from trfkit._native.maxent import Pairs, Targets


class TrainingSet(NamedTuple):
    data: Data
    schema: Schema
    labels: list[Any]  # The general form has none.
    name: str

    @classmethod
    def read(
        cls, X: Any, y: Any, sample_weight: Any, settings: FileSettings, general: bool, whole: bool
    ) -> "TrainingSet":
        """Unless it must be `whole`, the data of large files waits on disk."""
        if sources := sources_of(X, general):
            data, schema, labels = read_files(sources, settings, y, sample_weight, whole)
            return cls(data, schema, labels, name_of_all(sources))
        examples, schema = read_training(X, general)
        if general:
            targets, labels = outcome_targets(examples, y, sample_weight), []
        else:
            targets, labels = label_targets(examples, y, sample_weight)
        return cls(Whole((examples.rows, targets)), schema, labels, examples.name)

    def likelihoods(
        self, *, seen: bool, min_count: int, intercept: bool, threads: int
    ) -> tuple[Shards[MaxEntLikelihood], Schema, Pairs]:
        """Each shard's, with the attributes and the pairs that are kept."""
        data, schema, count = self.data, self.schema, len(self.schema.lexicon)
        if count == 0 and not intercept:
            raise self._featureless()
        labels, threads = max(len(self.labels), 1), data.threads(threads)
        kept, pairs = features.select(
            data, count, labels, seen=seen, min_count=min_count, intercept=intercept
        )
        if len(kept) < count:
            schema = replace(schema, lexicon=Lexicon(schema.lexicon[a] for a in kept))

        def likelihood(shard: tuple[Rows, Targets]) -> MaxEntLikelihood:
            rows = shard[0].restricted(kept, count) if len(kept) < count else shard[0]
            design = features.design(rows, len(kept), intercept)
            return MaxEntLikelihood(design, pairs, shard[1], threads)

        return data.viewed(likelihood), schema, pairs

    def _featureless(self) -> InputError:
        if self.schema.width == 0:  # In scikit-learn's words, which its checks look for.
            shape = self.data.at(0, lambda shard: len(shard[1].starts) - 1), 0
            return InputError(
                f"X has 0 feature(s) (shape={shape}) while a minimum of 1 is required."
            )
        return InputError(
            f"{self.name} has no features; in a file, white space must separate the label "
            "and each feature, unless --separator names something else"
        )
