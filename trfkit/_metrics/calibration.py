"""Making a confidence the probability of being right, by Platt's (1999) scaling."""

from typing import NamedTuple

import numpy as np

MIN_PREDICTIONS = 30  # Fewer say too little to correct a model by.
_CERTAIN = 1 - 1e-6  # Single precision tells no higher probability from 1.
_PRIOR = 1.0  # The precision of a Gaussian prior round the slope 1 and the offset 0.


class Calibration(NamedTuple):
    """A confidence c becomes sigmoid(slope·logit(c) + offset)."""

    slope: float
    offset: float

    @classmethod
    def fit(cls, confidences: np.ndarray, is_right: np.ndarray) -> "Calibration | None":
        """The likeliest line for predictions on held-out data, or None if they are too few."""
        if len(confidences) < MIN_PREDICTIONS:
            return None
        inputs = np.stack([_logit(confidences), np.ones(len(confidences))], 1)
        # Steps by a bound on the Hessian cannot overshoot, as Newton's own may.
        bound, line = inputs.T @ inputs / 4 + _PRIOR * np.eye(2), np.array([1.0, 0.0])
        for _ in range(1000):
            gradient = (_sigmoid(inputs @ line) - is_right) @ inputs + _PRIOR * (line - [1, 0])
            line -= (step := np.linalg.solve(bound, gradient))
            if np.abs(step).max() < 1e-6:
                break
        return cls(*line.round(4).tolist())

    def apply(self, confidences: np.ndarray) -> np.ndarray:
        return _sigmoid(self.slope * _logit(confidences) + self.offset)


def _logit(probabilities: np.ndarray) -> np.ndarray:
    clipped = probabilities.clip(1 - _CERTAIN, _CERTAIN)
    return np.log(clipped / (1 - clipped))


def _sigmoid(logits: np.ndarray) -> np.ndarray:
    return (1 + np.tanh(logits / 2)) / 2
