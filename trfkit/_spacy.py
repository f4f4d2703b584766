"""A tagger as a component of a spaCy pipeline. spaCy finds `make_component` by its entry point.

A model of spans sets `doc.ents`, beside any that are there, and `doc.spans["trfkit"]`, with the
confidences in its `attrs["scores"]`. Any other sets `token.tag_`, or with `"sets": "pos"`,
`token.pos_`. A model of documents cuts the text itself, and its spans widen to spaCy's tokens. A
model of tokens gets spaCy's, a sentence at a time if sentences are marked.
"""

import tempfile
from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from itertools import chain, repeat
from pathlib import Path
from typing import Any

from spacy.language import Language
from spacy.scorer import Scorer, get_ner_prf
from spacy.tokens import Doc, Span, SpanGroup
from spacy.training import Example
from spacy.util import filter_spans, minibatch

from trfkit._core import checks
from trfkit._core.errors import ParameterError, TrfkitError
from trfkit._load import load

_FILE = "model"

Found = list[tuple[Span, float]]  # Each with its confidence.


@Language.factory("trfkit", default_config={"model": None, "sets": None}, assigns=["doc.ents"])
def make_component(
    nlp: Language, name: str, model: str | None, sets: str | None
) -> "TaggerComponent":
    return TaggerComponent(name, model, sets)


class TaggerComponent:
    """Sets entities or tags. It opens its file on first use, as a saved pipeline has a copy."""

    def __init__(self, name: str, path: str | None, sets: str | None) -> None:
        self.name, self._path = name, path
        self._sets = sets and checks.choice("sets", sets, ("ents", "tag", "pos"))

    @cached_property
    def _tagger(self) -> Any:
        if self._path is None:
            raise ParameterError('name the tagger: add_pipe("trfkit", config={"model": FILE})')
        return load(self._path, expect="tagger")

    @property
    def labels(self) -> tuple[str, ...]:
        """The types of span, or the tags. Empty while there is no usable model.

        spaCy asks for these before it restores a pipeline's own copy, when the file that the
        configuration names may be gone, or be another.
        """
        try:
            labels, sets_ents = self._tagger.classes_, self._sets_ents()
        except (OSError, TrfkitError):
            return ()
        return tuple(
            map(str, self._tagger._fitted.span_scheme().type_names if sets_ents else labels)
        )

    def __call__(self, doc: Doc) -> Doc:
        return next(self.pipe([doc]))

    def pipe(self, docs: Iterable[Doc], *, batch_size: int = 1000) -> Iterator[Doc]:
        for batch in minibatch(docs, batch_size):
            if self._sets_fields():
                for doc in batch:
                    self._set_fields(doc)
            elif self._sets_ents():
                is_raw = self._schema and self._schema.is_text
                find = self._spans_of_texts if is_raw else self._spans_of_tokens
                for doc, found in zip(batch, find(batch), strict=True):
                    self._set_ents(doc, found)
            else:
                sentences = [tokens for doc in batch for tokens in _sentences(doc)]
                labels = self._tagger.predict([[token.text for token in x] for x in sentences])
                for tokens, own in zip(sentences, labels, strict=True):
                    for token, label in zip(tokens, own, strict=True):
                        setattr(token, f"{self._sets or 'tag'}_", str(label))
            yield from batch

    def score(self, examples: Iterable[Example], **_: Any) -> dict[str, Any]:
        """For `nlp.evaluate`: the scores of spaCy's own recogniser or tagger, by their names."""
        if self._sets_ents():
            return get_ner_prf(examples)
        if self._sets_fields():
            examples = list(examples)
            scores = Scorer.score_spans(examples, "sents", has_annotation=_has_sentences)
            for name in "pos", "tag", "lemma":
                scores |= Scorer.score_token_attr(examples, name)
            return scores | Scorer.score_token_attr(
                examples, "morph", getter=lambda x, _: x.morph.key
            )
        return Scorer.score_token_attr(examples, self._sets or "tag")

    def to_disk(self, path: str | Path, *, exclude: Iterable[str] = ()) -> None:
        Path(path).mkdir(parents=True, exist_ok=True)
        self._tagger.save(Path(path, _FILE))

    def from_disk(self, path: str | Path, *, exclude: Iterable[str] = ()) -> "TaggerComponent":
        self._tagger = load(Path(path, _FILE), expect="tagger")
        return self

    def to_bytes(self, *, exclude: Iterable[str] = ()) -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            self.to_disk(folder)
            return Path(folder, _FILE).read_bytes()

    def from_bytes(self, data: bytes, *, exclude: Iterable[str] = ()) -> "TaggerComponent":
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, _FILE).write_bytes(data)
            return self.from_disk(folder)

    @property
    def _schema(self) -> Any:
        return getattr(self._tagger._fitted.features.spec, "schema", None)

    def _sets_fields(self) -> bool:
        """Whether the model gives several of a treebank's fields, and no one was asked for."""
        schema = self._schema
        return bool(self._sets is None and schema and (schema.task or "," in (schema.field or "")))

    def _set_fields(self, doc: Doc) -> None:
        """A model of raw text cuts it itself, and a token gets the first word that it overlaps."""
        tagger, schema, found = self._tagger, self._schema, dict[int, Any]()
        if schema.task == "all":
            starts: dict[int, int] = {}
            for x in tagger.annotate([doc.text])[0]["spans"]:
                for token in doc.char_span(x["start"], x["end"], alignment_mode="expand"):
                    found.setdefault(token.i, (x["label"], x["lemma"]))
                    starts.setdefault(x["sentence"], token.i)
            firsts = {*starts.values()} - {starts.get(0)}
            for token in () if _has_sentences(doc) else doc[1:]:
                token.is_sent_start = token.i in firsts
        else:
            words = [[token.text for token in tokens] for tokens in _sentences(doc)]
            labels = [*chain(*tagger.predict(words))]
            lemmas = chain(*tagger.lemmatize(words)) if schema.task else repeat(None)
            numbers = (token.i for token in doc if not token.is_space)
            found = dict(zip(numbers, zip(labels, lemmas, strict=False), strict=True))
        for number, (label, lemma) in found.items():
            token, fields = (
                doc[number],
                dict(zip(schema.field.split(","), label.split(" "), strict=False)),
            )
            if lemma is not None:
                token.lemma_ = lemma
            for field, name in ("UPOS", "pos_"), ("XPOS", "tag_"):
                if fields.get(field, "_") != "_":
                    setattr(token, name, fields[field])
            if "FEATS" in fields:
                token.set_morph(fields["FEATS"])

    def _sets_ents(self) -> bool:
        marks_spans = self._tagger._fitted.span_scheme().describes_spans
        if self._sets == "ents" and not marks_spans:
            raise ParameterError('this model\'s labels mark no spans; give "sets": "tag" or "pos"')
        return marks_spans and self._sets in (None, "ents")

    def _spans_of_texts(self, docs: list[Doc]) -> Iterator[Found]:
        """The spans that a model of raw text finds, widened to spaCy's tokens."""
        records = self._tagger.annotate([doc.text for doc in docs])
        for doc, record in zip(docs, records, strict=True):
            span = partial(doc.char_span, alignment_mode="expand")
            yield [
                (span(x["start"], x["end"], x["label"]), x["confidence"]) for x in record["spans"]
            ]

    def _spans_of_tokens(self, docs: list[Doc]) -> Iterator[Found]:
        sentences = [_sentences(doc) for doc in docs]
        words = [[token.text for token in tokens] for own in sentences for tokens in own]
        predictions = iter(self._tagger.predict_confidence(words))
        for doc, own in zip(docs, sentences, strict=True):
            yield [
                (Span(doc, tokens[x.start].i, tokens[x.end - 1].i + 1, x.type), x.probability)
                for tokens in own
                for x in next(predictions).spans
            ]

    def _set_ents(self, doc: Doc, found: Found) -> None:
        """Add the spans to the document. Earlier entities stay, as with spaCy's own recogniser."""
        spans = [span for span, _ in found]
        scores = [confidence for _, confidence in found]
        doc.spans[self.name] = SpanGroup(doc, name=self.name, spans=spans, attrs={"scores": scores})
        blocked = [doc[x.i : x.i + 1] for x in doc if x.ent_iob_ == "B" and not x.ent_type]
        free = [span for span in spans if not any(x.ent_iob_ in ("B", "I") for x in span)]
        doc.set_ents([*doc.ents, *filter_spans(free)], blocked=blocked)


def _has_sentences(doc: Doc) -> bool:
    return doc.has_annotation("SENT_START")


def _sentences(doc: Doc) -> list[list[Any]]:
    parts = doc.sents if _has_sentences(doc) else [doc]
    return [tokens for part in parts if (tokens := [x for x in part if not x.is_space])]
