"""The weighted sum by which a rescorer ranks hypotheses, and the tuning of its weights.

The count of errors is a staircase in the weights, and its lowest step fits the accidents of the
tuning set. So the tuner minimises the expected count when each list is sampled in proportion to
exp(w·f) (Smith and Eisner's minimum risk). A penalty on w keeps that distribution soft, and
is relaxed only where that removes more errors than chance would.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from trfkit._core.errors import InputError, ParameterError
from trfkit._io.text import Source
from trfkit._optim.batch import minimize
from trfkit._plots import chart
from trfkit.asr._hotwords import HOTWORDS, HotWords
from trfkit.asr._lattice import LANGUAGE
from trfkit.asr._lists import (
    CHARACTER_COUNT,
    IMPOSSIBLE,
    TOTAL,
    WORD_COUNT,
    NBestLists,
    best_rows,
    gaps,
    softmax,
    spread,
)
from trfkit.asr._scorers import Scorer, unknown_column

LOG_RANK = "log_rank"  # Stands in for the decoder's scores in lists that have none.
MIXTURE = "mixture"
OWN_TERMS = (TOTAL, WORD_COUNT, CHARACTER_COUNT, LOG_RANK, MIXTURE, HOTWORDS)

# Before tuning: the language models' weights together. A model's <unk> stands for some e^10 words.
_UNTUNED_LM_WEIGHT = 0.3
_UNKNOWN_WORD_SCORE = -10.0
# A hot word's default is the larger of these: in the decoder's nats, and in the language models'.
_MIN_HOT_WEIGHT, _HOT_LM_SCORE = 4.0, 6.0
# In cross-validation over speakers, the first is best for 45 lists and near the best for thousands.
_PENALTIES = (0.5, 0.05, 5e-3, 5e-4, 5e-5)
_CLEAR_GAIN = 3.0  # In standard errors.
# Decoders write scores like -1e10 for "impossible", which would set a feature's whole scale.
_OUTLIER = 100.0
# Within lists, a language model's correlation with the errors is about 0.3.
_MAX_HONEST_CORRELATION = 0.8
_MIN_LISTS_PUT_RIGHT = 10  # With fewer, an honest score may make no mistake.


class WeightedSum:
    """The base of `Rescorer`, which sets these attributes."""

    models: dict[str, Any]
    combine: str
    lm_columns: list[str]
    weights: dict[str, float]
    weights_: dict[str, float]
    _scorers: list[Scorer]
    _hotwords: HotWords | None

    def _shares(self) -> dict[str, float]:
        """Each model's share of the mixture, if there is one."""
        lms = self._lms() if self.combine == "linear" else []
        return getattr(self, "mixture_", {name: 1 / len(lms) for name in lms})

    def _lms(self) -> list[str]:
        return [*self.models, *self.lm_columns]

    def _names(self, columns: Iterable[str]) -> list[str]:
        """The terms of the sum, for lists that have these columns."""
        added = [name for scorer in self._scorers for name in scorer.names]
        added += [HOTWORDS] if self._hotwords else []
        names = dict.fromkeys([*columns, *added])
        for name in self.lm_columns:
            if name not in names or name in self.models:
                raise ParameterError(f"the lists have no column {name}; check `lm_columns=`")
        ranks = [] if names.keys() - {*added, *self.lm_columns} else [LOG_RANK]
        terms = dict.fromkeys([*ranks, *names, WORD_COUNT, CHARACTER_COUNT])
        mixed = self._shares()
        return [name for name in terms if name not in mixed] + [MIXTURE] * bool(mixed)

    def _weights(self, columns: Iterable[str], own: Mapping[str, Any]) -> dict[str, Any]:
        """The weights in force for lists with these columns, whose decoder's are `own`."""
        names = self._names(columns)
        if stray := [name for name in self.weights if name not in names]:
            raise ParameterError(f"nothing is called {stray[0]}; give weights for {names}")
        if not hasattr(self, "weights_"):
            return self._untuned(names, {**own, **self.weights})
        weights = {
            key: x for key, x in self.weights_.items() if key in names or (x and key != HOTWORDS)
        }
        if HOTWORDS in names:
            weights.setdefault(HOTWORDS, self._hot_weight(weights))
        if weights.keys() != set(names):
            raise InputError(
                f"the weights are for {list(weights)}, and these lists give {names}; "
                "use the same score columns throughout"
            )
        return weights

    def _untuned(self, names: list[str], known: Mapping[str, Any]) -> dict[str, Any]:
        """The weights that are `known`, and rough defaults for the rest."""
        lms = [MIXTURE] if self.combine == "linear" else self._lms()
        weights = {name: float(name == TOTAL or TOTAL not in names) for name in names}
        weights |= {WORD_COUNT: 0.0, CHARACTER_COUNT: 0.0}
        weights |= {name: known.get(name, _UNTUNED_LM_WEIGHT / len(lms)) for name in lms}
        for each in self._scorers:
            weight = weights.get(each.name) or weights.get(MIXTURE, 0) / len(self._lms())
            charge = 0.0 if each.spells else _UNKNOWN_WORD_SCORE * weight
            weights[unknown_column(each.name)] = charge
        weights[HOTWORDS] = self._hot_weight({**weights, **known})
        return {name: known.get(name, weights[name]) for name in names}

    def _hot_weight(self, weights: Mapping[str, Any]) -> Any:
        """The default, which offsets what the language models, or the decoder's own, charge."""
        lms = sum(weights.get(name, 0.0) for name in {MIXTURE, LANGUAGE, *self._lms()})
        return np.maximum(_HOT_LM_SCORE * lms, _MIN_HOT_WEIGHT)

    def _terms(self, scored: NBestLists) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """The weights in force, and what each one multiplies."""
        named = getattr(self, "weights_", self.weights)
        spare = [name for name in scored._spare if name in named]
        weights = self._weights([*scored.scores, *spare], scored._own_weights)
        for name, doubt in scored._doubts.items():
            if name not in named and name not in self.lm_columns and weights[name]:
                raise InputError(
                    f"{scored._origin}: the column {name} {doubt}; tune the weights, or give "
                    f"`weights={{{name!r}: X}}`: 0 to leave it out, -1 for a cost, 1 for a score"
                )
        terms = {name: term(scored, name) for name in weights if name != MIXTURE}
        if shares := self._shares():
            parts = np.array([scored.scores[name] for name in shares])
            terms[MIXTURE] = mix(parts, np.array(list(shares.values())))
        return weights, terms

    def _totals(self, scored: NBestLists) -> np.ndarray:
        weights, terms = self._terms(scored)
        return np.sum([_weighted(terms[name], weight) for name, weight in weights.items()], 0)


def term(lists: NBestLists, name: str) -> np.ndarray:
    """A column of the lists, or one of the terms that any lists have."""
    if name in lists.scores or name in lists._spare:
        return {**lists._spare, **lists.scores}[name]
    if name == LOG_RANK:
        return -np.log1p(lists._ranks())
    return lists._word_counts() if name == WORD_COUNT else np.array(list(map(len, lists.texts)))


def _weighted(scores: np.ndarray, weight: Any) -> np.ndarray:
    """The product, in which an impossible hypothesis loses under a negative weight too."""
    return scores * np.where(scores == IMPOSSIBLE, abs(weight), weight)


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
