"""An object of every kind that users may pickle, and the answers that each must keep giving.

`python -m tests.released.pickles` saves those that the present release's folder lacks. A saved one
is never made again. They are trusted files of this repository; a pickle can run any code.
"""

import json
import pickle
import tempfile
from collections.abc import Mapping
from dataclasses import astuple
from pathlib import Path

import numpy as np

import trfkit
from tests.released import zoo
from tests.released.zoo import DICTS, LISTS, PROBES, REFERENCES, TAGS, TEXT, TREE, WORDS
from trfkit import asr, fields
from trfkit.compat import pycrfsuite, sklearn_crfsuite
from trfkit.compat.sklearn_crfsuite.trainer import LinePerIterationTrainer

FOLDERS = sorted(Path(__file__).parent.glob("pickles-*"))
PRESENT = Path(__file__).with_name(f"pickles-{trfkit.__version__}")
SPINS = [[1, 1, -1], [-1, -1, 1], [1, 1, 1], [-1, -1, -1], [1, -1, 1]]
EMISSIONS = np.array([[[0.5, 0], [0, 1], [0, 3]]])
LINKS = [(0, 1, "a", -1.0), (0, 1, "b", -2.0), (1, 2, "c", -0.5)]


def plain(value):
    """The numbers and strings in a value, in order."""
    if isinstance(value, Mapping):
        value = list(value.items())
    elif isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [leaf for part in value for leaf in plain(part)]
    return [value]


def attributes(names):
    return lambda value: [getattr(value, name) for name in names.split()]


def written(folder, name, text):
    (folder / name).write_text(text)
    return folder / name


def crf():
    return trfkit.CRF().fit(WORDS, TAGS)


def adapter(**options):
    return sklearn_crfsuite.CRF(c2=0.1, **options).fit(DICTS, TAGS, DICTS, TAGS)


def used_adapter(_):
    """One whose caches are full, as after a notebook's inspection."""
    model = adapter()
    assert adapter_answers(model)
    assert model.modelfile.name
    return model


def adapter_answers(model):
    log = model.training_log_.last_iteration
    marginals = [[dict(token) for token in tokens] for tokens in model.predict_marginals(DICTS)]
    return [model.predict(DICTS), marginals, model.state_features_, log["loss"], log["scores"]]


def tagger(_):
    opened, model = pycrfsuite.Tagger(), adapter()
    opened.open(model.modelfile.name)
    return opened


def used_tagger(folder):
    (opened := tagger(folder)).tag(DICTS[1])
    opened.marginal("O", 0)
    return opened


def rescorer():
    return asr.Rescorer({"kn": zoo.ngram()}, word_maps={"kn": {"中": "c"}})


def rescorer_answers(model):
    return [model.predict(LISTS), model.rescore(LISTS).scores]


def lists_answers(lists):
    return attributes("utterances texts offsets scores references")(lists), lists.first_pass()


def alternatives(folder):
    return asr.read_transcripts(written(folder, "ref.trn", "a { b / c } (uh) d (u)\n"))


def error_rate(_):
    return asr.ErrorRate(REFERENCES, LISTS.first_pass())


def error_rate_answers(rate):
    counts = attributes("rate substitutions deletions insertions length")(rate)
    return [counts, list(rate.alignments()), rate.confusions(), rate.interval()]


def lattice():
    return asr.Lattice("u", LINKS, times=[0, 0.5, 1])


def caught(call, *arguments):
    try:
        call(*arguments)
    except trfkit.TrfkitError as error:
        return error
    raise AssertionError("nothing was raised")


def layer(_):
    from trfkit.torch import CRF

    return CRF(2, batch_first=True)


def layer_answers(made):
    import torch

    emissions, tags = torch.tensor(EMISSIONS).float(), torch.tensor([[0, 1, 1]])
    return [made.decode(emissions), made(emissions, tags).item()]


def errors(_):
    kinds = ["Cluster", "Input", "ModelFile", "NotFitted", "Parameter", "Trfkit"]
    return [getattr(trfkit, f"{kind}Error")(kind) for kind in kinds]


def adapter_errors(_):
    return [caught(pycrfsuite.Tagger().labels), caught(pycrfsuite.Trainer().append, [{}], [1])]


def error_answers(found):
    return [(type(error).__name__, str(error)) for error in found]


def exported(module):
    return lambda _: [getattr(module, name) for name in module.__all__ if name[:9] != "CRFSUITE_"]


def names(values):
    return [value.__name__ for value in values]


def settings(*wanted):
    return lambda model: [type(model).__name__, *(model.get_params()[name] for name in wanted)]


UNFITTED = {
    "crf": (lambda _: trfkit.CRF(l1=0.5, template="ner"), settings("l1", "template")),
    "memm": (lambda _: trfkit.MEMM(l2=0.5), settings("l2")),
    "hmm": (lambda _: trfkit.HMM(states=3), settings("states")),
    "ngram": (lambda _: trfkit.NgramLanguageModel(2), lambda m: zoo.scores(m.fit(TEXT))),
    "trf": (lambda _: trfkit.TRFLanguageModel("paper", classes=2), settings("features", "classes")),
    "interpolated": (
        lambda _: trfkit.InterpolatedLanguageModel([zoo.ngram(1), zoo.ngram(2)]),
        lambda model: zoo.scores(model.fit(PROBES)),
    ),
    "maxent": (lambda _: trfkit.MaxEnt(algorithm="gis"), settings("algorithm")),
    "confidence": (lambda _: asr.ConfidenceModel({"kn": zoo.ngram(2)}, l2=3), settings("l2")),
    "markov-network": (
        lambda _: fields.MarkovNetwork({"x": 2, "y": 2}).add_table(["x", "y"], [[1, 2], [3, 4]]),
        zoo.field_answers,
    ),
    "ising": (lambda _: fields.Ising.lattice(2, 2, beta=0.3), zoo.field_answers),
    "tree-crf": (lambda _: fields.TreeCRF(l1=0.5), settings("l1")),
    "rbm": (lambda _: fields.RBM(3), settings("hidden")),
    "dbn": (lambda _: fields.DBN([3, 2]), settings("hidden")),
    "rescorer": (lambda _: rescorer(), rescorer_answers),
    "sklearn-crfsuite": (
        lambda _: sklearn_crfsuite.CRF("ap", trainer_cls=LinePerIterationTrainer),
        lambda model: [model.algorithm, model.trainer_cls.__name__],
    ),
}
RESULTS = {
    "evaluation": (
        lambda _: crf().evaluate(WORDS, [tags[::-1] for tags in TAGS]),
        attributes("tokens accuracy f1 by_span_type by_label labels confusion"),
    ),
    "explanation": (
        lambda _: crf().explain(WORDS[0], 0),
        attributes("label probability rival margin reasons"),
    ),
    "prediction": (
        lambda _: crf().predict_confidence(WORDS)[0],
        attributes("labels probability token_probabilities spans"),
    ),
    "weights": (lambda _: crf().strongest_weights(3), list),
    "progress": (lambda _: trfkit.Progress("stage", 1, 2, {"loss": 0.5}), astuple),
    "tagged-file": (
        lambda _: trfkit.TaggedFile("a.txt", label=1, missing="?"),
        attributes("path format label missing encoding"),
    ),
    "linear-chain": (
        lambda _: trfkit.LinearChain([[0, -2], [1, 0]], labels=["O", "B-X"]),
        lambda chain: [chain.decode(EMISSIONS), chain.marginals(EMISSIONS)],
    ),
    "errors": (errors, error_answers),
    "names": (exported(trfkit), names),
}
ASR = {
    "rescorer": (lambda _: rescorer().fit(LISTS, REFERENCES), rescorer_answers),
    "lists": (lambda _: rescorer().add_scores(LISTS), lists_answers),
    "alternatives": (alternatives, lambda found: asr.ErrorRate(found, {"u": "a c d e"}).errors),
    "error-rate": (error_rate, error_rate_answers),
    "comparison": (
        lambda _: error_rate(_).compare(asr.ErrorRate(REFERENCES, REFERENCES)),
        attributes("difference interval probability_better"),
    ),
    "lattice": (lambda _: lattice(), lambda made: [made.best_path(), made.posteriors()]),
    "sausages": (lambda _: asr.build_sausages(LISTS), lambda made: [made, made.words()]),
    "words": (lambda _: asr.build_sausages([lattice()]).words(), dict),
    "confidence-quality": (
        lambda _: asr.ConfidenceQuality(REFERENCES, asr.build_sausages(LISTS).words()),
        lambda made: [made.equal_error_rate, made.error_rate.rate, made.det_curve()],
    ),
    "neural": (
        lambda _: asr.NeuralLanguageModel("distilbert/distilgpt2"),
        lambda made: [made.name.partition("@")[0], made.bfloat16],  # A new pickle adds the commit.
    ),
    "asr-names": (exported(asr), names),
}
FIELDS = {
    "estimate": (lambda _: zoo.network().estimate_log_partition(steps=10), tuple),
    "mean-field": (lambda _: fields.Ising.lattice(2, 2, beta=0.3).mean_field(), tuple),
    "selection": (
        lambda _: fields.Ising.fully_connected(3).select_edges(SPINS, SPINS, strengths=[0.1, 1]),
        lambda found: [zoo.field_answers(found.model), found.l1, found.scores],
    ),
    "tree": (lambda _: TREE, attributes("vertices parents edges names")),
    "fields-names": (exported(fields), names),
}
ADAPTERS = {
    "sklearn-crfsuite": (lambda _: adapter(), adapter_answers),
    "sklearn-crfsuite-used": (used_adapter, adapter_answers),
    "pycrfsuite-tagger": (tagger, lambda made: [made.tag(DICTS[0]), made.probability(TAGS[0])]),
    "pycrfsuite-tagger-used": (used_tagger, lambda made: [made.tag(), made.marginal("O", 1)]),
    "pycrfsuite-tagger-closed": (lambda _: pycrfsuite.Tagger(), lambda m: str(caught(m.labels))),
    "pycrfsuite-items": (lambda _: pycrfsuite.ItemSequence(DICTS[0]), lambda made: made.items()),
    "pycrfsuite-info": (lambda _: tagger(_).info(), astuple),
    "pycrfsuite-errors": (adapter_errors, error_answers),
    "torch-layer": (layer, layer_answers),
    "pycrfsuite-names": (exported(pycrfsuite), names),
}
# For each name: how to make the object, given a folder to work in, and what to ask of it.
KINDS = {f"unfitted-{name}": kind for name, kind in UNFITTED.items()}
KINDS |= zoo.ZOO | RESULTS | ASR | FIELDS | ADAPTERS


def answers(name, value):
    return plain(KINDS[name][1](value))


def save_missing():
    PRESENT.mkdir(exist_ok=True)
    for name, (make, _) in KINDS.items():
        if not (path := PRESENT / f"{name}.pickle").exists():
            with tempfile.TemporaryDirectory() as folder:
                value = make(Path(folder))
            data, expected = pickle.dumps(value), json.dumps(answers(name, value))
            path.write_bytes(data)
            path.with_suffix(".json").write_text(expected + "\n")


if __name__ == "__main__":
    save_missing()
