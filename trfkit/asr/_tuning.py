"""Weights that minimise the errors of the hypotheses that they choose.

The count of errors is a staircase in the weights, and its lowest step fits the accidents of the
tuning set. So the tuner minimises the expected count when each list is sampled in proportion to
exp(w·f) (Smith and Eisner's minimum risk). A penalty on w keeps that distribution soft, and
is relaxed only where that removes more errors than chance would.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from trfkit._io.text import Source
from trfkit._optim.batch import minimize
from trfkit._plots import chart
from trfkit.asr._lists import best_rows, gaps, softmax, spread

# In cross-validation over speakers, the first is best for 45 lists and near the best for thousands.
_PENALTIES = (0.5, 0.05, 5e-3, 5e-4, 5e-5)
_CLEAR_GAIN = 3.0  # In standard errors.
# Decoders write scores like -1e10 for "impossible", which would set a feature's whole scale.
_OUTLIER = 100.0
# Within lists, a language model's correlation with the errors is about 0.3.
_MAX_HONEST_CORRELATION = 0.8
_MIN_LISTS_PUT_RIGHT = 10  # With fewer, an honest score may make no mistake.


def mix(parts: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """ln Σ_k share_k · exp(part_k), for parts of shape [models, hypotheses]."""
    with np.errstate(divide="ignore"):
        return np.logaddexp.reduce(parts + np.log(shares)[:, None], 0)


@dataclass(frozen=True)
class _Risk:
    """Expected errors. With `parts`, the last feature is their mixture, whose logits follow w."""

    features: np.ndarray  # [features, hypotheses], scaled to a spread of one within lists
    errors: np.ndarray
    offsets: np.ndarray
    parts: np.ndarray
    mixture_scale: float

    def scores(self, point: np.ndarray) -> np.ndarray:
        count = len(self.features)
        if len(self.parts):
            self.features[-1] = mix(self.parts, _shares(point[count:])) / self.mixture_scale
        return point[:count] @ self.features

    def evaluate(self, weights: np.ndarray, gradient: np.ndarray) -> float:
        count = len(self.features)
        chance = softmax(self.scores(weights), self.offsets)
        risks = np.add.reduceat(chance * self.errors, self.offsets[:-1])
        slope = chance * (self.errors - spread(risks, self.offsets))  # By each hypothesis's score.
        gradient[:count] = self.features @ slope
        if len(self.parts):
            # A list's slopes sum to zero, so the shares' own normaliser drops out.
            logs = self.parts + weights[count:, None]
            blame = np.exp(logs - np.logaddexp.reduce(logs, 0))
            gradient[count:] = weights[count - 1] / self.mixture_scale * (blame @ slope)
        return float(risks.sum())

    def chosen_errors(self, point: np.ndarray) -> np.ndarray:
        """The errors of each list's best hypothesis."""
        return self.errors[best_rows(self.scores(point), self.offsets)]


def tune(
    features: np.ndarray, errors: np.ndarray, offsets: np.ndarray, parts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Weights for the rows of `features`, then one for the mixture of `parts`; and its shares."""
    if len(parts):
        features = np.vstack([features, mix(parts, _shares(np.zeros(len(parts))))])
    centred = np.array([_centred(row, offsets) for row in features])
    scales = np.sqrt(np.mean(centred**2, 1))
    scales[scales == 0] = 1.0
    risk = _Risk(centred / scales[:, None], gaps(-errors, offsets), offsets, parts, scales[-1])
    first_pass = risk.errors[offsets[:-1]].sum()
    best, *rivals = _candidates(risk, len(features) + len(parts))
    for rival in rivals:
        if _is_better(risk.chosen_errors(rival), risk.chosen_errors(best), first_pass):
            best = rival
    return best[: len(features)] / scales, _shares(best[len(features) :])


def reveals_errors(column: np.ndarray, errors: np.ndarray, offsets: np.ndarray) -> bool:
    """Whether a column follows the errors as only one that was made from the references could.

    Either it is closely correlated with them, or it marks a best hypothesis of every list.
    """
    is_worse = gaps(-errors, offsets) > 0
    marks_best = any(not is_worse[gaps(sign * column, offsets) == 0].any() for sign in (1, -1))
    if marks_best and is_worse[offsets[:-1]].sum() >= _MIN_LISTS_PUT_RIGHT:
        return True
    sizes = np.diff(offsets)
    x, y = (
        each - spread(np.add.reduceat(each, offsets[:-1]) / sizes, offsets)
        for each in (column, errors)
    )
    return bool(abs(x @ y) > _MAX_HONEST_CORRELATION * np.linalg.norm(x) * np.linalg.norm(y))


def plot_error_curves(curves: Mapping[str, tuple[np.ndarray, np.ndarray]], path: Source) -> None:
    """Draw each named result of `Rescorer.error_curve`, with a dot at the weight in force."""
    with chart(path, "language-model weight", "error rate (%)") as axes:
        for name, (weights, rates) in curves.items():
            axes.plot(weights, 100 * rates, "-o", markevery=[len(weights) // 3], label=name)


def _candidates(risk: _Risk, size: int) -> Iterator[np.ndarray]:
    """Ever sharper minima, and last the first feature alone, in case nothing else helps."""
    point = np.zeros(size)
    for penalty in _PENALTIES:
        point = minimize(risk, point, l2=penalty, tolerance=1e-7, plateau=1e-6, threads=1).weights
        yield point.copy()
    yield np.eye(size)[0]


def _is_better(errors: np.ndarray, present: np.ndarray, first_pass: float) -> bool:
    """Whether a gain in avoidable errors is worth the risk that it is an accident."""
    gains = present - errors
    if present.sum() > first_pass or 2 * errors.sum() <= present.sum():
        return gains.sum() > 0
    return gains.sum() > _CLEAR_GAIN * np.linalg.norm(gains)


def _centred(feature: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Each value less its list's highest, with outliers drawn in."""
    below = gaps(feature, offsets)
    return -np.minimum(below, _OUTLIER * np.median(below[below > 0])) if below.any() else below


def _shares(logits: np.ndarray) -> np.ndarray:
    return np.exp(logits - np.logaddexp.reduce(logits))
