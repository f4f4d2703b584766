"""The sum by which a rescorer ranks hypotheses: its terms, and their weights, tuned or not."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from trfkit._core.errors import InputError, ParameterError
from trfkit.asr._hotwords import HOTWORDS, HotWords
from trfkit.asr._lattice import LANGUAGE
from trfkit.asr._lists import CHARACTER_COUNT, IMPOSSIBLE, TOTAL, WORD_COUNT, NBestLists
from trfkit.asr._scorers import Scorer, unknown_column
from trfkit.asr._tuning import mix

LOG_RANK = "log_rank"  # Stands in for the decoder's scores in lists that have none.
MIXTURE = "mixture"
OWN_TERMS = (TOTAL, WORD_COUNT, CHARACTER_COUNT, LOG_RANK, MIXTURE, HOTWORDS)

# Before tuning: the language models' weights together. A model's <unk> stands for some e^10 words.
_UNTUNED_LM_WEIGHT = 0.3
_UNKNOWN_WORD_SCORE = -10.0
# A hot word's default is the larger of these: in the decoder's nats, and in the language models'.
_MIN_HOT_WEIGHT, _HOT_LM_SCORE = 4.0, 6.0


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
