from types import MappingProxyType

import numpy as np
import pytest
from scipy import sparse

from trfkit import InputError
from trfkit._io.features import RowReader, join_rows, read_rows
from trfkit._native.core import Lexicon


def named(items):
    lexicon = Lexicon()
    rows = read_rows(items, lexicon, grow=True)
    entries = list(
        zip([lexicon[a] for a in rows.attributes], rows.explicit_values().tolist(), strict=True)
    )
    return [entries[a:b] for a, b in zip(rows.offsets, rows.offsets[1:], strict=False)]


@pytest.mark.parametrize(
    "item",
    [
        {"w": "a", "e": "", "b": b"x", "n": np.str_("中")},
        {"t": True, "f": False, "i": 3, "x": -0.5, "n": np.float32(2)},
        {"w": ["a", "b"], "s": {"c"}, "d": {"a": "b", "c": 2, "e": {"f": "g"}}},
        ["a", "b:c", "a b\\"],
        {"w": "x" * 100_000},
    ],
)
def test_names_equal_crfsuites(item):
    pycrfsuite = pytest.importorskip("pycrfsuite")
    assert [dict(row) for row in named([item])] == pycrfsuite.ItemSequence([item]).items()


def test_every_form_of_a_matrix_gives_the_same_rows():
    matrix = np.array([[0.5, 0, 1], [0, 0, 0], [0, -2, 0]])
    expected = [[("0", 0.5), ("2", 1)], [], [("1", -2)]]
    compressed = sparse.csr_matrix(matrix)
    for form in (matrix, matrix.tolist(), iter(matrix), sparse.coo_array(matrix), list(compressed)):
        assert named(form) == expected


def test_vectors_mappings_and_repeats():
    items = [{"e": np.array([2.0, 0, 3])}, MappingProxyType({"w": "a"}), ["a", "a"]]
    assert named(items) == [[("e:0", 2), ("e:2", 3)], [("w:a", 1)], [("a", 1), ("a", 1)]]


def test_unknown_attributes_are_left_out():
    lexicon = Lexicon(["b"])
    rows = read_rows(iter([["a", "b"], ["c"]]), lexicon, grow=False)
    assert (rows.offsets.tolist(), rows.values) == ([0, 1, 1], None)
    assert len(lexicon) == 1


def test_rows_split_and_join():
    rows = read_rows([["a"], {"b": 2, "a": 1}, []], Lexicon(), grow=True)
    for whole, joined in zip(
        rows, join_rows([rows.between(0, 1), rows.between(1, 3)]), strict=True
    ):
        assert whole.tolist() == joined.tolist()


@pytest.mark.parametrize(
    ("sequence", "message"),
    [
        ([{}, {"x": float("nan")}], r"X\[0\]\[1\]: feature 'x' has the value nan"),
        ([{"a": {"b": None}}], "feature 'a:b' has the value None"),
        ([{"x": 1e39}], "feature 'x'"),
        ([{1: "a"}], "name must be a string"),
        (np.array([[0, np.inf]]), "feature '1' has the value inf"),
        (np.ones(3), r"expected \(rows, features\)"),
        ("text", r"X\[0\] must be a list"),
        ({"w": "a"}, r"X\[0\] must be a list"),
        (["word"], r"X\[0\]\[0\]: expected a dict"),
        ([[b"\xff"]], r"X\[0\]\[0\]: 'utf-8'"),
    ],
)
def test_bad_features_are_named(sequence, message):
    with pytest.raises(InputError, match=message):
        RowReader(Lexicon(), grow=True).add(sequence, "X[0]")


def test_matrices_must_agree_in_width():
    with pytest.raises(InputError, match="has 2 columns; expected 3"):
        RowReader(Lexicon(), grow=False, width=3).add(np.ones((1, 2)))
