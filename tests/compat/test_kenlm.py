"""`trfkit.compat.kenlm`, against the real module."""

import copy
import math
import pickle
import random
import shutil
import subprocess
import sys
from itertools import combinations

import pytest

import trfkit
from trfkit._io.folders import DATA
from trfkit.compat import kenlm as ours

TRAIN, VALID = DATA / "samples/text.train.txt", DATA / "samples/text.valid.txt"
ODD = ["", " ", "zebra", "<unk> the", "<s> the sailor </s>", "the </s> the", "é\tthe\u00a0a\nboat "]
SENTENCES = [*VALID.read_text().splitlines()[:40], *ODD, "the sailor " * 1500]
# "a" is a context with no back-off weight, "c" has a weight and is no context, and "b" is neither.
BY_HAND = """\\data\\\nngram 1=6\nngram 2=2\nngram 3=1\n
\\1-grams:\n-2\t<unk>\n-99\t<s>\t-0.3\n-1\t</s>\n-0.5\ta\n-0.6\tb\n-0.7\tc\t-0.1\n
\\2-grams:\n-0.2\t<s> a\n-0.1\ta b\n\n\\3-grams:\n-0.05\t<s> a b\n\n\\end\\\n"""


@pytest.fixture(scope="module")
def real():
    return pytest.importorskip("kenlm")


@pytest.fixture(scope="module", params=["2", "5", "cut", "pruned", "compact", "by hand"])
def pair(request, tmp_path_factory, real):
    """Our model and the real one, with some words that they know."""
    kind, arpa = request.param, tmp_path_factory.mktemp("kenlm") / "lm.arpa"
    if kind == "by hand":
        arpa.write_text(BY_HAND)
        return ours.Model(arpa), real.Model(str(arpa)), ["a", "b", "c"]
    order, prune = 2 if kind == "2" else 5, (0, 1, 2) if kind == "cut" else (0,)
    model = trfkit.NgramLanguageModel(order, prune=prune).fit(TRAIN)
    if kind == "pruned":
        model.prune_to(0.2)
    if kind == "compact":
        model.compact().set_params(as_is=True).save(arpa.with_suffix(".bin"))
    model.save(arpa)
    opened = ours.Model(arpa.with_suffix(".bin") if kind == "compact" else arpa)
    return opened, real.Model(str(arpa)), TRAIN.read_text().split()[:300]


def states(module, model, words, begin):
    state = module.State()
    (model.BeginSentenceWrite if begin else model.NullContextWrite)(state)
    for word in words:
        before, state = state, module.State()
        full = model.BaseFullScore(before, word, state)
        assert model.BaseScore(before, word, module.State()) == full.log_prob
        yield full, state


@pytest.mark.parametrize("bos", [True, False])
@pytest.mark.parametrize("eos", [True, False])
def test_sentences(pair, bos, eos):
    model, expected, _ = pair
    for sentence in SENTENCES:
        found = list(model.full_scores(sentence, bos, eos))
        wanted = list(expected.full_scores(sentence, bos, eos))
        assert [row[1:] for row in found] == [row[1:] for row in wanted]
        assert [row[0] for row in found] == pytest.approx(
            [row[0] for row in wanted], rel=1e-6, abs=1e-6
        )
        # The real module sums in single precision, and so drifts on a long line.
        total = model.score(sentence, bos=bos, eos=eos)
        assert total == pytest.approx(sum(row[0] for row in wanted), rel=1e-6)
        assert total == pytest.approx(expected.score(sentence, bos=bos, eos=eos), rel=1e-4)


def test_the_rest_of_a_model(pair):
    model, expected, words = pair
    assert model.order == expected.order
    assert model.score(b"the a") == pytest.approx(expected.score(b"the a"))
    assert model.perplexity("the a zebra") == pytest.approx(
        expected.perplexity("the a zebra"), rel=1e-5
    )
    for word in [*words, "<s>", "</s>", "<unk>", "<UNK>", "", "zebra", b"a", "a b"]:
        assert (word in model) == (word in expected)
    assert pickle.loads(pickle.dumps(model)).score("the a") == model.score("the a")


@pytest.mark.parametrize("begin", [True, False])
def test_states_are_equal_just_where_the_real_ones_are(pair, real, begin):
    model, expected, known = pair
    words = known[:60] + random.Random(0).choices([*known, "zebra", "<s>", "</s>"], k=100)
    found, wanted = list(states(ours, model, words, begin)), states(real, expected, words, begin)
    both = list(zip(found, wanted, strict=True))
    for (full, _), (other, _) in both:
        assert (full.ngram_length, full.oov) == (other.ngram_length, other.oov)
        assert full.log_prob == pytest.approx(other.log_prob, rel=1e-6, abs=1e-6)
    for ((_, a), (_, real_a)), ((_, b), (_, real_b)) in combinations(both, 2):
        assert (a == b) == (real_a == real_b) == (hash(a) == hash(b)) == (not a != b)  # noqa: SIM202
        assert (a < b) + (a == b) + (a > b) == 1
        assert (a <= b) == (not a > b) == (b >= a)


def test_every_public_name_is_there(real):
    for name in ours.__all__:
        wanted = {each for each in dir(getattr(real, name)) if not each.startswith("_")}
        assert wanted <= set(dir(getattr(ours, name)))
    assert {name for name in dir(real) if name[0].isupper()} == set(ours.__all__)
    for group in ("LoadMethod", "ARPALoadComplain"):
        values = {k: v for k, v in vars(getattr(real, group)).items() if k.isupper()}
        assert values.items() <= vars(getattr(ours, group)).items()


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    models = {str(n): trfkit.NgramLanguageModel(n, vocab_size=n * 9).fit(TRAIN) for n in (3, 20)}
    parts = list(models.values())
    for method in ("linear", "log-linear"):
        models[method] = trfkit.InterpolatedLanguageModel(
            parts, method=method, weights=[1, 2]
        ).fit()
    for name, model in models.items():
        model.save(folder / name)
    return {name: folder / name for name in models}


@pytest.mark.parametrize("name", ["20", "linear", "log-linear"])
def test_models_that_only_trfkit_has(saved, name):
    model, native = ours.Model(saved[name]), trfkit.load(saved[name])
    for sentence in [*SENTENCES[:10], "", "zebra", TRAIN.read_text().splitlines()[0]]:
        wanted = [score / math.log(10) for _, score in native.score_words(sentence)]
        assert [row[0] for row in model.full_scores(sentence)] == pytest.approx(wanted, abs=1e-5)
        assert model.score(sentence) == pytest.approx(sum(wanted))


def test_a_state_may_be_copied_and_moved_in_place(saved):
    model, state = ours.Model(saved["20"]), ours.State()
    model.BeginSentenceWrite(state)
    first, words = copy.deepcopy(state), TRAIN.read_text().splitlines()[0].split()
    total = sum(model.BaseScore(state, word, state) for word in words)
    assert total == pytest.approx(model.score(" ".join(words), eos=False))
    assert copy.copy(state) == state != first
    assert state != "a state"
    with pytest.raises(trfkit.InputError, match="another model"):
        ours.Model(saved["3"]).BaseScore(state, "the", ours.State())


def test_bad_calls(saved, tmp_path):
    (tmp_path / "junk").write_text("junk")
    for name in ("absent", "junk"):
        with pytest.raises(OSError, match=f"Cannot read model .*{name}"):
            ours.Model(str(tmp_path / name))
    model = ours.LanguageModel(str(saved["3"]).encode(), ours.Config())
    assert model.path == bytes(saved["3"])
    for call in (lambda: model.score(None), lambda: model.BaseScore(None, "a", ours.State())):
        with pytest.raises(TypeError):
            call()


def test_overwriting_the_file_changes_nothing(saved, tmp_path, monkeypatch):
    model = ours.Model(live := shutil.copy(saved["20"], tmp_path / "live"))
    before = model.score(SENTENCES[0])
    live.write_bytes(b"\xff" * live.stat().st_size)
    assert model.score(SENTENCES[0]) == before


def test_install():
    program = """
import sys, types, trfkit.compat
sys.modules["kenlm"] = types.ModuleType("kenlm")
trfkit.compat.install(), trfkit.compat.install()
assert "trfkit.compat.sklearn_crfsuite" not in sys.modules
import kenlm, pycrfsuite, sklearn_crfsuite.metrics
from sklearn_crfsuite import CRF, metrics
from trfkit.compat.sklearn_crfsuite import metrics as same
assert kenlm is trfkit.compat.kenlm and pycrfsuite is trfkit.compat.pycrfsuite
assert CRF is trfkit.compat.sklearn_crfsuite.CRF and metrics is same
assert kenlm.__spec__.name == "trfkit.compat.kenlm"
try:
    import sklearn_crfsuite.absent
except ModuleNotFoundError:
    print("done")
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "done\n"
