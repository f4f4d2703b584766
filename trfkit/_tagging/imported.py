"""The models of CRFsuite, Wapiti and CRF++, as taggers.

The last two list their templates and then their attributes by whole name. An attribute has a run
of weights: one for each label, or for each pair of labels, or in Wapiti both in turn.
"""

import contextlib
import os
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from trfkit._core.errors import InputError, ModelFileError
from trfkit._io import crfsuite
from trfkit._io.text import Source
from trfkit._native.core import Lexicon
from trfkit._tagging.chain.model import Chain, Outcome, arrange, make_keys, pair_targets
from trfkit._tagging.crf import CRF, MEMM
from trfkit._tagging.features.combined import FeatureSet
from trfkit._tagging.features.source import NamedSource
from trfkit._tagging.features.templates import Templates, TemplateSource
from trfkit._tagging.inputs.batch import AttributeSpec, Schema
from trfkit._tagging.inputs.files import MAX_COLUMNS
from trfkit._tagging.inputs.labels import MAX_LABELS

_WAPITI_MEMM = 1
_MATCHING = re.compile(rb"%[mM]\[")


class _Listing(NamedTuple):
    labels: list[bytes]
    templates: list[bytes]
    names: list[bytes]  # A name that starts with b or B is of an attribute for pairs.
    firsts: np.ndarray  # Where each one's weights start, rising.
    places: np.ndarray  # Of the weights that are not 0, rising.
    values: np.ndarray


def read_crfsuite(path: Source) -> CRF:
    """The CRFsuite model in that file, with its weights rounded to single precision."""
    name = os.fspath(path)
    with open(path, "rb") as file:
        return from_crfsuite(crfsuite.parse(file.read(), name), name)


def from_crfsuite(stored: crfsuite.StoredModel, name: str) -> CRF:
    labels = len(stored.labels)
    if labels > MAX_LABELS:
        raise ModelFileError(
            f"{name} has {labels:,} labels, and trfkit takes {MAX_LABELS:,} at most; "
            "train it again with fewer"
        )
    count, states, steps = len(stored.attributes), stored.states, stored.transitions
    is_used = steps.weights != 0
    pairs = pair_targets(steps.sources, steps.labels, labels)[is_used]
    keys = np.concatenate([make_keys(states.sources, states.labels), make_keys(count, pairs)])
    values = np.concatenate([states.weights, steps.weights[is_used]])
    graph = np.zeros((labels + 2, labels), np.float32)
    weights, order, places = arrange(keys, np.zeros(count, bool), np.zeros(count, int), graph)
    features, model = FeatureSet(NamedSource(stored.attributes).select(order)), CRF()
    model._chain = Chain(features, weights.with_values(values[places]), list(stored.labels))
    model._outcome = Outcome(len(keys))
    return model


def to_crfsuite(model: CRF) -> crfsuite.StoredModel:
    """A CRF over named features, less its zeros and its attributes that have no other weight."""
    features, weights = model._chain.features, model._chain.weights
    places = np.flatnonzero(weights.values[: weights.offsets[weights.attributes]])
    owners = weights.owners()[places]
    is_first = np.diff(owners, prepend=-1) > 0
    if is_first.sum() < weights.attributes:
        features = features.select(owners[is_first])
    assert isinstance(features.spec, AttributeSpec)
    transitions = model.transitions_
    pairs = np.nonzero(transitions)
    return crfsuite.StoredModel(
        list(map(str, model.classes_)),
        features.spec.lexicon,
        crfsuite.Features(is_first.cumsum() - 1, weights.targets[places], weights.values[places]),
        crfsuite.Features(pairs[0], pairs[1], transitions[pairs]),
    )


def read_wapiti(path: Source) -> CRF | MEMM:
    with _reading(path, "Wapiti") as lines:
        *kind, weight_count = map(int, next(lines).removeprefix(b"#mdl#").split(b"#"))
        count, _, *is_maxent = map(int, next(lines).removeprefix(b"#rdr#").split(b"/"))
        templates = _netstrings(lines, count)
        labels, listed = (_netstrings(lines, int(next(lines)[5:])) for _ in range(2))
        entries = [next(lines).split(b"=") for _ in range(weight_count)]
        places = np.array([int(place) for place, _ in entries], np.int64)
        values = np.array([float.fromhex(value.decode()) for _, value in entries])
        if next(lines) or any(lines):
            raise ValueError("its last weight is cut short, or more follows it")
        if any(line[1:2] == b"*" for line in templates) or (
            not templates and any(name.startswith(b"*") for name in listed)
        ):
            raise InputError(
                "trfkit reads a * only as the first character of a pattern; train it again with "
                "a u and a b in its place"
            )
        names = _unstarred(listed)
        sizes = _sizes(names, len(labels))
        if len(places) and not 0 <= places.min() <= places.max() < sizes.sum():
            raise ValueError("a weight is for no feature")
        listing = _Listing(
            labels, _unstarred(templates), names, sizes.cumsum() - sizes, places, values
        )
        model = MEMM() if kind == [_WAPITI_MEMM] else CRF()
        return _filled(model, listing, "wapiti", has_prefixes=is_maxent == [1])


def read_crfpp(path: Source) -> CRF | MEMM:
    with _reading(path, "CRF++") as lines:
        header, labels, templates, entries = (list(iter(lines.__next__, b"")) for _ in range(4))
        size = int(dict(line.split(b": ") for line in header)[b"maxid"])
        weights, rest = list(iter(lines.__next__, b"")), list(lines)
        numbered = sorted((int(n), name) for n, name in (line.split(b" ", 1) for line in entries))
        firsts, names = np.array([n for n, _ in numbered]), [x.rstrip() for _, x in numbered]
        is_whole = len(weights) == size and len(weights[-1].partition(b".")[2]) >= 16
        if any(rest) or not is_whole:
            raise ValueError(f"it should end with {size:,} weights")
        if not np.array_equal(
            np.append(firsts, size), np.append(0, _sizes(names, len(labels)).cumsum())
        ):
            raise ValueError("its features do not fit its weights")
        values = np.array(weights, np.float64)
        places = np.flatnonzero(values)
        listing = _Listing(labels, templates, names, firsts, places, values[places])
        return _filled(CRF(), listing, "crf++")


@contextlib.contextmanager
def _reading(path: Source, program: str) -> Iterator[Iterator[bytes]]:
    """A model's lines as bytes, since Wapiti's patterns can cut a character in two."""
    name = os.fspath(path)
    try:
        yield iter(Path(path).read_bytes().replace(b"\r\n", b"\n").split(b"\n"))
    except InputError as error:
        raise ModelFileError(f"{name} is a model of {program}, but {error}") from None
    except UnicodeDecodeError:
        raise ModelFileError(
            f"{name} was not trained on UTF-8; convert it with iconv, or train it again"
        ) from None
    except (LookupError, ValueError, OverflowError, RuntimeError, StopIteration) as error:
        cause = "it ends too soon" if isinstance(error, RuntimeError | StopIteration) else error
        raise ModelFileError(
            f"{name} is a damaged model of {program} ({cause}); copy it again"
        ) from None


def _netstrings(lines: Iterator[bytes], count: int) -> list[bytes]:
    """Read strings written `length:text,`. Lengths are ignored, as iconv changes them."""
    strings = [next(lines).partition(b":")[2] for _ in range(count)]
    if not all(string.endswith(b",") for string in strings):
        raise ValueError("a name is cut short")
    return [string[:-1] for string in strings]


def _unstarred(names: list[bytes]) -> list[bytes]:
    return [
        x for name in names for x in ((b"u" + name, b"b" + name) if name[:1] == b"*" else (name,))
    ]


def _is_edge(names: list[bytes]) -> np.ndarray:
    return np.array([name[:1] in b"bB" for name in names], bool)


def _sizes(names: list[bytes], labels: int) -> np.ndarray:
    return np.where(_is_edge(names), labels * labels, labels).astype(np.int64)


def _filled(
    model: CRF | MEMM, listing: _Listing, edges: str, has_prefixes: bool = False
) -> CRF | MEMM:
    labels, count = [label.decode() for label in listing.labels], len(listing.names)
    if not 0 < len(set(labels)) == len(labels) or not np.isfinite(listing.values).all():
        raise ValueError("its labels or its weights are impossible")
    if len(labels) > MAX_LABELS:
        raise InputError(f"it has {len(labels):,} labels, and trfkit takes {MAX_LABELS:,} at most")
    owners = np.searchsorted(listing.firsts, listing.places, "right") - 1
    before, after = np.divmod(listing.places - listing.firsts[owners], len(labels))
    keys, values = make_keys(owners, pair_targets(before, after, len(labels))), listing.values

    # A template for pairs that has no macro is the plain transitions, which are far faster.
    for_pairs = [line.rstrip() for line in listing.templates if line[:1] in b"bB"]
    plain = Counter(line for line in for_pairs if b"%" not in line)
    times = np.array([plain[name] for name in listing.names])[owners]
    kept = (times == 0) | (plain.total() < len(for_pairs))
    shared = make_keys(count, keys[times > 0] & 0xFFFFFFFF)
    keys, places = np.unique(np.append(keys[kept], shared), return_inverse=True)
    values = np.bincount(places, np.append(values[kept], (values * times)[times > 0]))

    graph = np.zeros((len(labels) + 2, len(labels)), np.float32)
    weights, order, places = arrange(keys, _is_edge(listing.names), np.zeros(count, int), graph)
    names = [listing.names[number] for number in order.tolist()]
    if listing.templates:
        source: TemplateSource | NamedSource = _template_source(listing.templates, names, edges)
    else:
        source = NamedSource(Lexicon(name[has_prefixes:].decode() for name in names))
    chain = Chain(
        FeatureSet(source), weights.with_values(values[places]), list(labels), model._local
    )
    model._chain, model._outcome = chain, Outcome(len(keys))
    return model


def _template_source(lines: list[bytes], names: list[bytes], edges: str) -> TemplateSource:
    cutting = tuple(line.partition(b"%")[0] for line in lines if _MATCHING.search(line))
    b"\n".join(name for name in names if not name.startswith(cutting)).decode()
    given = [f"@edges {edges}", "@keys names", *(line.decode() for line in lines)]
    templates = Templates("its templates", given)
    columns = max(templates.compile(MAX_COLUMNS, MAX_COLUMNS)[1], default=0) + 1
    return TemplateSource.of_names(templates, Schema(columns, columns, is_open=True), names)
