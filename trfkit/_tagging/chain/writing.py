"""A file's text with the predictions written into it, line for line."""

from collections.abc import Iterator

import numpy as np

from trfkit._io.columns import CONLLU, Table
from trfkit._io.text import Block
from trfkit._native.core import Lexicon
from trfkit._tagging.chain.decoding import Decoder, Prediction
from trfkit._tagging.features.combined import FeatureBatch


def tagged_text(
    decoder: Decoder, batch: FeatureBatch, *, confidence: bool, nbest: int | None
) -> bytes:
    path, read = decoder.viterbi(batch), batch.read
    if read.characters is not None:
        return read.characters.spaced(path)
    assert read.text is not None
    names = list(map(str, decoder.chain.labels))
    if not confidence and nbest is None:
        return read.text.labelled(Lexicon(names), path, read.label_column)

    table, columns = read.text, []
    if read.label_column is None:
        columns.append([names[label] for label in path.tolist()])
    else:
        filled = table.labelled(Lexicon(names), path, read.label_column)
        table = CONLLU.parse(Block(filled, 1), "the output")
    if confidence:
        columns.append([cell for each in decoder.predictions(batch) for cell in _confidence(each)])
    if nbest is not None:
        columns.append(
            [cell for each in decoder.nbest(batch, nbest) for cell in _paths(each, nbest)]
        )
    return _appended(table, list(map("\t".join, zip(*columns, strict=True))))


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


def _appended(table: Table, cells: list[str]) -> bytes:
    lexicon = Lexicon()
    return table.labelled(lexicon, np.fromiter(map(lexicon.add, cells), np.int32, len(cells)))
