"""Which features and potentials a model gets, from what its user asked for and from the text."""

from collections.abc import Sequence

import numpy as np

from trfkit._core import resources
from trfkit._core.errors import ParameterError
from trfkit._io.text import Source
from trfkit._lm.corpus import Corpus
from trfkit._lm.shards import ShardedText
from trfkit._trf import potentials, settings
from trfkit._trf.features.layout import Layout
from trfkit._trf.features.templates import Templates, parse_templates, read_templates
from trfkit._trf.potentials.base import Potential, SentencePotential, WordPotential
from trfkit._trf.potentials.function import Function, SentenceFunction, features_of
from trfkit._trf.seeds import Seeds
from trfkit._trf.training import checkpoints


class Request:
    """Checked when it is made, which is before the text is read."""

    def __init__(
        self,
        features: Source,
        local: bool,
        function: SentenceFunction | None,
        checkpoint: Source | None,
    ) -> None:
        self._asked, self._local, self._function = read_templates(features), local, function
        is_preset = isinstance(features, str) and features in resources.presets("features")
        self.preset = str(features) if is_preset else None
        if self.preset and (lines := checkpoints.preset_lines(checkpoint, self.preset)):
            self._asked = parse_templates(lines, self.preset)
        if function is not None and not callable(function):
            raise ParameterError(f"sentence_features must be a function, not {function!r}")
        for kind, line in potentials.declared(self._asked):
            if issubclass(kind, WordPotential) and not local:
                raise ParameterError(f"{line.keyword} need the local start, so init cannot be zero")

    def templates(
        self, words: Sequence[str], text: ShardedText, held: Corpus | None, is_brief: bool
    ) -> Templates:
        """A preset's sentence potentials pay only where they are fitted to held-out words. They
        would also cost a small alphabet its exact normaliser.
        """
        pays = self._local and held is not None and len(words) > settings.SMALL_ALPHABET
        unwanted = {
            line.keyword
            for kind, line in potentials.declared(self._asked)
            if kind is Function
            or (issubclass(kind, SentencePotential) and self.preset and not pays)
        }
        lines = [line for line in self._asked.lines if line.split()[0] not in unwanted]
        is_very_large = is_brief and text.tokens > settings.VERY_LARGE_TEXT
        if is_very_large and self.preset == "default":
            lines += [line for line in settings.FURTHER_FEATURES if line not in lines]
        if self._function is not None:
            first = features_of(self._function, np.array(words, object), text.shard(0).take([0]))
            lines.append(f"function features={min(first.shape[1], 9999)}")
        return parse_templates(lines, "the features")

    def potentials(
        self, layout: Layout, words: Sequence[str], text: ShardedText, seeds: Seeds
    ) -> tuple[Potential, ...]:
        made = potentials.start(layout, seeds)
        for potential in made:
            if isinstance(potential, Function):
                potential.use(self._function, words)
            if isinstance(potential, SentencePotential):
                potential.prepare(text, seeds.child(potential.prefix).generator())
        return made
