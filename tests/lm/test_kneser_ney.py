import lzma
import math
from collections import Counter
from functools import cache

import numpy as np
import pytest

import trfkit
from trfkit import NgramLanguageModel
from trfkit._io import store


def zipf_text(seed, sentences):
    rng = np.random.default_rng(seed)
    return [[f"w{n % 150}" for n in rng.zipf(1.4, rng.integers(1, 9))] for _ in range(sentences)]


TRAIN, TEST = zipf_text(0, 300), zipf_text(1, 15)


def textbook(text, order, prune):
    """p(n-gram's last word | the rest), straight from Chen and Goodman's equations."""
    wrapped = [("<s>", *words, "</s>") for words in text]
    spans = ((s, i, n) for s in wrapped for n in range(1, order + 1) for i in range(len(s) - n + 1))
    raw = Counter(s[i : i + n] for s, i, n in spans)
    del raw["<s>",]
    before = Counter(gram[1:] for gram in raw)
    counts = {g: raw[g] if len(g) == order or g[0] == "<s>" else before[g] for g in raw}

    @cache
    def discounts(n):
        t = Counter(count for gram, count in counts.items() if len(gram) == n)
        if t[1] and t[2] and t[3]:
            y = t[1] / (t[1] + 2 * t[2])
            if min(found := [k - (k + 1) * y * t[k + 1] / t[k] for k in (1, 2, 3)]) > 0:
                return found
        return [0.5, 1, 1.5]

    def kept(gram):
        if raw[gram] <= prune[min(len(gram), len(prune)) - 1]:
            return 0
        return counts[gram] - discounts(len(gram))[min(counts[gram], 3) - 1]

    @cache
    def sums(context):
        grams = [gram for gram in counts if gram[:-1] == context]
        return sum(map(counts.get, grams)), sum(map(kept, grams))

    def probability(gram):
        if not gram:
            return 1 / (sum(len(gram) == 1 for gram in raw) + 1)
        (total, all_kept), lower = sums(gram[:-1]), probability(gram[1:])
        return (kept(gram) + (total - all_kept) * lower) / total if total else lower

    return lambda gram: probability(gram[-order:])


@pytest.mark.parametrize(
    ("order", "prune"), [(1, (0,)), (2, (0,)), (3, (0,)), (8, (0,)), (30, (0,)), (4, (0, 1, 2))]
)
def test_against_the_textbook(order, prune):
    model = NgramLanguageModel(order, prune=prune, as_is=True).fit(TRAIN)
    probability = textbook(TRAIN, order, prune)
    for sentence in [*TEST, *TRAIN[:10], [], ["new", "w1"]]:
        words = ("<s>", *sentence, "</s>")
        expected = [math.log(probability(words[: i + 1])) for i in range(1, len(words))]
        assert [score for _, score in model.score_words(sentence)] == pytest.approx(expected, 1e-5)


@pytest.mark.parametrize("prune", [(0,), (0, 1), (0, 0, 9999)])
@pytest.mark.parametrize("history", [[], ["w1"], ["w1", "w1", "w2"], ["w2", "new"]])
def test_next_word_probabilities_sum_to_one(history, prune):
    model = NgramLanguageModel(4, prune=prune, vocab_size=50).fit(TRAIN)
    endings = [[], *([word] for word in model.vocabulary_)]
    scores = [model.score_words(history + ending)[len(history)][1] for ending in endings]
    assert np.exp(scores).sum() == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("order", [1, 2, 4])
def test_kenlm_loads_the_export_and_agrees(tmp_path, order):
    kenlm = pytest.importorskip("kenlm")
    model = NgramLanguageModel(order, as_is=True).fit(TRAIN)
    model.save_arpa(tmp_path / "m.arpa")
    peer = kenlm.Model(str(tmp_path / "m.arpa"))
    for sentence in map(" ".join, [*TEST, [], ["new", "w1"]]):
        for markers in ({}, {"bos": False}, {"eos": False}):
            ours, theirs = (
                model.score_ngrams(sentence, **markers),
                peer.full_scores(sentence, **markers),
            )
            for (word, score, length), expected in zip(ours, theirs, strict=True):
                found = score / math.log(10), length, word == "<unk>"
                assert found == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("bos", [True, False])
def test_the_manuals_recipe_for_kenlms_base_score(tmp_path, bos):
    kenlm = pytest.importorskip("kenlm")
    model = NgramLanguageModel(3).fit(TRAIN)
    model.save_arpa(tmp_path / "m.arpa")
    peer = kenlm.Model(str(tmp_path / "m.arpa"))
    for words in [[], *TEST]:
        state, out = kenlm.State(), kenlm.State()
        (peer.BeginSentenceWrite if bos else peer.NullContextWrite)(state)
        ours = [
            model.score_ngrams([*words[:i], word], bos=bos, eos=False)[-1]
            for i, word in enumerate(words)
        ]
        for word, score, _ in [*ours, model.score_ngrams(words, bos=bos)[-1]]:
            assert score / math.log(10) == pytest.approx(peer.BaseScore(state, word, out), abs=1e-5)
            state, out = out, state


def test_ptb_has_kenlms_perplexity(corpora):
    def renamed(part):
        with lzma.open(corpora / f"ptb/{part}.txt.xz", "rt") as file:
            return [line.replace("<unk>", "UNKNOWN") for line in file]

    result = NgramLanguageModel(5).fit(renamed("train")).evaluate(renamed("test"))
    assert result["perplexity"] == pytest.approx(141.186, abs=0.005)
    assert result["tokens"] == 82_430


@pytest.mark.parametrize("text", [["a"], ["a b", "b c a", "a"], ["a a a"] * 50])
@pytest.mark.parametrize("characters", [False, True])
def test_tiny_texts_fall_back_to_fixed_discounts(text, characters, caplog):
    caplog.set_level("INFO")
    model = NgramLanguageModel(characters=characters).fit(text)
    assert "fixed discounts" in caplog.text
    assert (0.5, 1, 1.5) in model.discounts_
    assert -np.inf < model.score("z a z") < model.score(text[0]) < 0


@pytest.mark.parametrize(
    "params",
    [
        {"order": 0},
        {"order": 256},
        {"order": "5"},
        {"prune": 1},
        {"prune": (1, 1)},
        {"prune": (0, 2, 1)},
        {"prune": (0,) * 6},
        {"threads": 0},
    ],
)
def test_bad_parameters_are_named(params):
    with pytest.raises(trfkit.ParameterError, match=next(iter(params))):
        NgramLanguageModel(**params).fit(TRAIN)


def test_inconsistent_arrays_are_refused(tmp_path):
    path = tmp_path / "m"
    NgramLanguageModel(3).fit(TRAIN).save(path)
    intact = store.read(path)

    def altered(**arrays):
        store.write(path, store.Contents(intact.kind, intact.meta, {**intact.arrays, **arrays}))
        return trfkit.load(path)

    for name in ("entries_1", "entries_3", "pilots_2"):
        for array in (intact.arrays[name][:0], intact.arrays[name].astype(np.int8)):
            with pytest.raises(trfkit.ModelFileError, match="damaged"):
                altered(**{name: array})
    for column in (0, 1):
        entries = intact.arrays["entries_2"].copy()
        entries[entries[:, 1] >= 0, column] = 2**30
        with pytest.raises(trfkit.ModelFileError, match="damaged"):
            altered(entries_2=entries).sample()
