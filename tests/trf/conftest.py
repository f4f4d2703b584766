"""A language of four words, in which every sentence can be listed."""

import itertools
from dataclasses import dataclass

import numpy as np
import pytest

from trfkit._lm.corpus import Corpus
from trfkit._lm.shards import ShardedText, Workspace
from trfkit._trf import selection, sentence_potentials, settings
from trfkit._trf.field import Field, Run, Seeds
from trfkit._trf.lengths import Lengths
from trfkit._trf.templates import FeatureLayout, parse_templates
from trfkit._trf.tree import FeatureTree

WORDS, LONGEST = 4, 5
RICH = ["w[1:3]", "c[1:4]", "w[1]-[1]w[1]", "c[1]-[1:2]c[1]", "c[1:2]w[1]", "w[1]c[1]"]
VARIANTS = {
    "published": (RICH, False),
    "local": (RICH, True),
    "vectors": ([*RICH, "vectors rank=16 reach=2"], True),
    "sentences": ([*RICH, "repetition", "topic rank=16", "network units=16 words=2"], True),
}


@dataclass
class Toy:
    run: Run
    text: Corpus

    def __post_init__(self):
        listed = [
            sentence
            for length in range(LONGEST + 1)
            for sentence in itertools.product(range(WORDS), repeat=length)
        ]
        self.shards = ShardedText.of(self.text)
        self.places = {sentence: place for place, sentence in enumerate(listed)}
        self.all = Corpus.from_lengths(list(itertools.chain(*listed)), list(map(len, listed)))

    def log_weights(self):
        return self.run.field.log_weights(self.all)

    def log_z(self):
        return np.log(np.bincount(self.all.lengths, np.exp(self.log_weights())))

    def shares(self, corpus):
        sentences = np.split(corpus.words, corpus.offsets[1:-1])
        places = [self.places[tuple(sentence.tolist())] for sentence in sentences]
        return np.bincount(places, minlength=len(self.all)) / len(corpus)


def make_toy(lines, local, sentences=60):
    rng = np.random.default_rng(0)
    lengths = np.append(rng.integers(1, LONGEST + 1, sentences), LONGEST)
    steps = rng.choice(WORDS, lengths.sum(), p=[0.15, 0.5, 0.25, 0.1])
    text = Corpus.from_lengths(np.cumsum(steps) % WORDS, lengths)
    seeds = Seeds((0,))
    layout, _ = FeatureLayout.of(parse_templates(lines, "toy"), np.array([0, 0, 1, 1]))
    tables = selection.select_tables(
        layout, ShardedText.of(text), 10**6, Workspace.of(None, 1), None
    )
    field = Field.blank(
        FeatureTree.from_tables(layout, tables), sentence_potentials.start(layout, seeds), local
    )
    return Toy(Run(field, Lengths.count(np.bincount(lengths)), seeds, 1), text)


@pytest.fixture
def blank_toy():
    return make_toy


@pytest.fixture(params=VARIANTS)
def toy(request):
    """With random weights, and a proposal that has nothing to do with them."""
    made = make_toy(*VARIANTS[request.param])
    field, rng = made.run.field, np.random.default_rng(1)
    for array in (field.weights, field.proposal):
        if array is not None:
            array[:] = rng.normal(0, 0.15, array.shape)
    for potential in field.potentials:
        for array in potential.arrays.values():
            if array.dtype == np.float32:
                array[:] = rng.normal(
                    0, 0.35 if array.ndim == 1 < len(array) else 0.12, array.shape
                )
    return made


@pytest.fixture
def rough_normalisers(monkeypatch):
    """Few particles and draws, for a test that asks nothing of their precision."""
    effort = {"PARTICLES": 2000, "PARTICLES_FROM_ZERO": 2000, "SEARCH_ROUNDS": 1}
    for name, value in (effort | {"MIN_DRAWN_TOKENS": 30_000}).items():
        monkeypatch.setattr(settings, name, value)


@pytest.fixture(scope="session")
def stories(request):
    folder = request.config.rootpath / "data" / "samples"
    return {
        part: (folder / f"text.{part}.txt").read_text(encoding="utf-8").splitlines()
        for part in ("train", "valid", "test")
    }
