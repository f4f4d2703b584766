"""What a feature is worth on new text, which decides what pruning and compacting keep."""

import numpy as np

from trfkit._trf import settings
from trfkit._trf.features.tables import LEVELS
from trfkit._trf.features.tree import Tree


def expected_counts(tree: Tree) -> np.ndarray:
    """How often each feature would occur in a new text as long as the training text.

    By Good and Turing's estimate, a bigram seen once is worth several times a 4-gram seen once.
    """
    expected = tree.counts.astype(np.float32)
    for number in tree.table_numbers:
        for level in LEVELS:
            counts = expected[tree.span(number, level)]
            once, twice = (np.count_nonzero(counts == count) for count in (1, 2))
            # Where pruning or a cut-off has taken the rarest, they cannot tell the discount.
            single = 2 * twice / once if once > 3 * twice > 0 else settings.USUAL_SINGLE_COUNT
            np.maximum(counts - (1 - single), settings.UNSEEN_SHARE * single, out=counts)
    return expected


def token_count(tree: Tree) -> float:
    """The training text's, as far as capped counts can tell."""
    return max(float(tree.counts[tree.span(0, level)].sum()) for level in LEVELS)


def divergences(errors: np.ndarray) -> np.ndarray:
    """What each expected occurrence of a feature loses in ln p if its weight gains this error."""
    errors = np.minimum(errors, 30)
    return np.expm1(errors) - errors


def dropping_losses(weights: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """What new text loses in ln p without each feature, given its expected count.

    Penalties leave weights too small, so that real text has a feature more often than the model's
    own. Hence the linear term.
    """
    return counts * (divergences(-weights) + settings.UNDERFIT_SHARE * np.maximum(weights, 0))
