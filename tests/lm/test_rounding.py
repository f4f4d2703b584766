"""Levels for rounding, beside the best ones for a Gaussian."""

import numpy as np
import pytest

from trfkit._lm.sizes import levels_for, nearest


# The least mean squared errors, from Max, "Quantizing for minimum distortion" (1960).
@pytest.mark.parametrize(("count", "least"), [(2, 0.3634), (4, 0.1175), (16, 0.009497)])
def test_the_error_is_near_the_least_possible(count, least):
    values = np.random.default_rng(0).normal(size=400_000)
    levels = levels_for(values, None, count)
    error = np.mean((levels[nearest(levels, values)] - values) ** 2)
    assert error == pytest.approx(least, rel=0.02)


def test_levels_go_where_the_importance_is():
    values = np.linspace(0, 1, 1000)
    levels = levels_for(values, np.where(values < 0.1, 1e6, 1), 8)
    assert (levels < 0.1).sum() >= 5
