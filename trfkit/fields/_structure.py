"""Learning which factors a network should have: by pruning with L1, or by growing features."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from trfkit._core.progress import Callback, report
from trfkit.fields._graph import Potentials
from trfkit.fields._learning import (
    EXACT_METHODS,
    ExactLikelihood,
    FitOptions,
    PseudoLikelihood,
    UniqueRows,
    learn,
)

# Without a prior, a refitted weight whose feature the data lack would go to −∞.
_REFIT_L2 = 0.01
_PATIENCE = 3

Conjunction = tuple[tuple[int, int], ...]
"""Pairs of a variable and its state, in the variables' order."""


class PathPoint(NamedTuple):
    """The weights that one L1 strength keeps, refitted, and their held-out scores."""

    l1: float
    kept: np.ndarray
    weights: np.ndarray
    score: float
    row_scores: np.ndarray


def l1_path(
    potentials: Potentials,
    data: UniqueRows,
    held_out: np.ndarray,
    settings: FitOptions,
    strengths: Sequence[float] | None,
    threshold: float,
    callback: Callback | None,
) -> list[PathPoint]:
    """For each strength, falling: choose weights by L1, refit them without it, and score that.

    Scoring the shrunken weights themselves would favour a weak penalty and many false edges.
    """
    loss = ExactLikelihood if settings.method in EXACT_METHODS else PseudoLikelihood
    optional = potentials.interactions()
    weights = np.zeros(potentials.size)
    # Bad held-out rows are refused here, before the long work.
    loss(potentials, UniqueRows(held_out, "held_out"), settings).evaluate(weights, weights.copy())
    patience = _PATIENCE if strengths is None else len(strengths)
    if strengths is None:
        slopes = np.zeros(potentials.size)
        loss(potentials, data, settings).evaluate(weights, slopes)
        # At the steepest slope, no edge leaves 0.
        steepest = float(abs(slopes[optional]).max(initial=1))
        strengths = [steepest * 0.7**k for k in range(20)]
    refitting = replace(settings, l1=0.0, l2=max(settings.l2, _REFIT_L2))

    def refit(l1: float, kept: np.ndarray, start: np.ndarray) -> PathPoint:
        smaller, fitted = potentials.keeping(kept), np.zeros(potentials.size)
        fitted[kept], _ = learn(smaller, data, start[kept], refitting)
        if (weak := kept & optional & (abs(fitted) < threshold)).any():
            return refit(l1, kept & ~weak, fitted)
        scores = _row_scores(smaller, fitted[kept], held_out, settings)
        return PathPoint(l1, kept, fitted[kept], float(scores.mean()), scores)

    path: list[PathPoint] = []
    worse = 0
    for l1 in sorted(strengths, reverse=True):
        weights, _ = learn(potentials, data, weights, replace(settings, l1=l1))
        kept = (weights != 0) | ~optional
        same = path and np.array_equal(kept, path[-1].kept)
        path.append(path[-1]._replace(l1=l1) if same else refit(l1, kept, weights))
        report(callback, "l1 path", len(path), len(strengths), l1=l1, score=path[-1].score)
        worse = worse + 1 if path[-1].score < max(point.score for point in path) else 0
        if worse >= patience:
            break
    return path


def sparsest_good(path: Sequence[PathPoint]) -> PathPoint:
    """The fewest weights that the held-out rows cannot tell from the best: the gap between the two
    scores is within its standard error. The best itself often has a few edges by luck."""
    best = max(path, key=lambda point: point.score).row_scores

    def is_good(point: PathPoint) -> bool:
        gaps = best - point.row_scores
        return bool(gaps.mean() <= gaps.std() / np.sqrt(len(gaps)))

    return min(filter(is_good, path), key=lambda point: len(point.weights))


def _row_scores(
    potentials: Potentials, weights: np.ndarray, rows: np.ndarray, settings: FitOptions
) -> np.ndarray:
    graph, tables = potentials.graph, potentials.tables(weights)
    if settings.method not in EXACT_METHODS:
        return graph.pseudo_likelihood(tables, rows)
    with_nothing = np.vstack([potentials.unobserved(), rows])
    log_z = graph.eliminate(tables, with_nothing, max_table=settings.max_table)
    return log_z[1:] - log_z[0]


def frequencies(rows: np.ndarray, states: np.ndarray, parent: Conjunction) -> np.ndarray:
    """For each state of each variable, the share of the rows that have it and `parent` too."""
    matching = rows[(rows[:, [v for v, _ in parent]] == [s for _, s in parent]).all(axis=1)]
    columns = matching + (states.cumsum() - states)
    return np.bincount(columns.ravel(), minlength=states.sum()) / len(rows)


def gains(data: np.ndarray, model: np.ndarray) -> np.ndarray:
    """What a new binary feature can add to the mean log-likelihood while other weights are held.

    With frequencies p in the data and q in the model, weight α gains αp − ln(1 − q + q e^α). Its
    maximum is the divergence between the two coins.
    """
    from scipy.special import rel_entr

    model = np.clip(model, 1e-12, 1 - 1e-12)
    return rel_entr(data, model) + rel_entr(1 - data, 1 - model)


def best_conjunction(
    rows: np.ndarray,
    states: np.ndarray,
    active: Collection[Conjunction],
    max_order: int,
    expected: Callable[[Conjunction], np.ndarray],
) -> tuple[float, Conjunction]:
    """The highest gain of any new feature, and that feature.

    An atom says that one variable has one state. A candidate is an atom, two atoms, or an active
    feature with one more. `expected` is the model's counterpart of `frequencies`.
    """
    atoms = [(v, state) for v, count in enumerate(states) for state in range(count)]
    parents: list[Conjunction] = [(), *((atom,) for atom in atoms), *active]
    best: tuple[float, Conjunction] = 0.0, ()
    for parent in dict.fromkeys(parent for parent in parents if len(parent) < max_order):
        scores = gains(frequencies(rows, states, parent), expected(parent))
        for column in np.argsort(-scores, kind="stable"):
            if scores[column] <= best[0]:
                break
            child = tuple(sorted([*parent, atoms[column]]))
            if atoms[column][0] not in dict(parent) and child not in active:
                best = float(scores[column]), child
    return best
