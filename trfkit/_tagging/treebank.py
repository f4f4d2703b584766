"""What a tagger needs besides its tags to turn text into CoNLL-U.

One CRF marks where tokens and sentences end, another says how a token divides into words, and
lemmas come from rules for endings.

A multiword token divides by the number of letters in its later words, or by a list, as French `du`
does. A known form keeps its lemma. Any other changes its ending as forms with that ending and those
tags do, preferring a lemma that the treebank has.
"""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, chain, count, pairwise
from typing import Any, NamedTuple

import numpy as np

from trfkit._core.errors import ParameterError
from trfkit._estimator import State
from trfkit._io.columns import CONLLU_FIELDS, TokenTable
from trfkit._io.text import Block
from trfkit._metrics.evaluation import Evaluation
from trfkit._metrics.treebank import (
    FORM,
    LEMMA,
    SurfaceToken,
    TreebankSentence,
    read_sentences,
    treebank_scores,
    words_of,
)
from trfkit._tagging.chain.model import Chain
from trfkit._tagging.inputs.batch import ColumnSpec, Input, Job, Schema, Spec, TokenBatch
from trfkit._tagging.inputs.cutting import piece_pattern, plain_apostrophes
from trfkit._tagging.inputs.documents import DocumentInput
from trfkit._tagging.inputs.files import ColumnPlan, column_batch, conllu_plan
from trfkit._tagging.inputs.labels import LabelCoder
from trfkit._tagging.lemmas import Lemmatizer

# From a template's lines, X and y, a trained CRF.
Train = Callable[[list[str], list[Any], list[Any]], Chain]

# A piece is a run of letters, a run of digits, or any other character. Column 1 says whether a
# space follows it. Column 2 has one mark for all that end a sentence, or open or close a quotation.
_BOUNDARY_TEMPLATE = """
@pairs all
@l2 0.05
@plateau 0.003
B
Ugap:%x[0,1]
Ugaps:%x[-1,1]%x[0,1]%x[1,1]
Uw[-2]:%lower[-2,0]%x[0,1]%shape[0,0]
Uw[-1]:%x[-1,0]%x[0,1]%shape[0,0]
Uw[0]:%x[0,0]%x[0,1]
Uw[1]:%x[0,1]%x[1,0]
Uw[2]:%shape[0,0]%x[0,1]%lower[2,0]
Uw[-1,0]:%lower[-1,0]%x[-1,1]%lower[0,0]%x[0,1]
Uw[0,1]:%lower[0,0]%x[0,1]%lower[1,0]
Us[0,1]:%shape[0,0]%x[0,1]%shape[1,0]
Us[-1,1]:%shape[-1,0,4]%x[-1,1]%shape[0,0]%x[0,1]%shape[1,0]
Us[0,2]:%shape[0,0]%x[0,1]%shape[1,0]%x[1,1]%shape[2,0]
Us[-2,0]:%shape[-2,0]%x[-2,1]%shape[-1,0]%x[-1,1]%shape[0,0]%x[0,1]
Us[0,3]:%shape[0,0,4]%x[0,1]%shape[1,0]%x[1,1]%shape[2,0]%x[2,1]%shape[3,0]
Uk[0,1]:%shape[0,2]%x[0,1]%shape[1,2]
Uk[-1,1]:%shape[-1,2]%shape[0,2]%x[0,1]%shape[1,2]
Uk[0,2]:%shape[0,2]%x[0,1]%shape[1,2]%shape[2,2]
Uend[-1]:%suffix[-1,0,2]%shape[0,0]%x[0,1]
Uend[0]:%suffix[0,0,2]%x[0,1]%shape[1,0]
Ulast:%beyond[1,0]
"""
_DIVISION_TEMPLATE = [
    *("@pairs seen", "@l2 0.05", "@plateau 0.003", "Ubias", "Uw:%lower[0,0]", "Us:%shape[0,0]"),
    *(f"Uend{size}:%suffix[0,0,{size}]" for size in range(1, 9)),
    *(f"Ustart{size}:%prefix[0,0,{size}]/%suffix[0,0,2]" for size in (3, 5)),
    *(f"Uw[{at}]:%lower[{at},0]/%suffix[0,0,2]" for at in (-1, 1)),
    *(f"Uend[{at}]:%suffix[{at},0,2]/%suffix[0,0,2]" for at in (-1, 1)),
    "Unext:%shape[1,0]/%suffix[0,0,3]",
]
_TERMINAL, _QUOTES = frozenset(".?!…。？！؟۔।"), frozenset('"“”„«»')
_INSIDE, _TOKEN_END, _SENTENCE_END = "inside", "token", "sentence"
_WHOLE, _LISTED = "whole", "listed"  # Any other division gives the lengths of the later words.
_MIN_DIVISIONS = 5  # A rarer one is listed for its own tokens alone.
_BLANKS = "\t_" * 7 + "\t"  # From LEMMA to DEPS.
_PARAGRAPH_SENTENCES = 20  # Where a treebank marks no paragraphs.


class TextToken(NamedTuple):
    start: int
    end: int
    words: list[str]


@dataclass(frozen=True)
class TextSplitter:
    """Splits paragraphs into sentences, tokens and words."""

    boundaries: Chain
    divisions: Chain | None  # None if every token is one word.
    listed: dict[str, list[str]]  # The words of some tokens, in lower case.
    knows_spaces: bool  # Whether the treebank said where its text had none.

    @classmethod
    def learn(cls, sentences: list[TreebankSentence], train: Train) -> "TextSplitter":
        tokens = [token for each in sentences for token in each.tokens]
        knows_spaces, X, y = not all(token.space_after for token in tokens), [], []
        for paragraph in paragraphs(sentences, _PARAGRAPH_SENTENCES):
            ends, text = {}, ""
            for sentence in paragraph:
                for token in sentence.tokens:
                    ends[len(text := text + token.form)] = _TOKEN_END
                    text += " " * token.space_after
                ends[len(text.rstrip(" "))] = _SENTENCE_END
            places, columns = _pieces(text, knows_spaces)
            X.append(columns)
            y.append([ends.get(end, _INSIDE) for _, end in places])
        counts, listed = Counter(map(_division, tokens)), defaultdict[str, Any](Counter)

        def label(token: SurfaceToken) -> str:
            division = _division(token)
            if division == _LISTED or (division != _WHOLE and counts[division] < _MIN_DIVISIONS):
                listed[token.form.lower()][tuple(word[FORM].lower() for word in token.words)] += 1
                return _LISTED
            return division

        labels = [list(map(label, each.tokens)) for each in sentences]
        forms = [[plain_apostrophes(x.form) for x in each.tokens] for each in sentences]
        return cls(
            train(_BOUNDARY_TEMPLATE.splitlines(), X, y),
            train(_DIVISION_TEMPLATE, forms, labels) if counts.keys() - {_WHOLE} else None,
            {form: list(found.most_common(1)[0][0]) for form, found in listed.items()},
            knows_spaces,
        )

    def split(self, texts: Sequence[str]) -> list[list[list[TextToken]]]:
        """Each paragraph's sentences."""
        pieces = [_pieces(text, self.knows_spaces) for text in texts]
        labels = iter(_labels(self.boundaries, [[*chain(*own)] for _, own in pieces], 3))
        result: list[list[list[TextToken]]] = []
        for text, (places, _) in zip(texts, pieces, strict=True):
            result.append(sentences := [])
            tokens, first = [], None
            for (start, end), label in zip(places, labels, strict=False):
                first, is_last = start if first is None else first, end == places[-1][1]
                if label != _INSIDE or is_last or (text[end].isspace() and not self.knows_spaces):
                    tokens.append(TextToken(first, end, [" ".join(text[first:end].split())]))
                    first = None
                if label == _SENTENCE_END or is_last:
                    sentences.append(tokens)
                    tokens = []
        if self.divisions is not None:
            flat = [sentence for paragraph in result for sentence in paragraph]
            forms = [[plain_apostrophes(token.words[0]) for token in each] for each in flat]
            found = _labels(self.divisions, forms, 1)
            for token, division in zip((x for each in flat for x in each), found, strict=True):
                if division != _WHOLE:
                    token.words[:] = self._divided(token.words[0], division)
        return result

    def conllu(self, texts: Iterable[tuple[str, str]]) -> bytes:
        """Named texts as CoNLL-U with no tags. A line is a paragraph."""
        names, lines = list[str](), list[str]()
        for name, text in texts:
            own = unicodedata.normalize("NFC", text).split("\n")  # The format demands that form.
            names += [name] if len(own) == 1 else (f"{name}-{k + 1}" for k in range(len(own)))
            lines += (" ".join(line.split()) for line in own)
        rows = []
        for name, text, sentences in zip(names, lines, self.split(lines), strict=True):
            rows += ["# newpar"] * bool(sentences)
            for k, tokens in enumerate(sentences, 1):
                own_text, number = text[tokens[0].start : tokens[-1].end], 1
                rows += f"# sent_id = {name}-{k}", f"# text = {own_text}"
                for start, end, words in tokens:
                    misc = "_" if text[end : end + 1] in " " else "SpaceAfter=No"
                    if len(words) > 1:
                        rows.append(
                            f"{number}-{number + len(words) - 1}\t{text[start:end]}{_BLANKS}{misc}"
                        )
                        misc = "_"
                    for word in words:
                        rows.append(f"{number}\t{word}{_BLANKS}{misc}")
                        number += 1
                rows.append("")
        return "\n".join([*rows, ""]).encode(errors="replace")

    def _divided(self, form: str, division: str) -> list[str]:
        if division == _LISTED:
            first, *rest = self.listed.get(form.lower(), [form])
            return [first.capitalize() if rest and form[0].isupper() else first, *rest]
        cuts = [len(form) - x for x in accumulate(map(int, reversed(division.split())))]
        if cuts[-1] <= 0 or " " in form:
            return [form]
        return [form[a:b] for a, b in pairwise([0, *cuts[::-1], len(form)])]


class SplitText(Input):
    """Raw text, read as the CoNLL-U that a splitter makes of it."""

    def __init__(self, source: DocumentInput, splitter: TextSplitter) -> None:
        self.name, self._source, self._splitter = source.name, source, splitter

    def jobs(self, spec: Spec, coder: LabelCoder | None, *, grow: bool) -> Iterator[Job]:
        if coder is not None or not isinstance(spec, ColumnSpec) or spec.needed > 1:
            raise ParameterError(f"{self.name} is raw text, with only words to read; give CoNLL-U")
        plan, numbers = conllu_plan(self.name, CONLLU_FIELDS, {}, None, spec.schema), count(1)
        for batch in self._source.texts():
            named = [(str(next(numbers)), text) for _, text in batch]
            yield partial(_split_batch, self._splitter, named, plan)


def _split_batch(splitter: TextSplitter, named: Any, plan: ColumnPlan, spec: Spec) -> TokenBatch:
    return column_batch(Block(splitter.conllu(named), 1), plan, None, False, spec)


class TreebankParts(NamedTuple):
    """The lemmatiser that goes with a model's tags, and for raw text the splitter."""

    lemmatizer: Lemmatizer
    splitter: TextSplitter | None

    @classmethod
    def learn(cls, conllu: bytes, schema: Schema, train: Train) -> "TreebankParts":
        sentences, places = read_sentences(conllu), _tag_places(schema)
        words = words_of(sentences)
        triples = ((x[FORM], " ".join(x[at] for at in places), x[LEMMA]) for x in words)
        splitter = TextSplitter.learn(sentences, train) if schema.task == "all" else None
        return cls(Lemmatizer.learn(triples), splitter)

    def scored(self, result: Evaluation, conllu: bytes, spec: Any, predict: Any) -> Evaluation:
        """With a treebank's scores: from its text if there is a splitter, else from its words."""
        gold = read_sentences(conllu)
        if self.splitter is not None:
            texts = ("".join(each.text for each in own) for own in paragraphs(gold))
            conllu = self.splitter.conllu(("", text) for text in texts)
        system = read_sentences(conllu)
        sentences = [words_of([each]) for each in system]
        predicted = predict([[word[FORM] for word in words] for words in sentences])
        places = _tag_places(spec.schema)
        for word, label in zip(chain(*sentences), chain(*predicted), strict=True):
            word[LEMMA:] = self.lemmatizer.lemma(word[FORM], label), "_", "_", "_"
            for at, value in zip(places, label.split(" "), strict=False):
                word[at] = value
        if (scores := treebank_scores(gold, system)) and spec.schema.task == "only lemmas":
            result = replace(result, accuracy=scores["lemmas"])
        return replace(result, treebank=scores)

    def spans(self, text: str, predict_confidence: Any) -> list[dict[str, Any]]:
        """A span for each word of a text. Words that are not its token's parts get all of it."""
        assert self.splitter is not None
        lines, spans = text.split("\n"), list[dict[str, Any]]()
        origins = accumulate((len(line) + 1 for line in lines), initial=0)
        sentences = [
            (at, x)
            for at, own in zip(origins, self.splitter.split(lines), strict=False)
            for x in own
        ]
        found = predict_confidence(
            [[x for token in own for x in token.words] for _, own in sentences]
        )
        for number, ((origin, tokens), prediction) in enumerate(zip(sentences, found, strict=True)):
            answers = zip(prediction.labels, prediction.token_probabilities, strict=True)
            for start, end, words in tokens:
                ends = list(accumulate(map(len, words), initial=origin + start))
                are_parts = "".join(words) == text[origin + start : origin + end]
                for k, (word, (label, chance)) in enumerate(zip(words, answers, strict=False)):
                    a, b = ends[k : k + 2] if are_parts else (origin + start, origin + end)
                    span = {"start": a, "end": b, "label": label, "text": text[a:b]}
                    lemma = self.lemmatizer.lemma(word, label)
                    spans.append(
                        span | {"confidence": round(chance, 6), "lemma": lemma, "sentence": number}
                    )
        return spans

    def state(self) -> State:
        meta: dict[str, Any] = {}
        arrays = {"lemmas": self.lemmatizer.stored}
        if (splitter := self.splitter) is not None:
            meta = {"listed": splitter.listed, "knows_spaces": splitter.knows_spaces}
            for name in "boundaries", "divisions":
                meta[name], own = crf.state() if (crf := getattr(splitter, name)) else (None, {})
                arrays |= {f"{name}.{key}": array for key, array in own.items()}
        return meta, arrays

    @classmethod
    def restore(cls, meta: dict[str, Any], arrays: dict[str, np.ndarray]) -> "TreebankParts":
        def crf(name: str) -> Any:
            own = {k.partition(".")[2]: x for k, x in arrays.items() if k.startswith(f"{name}.")}
            is_absent = name == "divisions" and not meta[name]
            return None if is_absent else Chain.restore(meta[name], own, False)

        if not meta:
            return cls(Lemmatizer(arrays["lemmas"]), None)
        listed = {
            form: [str(words[0]), *map(str, words[1:])] for form, words in meta["listed"].items()
        }
        splitter = TextSplitter(crf("boundaries"), crf("divisions"), listed, meta["knows_spaces"])
        return cls(Lemmatizer(arrays["lemmas"]), splitter)


def paragraphs(
    sentences: list[TreebankSentence], unmarked: int | None = None
) -> Iterator[list[TreebankSentence]]:
    """Group sentences as the treebank marks them, or else `unmarked` at a time, or all."""
    firsts = [at for at, each in enumerate(sentences) if at and each.starts_paragraph]
    firsts = firsts or [*range(unmarked, len(sentences), unmarked)] if unmarked else firsts
    return (sentences[a:b] for a, b in pairwise([0, *firsts, len(sentences)]))


def _tag_places(schema: Schema) -> list[int]:
    return [CONLLU_FIELDS.index(name) for name in str(schema.field).split(",")]


def _pieces(text: str, knows_spaces: bool) -> tuple[list[tuple[int, int]], list[tuple[str, ...]]]:
    """Where the pieces are, and the columns of each."""
    places = [found.span() for found in piece_pattern(r"\p{L}|\p{N}").finditer(text)]
    columns: list[tuple[str, ...]] = []
    is_quoted = False
    for start, end in places:
        piece, touches = text[start:end], bool(text[end : end + 1].strip())
        kind = "." if piece in _TERMINAL else piece
        if piece in _QUOTES:  # Its spacing shows which it is, or else the quote before it.
            is_spaced = not text[start - 1 : start].strip()
            kind = "(" if (is_quoted := touches if touches == is_spaced else not is_quoted) else ")"
        columns.append((piece, "+" if knows_spaces and touches else "_", kind))
    return places, columns


def _labels(crf: Chain, sequences: list[list[str]], columns: int) -> list[Any]:
    """The labels of all the sequences' tokens, end to end."""
    starts = [0, *accumulate(len(fields) // columns for fields in sequences)]
    table = TokenTable.of([field for fields in sequences for field in fields], columns, starts)
    rows = crf.features.encode(TokenBatch(table, table.starts)).rows
    return np.array(crf.labels, object)[crf.viterbi(rows, table.starts)].tolist()


def _division(token: SurfaceToken) -> str:
    words = [word[FORM] for word in token.words]
    if len(words) == 1:
        return _WHOLE
    return " ".join(str(len(x)) for x in words[1:]) if "".join(words) == token.form else _LISTED
