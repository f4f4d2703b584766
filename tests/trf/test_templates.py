import pytest

from trfkit import InputError, TRFLanguageModel
from trfkit._trf import sentence_potentials
from trfkit._trf.templates import Shape, parse_templates


def test_ranges_ties_and_cutoffs():
    lines = ["w[1:3] 012 // n-grams", "", "c[1]-[1:2]c[1]", "c[1]w[1] 5"]
    assert set(parse_templates(lines, "file").shapes) == {
        Shape(("",), 0, 1),
        Shape(("w",), 0, 1),
        Shape(("ww",), 0, 2),
        Shape(("c-", "c--"), 1, 0),
        Shape(("c",), 0, 5),
    }


@pytest.mark.parametrize(
    "line",
    [
        "x[1]",
        "w[0]",
        "w[3:1]",
        "-[1]w[1]",
        "w[1:2]c[1:2]",
        "w[12]",
        "w[1]-[40]w[1]",
        "vectors 3",
        "vectors rank=3 reach=1",
        "tensors",
    ],
)
def test_a_bad_line_is_named(line):
    with pytest.raises(InputError, match=r"file.*2"):
        list(sentence_potentials.declared(parse_templates(["w[1]", line], "file")))


@pytest.mark.parametrize("cutoff", [1, 2])
def test_features_are_the_patterns_seen_often_enough(tmp_path, cutoff):
    text = ["a b c a b", "b c a", "c a b b"]
    (tmp_path / "f").write_bytes(b"\xef\xbb\xbfw[3] %d\r\n" % cutoff)
    model = TRFLanguageModel(tmp_path / "f", init="zero", max_iterations=0).fit(text)
    padded = [["|", *line.split(), "|"] for line in text]
    trigrams = [tuple(words[at : at + 3]) for words in padded for at in range(len(words) - 2)]
    common = {trigram for trigram in trigrams if trigrams.count(trigram) >= cutoff}
    assert model._fitted.field.tree.declared().sum() == len(common)
