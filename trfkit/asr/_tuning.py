"""Weights that minimise the errors of the hypotheses that they choose.

The count of errors is a staircase in the weights, and its lowest step fits the accidents of the
tuning set. So the tuner minimises the expected count when each list is sampled in proportion to
exp(w·f) (Smith and Eisner's minimum risk). A penalty on w keeps that distribution soft.
"""

from dataclasses import dataclass

import numpy as np

from trfkit._optim.batch import minimize
from trfkit.asr._lists import best_rows, softmax, spread

PENALTIES = [1.0, 0.1]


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
    centred = np.array([row - spread(row[offsets[:-1]], offsets) for row in features])
    scales = np.sqrt(np.mean(centred**2, 1))
    scales[scales == 0] = 1.0
    fewest = spread(np.minimum.reduceat(errors, offsets[:-1]), offsets)
    risk = _Risk(centred / scales[:, None], errors - fewest, offsets, parts, scales[-1])
    point = np.zeros(len(features) + len(parts))
    for penalty in PENALTIES:
        point = minimize(risk, point, l2=penalty, tolerance=1e-8, threads=1).weights
    return point[: len(features)] / scales, _shares(point[len(features) :])


def _shares(logits: np.ndarray) -> np.ndarray:
    return np.exp(logits - np.logaddexp.reduce(logits))
