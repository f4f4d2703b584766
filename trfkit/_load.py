"""Opening a model of any kind."""

import os
import pkgutil
from collections.abc import Collection
from typing import Any

from trfkit._core.errors import ModelFileError, ParameterError
from trfkit._estimator import Estimator
from trfkit._io import formats, store
from trfkit._io.text import Source, is_stream, name_of, start_of

# Classes are named, not imported, so that opening one kind does not pay for the others.
_KINDS = {
    "crf": "trfkit._tagging.crf:CRF",
    "memm": "trfkit._tagging.crf:MEMM",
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
# For other programs' models, by their names in the registry of formats.
_READERS = {
    "arpa": "trfkit._ngram.model:NgramLanguageModel.from_arpa",
    "kenlm": "trfkit._ngram.kenlm:KenLMModel",
    "crfsuite-model": "trfkit._tagging.imported:read_crfsuite",
    "wapiti": "trfkit._tagging.imported:read_wapiti",
    "crfpp": "trfkit._tagging.imported:read_crfpp",
}
_FAMILIES = {
    "tagger": ("crf", "memm", "hmm"),
    "language model": ("trf", "ngram", "interpolated", "kenlm"),
}


def load(
    path: Source, *, expect: str | Collection[str] = (), tokenizer: Source | None = None
) -> Any:
    """Open a model that trfkit saved, an ARPA file, or a model of KenLM, CRFsuite, Wapiti or CRF++.

    With `expect`, any other model is refused. It is "tagger", "language model", or one or more of
    the kinds that `describe` gives. `tokenizer` is the one that cut an ARPA or KenLM model's text.

    Wapiti's CRFs and MEMMs, and the text models of `crf_learn -t`, must be in UTF-8. They tag as
    those programs do, but for ties within single precision, and take the last column for the label.
    """
    model, wanted = _open(path, tokenizer), [expect] if isinstance(expect, str) else expect
    if wanted and not any(model._kind in _FAMILIES.get(each, [each]) for each in wanted):
        names = (each if each in _FAMILIES else f"model of the kind {each}" for each in wanted)
        found = f"{name_of(path)} holds a model of the kind {model._kind}"
        raise ModelFileError(f"{found}; give a {' or a '.join(names)}")
    return model


def describe(path: Source | Estimator) -> dict[str, Any]:
    """Return a dict of facts about a fitted model or a model's file, as `trfkit info` shows."""
    if isinstance(path, Estimator):
        path._require_fitted()
        return path._describe()
    model = load(path)
    # ARPA and CRFsuite files open too, and have no version of ours.
    version = store.version_of(path) if store.is_model_file(path) else None
    size = None if is_stream(path) else os.path.getsize(path)
    return {"kind": model._kind, "format_version": version, "bytes": size} | model._describe()


def _open(path: Source, tokenizer: Source | None) -> Any:
    found = "arpa" if is_stream(path) else formats.recognise("", start_of(path), formats.MODELS)
    if found in ("arpa", "kenlm"):
        return pkgutil.resolve_name(_READERS[found])(path, tokenizer=tokenizer)
    if tokenizer is not None:
        raise ParameterError(f"`tokenizer=` is for an ARPA or KenLM file, which {path} is not")
    if found in _READERS:
        return pkgutil.resolve_name(_READERS[found])(path)
    if found not in (None, "trfkit"):
        raise ModelFileError(formats.refusal(name_of(path), found))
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
