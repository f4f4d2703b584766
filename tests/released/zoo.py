"""A tiny model of every kind, and the answers that each must keep giving.

`python -m tests.released.zoo` saves those that the present format's folder lacks, with their
answers. A saved one is never made again: it stands for the files that users hold.
"""

import json
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import trfkit
from trfkit import asr
from trfkit._io import store
from trfkit.fields import DBN, RBM, Ising, MarkovNetwork, Tree, TreeCRF

WORDS = [["Ada", "met", "中"], ["a b", "met", "Ada", "today"], ["#", "ran"]]
TAGS = [["B-PER", "O", "B-PER"], ["O", "O", "B-PER", "O"], [":", "O"]]
DICTS = [[{"w": word, "size": len(word) - 2} for word in words] for words in WORDS]
TEXT = ["a b c", "b c a a", "c", "a b a b c", "中 a b", "b b c a"] * 3
LONG_TEXT = TEXT + [" ".join(f"{n**3:x}") for n in range(60)]  # Enough to prune.
PROBES = ["a b c", "", "c unseen 中", "a b " * 2]
TREE = Tree([{"a": 1.5}, {"中": "x"}, ["a"]], [-1, 0, 0], [[], ["e"], {"e": -2}])
OUTCOMES = [[{"depth": 3, "right": 1}, {"depth": 5}], [{"depth": 4}, {"depth": 2}]]
VECTORS = "vectors rank=16 reach=3"
SENTENCE_POTENTIALS = "repetition\ntopic rank=16\nnetwork units=16 words=2"
TOKEN_TABLE = "id,note,word,label\n1,x,Ada,B-PER\n1,y,met,O\n2,x,met,O\n2,y,中,B-PER\n"
TREEBANK = "1\tAda\tAda\tX\t_\tA=1|B=2\t0\t_\t_\t_\n2\tmet\tmeet\tY\t_\tA=2\t1\t_\t_\t_\n"
# Of every length that a hash treats apart. The first two were one word to 0.2.0.
CODES = [["SKU-0004-000", "SKU-0008-004"], ["0123456789" * 4, "x" * 17, "8 bytes.", "y" * 16]]
EXAMPLE_TABLE = "text,label\nAda met,yes\nran today,no\nAda ran,yes\n"
REFERENCES = {f"u{n}": text for n, text in enumerate(TEXT)}
LISTS = asr.NBestLists(
    {
        u: [t, f"{t} a", f"b {t[2:]}"][:: 1 if n % 3 else -1]
        for n, (u, t) in enumerate(REFERENCES.items())
    },
    {"am": [-1.0, -1.5, -3.0] * len(TEXT)},
)


def ngram(order=3):
    return trfkit.NgramLanguageModel(order).fit(TEXT)


def trf(features="default", **more):
    return trfkit.TRFLanguageModel(features, classes=2, max_iterations=8, **more).fit(TEXT)


def from_file(folder, text, make):
    (path := folder / "input").write_text(text, "utf-8")
    try:
        return make(path)
    finally:
        path.unlink()


def trf_with(lines, folder):
    return from_file(folder, f"w[1:2]\n{lines}\n", trf).set_params(features="features")


def trf_with_common_lines():
    text = [PROBES[0], "0 0 0 0 0 0"] * 20 + [f"w{n} a" for n in range(50)]
    return trfkit.TRFLanguageModel(classes=2, max_iterations=8).fit(text)


def compact_trf(folder):
    """With every pattern hashed, and none listed, so that the file pins the hash."""
    with mock.patch("trfkit._trf.settings.LISTED_CELLS", 0):
        return trf_with(f"c[2]\n{VECTORS}\ntopic rank=16", folder).compact()


def crf_from_table(path):
    return trfkit.CRF().fit(trfkit.TaggedFile(path, word=2, label=3))


def crf_from_documents():
    knowledge = {
        "gazetteer": {"names": ["ada", "a. b"]},
        "classes": {"Ada": 1, "met": 2},
        "vectors": {"ada": [1, 0], "中": [0.5, 2], "met": [-1, 0]},
    }
    return trfkit.CRF(**knowledge).fit([{"text": "Ada's 中 met", "label": [[0, 3, "PER"]]}] * 2)


def crf_from_treebank(path):
    return trfkit.CRF().fit(trfkit.TaggedFile(path, format="conllu", label="FEATS"))


def ngram_from_arpa(folder):
    ngram().save(path := folder / "input.arpa")
    try:
        return trfkit.load(path)
    finally:
        path.unlink()


def mixture(method):
    parts = [ngram(2), trf()]
    return trfkit.InterpolatedLanguageModel(parts, method=method, weights=[0.4, 0.6]).fit()


def crf_with_lemmas(path):
    return trfkit.CRF().fit(trfkit.TaggedFile(path, format="conllu", label="all"))


def crf_with_context():
    """With spans split inside, calibrated confidences and the document as context."""
    texts = [f"sore throat hit Ida {n}" for n in range(40)]
    with (
        mock.patch("trfkit._tagging.training.layout.SPANS_TO_SPLIT", 1),
        mock.patch("trfkit._tagging.features.context.MIN_TOKENS", 1),
    ):
        return trfkit.CRF().fit([{"text": text, "label": [[0, 11, "ILL"]]} for text in texts])


def spans_of(text):
    return lambda model: [list(span.values()) for span in model.annotate([text])[0]["spans"]]


def spelt_scores(model):
    return [model.score_batch([*PROBES, "A, b Unseen!"]), model.vocabulary_]


def annotations(model):
    spans = model.annotate(["😀 Ada's 中 met A.B"])[0]["spans"]
    words = [["A", ".", "B", "met", "中"]]
    return [[list(span.values()) for span in spans], *model.predict_marginals(words)]


def lattices():
    made = []
    for n, (utterance, text) in enumerate(REFERENCES.items()):
        words = text.split()
        links = [(t, t + 1, word, -1.0) for t, word in enumerate(words)]
        links += [(t, t + 1, "x", -0.55 - (n + t) % 4 / 3) for t in range(len(words))]
        made.append(asr.Lattice(utterance, links, times=list(range(len(words) + 1))))
    return made


def network():
    model = MarkovNetwork({"x": 2, "y": 2, "z": 3}, l2=0.5).add_table(["x", "y"], [[1, 0], [2, 3]])
    return model.add_features(["y", "z"], {"w": np.eye(2, 3)}).fit([[0, 0, 1], [1, 1, 1]])


def tags(X):
    return lambda model: [model.predict(X), *model.predict_marginals(X)]


def scores(model):
    return [model.set_params(as_is=True).score_batch(PROBES), model.vocabulary_]


def trf_answers(model):
    """The second normaliser reads the tree of features, which scoring does not."""
    estimate = model.estimate_log_z("smc", lengths=[1], particles=20)[0][1]
    return [*scores(model), model.score_batch(PROBES, unnormalized=True), estimate]


def field_answers(model):
    return [model.log_partition(), model.marginal([model.variables[0]])]


def confidences(model):
    return [[word[:2] for word in words] for words in model.predict(LISTS).values()]


# For each name: how to make the model, given a folder to work in, and what to ask of it.
ZOO = {
    "crf": (lambda _: trfkit.CRF().fit(WORDS, TAGS), tags(WORDS)),
    "crf-dicts": (lambda _: trfkit.CRF(pairs="all").fit(DICTS, TAGS), tags(DICTS)),
    "crf-edges": (
        lambda _: trfkit.CRF(template=['U:%m[0,0,"^."]', "B:%x[-1,0]", "B"]).fit(WORDS, TAGS),
        tags(WORDS),
    ),
    "crf-segment": (
        lambda _: trfkit.CRF(template="segment").fit(["ab 中 c", "c ab"]),
        lambda model: model.segment(["abc中ab"]),
    ),
    "crf-table": (lambda folder: from_file(folder, TOKEN_TABLE, crf_from_table), tags(WORDS)),
    "crf-documents": (lambda _: crf_from_documents(), annotations),
    "crf-treebank": (lambda folder: from_file(folder, TREEBANK, crf_from_treebank), tags(WORDS)),
    "crf-codes": (
        lambda _: trfkit.CRF(gazetteer={"codes": ["SKU-0004-000"]}).fit(CODES, TAGS[2:0:-1]),
        tags(CODES),
    ),
    "crf-parts": (
        lambda _: trfkit.CRF().fit([WORDS[0]] * 2, [["N|Sg", "V|Sg", "N|Pl"]] * 2),
        tags(WORDS),
    ),
    "crf-cutting": (
        lambda _: trfkit.CRF().fit([["Ada", "'s", "U.S."]] * 3, [["B-PER", "O", "B-LOC"]] * 3),
        spans_of("Ada's U.S."),
    ),
    "crf-context": (lambda _: crf_with_context(), spans_of("sore throat hit Ida")),
    "crf-lemmas": (
        lambda folder: from_file(folder, f"# text = Ada met\n{TREEBANK}\n" * 6, crf_with_lemmas),
        lambda model: [model.lemmatize(WORDS), spans_of("Ada met")(model)],
    ),
    "memm": (lambda _: trfkit.MEMM().fit(DICTS, TAGS), tags(DICTS)),
    "hmm": (lambda _: trfkit.HMM().fit(WORDS, TAGS), tags(WORDS)),
    "ngram": (lambda _: ngram(), scores),
    "ngram-compact": (lambda _: ngram().compact(), scores),
    "ngram-pruned": (lambda _: trfkit.NgramLanguageModel(3).fit(LONG_TEXT).prune_to(0.8), scores),
    "ngram-imported": (ngram_from_arpa, scores),
    "ngram-characters": (lambda _: trfkit.NgramLanguageModel(3, characters=True).fit(TEXT), scores),
    "ngram-pieces": (
        lambda _: trfkit.NgramLanguageModel(3, tokenizer="pieces:30").fit(TEXT),
        spelt_scores,
    ),
    "ngram-words": (
        lambda _: trfkit.NgramLanguageModel(3, tokenizer="words").fit(TEXT),
        spelt_scores,
    ),
    "adapted": (lambda _: trfkit.adapt(ngram(2), ["x y", "a x", "y b"] * 4), spelt_scores),
    "trf": (lambda _: trf(), trf_answers),
    "trf-zero": (lambda _: trf("paper", init="zero", characters=True), trf_answers),
    "trf-vectors": (partial(trf_with, VECTORS), trf_answers),
    "trf-sentences": (partial(trf_with, SENTENCE_POTENTIALS), trf_answers),
    "trf-compact": (compact_trf, scores),
    "trf-indexed": (lambda _: trf(), trf_answers),  # Saved with what scoring reads; "trf" is not.
    "trf-compact-long-lines": (
        lambda _: trf().compact(),
        lambda model: [*scores(model), model.score("a b c " * 100)],
    ),
    "trf-compact-few-units": (
        lambda folder: trf_with("vectors rank=32 reach=3", folder).compact(),
        scores,
    ),
    "trf-common-lines": (lambda _: trf_with_common_lines(), trf_answers),
    "trf-pruned": (
        lambda _: trfkit.TRFLanguageModel(classes=2, max_iterations=8).fit(LONG_TEXT).prune(0.6),
        trf_answers,
    ),
    "trf-adapted": (lambda _: trf().adapt(TEXT[:2] * 4), trf_answers),
    "interpolated-trf": (lambda _: mixture("linear"), scores),
    "interpolated-log-linear": (lambda _: mixture("log-linear"), scores),
    "interpolated": (
        lambda _: trfkit.InterpolatedLanguageModel([ngram(1), ngram(2)]).fit(PROBES),
        scores,
    ),
    "maxent": (
        lambda _: trfkit.MaxEnt(pairs="seen", intercept=True).fit(DICTS[1], TAGS[1]),
        lambda model: [model.classes_, model.predict_proba(DICTS[0])],
    ),
    "maxent-table": (
        lambda folder: from_file(folder, EXAMPLE_TABLE, trfkit.MaxEnt().fit),
        lambda model: [model.classes_, model.predict_proba(WORDS)],
    ),
    "maxent-texts": (
        lambda _: trfkit.MaxEnt().fit(["a good film", "中文 dull plot!"], ["pos", "neg"]),
        lambda model: model.predict_proba(["good", "文 dull"]),
    ),
    "maxent-general": (
        lambda _: trfkit.MaxEnt(form="general").fit(OUTCOMES, [0, 1]),
        lambda model: model.predict_proba(OUTCOMES),
    ),
    "confidence": (
        lambda _: asr.ConfidenceModel({"kn": ngram(2)}).fit(LISTS, REFERENCES),
        confidences,
    ),
    "confidence-lattices": (
        lambda _: asr.ConfidenceModel({"kn": ngram(2)}).fit(lattices(), REFERENCES),
        lambda model: [
            [word[:2] for word in words] for words in model.predict(lattices()).values()
        ],
    ),
    "markov-network": (lambda _: network(), field_answers),
    "ising": (
        lambda _: Ising.lattice(2, 3, beta=0.5, l2=1).fit([[1] * 6, [1, -1] * 3]),
        field_answers,
    ),
    "tree-crf": (
        lambda _: TreeCRF().fit([TREE], [[":", "a b", "中"]]),
        lambda model: [model.predict([TREE]), model.predict_proba([TREE])],
    ),
    "rbm": (
        lambda _: RBM(3, epochs=2).fit(np.eye(4)),
        lambda model: [model.log_partition(), model.transform(np.eye(4))],
    ),
    "dbn": (lambda _: DBN([3, 2], epochs=2).fit(np.eye(4)), lambda m: m.transform(np.eye(4))),
}
FOLDERS = sorted(Path(__file__).parent.glob("format-*"))
PRESENT = Path(__file__).with_name(f"format-{store.FORMAT_VERSION}")


def flattened(value):
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    return (
        [x for part in value for x in flattened(part)]
        if isinstance(value, list | tuple)
        else [value]
    )


def answers(name, model):
    return flattened(ZOO[name][1](model))


# Wrong answers of a release, and the right ones. The first scored a line past the longest
# normalised length by extending ln Z, which has no bound: see tests/trf/test_long_lines.py.
CORRECTED = {("trf-zero", -100.793): -100.74094}


def saved_answers(path):
    return [
        pytest.approx(CORRECTED.get((path.stem, round(value, 3)), value), rel=1e-4, abs=1e-6)
        if isinstance(value, float)
        else value
        for value in json.loads(path.with_suffix(".json").read_text())
    ]


# Each kind of training that can resume: the model, and what it is fitted to.
RESUMABLE = {
    "trf": (partial(trfkit.TRFLanguageModel, classes=2, max_iterations=8), [TEXT]),
    "crf": (partial(trfkit.CRF, algorithm_options={"memory": 2}), [DICTS, TAGS]),
    "online": (partial(trfkit.CRF, algorithm="arow", max_iterations=3), [DICTS, TAGS]),
    "maxent": (partial(trfkit.MaxEnt, algorithm="cg-prp"), [DICTS[1], TAGS[1]]),
    "scaling": (partial(trfkit.MaxEnt, algorithm="iis", tolerance=1e-3), [WORDS, TAGS[0]]),
}


def resumable(name, checkpoint, callback=None):
    make, data = RESUMABLE[name]
    return make(threads=1).fit(*data, checkpoint=checkpoint, callback=callback)


def save_missing():
    PRESENT.mkdir(exist_ok=True)
    for name, (make, _) in ZOO.items():
        if not (path := PRESENT / f"{name}.model").exists():
            (model := make(PRESENT)).save(path)
            path.with_suffix(".json").write_text(json.dumps(answers(name, model)) + "\n")
    with mock.patch("trfkit._io.checkpoint.SECONDS_BETWEEN_SAVES", 0):
        for name in RESUMABLE:
            if not (path := PRESENT / f"{name}.checkpoint").exists():
                resumable(name, path)
    if not (path := PRESENT / "rescorer.weights").exists():
        asr.Rescorer({"kn": ngram()}).fit(LISTS, REFERENCES).save(path)


if __name__ == "__main__":
    save_missing()
