"""Weights that minimise the errors of the hypotheses that they choose.

The count of errors is a staircase in the weights, and its lowest step fits the accidents of the
tuning set. So the tuner minimises the expected count when each list is sampled in proportion to
exp(w·f) (Smith and Eisner's minimum risk). A penalty on w keeps that distribution soft.
"""

from dataclasses import dataclass

import numpy as np

from trfkit._optim.batch import minimize
from trfkit.asr._lists import best_rows, softmax, spread

_PENALTIES = (1.0, 1e-1, 1e-2, 1e-3, 1e-4)
# A sharper distribution must remove this share of the errors that a choice could avoid. Smaller
# gains do not carry over to held-out speakers.
_WORTHWHILE_GAIN = 0.03
# Decoders write scores like -1e10 for "impossible", which would set a feature's whole scale.
_OUTLIER = 100.0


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

    def count_errors(self, point: np.ndarray) -> float:
        return float(self.errors[best_rows(self.scores(point), self.offsets)].sum())


def tune(
    features: np.ndarray, errors: np.ndarray, offsets: np.ndarray, parts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Weights for the rows of `features`, then one for the mixture of `parts`; and its shares."""
    if len(parts):
        features = np.vstack([features, mix(parts, _shares(np.zeros(len(parts))))])
    centred = np.array([_centred(row, offsets) for row in features])
    scales = np.sqrt(np.mean(centred**2, 1))
    scales[scales == 0] = 1.0
    fewest = spread(np.minimum.reduceat(errors, offsets[:-1]), offsets)
    risk = _Risk(centred / scales[:, None], errors - fewest, offsets, parts, scales[-1])
    best = point = np.zeros(len(features) + len(parts))
    to_beat = np.inf
    for penalty in _PENALTIES:
        point = minimize(risk, point, l2=penalty, tolerance=1e-7, plateau=1e-6, threads=1).weights
        if (count := risk.count_errors(point)) < to_beat:
            best, to_beat = point.copy(), count * (1 - _WORTHWHILE_GAIN)
    return best[: len(features)] / scales, _shares(best[len(features) :])


def _centred(feature: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Each value less its list's highest, with outliers drawn in."""
    gaps = feature - spread(np.maximum.reduceat(feature, offsets[:-1]), offsets)
    return np.maximum(gaps, _OUTLIER * np.median(gaps[gaps < 0])) if gaps.any() else gaps


def _shares(logits: np.ndarray) -> np.ndarray:
    return np.exp(logits - np.logaddexp.reduce(logits))
