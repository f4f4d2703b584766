"""Real corpora. benchmarks/tagging.py has the slower ones."""

import pytest

from trfkit import CRF, TaggedFile


def test_the_reference_task_reaches_crfsuites_optimum(corpora):
    train, test = (
        TaggedFile(corpora / "conll2000" / f"{name}.txt.xz") for name in ("train", "test")
    )
    model = CRF(template="conll2000").fit(train)
    assert model._describe()["features"] == 452_755
    assert model.objective_ == pytest.approx(13139.356, rel=5e-4)
    assert model.evaluate(test).f1 >= 0.935


@pytest.mark.parametrize(
    ("pattern", "template", "figure", "least"),
    [
        ("ud_en_ewt/{}.conllu.xz", None, "accuracy", 0.95),
        ("conll2002/esp.{}.txt.xz", None, "f1", 0.80),
        ("conll2000/{}.txt.xz", "chunk", "f1", 0.939),
        ("ud_zh_gsd/{}.conllu.xz", "segment", "f1", 0.92),
    ],
)
def test_presets_are_accurate(corpora, pattern, template, figure, least):
    train, test = (TaggedFile(corpora / pattern.format(name)) for name in ("train", "test"))
    assert getattr(CRF(template=template).fit(train).evaluate(test), figure) >= least


def test_tweets_are_read_whole(corpora):
    X, _ = TaggedFile(corpora / "wnut17" / "train.conll.xz").read()
    assert sum(map(len, X)) == 62_730
