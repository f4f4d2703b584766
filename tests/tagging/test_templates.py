"""What templates expand to, by CRF++'s and Wapiti's rules and by the presets' macros."""

import itertools
import pickle

import numpy as np
import pytest

from trfkit import CRF, InputError, ParameterError, TaggedFile
from trfkit._io.folders import presets
from trfkit._tagging.features.combined import FeatureSet
from trfkit._tagging.inputs.sequences import Sequences


def expand(lines, tokens):
    return encoded(
        FeatureSet.new(Sequences([tokens]), {"template": lines}, None), tokens, grow=True
    )


def encoded(features, tokens, *, grow):
    [job] = Sequences([tokens]).jobs(features.spec, None, grow=grow)
    rows = features.encode(job(features.spec), grow=grow).rows
    names = list(map(features.select().name, rows.attributes))
    return [names[a:b] for a, b in zip(rows.offsets, rows.offsets[1:], strict=False)]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("U1:%x[-2,0]/%x[1,1]", ["U1:_B-2/V", "U1:_B-1/_B+1"]),
        ("u:%x[-1,0]|%x[5,0] # comment", ["u:_x-1|_x+4", "u:Élan|_x+#"]),
        ("u:%X[0,0]", ["u:Élan", "u:rb-52s"]),
        ("u:%x[@1,1]%x[@-1,1]", ["u:NV", "u:NV"]),
        (r'u:%t[0,0,"\d"]', ["u:false", "u:true"]),
        (r'u:%m[0,0,".?.?$"]', ["u:an", "u:2s"]),
        (r'u:%M[0,0,"^\u\u"]', ["u:", "u:rb"]),
        ("U:%lower[0,0]", ["U:élan", "U:rb-52s"]),
        ("U:%prefix[0,0,2]+%suffix[0,0,4]", ["U:él+élan", "U:rb+-52s"]),
        ("U:%shape[0,0] %shape[0,0,2]", ["U:Xx Xxx", "U:X-dx XX-ddx"]),
        ("Uc:%x[0,*]", ["U1.c:N", "U1.c:V"]),
    ],
)
def test_macros(line, expected):
    assert expand([line], [("Élan", "N"), ("RB-52s", "V")]) == [[name] for name in expected]


def test_known_attributes_are_found_among_thousands_and_no_others(width):
    """Enough to fill some buckets, and to push words out of the memory of their views."""
    numbers = np.random.default_rng(0).zipf(1.1, (2, 6000, 2)) % 10**10
    known, other = ([(f"W{a}", f"W{b}") for a, b in part] for part in numbers)
    lines = ["Ua:%lower[0,0]", "Ub:%suffix[0,1,3]", "Uc:%lower[0,1]/%x[0,0]"]

    def names(a, b):
        return [f"Ua:{a.lower()}", *[f"Ub:{b.lower()[-3:]}"] * (len(b) > 2), f"Uc:{b.lower()}/{a}"]

    features = FeatureSet.new(Sequences([known]), {"template": lines}, None)
    assert encoded(features, known, grow=True) == [names(*token) for token in known]
    seen = {name for token in known for name in names(*token)}
    expected = [[name for name in names(*token) if name in seen] for token in known + other]
    assert encoded(features.select(), known + other, grow=False) == expected


def test_the_reference_preset_gives_nothing_past_the_ends_but_a_marker():
    [only] = expand("conll2000", [("a", "X")])
    assert only == ["Uw[0]:a", "Up[0]:X", "Ufirst:_B-1", "Ulast:_B+1"]


def test_windows_are_right_across_a_long_sequences_pieces():
    rows = expand(["U:%x[-32,0]/%x[32,0]"], list(map(str, range(300))))
    assert rows[32:-32] == [[f"U:{t - 32}/{t + 32}"] for t in range(32, 268)]


def test_transitions_that_see_the_input_learn_what_plain_ones_cannot():
    X = [["A", "same", "flip"], ["B", "same", "flip"], ["A", "flip", "same"], ["B", "flip", "same"]]
    y = [list("AAB"), list("BBA"), list("ABB"), list("BAA")]
    assert CRF(template=["*:%x[0,0]"], l2=0.01).fit(X, y).predict(X) == y
    assert CRF(template=["U:%x[0,0]", "B"], l2=0.01).fit(X, y).predict(X) != y


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("U:%x[0,2]", "label"),
        ("U:%x[0,7]", "missing"),
        ("U:%x[0]", "macro"),
        ("U:%x[99,0]", "offset"),
        ("U:%suffix[0,0]", "length"),
        ("@l2 much", "setting"),
    ],
)
def test_a_bad_line_is_named(samples, tmp_path, line, message):
    (path := tmp_path / "bad.template").write_text(f"# Features\r\nU0:%x[0,0]\r\n{line}\r\n")
    with pytest.raises(InputError, match=rf"bad\.template, line 3.*{message}"):
        CRF(template=path).fit(TaggedFile(samples[0]))


def test_an_unknown_preset_lists_the_known():
    with pytest.raises(
        ParameterError, match="conll2000, default, documents, fields, morphology, ner, pos, segment"
    ):
        CRF(template="nouns").fit([["a"]], [["A"]])


@pytest.mark.parametrize("name", sorted(presets("templates").keys() - {"segment", "conll2000"}))
def test_presets_work_with_any_columns(samples, chunks, name):
    with_tags = CRF(template=name).fit(TaggedFile(samples[0])).score(TaggedFile(samples[1]))
    assert min(with_tags, CRF(template=name).fit(*chunks[:2]).score(*chunks[2:])) > 0.85


def test_segmentation_takes_raw_text_and_gives_words():
    model = CRF(template="segment").fit(
        ["我们 爱 北京", ["他们", "在", "上海"], "北京 在 下雨"] * 3
    )
    words = model.segment(["他们爱上海", "", "我们在 北京"])
    assert words == [["他们", "爱", "上海"], [], ["我们", "在", "北京"]]


@pytest.mark.parametrize("length", range(2, 41))
def test_words_that_differ_in_any_two_bytes_are_told_apart(length):
    words = {
        f"{'0' * i}{a}{'0' * (j - i - 1)}{b}".ljust(length, "0")
        for i, j in itertools.combinations(range(length), 2)
        for a, b in itertools.product("0148p", repeat=2)
    }
    source = Sequences([list(words)])
    features = FeatureSet.new(source, {"template": ["U:%x[0,0]", "Ulower:%lower[0,0]"]}, None)
    for job in source.jobs(features.spec, None, grow=True):
        features.encode(job(features.spec), grow=True)
    assert len(features) == 2 * len(words)


def test_a_saved_model_tells_serial_numbers_apart():
    X, y = [[f"SKU-{k // 30:04}-{k % 30:03}"] for k in range(900)], [[k % 7] for k in range(900)]
    assert pickle.loads(pickle.dumps(CRF(template=["U:%x[0,0]"]).fit(X, y))).predict(X) == y


def test_a_line_that_is_no_template_is_refused():
    with pytest.raises(InputError, match="line 2: start a template with U or B"):
        expand(["U:%x[0,0]", "word:%x[0,0]"], ["a"])
