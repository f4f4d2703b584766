"""The reader in C gives what Python's own parser of numbers does."""

import re
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trfkit._native.core import Lexicon
from trfkit._native.maxent import BadField, ExampleReader

NUMBERS = ["1", "-0", "+.5", "2.", "0.1", "1e-3", "1E+2", "0.12345678901234567", "2e37", "007"]
SPOILT = ["4e38", "NaN", "-inf", "1,5"]
WORDS = ["", ".", "1e", ",", "0x1", "1_0", "é"]
numbers = st.sampled_from(NUMBERS) | st.floats(-1e30, 1e30).map(repr)


def read(text, file_format):
    lexicon = Lexicon()
    _, _, (_, entries, values), _ = ExampleReader(file_format, lexicon, grow=True).read(
        text.encode(), True, False
    )
    return {lexicon[at]: 1 if values is None else values[k] for k, at in enumerate(entries)}


@pytest.mark.parametrize("file_format", ["values", "svmlight"])
@settings(max_examples=100)
@given(st.lists(st.tuples(st.sampled_from(["1", "01", "30"]), numbers), max_size=4))
def test_values_add_up(file_format, fields):
    expected = Counter()
    for name, number in fields:
        expected[name.lstrip("0") if file_format == "svmlight" else name] += float(number)
    line = "y " + "\t".join(map(":".join, fields)) + "\n"
    noise = 1e-14 * max((abs(float(number)) for _, number in fields), default=0) + 1e-37
    assert read(line, file_format) == pytest.approx(dict(expected), rel=1e-6, abs=noise)


@pytest.mark.parametrize("word", WORDS)
def test_what_is_no_number_is_part_of_a_name(word):
    assert read(f"y a:{word} 2\n", "values") == {f"a:{word}": 1, "1": 2}


@pytest.mark.parametrize("file_format", ["values", "svmlight"])
@pytest.mark.parametrize("number", SPOILT)
def test_a_spoilt_number_is_named_with_its_line(file_format, number):
    with pytest.raises(BadField, match=re.escape(f"(2, '7:{number}')")):
        read(f"y 1:1\n\ny 1:1 7:{number}\n", file_format)
