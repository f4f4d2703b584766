import dataclasses

import numpy as np
import pytest

from trfkit._trf.tree import WORDS
from trfkit._trf.unnormalized import self_normalization


def randomised(toy):
    field, rng = toy.run.field, np.random.default_rng(0)
    for array in field.parameters().values():
        array[:] = rng.normal(0, 0.5, array.shape)
    return field


@pytest.mark.parametrize("lines", [["w[1:3]"], ["w[1:2]", "w[4]"], ["w[1:3]", "w[4:5] 3"]])
def test_a_field_of_ngrams_alone_becomes_q_itself(blank_toy, width, lines):
    toy = blank_toy(lines, True)
    field = randomised(toy)
    log_q = field.log_q(toy.all)
    assert np.abs(toy.log_weights() - log_q).max() > 1
    self_normalization.finish(toy.run)
    # Every pair of classes is in the text, but for that of the empty sentence, which comes first.
    np.testing.assert_allclose(toy.log_weights()[1:], log_q[1:], atol=1e-4)


@pytest.mark.parametrize("threads", [1, 3])
def test_runs_of_words_that_span_the_other_patterns_are_exact(blank_toy, monkeypatch, threads):
    monkeypatch.setattr(self_normalization, "_CONTEXTS_AT_ONCE", 5)
    toy = blank_toy(["w[1:5]", "c[1:4]", "w[1]-[2]w[1]", "c[1]-[1:2]c[1]", "c[1:2]w[1]"], True, 20)
    field = randomised(toy)
    self_normalization.finish(dataclasses.replace(toy.run, threads=threads))
    np.testing.assert_allclose(field.log_weights(toy.text), field.log_q(toy.text), atol=1e-4)
    assert np.abs(toy.log_weights() - field.log_q(toy.all)).max() > 1


def test_a_view_without_a_shape_scores_as_if_its_weights_were_zero(blank_toy):
    toy = blank_toy(["w[1:3]", "c[1:2]"], True)
    field = randomised(toy)
    _, number = field.layout.templates.ngrams[-1]
    without = field.without([number]).log_weights(toy.all)
    assert not np.allclose(without, toy.log_weights())
    for level in range(WORDS + 1):
        field.weights[field.tree.span(number, level)] = 0
    np.testing.assert_allclose(without, toy.log_weights(), atol=1e-5)
