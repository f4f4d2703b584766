"""A seeded taste of the fuzzing, which needs no special build."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.fuzz.parsers import PARSERS, feed, seeds_of

PIECES = [
    b"",
    b" ",
    b"\t",
    b"\n",
    b"-",
    b"0",
    b"99999999999",
    b"nan",
    b"1e999",
    b'"',
    b"\\",
    b"\xff",
]
EDITS = st.tuples(
    st.floats(0, 1), st.integers(0, 4), st.one_of(st.sampled_from(PIECES), st.binary(max_size=4))
)


@pytest.mark.parametrize("name", PARSERS)
def test_good_input_is_read_and_mutated_input_is_read_or_refused(name, tmp_path):
    seeds = seeds_of(name, tmp_path)
    for seed in seeds:
        assert feed(name, seed, tmp_path), seed[:200]

    @settings(max_examples=60)
    @given(st.sampled_from(seeds), st.lists(EDITS, min_size=1, max_size=3))
    def mutate(data, edits):
        for place, cut, piece in edits:
            at = int(place * len(data))
            data = data[:at] + piece + data[at + cut :]
        feed(name, data, tmp_path)

    mutate()
