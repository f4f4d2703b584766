"""Choosing among hypotheses by a weighted sum of the decoder's scores and language models'."""

import json
import logging
import math
from collections.abc import Container, Mapping, Sequence
from typing import Any

import numpy as np

from trfkit._core import checks
from trfkit._core.errors import InputError, NotFittedError, ParameterError
from trfkit._core.progress import Callback, report
from trfkit._io.output import replacing_compressed
from trfkit._io.text import Source, name_of, read_lines
from trfkit.asr._error_rates import ErrorRate, hypothesis_errors
from trfkit.asr._formats.json_lists import parse_json
from trfkit.asr._lattices.lattice import Lattice, checked_lattices
from trfkit.asr._lattices.search import Search, lists_of, own_weights
from trfkit.asr._lattices.tuning import MAX_ROUNDS, tune_on_lattices
from trfkit.asr._lists import (
    CHARACTER_COUNT,
    IMPOSSIBLE,
    MAX_HYPOTHESES,
    MAX_SCORE,
    TOTAL,
    WORD_COUNT,
    NBestLists,
    best_rows,
    spread,
)
from trfkit.asr._pairing import check_references
from trfkit.asr._plausibility import review_lists
from trfkit.asr._scorers import Models, WordMap, named_models, scorers, unknown_column
from trfkit.asr._tuning import mix, tune
from trfkit.asr._units import UNITS

Decoded = NBestLists | Sequence[Lattice]

LOG_RANK = "log_rank"  # Stands in for the decoder's scores in lists that have none.
MIXTURE = "mixture"

_FILE_FORMAT = {"format": "trfkit-weights", "format_version": 1}
_SAVED_OPTIONS = ("combine", "lm_columns", "fold_case", "word_maps", "unit")
# Before tuning: the language models' weights together. A model's <unk> stands for some e^10 words.
_UNTUNED_LM_WEIGHT = 0.3
_UNKNOWN_WORD_SCORE = -10.0

logger = logging.getLogger(__name__)


class Rescorer:
    """Gives each hypothesis a weighted sum of its score columns, LM scores and length.

    In place of `lists`, every method takes lattices, and searches them for its hypotheses.

    Args:
        models: A list or a dict of language models or their paths. Anything with a method
            `score_batch(sentences)` that gives natural-log probabilities will do.
        combine: log-linear gives each model a weight. linear mixes the models' probabilities of a
            sentence, in tuned shares, and gives the mixture one weight.
        lm_columns: Score columns that are language models' log probabilities, to treat as models.
        fold_case: Put text into each model's case, and ignore case when counting errors.
        word_maps: For a model's name, words to replace before it scores them.
        unit: What `fit` counts errors in: word, char or nonspace.
        weights: Weights by name, to use without `fit`. Others keep rough defaults.
        beam: How far below the best, in nats of the language models, a lattice is searched.
            With `math.inf`, the search is exact for n-gram models.
        nbest: How many of a lattice's best paths are then scored whole.

    Attributes:
        weights_: The tuned weights, scaled so that the first score column's is 1.
        mixture_: Each model's share, if `combine` is linear.
    """

    beam, nbest = 17.0, 100  # For pickles that lack them.

    def __init__(
        self,
        models: Models = (),
        *,
        combine: str = "log-linear",
        lm_columns: Sequence[str] = (),
        fold_case: bool = False,
        word_maps: Mapping[str, WordMap] | None = None,
        unit: str = "word",
        weights: Mapping[str, float] | None = None,
        beam: float = 17.0,
        nbest: int = 100,
    ) -> None:
        self.models = named_models(models)
        self.combine = checks.choice("combine", combine, ("log-linear", "linear"))
        self.lm_columns = list(lm_columns)
        self.fold_case = bool(fold_case)
        self.word_maps = word_maps
        self.unit = checks.choice("unit", unit, UNITS)
        self.weights = _checked_weights(weights or {})
        self.beam, self.nbest = checked_search(beam, nbest)
        self._scorers = scorers(self.models, self.fold_case, word_maps)
        self._mark = object()  # On lists that this rescorer's models have scored.
        if self.combine == "linear" and not self._lms():
            raise ParameterError("a linear combination needs language models; give some")

    def fit(
        self,
        lists: Decoded,
        references: Mapping[str, str] | None = None,
        *,
        callback: Callback | None = None,
    ) -> "Rescorer":
        """Tune every weight to make the fewest errors on these lists."""
        if not isinstance(lists, NBestLists):
            tune_on_lattices(self, checked_lattices(lists), references, callback)
            return self
        references = references_of(lists, references)
        check_references(references, lists.utterances)
        review_lists(lists, references, self.unit, self.fold_case)
        self._tune(lists, references, callback)
        return self

    def _tune(
        self, lists: NBestLists, references: Mapping[str, str], callback: Callback | None
    ) -> None:
        errors = hypothesis_errors(lists, references, self.unit, self.fold_case)
        features = self._features(self.add_scores(lists, callback=callback))
        mixed = self._lms() if self.combine == "linear" else []
        parts = np.array([features.pop(name) for name in mixed])
        found, shares = tune(np.array(list(features.values())), errors, lists.offsets, parts)
        report(callback, "tuning", 1, 1)
        names = [*features, MIXTURE][: len(found)]
        if found.any():
            found /= abs(found[np.flatnonzero(found)[0]])
            self.weights_ = dict(zip(names, found.tolist(), strict=True))
        else:
            logger.warning("no weight changes the errors on the tuning lists, so none was tuned")
            self.weights_ = self._untuned(names, lists)
        self.mixture_ = dict(zip(mixed, shares.tolist(), strict=True))

    def add_scores(self, lists: Decoded, *, callback: Callback | None = None) -> NBestLists:
        """The lists with the models' columns. No method scores the result again."""
        if not isinstance(lists, NBestLists):
            lists = lists_of(checked_lattices(lists), self._best_paths(lists, callback))
        if lists._scored_by is self._mark:
            return lists
        for name in self.models:
            if name in {*lists.scores, TOTAL, WORD_COUNT, CHARACTER_COUNT, LOG_RANK, MIXTURE}:
                raise ParameterError(
                    f"{name} names both a model and a score column; leave the model out, or "
                    "rename it (--lm NAME=MODEL)"
                )
        for scorer in self._scorers:
            lists = lists.with_scores(scorer.columns(lists.texts, callback))
        lists = lists.with_scores({})
        lists._scored_by = self._mark
        return lists

    def rescore(self, lists: Decoded, *, callback: Callback | None = None) -> NBestLists:
        """The lists with the models' columns and the weighted sum, `total`.

        A `total` that they had becomes `previous_total`.
        """
        scored = self.add_scores(lists, callback=callback)
        kept = {f"previous_{TOTAL}": scored.scores[TOTAL]} if TOTAL in scored.scores else {}
        result = scored.with_scores({**kept, TOTAL: self._totals(scored)})
        result._scored_by = None
        return result

    def predict(self, lists: Decoded, *, callback: Callback | None = None) -> dict[str, str]:
        """Each utterance's best hypothesis."""
        scored = self.add_scores(lists, callback=callback)
        return scored.best(self._totals(scored))

    def rescore_lattices(self, lattices: Sequence[Lattice]) -> list[Lattice]:
        """Lattices whose links have the new scores, as far as those belong to single words."""
        search = self._search(checked_lattices(lattices))
        if whole := [scorer.name for scorer in self._scorers if not scorer.stepper()]:
            logger.warning(
                f"{whole[0]} scores only whole sentences, so the lattices lack its scores"
            )
        return list(map(search.rescored, lattices))

    def error_curve(
        self, lists: Decoded, references: Mapping[str, str] | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Language-model weights from 0 to three times the present one, and their error rates.

        Several models move together, and the weight is their sum. Other weights stay as they are.
        """
        scored = lists = self.add_scores(lists)
        references = references_of(lists, references)
        if not self._lms():
            raise ParameterError("there is no LM weight to vary; give --lm or --lm-column")
        weights, terms = self._terms(scored)
        moving = {MIXTURE, *self._lms(), *map(unknown_column, self.models)} & terms.keys()
        lm_part = sum(weights[name] * terms[name] for name in moving)
        rest = self._totals(scored) - lm_part
        errors = hypothesis_errors(lists, references, self.unit, self.fold_case)
        length = ErrorRate(
            references, lists.first_pass(), unit=self.unit, fold_case=self.fold_case
        ).length
        factors = np.linspace(0, 3, 61)
        counts = [errors[best_rows(rest + f * lm_part, lists.offsets)].sum() for f in factors]
        lm_weight = sum(weights.get(name, 0.0) for name in (MIXTURE, *self._lms()))
        return factors * lm_weight, np.array(counts) / max(length, 1)

    def save(self, path: Source) -> None:
        """Write the tuned weights and the options as JSON. The models stay in their own files."""
        with replacing_compressed(path) as file:
            file.write(json.dumps(self._settings(), ensure_ascii=False, indent=2).encode() + b"\n")

    @classmethod
    def load(cls, path: Source, models: Models = ()) -> "Rescorer":
        """What `save` wrote, with the same models under the same names."""
        name, opened = name_of(path), named_models(models)
        settings = parse_json(name, "\n".join(line for _, line in read_lines(path)))
        if not isinstance(settings, dict) or settings.get("format") != _FILE_FORMAT["format"]:
            raise InputError(f"{name} holds no weights; give a file that --save-weights wrote")
        if settings.get("format_version") != _FILE_FORMAT["format_version"]:
            raise InputError(f"{name} is in a newer format than this release's; upgrade trfkit")
        try:
            return cls._from_settings(settings, opened)
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise InputError(f"cannot use the weights in {name}: {error}") from None

    def _settings(self) -> dict[str, Any]:
        if not hasattr(self, "weights_"):
            raise NotFittedError("this Rescorer is not fitted yet; call fit, or load saved weights")
        options = {name: getattr(self, name) for name in _SAVED_OPTIONS}
        tuned = {"weights": self.weights_, "mixture": self.mixture_}
        return {**_FILE_FORMAT, "models": list(self.models), **tuned, **options}

    @classmethod
    def _from_settings(cls, settings: Mapping[str, Any], models: dict[str, Any]) -> "Rescorer":
        if sorted(settings["models"]) != sorted(models):
            raise InputError(
                f"they are for the models {settings['models']}, not {list(models)}; give the "
                "same ones, under the same names (--lm NAME=MODEL)"
            )
        rescorer = cls(models, **{name: settings[name] for name in _SAVED_OPTIONS})
        rescorer.weights_ = _checked_weights(settings["weights"])
        rescorer.mixture_ = {
            name: checks.number(f"the share of {name}", settings["mixture"][name], 0, 1)
            for name in (rescorer._lms() if rescorer.combine == "linear" else [])
        }
        return rescorer

    def _search(self, lattices: Sequence[Lattice]) -> Search:
        """Under the weights in force. A mixture is searched as the product of its parts."""
        columns = {name: [0.0] for name in own_weights(lattices) if name != WORD_COUNT}
        sample = NBestLists({"-": [""]}, columns)
        sample._own_weights = own_weights(lattices)
        weights = dict(self._terms(self.add_scores(sample))[0])
        weights |= {name: share * weights[MIXTURE] for name, share in self._shares().items()}
        return Search(self._scorers, weights, self.beam)

    def _best_paths(
        self, lattices: Sequence[Lattice], callback: Callback | None
    ) -> list[list[np.ndarray]]:
        search, paths = self._search(lattices), []
        own = {(*each._held.scales.items(), each._held.penalty) for each in lattices}
        if len(own) > 1 and not hasattr(self, "weights_"):
            logger.warning(
                f"the lattices' scales differ, and those of {lattices[0].utterance} serve for all "
                "until they are tuned"
            )
        for lattice in lattices:
            paths.append(search.best_paths(lattice, self.nbest))
            report(callback, "searching lattices", len(paths), len(lattices))
        return paths

    def _shares(self) -> dict[str, float]:
        """Of the mixture, if there is one."""
        lms = self._lms() if self.combine == "linear" else []
        return getattr(self, "mixture_", {name: 1 / len(lms) for name in lms})

    def _lms(self) -> list[str]:
        return [*self.models, *self.lm_columns]

    def _features(self, scored: NBestLists, named: Container[str] = ()) -> dict[str, np.ndarray]:
        for name in self.lm_columns:
            if name not in scored.scores or name in self.models:
                raise ParameterError(f"the lists have no column {name}; check --lm-column")
        features = dict(scored.scores) | {
            name: column
            for name, column in scored._spare.items()
            if name in named and name not in scored.scores
        }
        if not features.keys() - {*self._lms(), *map(unknown_column, self.models)}:
            ranks = np.arange(len(scored.texts)) - spread(scored.offsets[:-1], scored.offsets)
            features = {LOG_RANK: -np.log1p(ranks), **features}
        counts = (text.count(" ") + 1 if text else 0 for text in scored.texts)
        features.setdefault(WORD_COUNT, np.fromiter(counts, np.float64))
        features.setdefault(CHARACTER_COUNT, np.fromiter(map(len, scored.texts), np.float64))
        return features

    def _terms(self, scored: NBestLists) -> tuple[dict[str, float], dict[str, np.ndarray]]:
        """The weights in force, and what each one multiplies."""
        terms = self._features(scored, getattr(self, "weights_", self.weights))
        if self.combine == "linear":
            shares = self._shares()
            parts = np.array([terms.pop(name) for name in shares])
            terms[MIXTURE] = mix(parts, np.array(list(shares.values())))
        given = _respelt(self.weights, terms)
        if stray := [name for name in given if name not in terms]:
            raise ParameterError(f"nothing is called {stray[0]}; give weights for {list(terms)}")
        weights = (
            _respelt(getattr(self, "weights_", {}), terms)
            or self._untuned(list(terms), scored) | given
        )
        if weights.keys() != terms.keys():
            raise InputError(
                f"the weights are for {list(weights)}, and these lists give {list(terms)}; "
                "use the same score columns throughout"
            )
        return weights, terms

    def _totals(self, scored: NBestLists) -> np.ndarray:
        weights, terms = self._terms(scored)
        return np.sum([_weighted(terms[name], weight) for name, weight in weights.items()], 0)

    def _untuned(self, names: list[str], lists: NBestLists) -> dict[str, float]:
        lms = [MIXTURE] if self.combine == "linear" else self._lms()
        weights = {name: float(name == TOTAL or TOTAL not in names) for name in names}
        weights |= {name: _UNTUNED_LM_WEIGHT / len(lms) for name in lms}
        for name in set(map(unknown_column, self.models)).intersection(names):
            weights[name] = _UNKNOWN_WORD_SCORE * _UNTUNED_LM_WEIGHT / len(self._lms())
        own = {name: weight for name, weight in lists._own_weights.items() if name in names}
        return weights | {WORD_COUNT: 0.0, CHARACTER_COUNT: 0.0} | own


def checked_search(beam: float, nbest: int) -> tuple[float, int]:
    beam = beam if beam == math.inf else checks.number("beam", beam)
    return beam, checks.integer("nbest", nbest, 1, MAX_HYPOTHESES // (MAX_ROUNDS + 1))


def references_of(lists: NBestLists, references: Mapping[str, str] | None) -> Mapping[str, str]:
    own = lists.references
    if (references := own if references is None else references) is None:
        raise ParameterError("these lists hold no references; give them too")
    return references


def _respelt(weights: Mapping[str, float], terms: Mapping[str, object]) -> dict[str, float]:
    """A table's `Total` is read as `total`, and its weight may have either name."""
    return {
        TOTAL if name not in terms and name.lower() == TOTAL else name: weight
        for name, weight in weights.items()
    }


def _weighted(scores: np.ndarray, weight: float) -> np.ndarray:
    """An impossible hypothesis loses under a negative weight too."""
    return scores * np.where(scores == IMPOSSIBLE, abs(weight), weight)


def _checked_weights(weights: Mapping[str, float]) -> dict[str, float]:
    return {
        name: checks.number(f"the weight of {name}", value, -MAX_SCORE, MAX_SCORE)
        for name, value in weights.items()
    }
