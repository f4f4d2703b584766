"""A model's feature sources side by side, with one numbering of all their attributes."""

import logging
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from trfkit._core.errors import ParameterError
from trfkit._estimator import State
from trfkit._io.features import Rows, join_offsets, side_by_side
from trfkit._metrics.spans import Scheme, shared_parts
from trfkit._tagging.features import context
from trfkit._tagging.features.encoder import Encoder
from trfkit._tagging.features.knowledge import Gazetteers, WordClasses, WordVectors
from trfkit._tagging.features.source import FeatureSource, NamedSource
from trfkit._tagging.features.templates import Templates, TemplateSource
from trfkit._tagging.inputs.batch import ColumnSpec, Input, Spec, TokenBatch

# The sources that can stand beside templates, by the estimators' argument that asks for each.
KINDS: dict[str, type[FeatureSource]] = {
    "gazetteer": Gazetteers,
    "classes": WordClasses,
    "vectors": WordVectors,
    "encoder": Encoder,
}

_log = logging.getLogger("trfkit")


class FeatureBatch(NamedTuple):
    rows: Rows
    read: TokenBatch


class FeatureSet:
    """All of a tagger's sources of attributes. The first says how input is read.

    `numbers` gives, for each source, the model's number of each attribute, or -1 if it has none.
    A source alone needs no such step: it numbers its attributes as the model does.
    """

    def __init__(
        self,
        first: TemplateSource | NamedSource,
        others: Mapping[str, FeatureSource] | None = None,
        numbers: Sequence[np.ndarray] = (),
    ) -> None:
        self._first, self.others = first, dict(others or {})
        self._sources: list[FeatureSource] = [first, *self.others.values()]
        self._numbers = list(numbers) or [np.zeros(0, np.int32) for _ in self._sources]
        self.templates = first.templates if isinstance(first, TemplateSource) else None
        self.spec: Spec = first.spec
        for kind, source in self.others.items():
            needed = max(source.columns) + 1
            if not isinstance(self.spec, ColumnSpec) or needed > self.spec.schema.columns:
                raise ParameterError(f"{kind} reads columns of text that these tokens do not have")
            self.spec = self.spec._replace(needed=max(self.spec.needed, needed))

    @classmethod
    def new(cls, data: Input, params: Mapping[str, Any], for_words: Any) -> "FeatureSet":
        """The sources that `params` ask for. Words without a template get `for_words`."""
        given = {kind: params[kind] for kind in KINDS if params.get(kind) is not None}
        others = {kind: KINDS[kind].open(argument) for kind, argument in given.items()}
        if params["template"] is None and (lexicon := data.own_attributes()) is not None:
            return cls(NamedSource(lexicon), others)
        tokenizer = data.tokenizer()
        for_words = "documents" if tokenizer and for_words == "default" else for_words
        templates = Templates.open(for_words if params["template"] is None else params["template"])
        schema = data.schema(words_only=templates.is_preset, characters=templates.segments)
        templates.is_preset |= params["template"] is None and schema.label == 0  # 0 is the word.
        return cls(TemplateSource(templates, schema, tokenizer), others)

    def suited_to(
        self, head: Sequence[TokenBatch], labels: Sequence[Any]
    ) -> tuple["FeatureSet", bool]:
        """The preset that suits training's first batches, and whether their spans are phrases.

        Capitals show where a name ends, and its type is the hard part. With a phrase, the end is.
        """
        assert isinstance(self.spec, ColumnSpec)
        gold = np.concatenate([batch.gold for batch in head if batch.gold is not None])
        starts = join_offsets([batch.starts for batch in head])
        scheme = Scheme.of_data(labels, np.maximum(gold, -1), starts)
        is_capital = np.array([word[:1].isupper() for x in head for word in x.tokens.column(0)])
        in_spans = is_capital[np.isin(gold, np.flatnonzero(scheme.types >= 0))]
        are_fields = scheme.name == "io" and "O" not in labels
        are_phrases = scheme.describes_spans and (are_fields or 2 * in_spans.sum() < len(in_spans))
        if self.spec.schema.is_text:
            name = "documents"
        elif scheme.describes_spans or len(labels) < 2:
            name = "fields" if are_phrases else "default"
        else:
            name = "morphology" if shared_parts(labels) else "pos"
        templates = Templates.open(name)
        documents = sum(len(x.document_starts) for x in head if x.document_starts is not None)
        if scheme.describes_spans and 0 < documents * context.MIN_TOKENS <= len(gold):
            lines = [*templates.source, *context.TEMPLATES]
            templates = Templates(f"{templates.name}, with documents as context", lines, True)
        _log.info(f"features: {templates.name}")
        source = TemplateSource(templates, self.spec.schema, self.spec.tokenizer)
        return FeatureSet(source), bool(are_phrases)

    @property
    def segments(self) -> bool:
        return isinstance(self.spec, ColumnSpec) and self.spec.characters

    def review(self, data: Input, frequencies: Callable[[int], np.ndarray], tokens: int) -> None:
        """Say how the training data was read, and let each source judge what it found there."""
        _log.info(f"{data.name}: {data.describe(self.spec)}")
        if self.templates and isinstance(self.spec, ColumnSpec) and not self.spec.schema.field:
            read = {column for source in self._sources for column in source.columns}
            # A file may have columns to spare, but a program has built its tuples on purpose.
            if unread := sorted({*range(self.spec.schema.columns)} - read):
                _log.log(
                    logging.INFO if data.file else logging.WARNING,
                    f"{data.name}: {self.templates.name} never reads column "
                    f"{', '.join(map(str, unread)):.40} of the input, where the word is 0; the "
                    "preset default reads every column, and a template of your own can read any",
                )
        if self.others:
            counts = np.append(frequencies(len(self)), 0)  # The last is for the number -1.
            for source, numbers in zip(self._sources, self._numbers, strict=True):
                source.review(counts[numbers], tokens)
        elif isinstance(self.spec, ColumnSpec) and self.spec.needed == 1:
            self._first.review(frequencies(len(self)), tokens)

    def __len__(self) -> int:
        if not self.others:
            return len(self._first)
        return 1 + max(int(numbers.max(initial=-1)) for numbers in self._numbers)

    def encode(self, batch: TokenBatch, *, grow: bool = False) -> FeatureBatch:
        parts = [source.rows(batch, grow=grow) for source in self._sources]
        if not self.others:
            return FeatureBatch(parts[0], batch)
        if grow:
            self._number_new(parts)
        return FeatureBatch(side_by_side(parts, self._numbers), batch)

    def name(self, attribute: int) -> str:
        source, own = self._owners[attribute].tolist() if self.others else (0, attribute)
        return self._sources[source].name(own)

    def is_edge(self) -> np.ndarray:
        if not self.others:
            return self._first.is_edge()
        result = np.zeros(len(self), bool)
        for source, numbers in zip(self._sources, self._numbers, strict=True):
            result[numbers[(numbers >= 0) & source.is_edge()]] = True
        return result

    def is_context(self) -> np.ndarray:
        """Which attributes come from the templates that documents add to a preset."""
        result = np.zeros(len(self), bool)
        if isinstance(first := self._first, TemplateSource) and not self.others:
            for line in {*context.TEMPLATES} & {*first.templates.source}:
                result[first.starting_with(line.partition("%")[0])] = True
        return result

    def select(self, attributes: np.ndarray | None = None) -> "FeatureSet":
        """A copy with these attributes, in this order; by default, all."""
        if not self.others:
            return FeatureSet(self._first.select(attributes))
        order = np.arange(len(self)) if attributes is None else attributes
        places = np.full(len(self) + 1, -1, np.int32)  # The last is for the number -1.
        places[order] = np.arange(len(order))
        sources: list[Any] = []
        numbers = []
        for source, old in zip(self._sources, self._numbers, strict=True):
            new = places[old]
            kept = np.argsort(new)[np.count_nonzero(new < 0) :]
            sources.append(source.select(kept))
            numbers.append(new if sources[-1] is source else new[kept])
        return FeatureSet(sources[0], dict(zip(self.others, sources[1:], strict=True)), numbers)

    def state(self) -> State:
        meta, arrays = self._first.state()
        for kind, source in self.others.items():
            meta.setdefault("sources", []).append([kind, (state := source.state())[0]])
            arrays |= {f"{kind}.{name}": array for name, array in state[1].items()}
        if self.others:
            arrays["source_numbers"] = np.concatenate(self._numbers)
        return meta, arrays

    @classmethod
    def restore(
        cls, meta: dict[str, Any], arrays: dict[str, np.ndarray], count: int
    ) -> "FeatureSet":
        first = (TemplateSource if "templates" in meta else NamedSource).restore(meta, arrays)
        others = {}
        for kind, state in meta.get("sources", []):
            if kind not in KINDS:
                raise ValueError(f"its features {kind!r:.40} need a later release of trfkit")
            own = {k.partition(".")[2]: x for k, x in arrays.items() if k.startswith(f"{kind}.")}
            others[kind] = KINDS[kind].restore(state, own)
        if not others:
            if len(first) != count:
                raise ValueError("the names do not fit the weights")
            return cls(first)
        numbers, ends = arrays["source_numbers"], np.cumsum([*map(len, [first, *others.values()])])
        is_whole = np.array_equal(np.sort(numbers[numbers != -1]), np.arange(count))
        if numbers.dtype != np.int32 or numbers.shape != (ends[-1],) or not is_whole:
            raise ValueError("the feature sources do not fit the weights")
        return cls(first, others, np.split(numbers, ends[:-1]))

    @cached_property
    def _owners(self) -> np.ndarray:
        """Each attribute's source, and its number there."""
        owners = np.empty((len(self), 2), np.int32)
        for source, numbers in enumerate(self._numbers):
            own = np.flatnonzero(numbers >= 0)
            owners[numbers[own], 0], owners[numbers[own], 1] = source, own
        return owners

    def _number_new(self, parts: list[Rows]) -> None:
        """Give the next numbers to the attributes that these rows are the first to have."""
        count = len(self)
        for k, (source, rows) in enumerate(zip(self._sources, parts, strict=True)):
            numbers = np.full(len(source), -1, np.int32)
            numbers[: len(self._numbers[k])] = self._numbers[k]
            new = np.unique(rows.attributes[numbers[rows.attributes] < 0])
            numbers[new] = np.arange(count, count := count + len(new))
            self._numbers[k] = numbers
