import gzip
import itertools

import numpy as np
import pytest
from scipy.special import logsumexp

from trfkit import CRF, NotFittedError, TrfkitError
from trfkit.fields import Tree, TreeCRF, read_conllu


def random_forests(count, labels=3, scale=1.0, seed=0):
    """Real-valued features, and parents in any order."""
    rng, X, y = np.random.default_rng(seed), [], []
    for size in rng.integers(1, 6 if labels < 5 else 4, count):
        order, parents = rng.permutation(size), np.full(size, -1)
        for at in range(1, size):
            parents[order[at]] = order[rng.integers(at)] if rng.random() < 0.85 else -1
        vertices, edges = (
            [{name: scale * int(rng.integers(-4, 5)) / 2 for name in names} for _ in range(size)]
            for names in ("ab", "e")
        )
        X.append(Tree(vertices, parents, edges))
        y.append(rng.integers(labels, size=size).tolist())
    return X, y


def enumerate_tree(tree, classes, weights):
    """Every labelling and its ln p, from weights by name."""

    def score(labels):
        total = 0.0
        for v, parent in enumerate(tree.parents):
            total += sum(x * weights.get((a, labels[v]), 0) for a, x in tree.vertices[v].items())
            for a, x in ({None: 1} | tree.edges[v]).items() if parent >= 0 else ():
                total += x * weights.get((a, labels[parent], labels[v]), 0)
        return total

    rows = list(itertools.product(classes, repeat=len(tree.parents)))
    scores = np.array(list(map(score, rows)))
    return rows, scores - logsumexp(scores)


def weights_of(model):
    return model.vertex_weights_ | model.edge_weights_


@pytest.mark.parametrize("scale", [1, 100, 1e5])  # Large values leave the scaled arithmetic.
@pytest.mark.parametrize(("labels", "pairs"), [(3, "all"), (9, "seen")])
def test_inference_equals_enumeration(width, labels, pairs, scale):
    model = TreeCRF(pairs=pairs, l2=0.1).fit(*random_forests(30, labels))
    X, y = random_forests(8, labels, scale, seed=1)
    results = model.predict(X), model.predict_proba(X), model.log_probability(X, y)
    for tree, gold, best, marginals, log_p in zip(X, y, *results, strict=True):
        rows, scores = enumerate_tree(tree, model.classes_, weights_of(model))
        assert scores[rows.index(tuple(best))] == pytest.approx(scores.max())
        assert log_p == pytest.approx(scores[rows.index(tuple(gold))], abs=1e-8)
        expected = np.tensordot(np.exp(scores), np.eye(labels)[np.array(rows)], 1)
        assert marginals == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize(("l1", "scale"), [(0, 1), (0.7, 1), (0, 300)])
def test_training_reaches_the_enumerated_optimum(l1, scale):
    X, y = random_forests(10, 2, scale)
    model = TreeCRF(pairs="all", l1=l1, l2=0.5, tolerance=1e-13).fit(X, y)

    def objective(weights):
        loss = 0.0
        for tree, gold in zip(X, y, strict=True):
            rows, scores = enumerate_tree(tree, [0, 1], weights)
            loss -= scores[rows.index(tuple(gold))]
        return loss + sum(l1 * abs(w) + 0.5 * w * w for w in weights.values())

    found = weights_of(model)
    assert model.objective_ == pytest.approx(best := objective(found))
    every = [*itertools.product("ab", [0, 1]), *itertools.product([None, "e"], [0, 1], [0, 1])]
    assert (len(found) < len(every)) == (l1 > 0)
    for name, step in itertools.product(every, [1e-4 / scale, -1e-4 / scale]):
        assert objective(found | {name: found.get(name, 0) + step}) > best


@pytest.mark.parametrize(("pairs", "l1"), [("seen", 0), ("all", 0), ("seen", 0.5)])
def test_on_chains_it_equals_the_chain_crf(pairs, l1):
    trees, y = random_forests(40, 9)
    X = [tree.vertices for tree in trees]
    chains = [Tree(vertices, np.arange(len(vertices)) - 1) for vertices in X]
    options = {"pairs": pairs, "l1": l1, "l2": 0.3, "tolerance": 1e-10}
    chain, tree = CRF(**options).fit(X, y), TreeCRF(**options).fit(chains, y)
    assert tree.objective_ == pytest.approx(chain.objective_, rel=1e-6)
    assert tree.log_probability(chains, y) == pytest.approx(chain.log_probability(X, y), abs=2e-3)
    assert tree.predict(chains) == chain.predict(X)


def test_only_seen_pairs_have_weights():
    model = TreeCRF().fit([Tree([["a"], ["b"]], [-1, 0], [["unused"], ["e"]])], [["X", "Y"]])
    assert model.vertex_weights_.keys() == {("a", "X"), ("b", "Y")}
    assert model.edge_weights_.keys() == {(None, "X", "Y"), ("e", "X", "Y")}


def test_batches_and_threads_change_nothing():
    X, y = random_forests(15)
    once = TreeCRF(tolerance=1e-10).fit(X, y)
    one, two = (
        TreeCRF(l2=100, tolerance=1e-10, threads=threads).fit(iter(X * 100), y * 100)
        for threads in (1, 2)
    )
    assert weights_of(one) == pytest.approx(weights_of(once), abs=1e-3)
    assert weights_of(one) == pytest.approx(weights_of(two), abs=1e-6)
    assert once.log_probability(X * 100, y * 100) == pytest.approx(
        np.tile(once.log_probability(X, y), 100)
    )


def test_a_hub_can_be_outvoted_after_its_belief_would_underflow():
    X = [Tree([[], [name]], [-1, 0]) for name in "ab"]
    model = TreeCRF(l2=0.1).fit(X, [["A", "A"], ["B", "B"]])
    star = Tree([[]] + [["a"]] * 3000 + [["b"]] * 3000, [-1] + [0] * 6000)
    assert model.predict_proba([star])[0][0] == pytest.approx([0.5, 0.5], abs=1e-6)


def test_long_empty_and_unknown_input():
    model = TreeCRF().fit([Tree([], []), Tree(np.eye(2), [1, -1])], [[], ["x", "y"]])
    chain = Tree(np.ones((100_000, 2)), np.arange(100_000) - 1)
    assert -np.inf < model.log_probability([chain], [["x"] * 100_000])[0] < 0
    assert model.predict([Tree([], [])]) == [[]]
    assert model.predict_proba([Tree([], [])])[0].shape == (0, 2)
    assert model.log_probability([Tree([], [])], [[]]).tolist() == [0]
    assert model.predict([]) == []
    assert model.score([(np.eye(2), [1, -1])], [["x", "new"]]) == 0.5
    assert model.log_probability([(np.eye(2), [1, -1])], [["x", "new"]]) == -np.inf
    assert TreeCRF().fit([([[]], [-1])], [["only"]]).predict([([["a"]], [-1])]) == [["only"]]


PAIR = [["a"], ["b"]]


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        ([(PAIR, [-1, 0]), (PAIR, [1, 0])], [[0, 1]] * 2, r"X\[1\] is not a tree.*cycle 0 → 1 → 0"),
        ([(PAIR, [-1, 1])], [[0, 1]], "cycle 1 → 1"),
        ([([[]] * 99, np.arange(1, 100) % 99)], [[0] * 99], "6 → … → 0"),
        ([(PAIR, [-1, 2])], [[0, 1]], r"X\[0\].parents\[1\] is 2; out of range"),
        ([(PAIR, [None, 0])], [[0, 1]], "a root's parent is -1"),
        ([(PAIR, [-1])], [[0, 1]], r"X\[0\].parents has the shape \(1,\); expected \(2,\)"),
        ([(PAIR, [-1, 0], [["e"]])], [[0, 1]], "1 edges for 2 vertices"),
        ([([{"a": np.nan}], [-1])], [[0]], r"X\[0\].vertices\[0\].*'a'"),
        ([("ab", [-1, 0])], [[0, 1]], r"X\[0\].vertices must be a list"),
        ([PAIR], [[0, 1]], r"X\[0\] must be a Tree"),
        (Tree(PAIR, [-1, 0]), [0, 1], "list of Tree"),
        ([(PAIR, [-1, 0])], None, "y must hold a list of labels"),
        ([(PAIR, [-1, 0])], [[0]], r"y\[0\] has 1 labels for 2"),
        ([(PAIR, [-1, 0])], ["ab"], r"y\[0\] must be a list"),
        ([(PAIR, [-1, 0])], [[0, None]], r"y\[0\] leaves a label open"),
        ([(PAIR, [-1, 0])], [[0, "a"]], "all strings or all ints"),
        ([([[]] * 2000, [-1] * 2000)], [range(2000)], "the limit is 1,024"),
        ([(np.eye(999), np.arange(999) - 1, np.eye(999))], [range(999)], "too many for 999 labels"),
        ([], [], "X is empty"),
    ],
)
def test_bad_input_is_named(X, y, message):
    with pytest.raises(TrfkitError, match=message):
        TreeCRF().fit(X, y)


def test_use_before_fitting_is_named():
    with pytest.raises(NotFittedError):
        TreeCRF().predict([])


TREEBANK = """\
# text = Cats can't fly
1 Cats cat NOUN NNS _ 4 nsubj _ _
2-3 can't _ _ _ _ _ _ _ _
2 ca can AUX MD _ 4 aux _ _
3 n't not PART RB _ 4 advmod _ _
4 fly fly VERB VB _ 0 root _ _
4.1 far far ADV RB _ _ _ 4:advmod _

1 # # SYM NN _ 0 root _ _
2 café café NOUN NN _ 1 dep _ _
""".replace(" ", "\t")


def test_a_treebank_is_read_and_learnt(tmp_path):
    (path := tmp_path / "a.conllu").write_text(TREEBANK, "utf-8")
    X, y = read_conllu(path, relations=True)
    assert [tree.parents for tree in X] == [[3, 3, 3, -1], [-1, 0]]
    assert y == [["NOUN", "AUX", "PART", "VERB"], ["SYM", "NOUN"]]
    assert X[1].names == ["#", "café"]
    assert (X[0].edges[0], X[1].edges[1]) == (["left", "relation:nsubj"], ["right", "relation:dep"])
    assert {"word:cats", "shape:Xx", "suffix:ts", "first", "next:ca"} <= set(X[0].vertices[0])
    model = TreeCRF(relations=True).fit(path)
    assert weights_of(model) == weights_of(TreeCRF().fit(X, y))
    assert model.predict(path) == y
    assert TreeCRF(label="XPOS").fit(path).classes_ == ["MD", "NN", "NNS", "RB", "VB"]
    path.write_text(TREEBANK.replace("NOUN", "_"), "utf-8")
    assert model.predict(path) == y


@pytest.mark.parametrize(
    ("name", "data", "encoding"),
    [
        ("a.conllu", TREEBANK.replace("\n", "\r\n").encode("utf-8-sig"), "utf-8"),
        ("a.txt", TREEBANK.replace("\n\n", "\n \n\n").rstrip().encode(), "utf-8"),
        ("a.conllu.gz", gzip.compress(TREEBANK.encode(), mtime=0), "utf-8"),
        ("a.conllu", TREEBANK.encode("utf-16"), "utf-16"),
    ],
    ids=["windows", "blank lines", "compressed", "utf-16"],
)
def test_saved_variants_equal_the_clean_file(tmp_path, name, data, encoding):
    (tmp_path / "clean").write_text(TREEBANK, "utf-8")
    (tmp_path / name).write_bytes(data)
    assert read_conllu(tmp_path / name, encoding=encoding) == read_conllu(tmp_path / "clean")


def test_a_folder_is_read_and_another_format_is_refused(tmp_path):
    for name in "a", "b":
        (tmp_path / name).write_text(TREEBANK, "utf-8")
    assert read_conllu(tmp_path)[1] == 2 * read_conllu(tmp_path / "a")[1]
    (tmp_path / "c").write_text("Cats NOUN\n")
    with pytest.raises(TrfkitError, match="c is not CoNLL-U"):
        read_conllu(tmp_path)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("NN\t_\t0", "NN\t_\t2", "line 9: no tree: the HEADs form the cycle 1 → 2 → 1"),
        ("1\tdep", "3\tdep", "line 10: the HEAD is '3'"),
        ("1\tdep", "_\tdep", "line 10: the HEAD is '_'"),
        ("\n\n", "\n", "line 8: the ID is '1', not 5"),
        ("AUX", "_", "line 4: this word has no UPOS"),
        ("\tMD", "", "line 4: 9 columns"),
        (TREEBANK, "# nothing\n", "X is empty"),
    ],
    ids=range(7),
)
def test_a_bad_treebank_is_named(tmp_path, old, new, message):
    (path := tmp_path / "a.conllu").write_text(TREEBANK.replace(old, new), "utf-8")
    with pytest.raises(TrfkitError, match=message):
        TreeCRF().fit(path)


def test_edges_help_on_a_real_treebank(corpora):
    (X, y), (held_out, answers) = (
        (part[:700] for part in read_conllu(corpora / f"ud_en_ewt/{split}.conllu.xz"))
        for split in ("test", "dev")
    )

    def cut(trees):
        return [Tree(tree.vertices, [-1] * len(tree.parents)) for tree in trees]

    with_edges = TreeCRF(tolerance=1e-2).fit(X, y).score(held_out, answers)
    assert with_edges > TreeCRF(tolerance=1e-2).fit(cut(X), y).score(cut(held_out), answers) + 0.01
