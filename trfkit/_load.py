"""Opening a model of any kind."""

import os
import pkgutil
from collections.abc import Collection
from typing import Any

from trfkit._core.errors import ModelFileError
from trfkit._io import store
from trfkit._io.text import Source, is_stream, name_of, start_of

# Classes are named, not imported, so that opening one kind does not pay for the others.
_KINDS = {
    "crf": "trfkit._tagging.crf:CRF",
    "memm": "trfkit._tagging.memm:MEMM",
    "hmm": "trfkit._tagging.hmm:HMM",
    "trf": "trfkit._trf.model:TRFLanguageModel",
    "ngram": "trfkit._ngram.model:NgramLanguageModel",
    "interpolated": "trfkit._mixture.model:InterpolatedLanguageModel",
    "maxent": "trfkit._maxent.model:MaxEnt",
    "confidence": "trfkit.asr:ConfidenceModel",
    "markov-network": "trfkit.fields:MarkovNetwork",
    "ising": "trfkit.fields:Ising",
    "tree-crf": "trfkit.fields:TreeCRF",
    "rbm": "trfkit.fields:RBM",
    "dbn": "trfkit.fields:DBN",
}
_TAGGER_READERS = {
    b"lCRF": "trfkit._tagging.crfsuite_model:read_model",
    b"#mdl#": "trfkit._tagging.text_models:read_wapiti",
    b"version: 100": "trfkit._tagging.text_models:read_crfpp",
    b"d\0\0\0\0\0\0\0": "trfkit._tagging.text_models:refuse_binary_crfpp",
}
_FAMILIES = {"tagger": ("crf", "memm", "hmm"), "language model": ("trf", "ngram", "interpolated")}


def load(path: Source, *, expect: str | Collection[str] = ()) -> Any:
    """Open a model that trfkit saved, an ARPA file, or a model of CRFsuite, Wapiti or CRF++.

    With `expect`, any other model is refused. It is "tagger", "language model", or one or more of
    the kinds that `describe` gives.
    """
    model, wanted = _open(path), [expect] if isinstance(expect, str) else expect
    if wanted and not any(model._kind in _FAMILIES.get(each, [each]) for each in wanted):
        names = (each if each in _FAMILIES else f"model of the kind {each}" for each in wanted)
        found = f"{name_of(path)} holds a model of the kind {model._kind}"
        raise ModelFileError(f"{found}; give a {' or a '.join(names)}")
    return model


def describe(path: Source) -> dict[str, Any]:
    """What a model file holds: its kind, format and size, and the model's own facts."""
    model = load(path)
    # ARPA and CRFsuite files open too, and have no version of ours.
    version = store.version_of(path) if store.is_model_file(path) else None
    size = None if is_stream(path) else os.path.getsize(path)
    return {"kind": model._kind, "format_version": version, "bytes": size} | model._describe()


def _open(path: Source) -> Any:
    if not store.is_model_file(path):
        start = start_of(path)
        for mark, reader in _TAGGER_READERS.items():
            if start.startswith(mark):
                return pkgutil.resolve_name(reader)(path)
        if is_stream(path) or pkgutil.resolve_name("trfkit._ngram.arpa:is_arpa")(path):
            return pkgutil.resolve_name(_KINDS["ngram"]).from_arpa(path)
    contents = store.read(path)
    if contents.kind not in _KINDS:
        raise ModelFileError(
            f"{os.fspath(path)} holds a {contents.kind!r}, which this release cannot open as a "
            "model; give a finished model, or upgrade trfkit"
        )
    model_class = pkgutil.resolve_name(_KINDS[contents.kind])
    try:
        state = contents.meta["state"], dict(contents.arrays)
        return model_class._build(contents.meta["params"], state)
    except (AttributeError, LookupError, TypeError, ValueError, OverflowError) as error:
        raise store.damaged(path, error) from None
