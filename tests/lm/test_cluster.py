import numpy as np
import pytest
from scipy.special import xlogy

import trfkit
from trfkit._lm.cluster import _Clustering, exchange_classes, read_classes
from trfkit._lm.corpus import Corpus
from trfkit._lm.shards import ShardedText, Workspace
from trfkit._lm.training_text import read_training_text
from trfkit._lm.vocabulary import Vocabulary


def log_likelihood(corpus, class_of):
    """Of the text under its own class bigram model, word by word."""
    stream = np.insert(corpus.words, corpus.offsets, len(class_of))
    classes = np.append(class_of, class_of.max() + 1)[stream]
    pairs = np.zeros((classes.max() + 1,) * 2)
    np.add.at(pairs, (classes[:-1], classes[1:]), 1)
    emission = np.bincount(stream[1:])[stream[1:]] / pairs.sum(0)[classes[1:]]
    return xlogy(pairs, pairs / pairs.sum(1, keepdims=True)).sum() + np.log(emission).sum()


@pytest.fixture(scope="module")
def noise():
    rng = np.random.default_rng(0)
    lengths = rng.integers(1, 9, 300)
    return Corpus.from_lengths(rng.zipf(1.3, lengths.sum()) % 40, lengths)


@pytest.mark.parametrize("classes", [3, 16, 19])
def test_proposals_are_the_best_moves(noise, width, classes):
    clustering = _Clustering(ShardedText.of(noise), 40, classes, Workspace.of())
    targets, _ = clustering._exchange.propose(np.arange(40, dtype=np.int32), 0.0, 0)
    for word, target in enumerate(targets):
        moved = [
            np.where(np.arange(40) == word, c, clustering.class_of[:-1]) for c in range(classes)
        ]
        likelihoods = [log_likelihood(noise, class_of) for class_of in moved]
        assert likelihoods[target] == pytest.approx(max(likelihoods), abs=1e-2)


def test_result_is_a_local_optimum_whose_perplexity_is_reported(noise):
    reports = []
    class_of = exchange_classes(
        ShardedText.of(noise), 40, 5, Workspace.of(), callback=reports.append
    )
    best = log_likelihood(noise, class_of)
    perplexity = reports[-1].metrics["class_bigram_perplexity"]
    assert perplexity == pytest.approx(np.exp(-best / noise.tokens))
    assert set(class_of) == set(range(5))
    for word in np.flatnonzero(np.bincount(class_of)[class_of] > 1):
        for other in range(5):
            moved = np.where(np.arange(40) == word, other, class_of)
            assert log_likelihood(noise, moved) < best + 1e-2


def test_threads_change_nothing(noise):
    one, three = (
        exchange_classes(ShardedText.of(noise), 40, 6, Workspace.of(None, threads), seed=4)
        for threads in (1, 3)
    )
    np.testing.assert_array_equal(one, three)


def test_planted_classes_are_found():
    rng = np.random.default_rng(1)
    text = [[f"{kind}{rng.integers(8)}" for kind in "abcd"] for _ in range(200)]
    class_of = trfkit.cluster_words(text, 4)
    del class_of["<unk>"]
    assert len({(word[0], number) for word, number in class_of.items()}) == 4
    assert len(set(class_of.values())) == 4


@pytest.mark.parametrize(("classes", "found"), [(1, 1), (2, 2), (200, 3)])
def test_tiny_texts(classes, found):
    assert len(set(trfkit.cluster_words(["a", "b"], classes).values())) == found


def test_ptb_is_clustered_better_than_by_the_trf_authors(corpora):
    vocabulary, text = read_training_text(corpora / "ptb/train.txt.xz")
    theirs = read_classes(corpora / "ptb/classes200.tsv.xz", vocabulary)
    ours, [corpus] = exchange_classes(text, len(vocabulary), 200, Workspace.of()), text
    assert log_likelihood(corpus, ours) > log_likelihood(corpus, theirs)


def test_class_file(tmp_path, caplog):
    path = tmp_path / "classes"
    path.write_bytes(b"\xef\xbb\xbfa\t10\r\n\r\nb 2\r\nother 5\r\nc\t10")
    assert read_classes(path, Vocabulary("abc")).tolist() == [1, 0, 1, 2]
    assert not caplog.text
    assert read_classes(path, Vocabulary("abcd")).tolist() == [1, 0, 1, 2, 2]
    assert "lacks 1 of" in caplog.text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a 1\nb 1 7\n", "line 2: expected a word and its class"),
        ("a 1\nb 1\na 2\n", "line 3: 'a' has a class already"),
        ("1 a\n2 b\n3 c\n", "first column"),
    ],
)
def test_bad_class_file(tmp_path, content, message):
    (tmp_path / "classes").write_text(content)
    with pytest.raises(trfkit.InputError, match=message):
        read_classes(tmp_path / "classes", Vocabulary("abc"))


@pytest.mark.parametrize(
    "saved",
    [
        'a\t0\n"\t1\n,\t2\n#\t1\nword\t0\n',
        '# 1\n" 1\n, 2\na\t0\nword 0\n',
        'a,0\n"""",1\n",",2\n#,1\nword,0\n',
        '"a"\t"0"\n""""\t"1"\n","\t"2"\n"#"\t"1"\n"word"\t"0"\n',
        'My classes\n\nCluster;Word;Count\n0;a;9\n1;"""";8\n2;,;7\n;;\n1;#;6\n0;word;5\n',
    ],
    ids=range(5),
)
def test_a_class_file_as_people_save_it(tmp_path, saved):
    (tmp_path / "classes").write_text(saved)
    vocabulary = Vocabulary(["a", '"', ",", "#", "word"])
    assert read_classes(tmp_path / "classes", vocabulary).tolist() == [0, 1, 2, 1, 0, 3]
