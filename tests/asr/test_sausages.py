import math
import random
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trfkit import InputError, asr
from trfkit._native.sausage import align
from trfkit.asr._confidence.sausages import place_links

SLF = """\
# Words on nodes.
VERSION=1.0
UTTERANCE=data/u-1.mfc
base=10 lmscale=2.0 wdpenalty=-1.0
N=5 L=5
I=0 t=0.00 W=!NULL
I=1 t=0.40 W=caf\\303\\251
I=2 t=0.50 W='em
I=3 t=0.90 W=now
I=4 t=1.00 W=</s>
J=0 S=0 E=1 a=-20000 l=-1.0
J=1 S=0 E=2 a=-20000 l=-2.0
J=2 S=1 E=3 a=-4 l=-1.0
J=3 S=2 E=3 a=-4 l=-1.0
J=4 S=3 E=4 a=0 l=0
"""


def random_lattice(seed):
    rng = random.Random(seed)
    pairs = [(node, node + 1) for node in range(6)]
    pairs += [sorted(rng.sample(range(7), 2)) for _ in range(9)]
    rng.shuffle(pairs)
    names = rng.sample(range(7), 7)
    links = [
        (names[a], names[b], rng.choice(["", "x", "y", "z"]), rng.gauss(0, 1) - 1e4 * (b - a))
        for a, b in pairs
    ]
    times = [names.index(node) / 2 for node in range(7)] if seed % 2 else None
    return asr.Lattice("u", links, times=times)


def paths(lattice, scale=1.0):
    """Every path's links and probability."""

    def walk(node):
        if node == lattice.end:
            yield []
        for link, start in enumerate(lattice.starts):
            if start == node:
                yield from ([link, *rest] for rest in walk(lattice.ends[link]))

    found = list(walk(lattice.start))
    scores = np.array([scale * sum(lattice.scores[link] for link in path) for path in found])
    return list(zip(found, np.exp(scores - np.logaddexp.reduce(scores)), strict=True))


def spells(bins, words):
    """Whether one choice from each bin gives these words."""
    reached = {0}
    for rivals in bins:
        moved = {at + 1 for at in reached if at < len(words) and words[at] in rivals}
        reached = moved | (reached if "" in rivals else set())
    return len(words) in reached


@pytest.mark.parametrize("seed", range(20))
def test_lattice_posteriors_equal_enumeration(seed):
    lattice = random_lattice(seed)
    for scale in 1.0, 0.3:
        expected = np.zeros(len(lattice.words))
        for path, probability in paths(lattice, scale):
            expected[path] += probability
        assert lattice.posteriors(scale=scale) == pytest.approx(expected)
    best = max(paths(lattice), key=lambda pair: pair[1])[0]
    assert lattice.best_path().split() == [lattice.words[at] for at in best if lattice.words[at]]


@pytest.mark.parametrize("seed", range(20))
def test_a_lattices_sausage_equals_enumeration(seed):
    lattice = random_lattice(seed)
    places, count = place_links(lattice, lattice.posteriors())
    links, places = np.flatnonzero(places >= 0), places[places >= 0]
    bin_of = dict(zip(links, places, strict=True))
    expected = [Counter() for _ in range(count)]
    for path, probability in paths(lattice):
        visited = [(bin_of[link], lattice.words[link]) for link in path if lattice.words[link]]
        assert list(dict(visited)) == sorted(at for at, _ in visited)
        for at in range(count):
            expected[at][dict(visited).get(at, "")] += probability
    sausages = asr.build_sausages([lattice])
    assert sausages["u"] == [pytest.approx(dict(rivals)) for rivals in expected]
    assert [word.word for word in sausages.words()["u"]] == lattice.best_path().split()


@given(st.lists(st.lists(st.sampled_from("abc"), max_size=6), min_size=1, max_size=6))
def test_a_lists_sausage_holds_every_hypothesis_and_its_mass(hypotheses):
    chances = np.arange(len(hypotheses), 0, -1.0)
    chances /= chances.sum()
    lists = asr.NBestLists({"u": list(map(" ".join, hypotheses))}, {"am": np.log(chances) - 1e3})
    sausages = asr.build_sausages(lists)
    bins = sausages["u"]
    assert all(spells(bins, words) for words in hypotheses)
    assert [sum(rivals.values()) for rivals in bins] == pytest.approx([1] * len(bins))
    for word in "abc":
        expected = chances @ [words.count(word) for words in hypotheses]
        assert sum(rivals.get(word, 0) for rivals in bins) == pytest.approx(expected)
    assert [word.word for word in sausages.words()["u"]] == hypotheses[0]


def test_consensus_can_be_a_sentence_that_no_hypothesis_is():
    lists = asr.NBestLists({"u": ["a x c d", "a b y d", "b c d"]}, {"am": np.log([0.4, 0.3, 0.3])})
    sausages = asr.build_sausages(lists)
    expected = [{"a": 0.7, "": 0.3}, {"b": 0.6, "x": 0.4}, {"c": 0.7, "y": 0.3}, {"d": 1}]
    assert sausages["u"] == list(map(pytest.approx, expected))
    assert sausages.consensus() == {"u": "a b c d"}
    assert asr.build_sausages(lists, scale=20).consensus() == {"u": "a x c d"}


def test_a_long_list_keeps_the_words_that_most_hypotheses_hold():
    rng, words = random.Random(0), [f"w{k}" for k in range(25)]

    def changed(word):
        other = f"x{rng.randrange(300)}"
        return rng.choice([other, "", f"{word} {other}"]) if rng.random() < 0.12 else word

    texts = [" ".join(map(changed, words)) for _ in range(1000)]
    sausages = asr.build_sausages(asr.NBestLists({"u": texts}, {"am": np.zeros(1000)}))
    assert sausages.consensus()["u"].split() == words
    assert min(word.confidence for word in sausages.words(hypothesis="consensus")["u"]) > 0.85
    assert len(sausages["u"]) < 60


def test_the_kernel_refuses_offsets_outside_the_words():
    with pytest.raises(InputError, match="do not fit"):
        align(np.zeros(2, np.int32), np.array([0, 3]), np.array([0, 1]))


@pytest.mark.parametrize(
    "text",
    [
        SLF,
        "\ufeff" + SLF.replace("\n", " \r\n").replace(" t=", "\ttime="),
        SLF.replace("N=5 L=5", "NODES=5 LINKS=5").replace(" S=", " START=").replace(" E=", " END="),
        SLF.replace(" W=now", "").replace("E=3", 'E=3 W="now"'),
    ],
)
def test_slf_scales_words_and_times(text, write):
    sausages = asr.build_sausages(asr.read_lattices(write("l.slf", text)))
    assert sausages["u-1"] == [pytest.approx({"café": 10 / 11, "'em": 1 / 11}), {"now": 1}]
    assert [word[2:] for word in sausages.words()["u-1"]] == [(0, 0.4), (0.4, 0.9)]


def test_slf_acoustic_scores_and_penalty_are_divided_by_the_lm_scale(write):
    [lattice] = asr.read_lattices(write("l.slf", SLF))
    assert lattice.scores[2] == pytest.approx((-4 + 2 * -1 - 1) / 2 * math.log(10))


def test_slf_with_posteriors_alone(write):
    text = "N=3 L=3\nJ=0 S=0 E=1 W=a p=0.25\nJ=1 S=1 E=2 W=b p=0.25\nJ=2 S=0 E=2 W=c p=0.75\n"
    [lattice] = asr.read_lattices(write("named.lat", text))
    assert lattice.utterance == "named"
    assert lattice.posteriors() == pytest.approx([0.25, 0.25, 0.75])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("J=4 S=3 E=4 a=0 l=0\n", "", "cut short"),
        ("S=3 E=4", "S=3 E=9", "line 15: expected E="),
        ("S=3 E=4", "S=3 E=1", "cycle"),
        ("a=-4", "a=nan", "line 13"),
        ("W=now", "L=inner", "line 2: sub-lattices"),
        ("I=3", "node 3", "line 9: expected NAME=VALUE"),
        (SLF, "", "no lattice"),
    ],
)
def test_bad_slf(old, new, message, write):
    with pytest.raises(InputError, match=message):
        asr.read_lattices(write("l.slf", SLF.replace(old, new)))
