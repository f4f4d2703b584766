"""A file's text with the predictions written into it, line for line."""

import re
from collections.abc import Iterable, Iterator

import numpy as np

from trfkit._core.errors import ParameterError
from trfkit._io.columns import TokenTable
from trfkit._io.text import Block
from trfkit._native.core import Lexicon
from trfkit._tagging.chain.decoding import Decoder, Prediction
from trfkit._tagging.features.combined import FeatureBatch
from trfkit._tagging.inputs.batch import TokenBatch

_CONFIDENCE = ("Confidence", "SpanConfidence", "SequenceConfidence")
_OWN_FIGURE = re.compile(rf"({'|'.join(_CONFIDENCE)}|Best\d+(Probability)?)=")


def tagged_text(
    decoder: Decoder,
    batch: FeatureBatch,
    *,
    confidence: bool,
    nbest: int | None,
    misc: bool = False,
) -> bytes:
    read, labels = batch.read, decoder.chain.labels
    if read.characters is not None:
        return read.characters.spaced(decoder.viterbi(batch))
    assert read.text is not None
    table, fields = read.text, read.plan.fields if read.plan else ()
    if misc and ("MISC" not in fields or fields[read.plan.label] == "MISC"):
        raise ParameterError("--misc needs CoNLL-U whose MISC field is not the label; leave it out")

    names: list[str] = []
    figures: list[list[str]] = []  # For each option, each token's cells with tabs between them.
    if confidence:
        predictions, numbers = decoder.predictions(batch), {x: k for k, x in enumerate(labels)}
        path = np.array([numbers[x] for each in predictions for x in each.labels], np.int32)
        names += _CONFIDENCE
        figures.append([cell for each in predictions for cell in _confidence(each)])
    else:
        path = decoder.viterbi(batch)
    if nbest is not None:
        names += (f"Best{k + 1}{end}" for k in range(nbest) for end in ("", "Probability"))
        figures.append([x for each in decoder.nbest(batch, nbest) for x in _paths(each, nbest)])

    if not figures or fields:
        text = table.labelled(Lexicon(map(str, labels)), path, read.plan.label if fields else None)
        if not figures:
            return _with_header(text, read, names)
        table = read.plan.parse(Block(text, 1))
    else:
        figures.insert(0, [str(labels[number]) for number in path.tolist()])
    cells = map("\t".join, zip(*figures, strict=True))
    if misc:
        column = fields.index("MISC")
        merged = (
            _misc(old, names, new) for old, new in zip(table.column(column), cells, strict=True)
        )
        return _written(table, merged, column)
    return _with_header(_written(table, cells, None), read, names)


def _confidence(prediction: Prediction) -> Iterator[str]:
    """The probabilities of each token's label, of its span and of its sequence."""
    spans = ["_"] * len(prediction.labels)
    for start, end, _, probability in prediction.spans:
        spans[start:end] = [f"{probability:.6g}"] * (end - start)
    for token, span in zip(prediction.token_probabilities, spans, strict=True):
        yield f"{token:.6g}\t{span}\t{prediction.probability:.6g}"


def _paths(ranked: list[tuple[list, float]], count: int) -> Iterator[str]:
    """Each token's label on each path, with the path's probability."""
    cells = [[f"{label}\t{chance:.6g}" for label in labels] for labels, chance in ranked]
    cells += [["_\t0"] * len(cells[0])] * (count - len(cells))
    return map("\t".join, zip(*cells, strict=True))


def _misc(old: str, names: list[str], cells: str) -> str:
    """The field with the figures in place of any earlier ones. A bar in a label becomes a comma."""
    kept = [item for item in old.split("|") if item != "_" and not _OWN_FIGURE.match(item)]
    pairs = zip(names, cells.replace("|", ",").split("\t"), strict=True)
    return "|".join([*kept, *(f"{name}={value}" for name, value in pairs if value != "_")])


def _written(table: TokenTable, cells: Iterable[str], column: int | None) -> bytes:
    lexicon = Lexicon()
    return table.labelled(lexicon, np.fromiter(map(lexicon.add, cells), np.int32), column)


def _with_header(text: bytes, read: TokenBatch, names: list[str]) -> bytes:
    """Reading left the header out. It goes back, with names for the new columns."""
    layout = read.plan and read.plan.layout
    if not (read.is_first and layout and layout.names):
        return text
    header = layout.header_line if layout.is_plain else "\t".join(layout.names)
    return "\t".join([header, "predicted", *names]).encode() + b"\n" + text.removeprefix(b"\n")
